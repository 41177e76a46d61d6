"""What happens when. Everything here is a function of the step alone, so a run can resume.

A run with moving steps has three parts. Full steps settle the background, moving steps train what
moves over it, and a few more full steps end the run. The background's schedules count full steps.
"""

from dataclasses import dataclass
from functools import cached_property

import torch

from tgs.config.schema import Recipe
from tgs.kernels.raster.harmonics import MAX_DEGREE
from tgs.methods.gaussians import Clip, Gaussians

NOMINAL_STEPS = 30_000
SYNC_EVERY = 50  # steps between changes of the rates, and between waits for the device
MIN_DENSIFY_GAP, MIN_PRUNE_GAP, MIN_RESET_GAP = 100, 200, 1_500
COOLDOWN = 0.3  # of the run
FINAL_SHARE = 0.1  # of the full steps come after the moving ones
MAX_EXPOSURE_FACTOR = 2.0
MAX_HASTE, MAX_HASTENED_POSITION_RATE = 5.0, 1.8e-3  # faster positions tear small images apart
HASTE_POWERS = {"position": 1.0, "log_scale": 1.0, "quat": 0.5, "opacity_logit": 0.5, "color": 0.5}


def exposure_factor(steps: int, full_steps: int) -> float:
    """For the rate of colour corrections that train in only some of the steps."""
    return min(steps / full_steps, MAX_EXPOSURE_FACTOR)


def _scaled(nominal: int, steps: int) -> int:
    """A step of a 30,000-step run, in one of so many."""
    return round(nominal * steps / NOMINAL_STEPS)


def _block_start(step: float) -> int:
    return int(step) // SYNC_EVERY * SYNC_EVERY


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    clip: Clip
    has_moving_steps: bool = False
    """Whether the scene, the cameras and the losses allow them."""
    is_background_frozen: bool = False

    @cached_property
    def moving_steps(self) -> range:
        """Those that train only what moves."""
        options, steps = self.recipe.schedule, self.recipe.steps
        if not self.has_moving_steps or options.full_share == 1:
            return range(0)
        if self.is_background_frozen:
            return range(_block_start(steps - max(FINAL_SHARE * options.full_share * steps, 1)))
        full = max(options.full_share * steps, options.min_full_steps, 1)
        first = _block_start((1 - FINAL_SHARE) * full)
        return range(first, first + _block_start(max(steps - full, 0)))

    @property
    def _uncounted(self) -> range:
        """Steps in which the background's schedules pause. A frozen one has none to pause."""
        return range(0) if self.is_background_frozen else self.moving_steps

    @property
    def _background_steps(self) -> int:
        return self.recipe.steps - len(self._uncounted)

    def _background_step(self, step: int) -> int:
        step, paused = _block_start(step), self._uncounted
        return step - len(range(paused.start, min(step, paused.stop)))

    def _background_progress(self, step: int) -> float:
        return self._background_step(step) / self._background_steps

    def progress(self, step: int) -> float:
        return _block_start(step) / self.recipe.steps

    def has_reached(self, nominal: int, step: int) -> bool:
        """`nominal` is a step of a 30,000-step run. Only full steps count."""
        return self._background_step(step) >= _scaled(nominal, self._background_steps)

    def rates(self, group: Gaussians, step: int) -> torch.Tensor:
        """[P] Adam's rate for each column. Fields with none are not trained."""
        recipe = self.recipe
        if group.motion.fades:
            progress, base = self.progress(step), {**group.default_rates, **recipe.rates}
        else:
            progress, base = self._background_progress(step), self._static_rates
        spatial = self.clip.extent * recipe.schedule.decay**-progress
        rates = []
        for name, size in group.field_sizes(group.degree).items():
            factor = spatial if name in group.spatial else 1.0
            factor *= group.rate_factor(name, progress) * self.cooling(progress)
            rates += [base.get(name, 0.0) * factor] * size
        return torch.tensor(rates)

    @property
    def _haste(self) -> float:
        """How many times too few steps the background has. Its rates rise to make up for it."""
        haste = self.recipe.schedule.settle_steps / self._background_steps
        position = self.recipe.static_rates.get("position") or 1e-9
        return max(min(haste, MAX_HASTE, MAX_HASTENED_POSITION_RATE / position), 1.0)

    @property
    def _static_rates(self) -> dict[str, float]:
        rates = self.recipe.static_rates.items()
        return {name: rate * self._haste ** HASTE_POWERS.get(name, 0) for name, rate in rates}

    def cooling(self, progress: float) -> float:
        """Falling rates let the noise of single images average out."""
        left = min((1 - progress) / COOLDOWN, 1.0)
        return left + (1 - left) / self.recipe.schedule.final_decay

    def network_rate(self, group: Gaussians, step: int) -> float:
        """Of the weights that refine a group. It falls as the rate of positions does."""
        progress = self.progress(step)
        factor = self.recipe.schedule.decay**-progress * group.rate_factor("network", progress)
        rate = self.recipe.rates.get("network", group.default_rates.get("network", 0.0))
        return rate * factor * self.cooling(progress)

    def penalties(self, step: int, count: int) -> dict[str, float]:
        """Those of kernels/optim/penalties.py. A weight is shared among `count` Gaussians."""
        loss = self.recipe.loss
        opacity = loss.opacity * self.has_reached(loss.opacity_start, step)
        weights = torch.tensor([opacity, loss.flatness / self.clip.extent, loss.lifespan]) / count
        named = dict(zip(("opacity", "flatness", "lifespan"), weights.tolist(), strict=True))
        return named | {"min_pixels": self.recipe.scene.min_pixels}

    def exposure_rate(self, step: int) -> float:
        """The corrections rest during moving steps, and make up for it in the others."""
        factor = exposure_factor(self.recipe.steps, self._background_steps)
        return self.recipe.loss.color_correction * factor * 10 ** -self._background_progress(step)

    def degree(self, step: int) -> int:
        every = self.recipe.schedule.band_every
        return sum(self.has_reached(band * every, step) for band in range(1, MAX_DEGREE + 1))

    def downscale(self, step: int, side: int) -> int:
        """What to divide the size of an image by, whose shorter side is given."""
        options = self.recipe.schedule
        is_early = not self.has_reached(options.half_size_until, step)
        return 2 if is_early and side >= 2 * options.min_half_side else 1

    def densifies(self, step: int) -> bool:
        densify = self.recipe.densify
        return self._recurs(step, densify.every, MIN_DENSIFY_GAP, densify.start, densify.stop)

    def prunes(self, step: int) -> bool:
        densify = self.recipe.densify
        is_on = max(densify.prune_share, densify.static_prune_share) > 0
        every = densify.prune_every
        return is_on and self._recurs(step, every, MIN_PRUNE_GAP, densify.start, densify.stop)

    def replaces(self, step: int) -> bool:
        densify = self.recipe.densify
        first, last = densify.stop, densify.replace_until
        return self._recurs(step, densify.every, MIN_DENSIFY_GAP, first, last)

    def resets_opacity(self, step: int) -> bool:
        densify = self.recipe.densify
        every = densify.reset_every
        return every > 0 and self._recurs(step, every, MIN_RESET_GAP, 0, densify.stop)

    def _recurs(self, step: int, every: int, least: int, first: int, last: int) -> bool:
        """Until the moving steps begin, the run counts as one of its full steps alone."""
        steps = self._background_steps if step <= self._uncounted.start else self.recipe.steps
        every, first, last = (_scaled(each, steps) for each in (every, first, last))
        gap = max(round(every / SYNC_EVERY) * SYNC_EVERY, least)
        return step % gap == 0 and first < step < min(last, steps)
