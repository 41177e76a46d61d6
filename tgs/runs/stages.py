"""The stages of a run: a whole clip, or else its background and then each of its windows."""

import gc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from tgs.config.schema import Recipe
from tgs.data.capture import Capture
from tgs.kernels.core import runtime
from tgs.methods.gaussians import Gaussians
from tgs.runs.windows import at_frames, excerpt
from tgs.scene.chunks import Window
from tgs.scene.long_model import LongModel
from tgs.scene.model import Model
from tgs.splatting.workspace import drop_idle
from tgs.training.camera_refinement import refined_sequence
from tgs.training.schedule import exposure_factor
from tgs.training.start import starting_model, starting_window

CLIP, BACKGROUND = "clip", "background"
BACKGROUND_BUDGET = 0.75  # of --max-gaussians, so that the windows are left some
MIN_FRAMES, MAX_FRAMES = 8, 30  # that the background is trained on
SETTLE_STEPS = 3_750  # with fewer steps, the background's rates are raised
FINAL_DECAY = 10.0  # the factor by which all its rates fall at the end


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    capture: Capture
    recipe: Recipe
    start: Callable[[Recipe], Model]
    frozen: Sequence[Gaussians] = ()
    exposures: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """The colour corrections that the cameras start with."""
    finish: Callable[[Model], Model] = lambda model: model
    """Makes the stage's result of what it trained."""


def window_name(number: int) -> str:
    return f"window-{number + 1}"


def clip_stage(capture: Capture, recipe: Recipe, initial: Model | None) -> Stage:
    if initial is None or initial.method == "static":
        return Stage(CLIP, capture, recipe, partial(starting_model, capture, background=initial))

    def with_both_offsets(model: Model) -> Model:
        """Refining the cameras again finds offsets from the times that `initial` found."""
        added = model.time_offsets if recipe.rig.refine else {}
        offsets = {name: initial.time_offsets.get(name, 0) + added[name] for name in added}
        return replace(model, time_offsets=initial.time_offsets | offsets)

    refined = _refined(capture, initial)
    return Stage(CLIP, refined, recipe, lambda _: initial, finish=with_both_offsets)


def background_stage(capture: Capture, recipe: Recipe, initial: Model | None = None) -> Stage:
    """A few frames from all over the clip. What moves in them is trained too, then dropped."""
    share = recipe.windows.background * _share(capture, recipe, capture.frame_count)
    if recipe.schedule.full_share < 1:  # as many steps as it would get in one piece
        share = max(share, min(recipe.schedule.min_full_steps / recipe.steps, 1.0))
    count = min(max(round(MAX_FRAMES * share), MIN_FRAMES), MAX_FRAMES)
    frames = np.unique(np.linspace(0, capture.frame_count - 1, count).round()).tolist()
    budget = int(BACKGROUND_BUDGET * recipe.max_gaussians)
    return Stage(
        BACKGROUND,
        at_frames(capture, frames),
        _for_background(_scaled(recipe, min(share, 1.0), budget), recipe.steps),
        partial(starting_model, capture, centres=frames, background=initial),
        finish=lambda model: replace(model, groups=[g for g in model.groups if not g.motion.fades]),
    )


def window_stage(
    capture: Capture,
    recipe: Recipe,
    windows: Sequence[Window],
    number: int,
    background: Model,
    exposures: Mapping[str, torch.Tensor],
    initial: Model | None = None,
) -> Stage:
    """The background is frozen, and so are the cameras that it was trained with."""
    capture = _refined(capture, background)
    share = _share(capture, recipe, capture.frame_count / len(windows))
    budget = int(share * (recipe.max_gaussians - background.count))
    recipe = replace(
        _scaled(recipe, share, budget),
        rig=replace(recipe.rig, refine=False),
        schedule=replace(
            recipe.schedule,
            band_every=0,  # the background needs all its bands
            half_size_until=round(recipe.schedule.half_size_until * recipe.schedule.full_share),
        ),
    )
    window = windows[number]

    def start(recipe: Recipe) -> Model:
        if not isinstance(initial, LongModel):
            return starting_window(capture, window, background, recipe)
        groups = initial.chunks[number].load()
        return replace(background, groups=groups, frame_count=window.frame_count)

    images = excerpt(capture, window)
    return Stage(window_name(number), images, recipe, start, background.groups, exposures)


def most_opaque(groups: Sequence[Gaussians], count: int) -> list[Gaussians]:
    opacities = torch.cat([group.opacities() for group in groups])
    is_kept = torch.zeros_like(opacities, dtype=torch.bool)
    is_kept[opacities.argsort(descending=True, stable=True)[:count]] = True
    parts = zip(groups, is_kept.split([len(group) for group in groups]), strict=True)
    return [group.take(keep.nonzero()[:, 0]) for group, keep in parts if keep.any()]


def free_memory() -> None:
    """Free what an earlier stage held, so that the next one finds it free."""
    gc.collect()
    drop_idle()
    if runtime.backend().has_device_memory:
        torch.cuda.empty_cache()


def _refined(capture: Capture, model: Model) -> Capture:
    return replace(capture, train=[refined_sequence(each, model) for each in capture.train])


def _share(capture: Capture, recipe: Recipe, frames: float) -> float:
    """What so many frames get of --steps and --max-gaussians, which are for one full window."""
    return frames / min(capture.frame_count, recipe.windows.frames)


def _for_background(recipe: Recipe, clip_steps: int) -> Recipe:
    """Every step is full. The rates fall at the end, since the background is then frozen."""
    own = recipe.schedule
    settle_steps, final_decay = (
        max(own.settle_steps, SETTLE_STEPS),
        max(own.final_decay, FINAL_DECAY),
    )
    schedule = replace(own, full_share=1.0, settle_steps=settle_steps, final_decay=final_decay)
    rate = recipe.loss.color_correction * exposure_factor(clip_steps, recipe.steps)
    return replace(recipe, schedule=schedule, loss=replace(recipe.loss, color_correction=rate))


def _scaled(recipe: Recipe, share: float, budget: int) -> Recipe:
    return replace(
        recipe,
        steps=max(math.ceil(share * recipe.steps), 1),
        max_gaussians=max(budget, 1),
        start=replace(recipe.start, static=True),
    )
