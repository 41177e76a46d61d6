"""How one camera's images become the records of a cache entry, and are read back.

- `raw`: a record is an image.
- `blocks`: the clip is cut into groups. A group's first record is its key, the temporal median, and
  the others are its images as `blocks.py` packs them, within a small error.
- `lossless`: the same groups, with each image's difference from its key compressed by zstd.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np
import zstandard

from tgs.data.capture import evenly
from tgs.data.decoding.blocks import BLOCK, BlockPacker, unpack_onto
from tgs.data.decoding.median import temporal_median

Encoding = Literal["raw", "lossless", "blocks"]
Shape = tuple[int, int, int, int]
"""Images, height, width and channels."""
ReadRecord = Callable[[int], np.ndarray]
"""A record's bytes by its number, as a new array."""

ENCODING_VERSION = 2  # Part of every cache key.
USUAL_SHARE = {"raw": 1, "lossless": 0.35, "blocks": 0.2}  # of the raw size
_MIN_IMAGES, _MIN_BYTES = 16, 4_000_000  # of a camera that is worth packing
_MAX_GROUP, _GROUP_BYTES = 50, 1 << 27  # A group is held in memory while it is packed.
_KEY_SAMPLES, _NOISE_SAMPLES = 11, 3


def choose_encoding(shape: Shape, is_fixed: bool, is_exact: bool) -> Encoding:
    if not is_fixed or shape[0] < _MIN_IMAGES or math.prod(shape) < _MIN_BYTES:
        return "raw"
    return "lossless" if is_exact else "blocks"


def encode(encoding: Encoding, shape: Shape, images: Iterable[np.ndarray]) -> Iterator[bytes]:
    """The records of these images."""
    if encoding == "raw":
        yield from (image.tobytes() for image in images)
        return
    images, (_, height, width, _) = iter(images), shape
    held = np.empty((_group_length(shape), *_padded(shape)), np.uint8)
    for first in range(0, shape[0], len(held)):
        group = held[: shape[0] - first]
        for padded, image in zip(group, islice(images, len(group)), strict=True):
            padded[:height, :width] = image
            padded[:height, width:] = image[:, -1:]
            padded[height:] = padded[height - 1]
        key = temporal_median(group[i] for i in evenly(len(group), _KEY_SAMPLES))
        yield key.tobytes()
        if encoding == "blocks":
            samples = group[evenly(len(group), _NOISE_SAMPLES + 2)[1:-1] or [0]]
            yield from BlockPacker(key, samples).pack(group)
        else:
            yield from (zstandard.compress((image - key).data, 1) for image in group)


def encoding_memory(encoding: Encoding, shape: Shape) -> int:
    """The bytes that `encode` holds."""
    images = 0 if encoding == "raw" else _group_length(shape) + _KEY_SAMPLES
    return images * math.prod(_padded(shape))


@dataclass(frozen=True, eq=False)
class StoredImages:
    """Call it for an image, which is the caller's own."""

    encoding: Encoding
    shape: Shape
    """Of the whole entry."""
    read: ReadRecord
    indices: Sequence[int]
    """The entry's images that this offers."""

    def __call__(self, index: int) -> np.ndarray:
        _, height, width, _ = self.shape
        if self.encoding == "raw":
            return self.read(self.indices[index]).reshape(self.shape[1:])
        image, record = self.key(index), self.record(index)
        if self.encoding == "blocks":
            unpack_onto(image, record)
        else:
            image += np.frombuffer(zstandard.decompress(record.data), np.uint8).reshape(image.shape)
        return np.ascontiguousarray(image[:height, :width])

    def group(self, index: int) -> int:
        """Images of one group have one key."""
        return self.indices[index] // _group_length(self.shape)

    def key(self, index: int) -> np.ndarray:
        """Padded to whole blocks."""
        number = self.group(index) * (_group_length(self.shape) + 1)
        return self.read(number).reshape(_padded(self.shape))

    def record(self, index: int) -> np.ndarray:
        return self.read(self.indices[index] + self.group(index) + 1)


def some_images(
    image: Callable[[int], np.ndarray], indices: Sequence[int]
) -> Callable[[int], np.ndarray]:
    """`image` for only these indices. Stored images stay so, for a GPU to unpack."""
    if isinstance(image, StoredImages):
        return replace(image, indices=[image.indices[index] for index in indices])
    return lambda index: image(indices[index])


def _padded(shape: Shape) -> tuple[int, int, int]:
    _, height, width, channels = shape
    return height + -height % BLOCK, width + -width % BLOCK, channels


def _group_length(shape: Shape) -> int:
    longest = min(max(_GROUP_BYTES // math.prod(shape[1:]), _MIN_IMAGES), _MAX_GROUP)
    return math.ceil(shape[0] / math.ceil(shape[0] / longest))
