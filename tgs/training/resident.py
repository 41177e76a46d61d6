"""Training images in a GPU's memory, packed as they are in the frame cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tgs.backend.buffer import Buffer, late_argument
from tgs.data.capture import CameraFrames
from tgs.data.decoding.blocks import BLOCK
from tgs.data.decoding.encodings import StoredImages
from tgs.errors import TgsError
from tgs.kernels.core import runtime
from tgs.kernels.core.launch import Launch
from tgs.kernels.unpack import unpack


@dataclass(frozen=True)
class PackedImage:
    key: Buffer
    record: Buffer


class ResidentImages:
    """Keeps the images that are fetched first, until they take `room` bytes."""

    def __init__(self, sequences: Sequence[CameraFrames], room: float) -> None:
        self._sequences, self._room = sequences, room
        self._images: dict[tuple[int, int], torch.Tensor | PackedImage] = {}
        self._keys: dict[tuple[int, int], Buffer] = {}
        self._launches: dict[int, Launch] = {}

    def __len__(self) -> int:
        return len(self._images)

    def release(self) -> None:
        self._images, self._keys, self._room = {}, {}, 0

    def fetch(self, camera: int, index: int) -> torch.Tensor | PackedImage:
        """An image on the device. Any thread may call this."""
        if (held := self._images.get((camera, index))) is not None:
            return held
        source = self._sequences[camera].image
        if self._room <= 0:
            return _uploaded(source(index))
        if isinstance(source, StoredImages) and source.encoding == "blocks":
            group = camera, source.group(index)
            if (key := self._keys.get(group)) is None:
                key = self._keys.setdefault(group, Buffer.of(self._kept(source.key(index))))
            held = PackedImage(key, Buffer.of(self._kept(source.record(index))))
        else:
            held = self._kept(source(index))
        self._images[camera, index] = held
        return held

    def pixels(self, camera: int, index: int, fetched: torch.Tensor | PackedImage) -> torch.Tensor:
        """uint8 [H, W, 3 or 4], of what `fetch` gave."""
        if isinstance(fetched, torch.Tensor):
            return fetched
        sequence, channels = self._sequences[camera], fetched.key.shape[2]
        image = Buffer.empty(*sequence.size[::-1], channels, dtype=torch.uint8)
        if is_first := channels not in self._launches:
            self._launches[channels] = Launch(unpack, BLOCK, channels)
        self._launches[channels](fetched.key.array, fetched.record.array, image.array)
        if is_first and not np.array_equal(image.read().cpu(), sequence.image(index)):
            raise TgsError("the GPU unpacked a frame wrongly; --exact-frames does without that")
        return image.read()

    def _kept(self, array: np.ndarray) -> torch.Tensor:
        self._room -= array.nbytes
        return _uploaded(array)


def _uploaded(array: np.ndarray) -> torch.Tensor:
    if not runtime.backend().has_device_memory:
        return late_argument(torch.from_numpy(array))
    pinned = torch.empty(array.shape, dtype=torch.uint8, pin_memory=True)
    np.copyto(pinned.numpy(), array)  # torch's copy would set a team of threads spinning
    return late_argument(pinned)
