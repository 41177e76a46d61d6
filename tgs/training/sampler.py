"""Which image each step trains on, and getting it to the device in time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
import torch

from tgs.camera import Camera
from tgs.data.capture import CameraFrames
from tgs.kernels.core import runtime
from tgs.overlap import overlapped
from tgs.splatting.view import Color
from tgs.training.resident import PackedImage, ResidentImages

READERS = 6
DEVICE_SHARE = 0.5  # of a CUDA card's free memory may hold images


@dataclass(frozen=True)
class TrainingImage:
    position: int
    """How many came before it."""
    camera_index: int
    camera: Camera
    frame: float
    pixels: torch.Tensor
    """uint8 [H, W, 3 or 4], where kernels can read it."""
    random_color: Color


class ImageSampler:
    """Every image once in each epoch, in an order that depends on the seed alone."""

    def __init__(self, sequences: list[CameraFrames], seed: int) -> None:
        self._sequences, self._seed = sequences, seed
        self._indices = [
            (t, i) for t, sequence in enumerate(sequences) for i in range(len(sequence))
        ]
        free = torch.cuda.mem_get_info()[0] if runtime.backend().has_device_memory else 0
        self._resident = ResidentImages(sequences, DEVICE_SHARE * free)
        self._epoch = lru_cache(maxsize=2)(self._draw_epoch)

    def images(self, first: int) -> Iterator[TrainingImage]:
        """From the `first`-th on. While a GPU works, other threads read ahead."""
        positions = count(first)
        if not runtime.backend().is_gpu:
            return map(self._image_at, positions)
        return self._read_ahead(positions)

    def release(self) -> None:
        """Give the device's memory back to the model."""
        self._resident.release()

    def _read_ahead(self, positions: Iterator[int]) -> Iterator[TrainingImage]:
        for position, fetched in overlapped(lambda at: (at, self._fetch(at)), positions, READERS):
            yield self._image_of(position, fetched)
            if len(self._resident) == len(self._indices):
                break
        yield from map(self._image_at, count(position + 1))

    def _draw_epoch(self, epoch: int) -> tuple[list[int], list[list[float]]]:
        rng = np.random.default_rng([self._seed, epoch])
        total = len(self._indices)
        return rng.permutation(total).tolist(), rng.random((total, 3)).tolist()

    def _drawn(self, position: int) -> tuple[int, int, Color]:
        """The camera, its image, and a random colour."""
        epoch, place = divmod(position, len(self._indices))
        order, colors = self._epoch(epoch)
        red, green, blue = colors[place]
        return *self._indices[order[place]], (red, green, blue)

    def _fetch(self, position: int) -> torch.Tensor | PackedImage:
        return self._resident.fetch(*self._drawn(position)[:2])

    def _image_at(self, position: int) -> TrainingImage:
        return self._image_of(position, self._fetch(position))

    def _image_of(self, position: int, fetched: torch.Tensor | PackedImage) -> TrainingImage:
        number, index, color = self._drawn(position)
        sequence, pixels = self._sequences[number], self._resident.pixels(number, index, fetched)
        frame = float(sequence.frames[index])
        return TrainingImage(position, number, sequence.cameras[index], frame, pixels, color)
