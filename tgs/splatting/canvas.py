"""The buffers whose size follows the image's."""

from dataclasses import dataclass
from functools import cached_property

import torch

from tgs.backend.buffer import Buffer
from tgs.errors import TgsError
from tgs.kernels.core import runtime
from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.runtime import LANES
from tgs.kernels.raster import bin_cpu, composite_cpu
from tgs.kernels.raster.splat import Channels
from tgs.kernels.raster.tiles import MAX_CUTS, TILE_WORDS
from tgs.limits import MAX_IMAGE_SIDE
from tgs.memory import GB, require_memory

_LARGE = GB // 10  # smaller canvases are made too often to ask the system about each


def simd_scratch(*shape: int, dtype: torch.dtype = torch.float32) -> list[Buffer]:
    """A last argument that only the SIMD kernels take, in place of a GPU's shared memory."""
    return [Buffer.empty(*shape, dtype=dtype)] if runtime.backend().simd else []


@dataclass(frozen=True)
class Image:
    color: torch.Tensor
    """[H, W, 3], over the background and not clamped."""
    alpha: torch.Tensor
    """[H, W]"""
    depth: torch.Tensor | None = None
    """[H, W] camera z, blended like a colour: divide by alpha for a distance."""
    normals: torch.Tensor | None = None
    """[H, W, 3] in camera axes, blended like a colour."""
    features: torch.Tensor | None = None
    """[H, W, D] blended like a colour, on zeros."""

    @staticmethod
    def of(planes: torch.Tensor, channels: Channels) -> "Image":
        """From [features + 1, H, W]."""
        sizes = [3, min(channels.features - 3, 1), 3 * channels.normals, 1]
        color, depth, normals, alpha = (part.permute(1, 2, 0) for part in planes.split(sizes))
        return Image(
            color,
            alpha.squeeze(2),
            depth.squeeze(2) if depth.numel() else None,
            normals if normals.numel() else None,
        )

    def mixed(self, other: "Image", share: float) -> "Image":
        """With this share of another image."""
        present = {name: own for name, own in vars(self).items() if own is not None}
        return Image(**{name: own.lerp(vars(other)[name], share) for name, own in present.items()})


def host_memory(width: int, height: int, channels: Channels) -> int:
    """The bytes of main memory that drawing an image takes. Vulkan and Metal may share it."""
    if runtime.backend().has_device_memory:
        return 0
    return 4 * (channels.features + 1) * width * height


class Canvas:
    """Images are planes of floats, padded to whole tiles."""

    def __init__(self, width: int, height: int, channels: Channels) -> None:
        if max(width, height) > MAX_IMAGE_SIDE:
            raise TgsError(
                f"{width}x{height} is past the limit of {MAX_IMAGE_SIDE:,} pixels a side"
            )
        if (needed := host_memory(width, height, channels)) > _LARGE:
            require_memory(needed, f"an image of {width}x{height}", "Use a smaller size")
        self.width, self.height, self.channels = width, height, channels
        self.across, self.down = -(-width // TILE), -(-height // TILE)
        self.padded = (self.down * TILE, self.across * TILE)
        self.tiles = Buffer.zeros(self.across * self.down, TILE_WORDS, dtype=torch.int32)
        self.image = Buffer.empty(channels.features + 1, *self.padded)
        """The features, then alpha."""

    @cached_property
    def gradient(self) -> Buffer:
        """The gradient of each plane of the image, then each pixel's error."""
        return Buffer.zeros(self.channels.features + 2, *self.padded)

    @cached_property
    def sort_scratch(self) -> list[Buffer]:
        return simd_scratch(*bin_cpu.histograms_shape(self.across * self.down), dtype=torch.int32)

    @cached_property
    def composite_scratch(self) -> list[Buffer]:
        if runtime.backend().is_gpu:  # a tile's pixels at each cut in a long list
            cuts = min(self.across * self.down, MAX_CUTS)
            return [Buffer.empty(self.channels.features + 1, cuts * TILE, TILE)]
        # All canvases share it: CPU kernels run one at a time.
        if composite_cpu not in runtime.cache:
            vectors = runtime.cpu_threads() * composite_cpu.SCRATCH
            runtime.cache[composite_cpu] = simd_scratch(vectors, LANES)
        return runtime.cache[composite_cpu]

    def planes(self) -> torch.Tensor:
        """[features + 1, H, W]. On CUDA and the CPU, the next image overwrites it."""
        return self.image.read()[:, : self.height, : self.width]

    def set_gradient(self, planes: torch.Tensor) -> None:
        """From the gradient of `planes()`, which each pixel's error may follow."""
        padded = self.gradient.read()
        padded[: len(planes), : self.height, : self.width] = planes
        self.gradient.write(padded)
