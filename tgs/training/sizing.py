"""The number of steps and the budget of Gaussians, when left to the clip and the device."""

from dataclasses import replace

import torch

from tgs.config.schema import Recipe, TrainConfig
from tgs.data.capture import Capture
from tgs.data.memory import BYTES_A_GAUSSIAN, total_memory
from tgs.kernels.core import runtime
from tgs.training.schedule import NOMINAL_STEPS

STEPS_PER_ROOT_IMAGE = 600  # so that 2,500 images get the papers' 30,000 steps
MIN_STEPS = 5_000
MIN_MOVING_STEPS = 4_000  # beside the full ones. Each costs about a third as much.
CPU_SHARE = 0.25  # of those steps. Most of the quality comes early, and a CPU is far slower.


def sized(config: TrainConfig, capture: Capture) -> TrainConfig:
    steps = config.steps or default_steps(capture, config)
    return replace(config, steps=steps, max_gaussians=config.max_gaussians or default_budget())


def default_budget() -> int:
    memory = torch.cuda.mem_get_info()[1] if runtime.backend().has_device_memory else total_memory()
    return min(Recipe.max_gaussians, memory // BYTES_A_GAUSSIAN)


def default_steps(capture: Capture, recipe: Recipe) -> int:
    images = sum(map(len, capture.train)) * min(recipe.windows.frames / capture.frame_count, 1)
    steps = min(STEPS_PER_ROOT_IMAGE * images**0.5, NOMINAL_STEPS)
    steps = max(steps * (1 if runtime.backend().is_gpu else CPU_SHARE), MIN_STEPS)
    if recipe.schedule.full_share < 1 and capture.frame_count > 1:
        steps = max(steps, recipe.schedule.min_full_steps + MIN_MOVING_STEPS)
    return int(round(steps, -3))
