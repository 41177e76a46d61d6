"""The order of the stages, and the buffers between them.

Drawing allocates nothing and never waits for the device. If an image has more (tile, splat) pairs
than there is room for, it and all later ones are blank and train nothing, until the caller sees
that in `read_counters`, calls `make_room` and draws them again. `render` does all of that.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch

from tgs.backend.buffer import Buffer, shares_memory
from tgs.backend.kernels import kernels
from tgs.errors import TgsError
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.view import COUNTERS, OVERFLOW, VIEW_FLOATS, begin, fetch_counters
from tgs.kernels.raster.bin_cpu import BOX_WORDS
from tgs.kernels.raster.splat import SUMS, Channels
from tgs.kernels.raster.tiles import MAX_PAIRS, PAIR_ROWS
from tgs.limits import MAX_GAUSSIANS
from tgs.splatting.canvas import Canvas, simd_scratch
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.view import View

HEADROOM = 1.3
CANVASES_KEPT = 64


def room_for(pairs: int) -> int:
    return min(int(pairs * HEADROOM), MAX_PAIRS)


def _arrays(*buffers: Buffer) -> list[Any]:
    return [buffer.array for buffer in buffers]


class Pipeline:
    def __init__(
        self, device_groups: Sequence[DeviceGaussians], channels: Channels, capacity: int = 0
    ) -> None:
        self.channels = channels
        self.view = Buffer.empty(VIEW_FLOATS)
        self.counters = Buffer.zeros(COUNTERS, dtype=torch.int32)
        self.correct_view: Callable[[], None] | None = None
        """Changes the view on the device, before anything reads it."""
        self._fetch_counters = Launch(fetch_counters, self.counters.array)
        self._canvases: dict[tuple[int, int], Canvas] = {}
        self._allocate_pairs(capacity)
        self.set_groups(device_groups)

    def set_groups(self, device_groups: Sequence[DeviceGaussians]) -> None:
        """Only the last group may fade: the others keep the same slots in every image."""
        assert not any(group.motion.fades for group in device_groups[:-1])
        self.device_groups = list(device_groups)
        *self._firsts, slots = accumulate((group.count for group in device_groups), initial=0)
        if slots > MAX_GAUSSIANS:
            raise TgsError(f"{slots:,} Gaussians are past the limit of {MAX_GAUSSIANS:,}")
        self.splats = Buffer.empty(max(slots, 1), self.channels.record)
        self.gaussian_from_splat = Buffer.empty(max(slots, 1), dtype=torch.int32)
        for name in ("splat_grads", "_boxes"):
            self.__dict__.pop(name, None)
        always_live = sum(group.count for group in device_groups if not group.motion.fades)
        self._begin = Launch(begin, self.view.array, self.counters.array, always_live)
        self._project = {group: self._projection_of(group) for group in device_groups}
        self._launches: dict[tuple[str, Canvas], Launch] = {}

    def set_splats(self, splats: Buffer) -> None:
        """In a new pipeline with no groups: draw these records, which were projected elsewhere."""
        if splats.shape[0] > MAX_GAUSSIANS:
            raise TgsError(f"{splats.shape[0]:,} splats are past the limit of {MAX_GAUSSIANS:,}")
        self.splats = splats
        self._begin = Launch(begin, self.view.array, self.counters.array, splats.shape[0])

    def arguments_of(self, group: DeviceGaussians) -> tuple[Any, ...]:
        """What the kernels that run over a group's splats start with."""
        shared = (self.view, self.counters, self.gaussian_from_splat, self.splats)
        return (*group.arrays, self.first_slot(group), *_arrays(*shared))

    def first_slot(self, group: DeviceGaussians) -> int:
        return self._firsts[self.device_groups.index(group)]

    def _projection_of(self, group: DeviceGaussians) -> list[Launch]:
        slots = (self.view, self.counters, self.gaussian_from_splat, self.first_slot(group))
        refine = group.networks.forward(*slots, culls=True) if group.networks else []
        compiled_in = (group.motion, group.degree, self.channels.normals)
        return [*refine, Launch(group.project_kernel, *compiled_in, *self.arguments_of(group))]

    @cached_property
    def splat_grads(self) -> Buffer:
        """What `composite_backward` adds up for each splat."""
        return Buffer.empty(self.splats.shape[0], SUMS)

    def render(self, view: View, draw: Callable[[View], Canvas] | None = None) -> Canvas:
        """`draw` the view, again if it overflowed. This waits for the device."""
        draw = draw or self.draw
        canvas = draw(view)
        while self.make_room(self.read_counters()):
            draw(view)
        return canvas

    def draw(self, view: View) -> Canvas:
        canvas = self.sort(view)
        self.composite(canvas)
        return canvas

    def sort(self, view: View) -> Canvas:
        canvas = self.canvas(view.camera.width, view.camera.height)
        self.project(view)
        self.bin(canvas)
        return canvas

    def project(self, view: View, fading_only: bool = False) -> None:
        """With `fading_only`, the other groups keep the splats of the last view."""
        self._begin(view.floats())
        for group in self.device_groups:
            group.set_view(view)
        if self.correct_view:
            self.correct_view()
        for group, launches in self._project.items():
            for launch in launches if group.motion.fades or not fading_only else ():
                launch()

    def bin(self, canvas: Canvas) -> None:
        if ("bin", canvas) not in self._launches:
            lists = _arrays(self.splats, self.counters, self.pairs, canvas.tiles)
            arguments = (*lists, canvas.across, *_arrays(*canvas.sort_scratch, *self._boxes))
            self._launches["bin", canvas] = Launch(kernels().bin_splats, *arguments)
        self._launches["bin", canvas]()

    def composite(self, canvas: Canvas) -> None:
        if ("composite", canvas) not in self._launches:
            scratch = _arrays(*canvas.composite_scratch)
            arguments = (self.channels.features, *self._lists(canvas), *scratch)
            self._launches["composite", canvas] = Launch(kernels().composite, *arguments)
        self._launches["composite", canvas]()

    def composite_backward(self, canvas: Canvas) -> None:
        """From the canvas's gradient to `splat_grads`."""
        if ("backward", canvas) not in self._launches:
            own = (canvas.gradient.pixel_array, *_arrays(self.counters, self.splat_grads))
            scratch = _arrays(*canvas.composite_scratch, *self._pair_grads)
            arguments = (self.channels, *self._lists(canvas), *own, *scratch)
            self._launches["backward", canvas] = Launch(kernels().composite_backward, *arguments)
        self._launches["backward", canvas]()

    def canvas(self, width: int, height: int) -> Canvas:
        if (width, height) not in self._canvases:
            if len(self._canvases) == CANVASES_KEPT:
                self._canvases, self._launches = {}, {}
            self._canvases[width, height] = Canvas(width, height, self.channels)
        return self._canvases[width, height]

    def clear_gradients(self) -> None:
        for canvas in self._canvases.values():
            canvas.gradient.clear()

    def read_counters(self) -> list[int]:
        """Indexed by the names in `tgs.kernels.core.view`. This waits for the device."""
        if shares_memory():
            return self.counters.read().tolist()
        return self._fetch_counters.integers(COUNTERS)

    def make_room(self, counters: list[int]) -> bool:
        """Recover from an overflow, if there was one."""
        needed = counters[OVERFLOW]
        if needed > MAX_PAIRS:
            raise TgsError(f"the splats of one image cover more than {MAX_PAIRS:,} tiles in all")
        if needed:
            self._allocate_pairs(room_for(needed))
            cleared = [0 if index == OVERFLOW else value for index, value in enumerate(counters)]
            self.counters.write(torch.tensor(cleared, dtype=torch.int32))
        return needed > 0

    @property
    def capacity(self) -> int:
        return self.pairs.shape[1]

    def _allocate_pairs(self, capacity: int) -> None:
        self._launches = {}
        self.pairs = Buffer.empty(PAIR_ROWS, max(capacity, 1), dtype=torch.int32)
        self.__dict__.pop("_pair_grads", None)

    @cached_property
    def _boxes(self) -> list[Buffer]:
        return simd_scratch(self.splats.shape[0], BOX_WORDS, dtype=torch.int32)

    @cached_property
    def _pair_grads(self) -> list[Buffer]:
        return simd_scratch(self.capacity, SUMS)

    def _lists(self, canvas: Canvas) -> tuple[Any, ...]:
        lists = (self.splats.array, self.pairs.array, canvas.tiles.array, canvas.across)
        return (*lists, self.view.array, canvas.image.pixel_array)
