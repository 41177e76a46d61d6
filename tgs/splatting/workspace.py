"""The buffers and bound kernels behind one differentiable image, and the pool that reuses them.

An image has its workspace to itself for as long as its backward pass could still run. Callers get
copies of what is in it.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.table import Table
from tgs.camera import Camera
from tgs.kernels.core import runtime
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.view import PAIRS
from tgs.kernels.raster.pose import POSE_FLOATS, pose_gradients
from tgs.kernels.raster.splat import SUMS, Channels
from tgs.kernels.raster.tiles import PAIR_ROWS
from tgs.limits import MAX_GAUSSIANS
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.features import FeaturePasses
from tgs.splatting.pipeline import Pipeline, room_for
from tgs.splatting.update import Update
from tgs.splatting.view import View

MAX_IDLE, MAX_IDLE_BYTES = 16, 2**30  # the last one used stays, whatever its size
GROWTH, MAX_SLACK = 1.125, 1.5  # slots for each that is needed: when made larger, and when reused

_capacity = 0  # for pairs: what recent images needed is the best guess for a new workspace


class Workspace:
    def __init__(self, key: Hashable, pipeline: Pipeline, camera: Camera) -> None:
        self.key, self.pipeline, self.generation = key, pipeline, runtime.generation
        self.canvas = pipeline.canvas(camera.width, camera.height)
        self.lock = threading.Lock()
        """Threads may go back through one retained image."""
        self.filled = 0
        """How many slots the last image used. The others hold nothing that is drawn."""
        self._sources: list[weakref.ref[torch.Tensor]] = []
        self._passes: FeaturePasses | None = None

    @property
    def slots(self) -> int:
        return self.pipeline.splats.shape[0]

    @property
    def size(self) -> int:
        """Roughly, in bytes, with the buffers of a backward pass."""
        pipeline, (rows, columns) = self.pipeline, self.canvas.padded
        tables = sum(group.count * (2 * group.columns + 10) for group in pipeline.device_groups)
        drawing = self.slots * 2 * SUMS + pipeline.capacity * (PAIR_ROWS + SUMS)
        drawing += rows * columns * 3 * (pipeline.channels.features + 3)
        return 4 * (tables + drawing * (2 if self._passes else 1))

    def sort(self, view: View) -> None:
        """Project and bin, again if there was not room for every pair. It waits for the device."""
        global _capacity
        pipeline = self.pipeline
        pipeline.sort(view)
        while pipeline.make_room(counters := pipeline.read_counters()):
            pipeline.sort(view)
        _capacity = max(room_for(counters[PAIRS]), int(0.9 * _capacity))

    def passes(self, count: int, absolute: bool = False) -> FeaturePasses:
        """For so many features."""
        if not (self._passes and self._passes.suits(count, absolute)):
            self._passes = FeaturePasses(self.pipeline, self.canvas, count, absolute)
        return self._passes

    def backward_to_groups(self) -> list[Update]:
        """From `splat_grads`. Each update then has this pass's gradients and statistics alone."""
        for update, group in zip(self._updates, self.pipeline.device_groups, strict=True):
            update.stats.buffer.clear()
            update.gradient.buffer.clear()
            if group.weights:
                group.weights_gradient.clear()
            update()
        return self._updates

    def pose_gradient(self) -> torch.Tensor:
        """By the start of the kernels' `View`, from `splat_grads`."""
        for table, launch in self._pose_launches:
            table.buffer.clear()
            launch()
        totals = [table.read().sum(0, dtype=torch.float64) for table, _ in self._pose_launches]
        return torch.stack(totals).sum(0)

    def ends_with(self, tensors: Sequence[torch.Tensor]) -> None:
        """It shares their memory, which the pool must not keep from being freed."""
        key = self.key
        self._sources = [weakref.ref(each, lambda _: _drop(key)) for each in tensors]

    def release_after(self, user: Any) -> None:
        """Give it back to the pool once `user` is gone. One whose image failed is never given."""
        weakref.finalize(user, self._release).atexit = False

    def _release(self) -> None:
        if self.generation != runtime.generation or any(ref() is None for ref in self._sources):
            return
        if any(group.is_sliced_in_torch for group in self.pipeline.device_groups):
            return  # those hold on to their method's instance
        _idle().append(self)
        size = self.size
        for number, older in enumerate(_idle()[-2::-1], 2):
            size += older.size
            if number > MAX_IDLE or size > MAX_IDLE_BYTES:
                _remove(older)

    @cached_property
    def _updates(self) -> list[Update]:
        return [Update(self.pipeline, group) for group in self.pipeline.device_groups]

    @cached_property
    def _pose_launches(self) -> list[tuple[Table, Launch]]:
        pipeline, launches = self.pipeline, []
        for group in pipeline.device_groups:
            table = Table.zeros(group.count, POSE_FLOATS)
            arrays = (*pipeline.arguments_of(group), pipeline.splat_grads.array, table.array)
            compiled_in = (group.motion, group.degree, pipeline.channels)
            launches.append((table, Launch(pose_gradients, *compiled_in, *arrays)))
        return launches


def take(
    kind: Hashable,
    count: int,
    camera: Camera,
    channels: Channels,
    groups_for: Callable[[int], Sequence[DeviceGaussians]],
) -> Workspace:
    """An idle or a new workspace with at least `count` slots. `groups_for(slots)` starts one.

    `kind` is all else that its groups depend on. With no groups, it draws its `pipeline.splats`.
    """
    modes = (runtime.generation, torch.is_inference_mode_enabled())
    key = (kind, camera.width, camera.height, channels, modes)
    alike = [each for each in _idle()[::-1] if each.key == key]
    for each in alike:
        if count <= each.slots <= MAX_SLACK * count + 64 and _remove(each):
            return each
    # A count that has grown is likely to grow again.
    has_grown = sum(_remove(each) for each in alike if each.slots < count) > 0
    slots = max(count, min(int(GROWTH * count), MAX_GAUSSIANS)) if has_grown else count
    del alike
    pipeline = Pipeline(groups_for(slots), channels, _capacity)
    if not pipeline.device_groups:
        pipeline.set_splats(Buffer.empty(slots, channels.record))
    return Workspace(key, pipeline, camera)


def drop_idle() -> None:
    _idle().clear()


def _idle() -> list[Workspace]:
    """The last used comes last. It has no lock, since the collector may release one at any time."""
    return runtime.cache.setdefault(Workspace, [])


def _remove(workspace: Workspace) -> bool:
    """Only one of several threads succeeds."""
    with suppress(ValueError):
        _idle().remove(workspace)
        return True
    return False


def _drop(key: Hashable) -> None:
    for each in _idle()[:]:
        if each.key == key:
            _remove(each)
