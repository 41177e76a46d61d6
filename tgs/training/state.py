"""All that training changes, in one object."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.table import laid_out
from tgs.camera import Camera
from tgs.config.schema import Recipe
from tgs.data.capture import CameraFrames
from tgs.kernels.raster.splat import Channels
from tgs.methods.gaussians import Clip, Gaussians
from tgs.scene.color_correction import ColorCorrection
from tgs.scene.model import Model
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.loss import ImageLoss
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.static_layer import StaticLayer
from tgs.splatting.view import View
from tgs.training.camera_refinement import CameraRefiner
from tgs.training.optimizer import GroupState, Optimizer
from tgs.training.schedule import SYNC_EVERY, Schedule

MAX_LAYER_PIXELS = 140_000_000  # of all the cameras: 2 GB of static layers
_TABLES = {"means": "exp_avg", "squares": "exp_avg_sq", "statistics": "stats_table"}  # by file key


class TrainState:
    """The Gaussians, their optimizers and the cameras' corrections, on the device.

    Reading `model`, `groups` or `state_dict()` always gives the present values. Schedules and
    random numbers are functions of the seed and the step, so they are no part of it.
    """

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        cameras: Sequence[CameraFrames] = (),
        alpha: str = "none",
        frozen: Sequence[Gaussians] = (),
        with_depth: bool = False,
    ) -> None:
        """It trains `model`'s tables in place. The static `frozen` groups are only drawn."""
        self.recipe, self.cameras, self.alpha = recipe, cameras, alpha
        self.step, self.seconds, self.degree = 0, 0.0, 0
        self.scene = replace(model, groups=list(frozen))
        """The model without the groups that train."""
        clip = Clip(model.frame_count, model.fps, model.extent)
        has_moving_steps = (
            {group.motion.fades for group in (*frozen, *model.groups)} == {False, True}
            and bool(cameras)
            and all(each.is_fixed for each in cameras)
            and sum(math.prod(each.size) for each in cameras) <= MAX_LAYER_PIXELS
            and alpha != "matte"  # its images have a new colour behind them each time
            and not (with_depth or recipe.loss.normals or recipe.loss.lpips)  # they see it all
            and recipe.optimizer == "fused"
        )
        self.schedule = Schedule(recipe, clip, has_moving_steps, bool(frozen))
        channels = Channels(
            depth=with_depth,
            normals=recipe.loss.normals > 0,
            absolute=recipe.densify.absolute_threshold > 0,
            error=recipe.densify.replace_until > recipe.densify.stop,
        )
        self.pipeline = Pipeline([], channels)
        self.image_loss = ImageLoss(self.pipeline, max(len(cameras), 1), recipe.loss.ssim, alpha)
        if known := [model.color_corrections.get(c.name, ColorCorrection()) for c in cameras]:
            self.image_loss.set_corrections(torch.stack([each.table() for each in known]))
        self.camera_refiner = (
            CameraRefiner(cameras, self.pipeline, self.schedule) if recipe.rig.refine else None
        )
        self.static_layers: list[StaticLayer] = []
        """During moving steps: each camera's view of the background."""
        self._layer_views: list[View] = []
        self._optimizers: list[Optimizer] = []
        self._scheduled = -1
        self._frozen = [group.to_device() for group in frozen]
        self._bind([GroupState.of(replace(group), recipe) for group in model.groups])

    @property
    def count(self) -> int:
        return sum(group.count for group in self._device_groups)

    @property
    def optimizers(self) -> list[Optimizer]:
        """Those of the groups that the present steps train."""
        return self._optimizers[-1:] if self.static_layers else self._optimizers

    @property
    def _device_groups(self) -> list[DeviceGaussians]:
        return self._frozen + [each.device_group for each in self._optimizers]

    @property
    def groups(self) -> list[GroupState]:
        return [optimizer.state() for optimizer in self._optimizers]

    @property
    def model(self) -> Model:
        """On CUDA and the CPU it shares this state's memory."""
        model = replace(self.scene, groups=self.scene.groups + [each.group for each in self.groups])
        if self.recipe.loss.color_correction and self.cameras:
            tables = zip(self.cameras, self.image_loss.corrections().cpu(), strict=True)
            model.color_corrections = {c.name: ColorCorrection.of_table(t) for c, t in tables}
        return self.camera_refiner.applied_to(model) if self.camera_refiner else model

    def follow_schedule(self, step: int) -> None:
        """Set the rates for this step, unless they are set. They change at each `SYNC_EVERY`."""
        if self._scheduled == step // SYNC_EVERY:
            return
        schedule, self._scheduled = self.schedule, step // SYNC_EVERY
        self.degree = schedule.degree(step)
        self.image_loss.exposure_rate = schedule.exposure_rate(step)
        self._choose_layers(step)
        for optimizer in self.optimizers:
            group = optimizer.group
            optimizer.set_rates(schedule.rates(group, step), schedule.network_rate(group, step))
            optimizer.update.set_penalties(**schedule.penalties(step, self.count))
        if self.camera_refiner:
            self.camera_refiner.set_rates(step)

    def view(self, camera: Camera, frame: float, step: int) -> View:
        """As that step trains on it."""
        camera = downscaled(camera, self.schedule.downscale(step, min(camera.width, camera.height)))
        return replace(self.scene.view(camera, frame), degree=self.degree)

    def _choose_layers(self, step: int) -> None:
        """Go from full steps to moving ones, or back. Layers are redrawn if their views change."""
        *static, last = self._device_groups
        is_moving = step in self.schedule.moving_steps and bool(static) and last.motion.fades
        views = [self.view(each.cameras[0], 0, step) for each in self.cameras if is_moving]
        if views == self._layer_views:
            return
        self.static_layers, self._layer_views = [], views
        self.pipeline.set_groups(static)
        for index, view in enumerate(views):
            if self.camera_refiner:
                self.camera_refiner.camera_index = index
            self.static_layers.append(StaticLayer(self.pipeline, view))
        self.pipeline.clear_gradients()  # full steps leave that of alpha at 0
        self._set_groups()

    @contextmanager
    def editing(self, trained_only: bool = False) -> Iterator[list[GroupState]]:
        """The groups, to be changed in any way. Those left empty are dropped.

        With `trained_only`, they are those of `optimizers`, and any static layers stay.
        """
        if self.static_layers and not trained_only:
            self.static_layers, self._layer_views = [], []
            self.pipeline.clear_gradients()
        groups = [optimizer.state() for optimizer in self.optimizers]
        del self._optimizers[len(self._optimizers) - len(groups) :]  # lets go of the old tables
        self.pipeline.set_groups([])
        try:
            yield groups
        finally:
            self._bind(groups)

    def state_dict(self) -> dict[str, Any]:
        """All but the Gaussians, which `model` has. The keys are a checkpoint's."""
        values: dict[str, Any] = {"step": self.step, "seconds": self.seconds}
        for each in self.groups:
            values |= {
                f"{each.group.name}:{key}": getattr(each, name) for key, name in _TABLES.items()
            }
            if each.weights_moments is not None:
                values[f"{each.group.name}:network_moments"] = each.weights_moments
        return values | {name: buffer.read() for name, buffer in self._camera_tables().items()}

    def load_state_dict(self, values: Mapping[str, Any]) -> None:
        """Whatever `values` lacks stays as it is."""
        self.step, self.seconds = values.get("step", self.step), values.get("seconds", self.seconds)
        for name, buffer in self._camera_tables().items():
            if name in values:
                buffer.write(values[name])
        with self.editing() as groups:
            for each in groups:
                prefix = each.group.name
                for key, name in _TABLES.items():
                    if f"{prefix}:{key}" in values:
                        setattr(each, name, laid_out(values[f"{prefix}:{key}"]))
                each.weights_moments = values.get(f"{prefix}:network_moments", each.weights_moments)

    def _camera_tables(self) -> dict[str, Buffer]:
        refiner = self.camera_refiner
        return {"exposure": self.image_loss.exposure} | ({"rig": refiner.table} if refiner else {})

    def _bind(self, groups: list[GroupState]) -> None:
        groups = [each for each in groups if len(each.group)]
        self._optimizers += [
            Optimizer(each, each.group.to_device(), self.pipeline, self.recipe) for each in groups
        ]
        self._set_groups()
        self._scheduled = -1

    def _set_groups(self) -> None:
        groups = self._device_groups
        self.pipeline.set_groups(groups[-1:] if self.static_layers else groups)
        for optimizer in self._optimizers:
            optimizer.update.unbind()


@lru_cache(maxsize=4096)
def downscaled(camera: Camera, factor: int) -> Camera:
    """The camera of the image averaged over whole squares of `factor` pixels a side."""
    if factor == 1:
        return camera
    width, height = camera.width // factor, camera.height // factor
    return replace(camera, width=width * factor, height=height * factor).resized(width, height)
