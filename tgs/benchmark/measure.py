"""Timing frames and training steps of one model."""

import gc
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np
import torch

from tgs.backend.buffer import Buffer, bytes_in_use, synchronize
from tgs.config.schema import Recipe
from tgs.kernels.core import runtime
from tgs.kernels.core.view import OVERFLOW, PAIRS, SPLATS
from tgs.scene.model import Model
from tgs.splatting.view import View
from tgs.training.sampler import TrainingImage
from tgs.training.schedule import SYNC_EVERY
from tgs.training.state import TrainState
from tgs.training.step import train_step

STAGE_SAMPLES = 20
Results = dict[str, Any]


def milliseconds(work: Callable[[], object]) -> float:
    """From an idle device to an idle device."""
    synchronize()
    started = perf_counter()
    work()
    synchronize()
    return 1e3 * (perf_counter() - started)


def sequence(model: Model, count: int) -> list[View]:
    """Views spread over the clip, from the first held-out camera if there is one."""
    camera = model.cameras[next(iter(model.held_out or model.cameras))]
    return [model.view(camera, frame) for frame in np.linspace(0, model.frame_count - 1, count)]


def time_rendering(model: Model, frames: int) -> Results:
    """Each frame from its time and camera to the finished image on the device, waited for.

    A long clip is played through, paging included. Its other figures are its first window's.
    """
    first, _ = model.scene_at(0)
    player, views = first.player(), sequence(first, frames)
    pipeline = player.pipeline
    counters = []
    for view in views[:: max(frames // STAGE_SAMPLES, 1)]:
        pipeline.render(view)
        counters.append(pipeline.read_counters())
    if first is not model:
        for view in views:  # find the room that the pairs need
            pipeline.render(view)
        player = model.player()
    ticks = [perf_counter()]
    for frame in np.linspace(0, model.frame_count - 1, frames):
        player.draw(views[0].camera, frame)  # returns when the device has finished
        ticks.append(perf_counter())
    times = (1e3 * np.diff(ticks)).tolist()
    queued = milliseconds(lambda: [pipeline.draw(view) for view in views])
    if pipeline.read_counters()[OVERFLOW]:
        raise RuntimeError("views that were drawn once needed more room the second time")
    return {
        "size": [views[0].camera.width, views[0].camera.height],
        "gaussians": model.count,
        "live_gaussians": round(fmean(each[SPLATS] for each in counters)),
        "tile_pairs": round(fmean(each[PAIRS] for each in counters)),
        "fps": 1e3 / fmean(times),
        "fps_queued": 1e3 * frames / queued,
        "frame_ms_median": median(times),
        "frame_ms_p99": float(np.percentile(times, 99)),
    }


class FixedTraining:
    """The trainer's own steps at rates of zero, so that every step meets the same model."""

    def __init__(self, model: Model, recipe: Recipe, steps: int) -> None:
        self.views = sequence(model, steps)
        camera = self.views[0].camera
        noise = torch.Generator().manual_seed(recipe.seed)
        pixels = torch.randint(256, (camera.height, camera.width, 3), generator=noise)
        self.target = Buffer.of(pixels.byte())
        schedule = replace(recipe.schedule, band_every=0, half_size_until=0)
        still = replace(recipe, rates={}, static_rates={}, schedule=schedule)
        self.state = TrainState(model, still)
        self.run(self.views[:1])
        for view in self.views:  # find the room that the pairs need
            self.state.pipeline.render(view)
        self.run(self.views[:2])

    def run(self, views: Iterable[View]) -> None:
        for number, view in enumerate(views):
            frame = view.time * self.state.scene.fps
            image = TrainingImage(number, 0, view.camera, frame, self.target.array, view.background)
            train_step(self.state, number, [image])
            if (number + 1) % SYNC_EVERY == 0:
                self.state.pipeline.read_counters()

    def stages(self, view: View) -> dict[str, Callable[[], object]]:
        """A step's, to be run in order."""
        state, pipeline = self.state, self.state.pipeline
        canvas = pipeline.canvas(view.camera.width, view.camera.height)
        stages: dict[str, Callable[[], object]] = {
            "project": lambda: pipeline.project(view),
            "sort": lambda: pipeline.bin(canvas),
            "composite": lambda: pipeline.composite(canvas),
            "loss": lambda: state.image_loss(canvas, self.target.array),
            "composite_backward": lambda: pipeline.composite_backward(canvas),
            "update": self.backward,
        }
        if state.recipe.optimizer == "torch":
            stages["torch_adam"] = self.step
        return stages

    def stage_times(self, view: View) -> dict[str, float]:
        return {name: milliseconds(stage) for name, stage in self.stages(view).items()}

    def backward(self) -> None:
        for optimizer in self.state.optimizers:
            optimizer.backward()

    def step(self) -> None:
        for optimizer in self.state.optimizers:
            optimizer.step(0)


def time_training(model: Model, recipe: Recipe, steps: int) -> Results:
    gc.collect()
    if runtime.backend().has_device_memory:
        torch.cuda.reset_peak_memory_stats()
    training = FixedTraining(model, recipe, steps)
    step_ms = milliseconds(lambda: training.run(training.views)) / steps
    sampled = training.views[:: max(steps // STAGE_SAMPLES, 1)]
    stages = [training.stage_times(view) for view in sampled]
    return {
        "step_ms": step_ms,
        "stage_ms": {name: median(each[name] for each in stages) for name in stages[0]},
        "peak_bytes": torch.cuda.max_memory_allocated()
        if runtime.backend().has_device_memory
        else bytes_in_use(),
    }
