"""The training loop. It runs steps without waiting for the device, and edits the model between."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from statistics import fmean
from time import perf_counter
from typing import Any

import torch

from tgs.backend.buffer import torch_device
from tgs.config.schema import Recipe
from tgs.data.capture import Capture
from tgs.errors import TgsError
from tgs.kernels.core.view import SKIPPED, STEPS
from tgs.methods.gaussians import Gaussians
from tgs.scene.clearance import clearance_of, cleared
from tgs.scene.model import Model
from tgs.training.densify import Densifier, reset_opacity
from tgs.training.exposure import color_trends
from tgs.training.losses import LossTerm, recipe_terms
from tgs.training.sampler import ImageSampler
from tgs.training.schedule import SYNC_EVERY
from tgs.training.state import TrainState
from tgs.training.step import train_step

MAX_WAIT = 0.25  # seconds that callbacks may be kept waiting
MAX_SKIPPED = 100  # images whose loss is not finite

Callback = Callable[["Trainer"], None]
"""Called at least every `SYNC_EVERY` steps, on the thread that trains. It may raise to stop."""


class Trainer:
    def __init__(
        self,
        model: Model,
        capture: Capture,
        recipe: Recipe,
        frozen: Sequence[Gaussians] = (),
        losses: Sequence[LossTerm] = (),
        checkpoint: Mapping[str, Any] | None = None,
    ) -> None:
        """`frozen` are static Gaussians that are drawn with the model's, and stay as they are.

        It trains a copy of the model. With a `checkpoint`'s `state_dict()`, it goes on in place.
        """
        self.recipe, self.loss = recipe, float("nan")
        """The mean image loss since the last callback. During moving steps, it stays."""
        self.state = TrainState(model, recipe, capture.train, capture.alpha, frozen, bool(losses))
        self.sampler = ImageSampler(capture.train, recipe.seed)
        self._terms = [*recipe_terms(recipe), *losses]
        self._densifier = Densifier(recipe.densify, self.state.schedule.clip, recipe.max_gaussians)
        self._trends, self._images_counted = color_trends(capture.train), 0
        # The near plane was chosen for the fixed cameras. Others are cleared once, at the end.
        fixed = [each.cameras[0] for each in capture.train if each.is_fixed]
        self._clearance = (
            clearance_of(model, fixed) if recipe.scene.clear_lenses and fixed else None
        )
        if checkpoint:
            self.state.load_state_dict(checkpoint)
        if not checkpoint or model.count > recipe.max_gaussians:
            with self.state.editing() as groups:
                self._densifier.prune(groups)

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self.state.step

    @property
    def seconds(self) -> float:
        return self.state.seconds

    @property
    def count(self) -> int:
        return self.state.count

    @property
    def model(self) -> Model:
        """The scene as it stands. On CUDA and the CPU it shares the trainer's memory."""
        return self.state.model

    def run(self, callbacks: Sequence[Callback] = ()) -> Model:
        state, steps, batch = self.state, self.recipe.steps, self.recipe.images_per_step
        images = self.sampler.images(state.step * batch)
        while state.step < steps and state.optimizers:
            started, first = perf_counter(), state.step
            for number in range(first, min((first // SYNC_EVERY + 1) * SYNC_EVERY, steps)):
                train_step(state, number, list(islice(images, batch)), self._terms)
                if perf_counter() > started + MAX_WAIT:
                    break
            if self._synchronize():  # repeat the steps that overflowed
                images = self.sampler.images(state.step * batch)
            if state.step > first and state.step % SYNC_EVERY == 0:
                self._after_step()
            state.seconds += perf_counter() - started
            for callback in callbacks:
                callback(self)
        return self._finish()

    def _synchronize(self) -> bool:
        """Wait for the device and count its steps. Says whether it needed more room."""
        state = self.state
        counters = state.pipeline.read_counters()
        if images := counters[STEPS] - self._images_counted:
            self._images_counted += images
            state.step += images // self.recipe.images_per_step
            loss = state.image_loss.take_total() / images
            if not state.static_layers or math.isnan(self.loss):  # those see a part of each image
                self.loss = loss
        if counters[SKIPPED] > MAX_SKIPPED:
            raise TgsError(
                f"the loss was not finite on {counters[SKIPPED]} images; lower the rates"
            )
        return state.pipeline.make_room(counters)

    def _after_step(self) -> None:
        state, schedule, step = self.state, self.state.schedule, self.step
        if state.camera_refiner and not state.static_layers:
            state.camera_refiner.fix_gauge()
        events = schedule.prunes, schedule.densifies, schedule.replaces, schedule.resets_opacity
        edits = any(happens(step) for happens in events)
        if step % (2 * SYNC_EVERY) and not edits:
            return
        state.image_loss.detrend_exposure(self._trends)
        if self._clearance:
            for optimizer in state.optimizers:
                self._clearance.clear(optimizer.device_group)
        if edits:  # on Vulkan and Metal, that takes the tables to the host and back
            self._edit()
        for optimizer in state.optimizers:
            optimizer.clamp(optimizer.group.limits(self.recipe))

    def _edit(self) -> None:
        schedule, step, densifier = self.state.schedule, self.step, self._densifier
        generator = torch.Generator(torch_device()).manual_seed(hash((self.recipe.seed, step)))
        in_budget = self.count - self.state.scene.count
        with self.state.editing(trained_only=True) as groups:
            others = in_budget - sum(len(each.group) for each in groups)
            for each in groups if schedule.prunes(step) else ():
                densifier.prune_unimportant(each, self.recipe.betas[1])
            if schedule.densifies(step):
                densifier.densify(groups, self._image_side(step - 1), generator, others)
            elif schedule.replaces(step):
                densifier.replace(groups, generator)
            for each in groups if schedule.resets_opacity(step) else ():
                reset_opacity(each)

    def _image_side(self, step: int) -> float:
        """The root of the area of the images that this step trained on."""
        cameras, schedule = [each.cameras[0] for each in self.state.cameras], self.state.schedule
        return fmean(
            (c.width * c.height) ** 0.5 / schedule.downscale(step, min(c.width, c.height))
            for c in cameras
        )

    def _finish(self) -> Model:
        with self.state.editing() as groups:
            self._densifier.prune(groups)
        if self.count == 0:
            raise TgsError("every Gaussian was pruned; `tgs check` tests the calibration")
        model = self.model
        if not self.recipe.scene.clear_lenses:
            return model
        # Only now do held-out poses count. What this moves, the near plane hid from them anyway.
        poses = [c for each in self.state.cameras if not each.is_fixed for c in each.cameras]
        return cleared(model, [*model.cameras.values(), *poses])
