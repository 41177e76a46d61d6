"""The images that seeding works on: downscaled frames, temporal medians and motion masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs.data.capture import CameraFrames, evenly
from tgs.data.decoding.frame_source import resize
from tgs.data.decoding.median import temporal_median
from tgs.data.decoding.parallel import map_parallel
from tgs.seeding.views import Views, tensor

MAX_VIEWS = 40


SAMPLES = 15  # frames that a median is taken over
THRESHOLD = 12  # of 255, in any channel
UNSTABLE_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class StereoRig:
    sequences: Sequence[CameraFrames]  # all fixed
    views: Views
    median: np.ndarray  # [views, H, W, 3] uint8
    unstable: Tensor  # [views, H, W] where `median` may show part of a moving object
    usable: Tensor  # [views, H, W] not hidden by a fourth channel

    @staticmethod
    def of(training: Sequence[CameraFrames], size: tuple[int, int]) -> "StereoRig":
        sequences = viewpoints(training)
        found = map_parallel(lambda sequence: median_image(sequence, size), sequences)
        median, changing = (np.stack(part) for part in zip(*found, strict=True))
        unstable = tensor(changing).bool()
        usable = tensor(median[..., 3]) > 127 if median.shape[3] == 4 else torch.ones_like(unstable)
        views = Views([sequence.cameras[0] for sequence in sequences], *size)
        return StereoRig(sequences, views, median[..., :3], unstable, usable | ~usable.any())

    def subset(self, chosen: list[int], size: tuple[int, int]) -> "StereoRig":
        """Some of the cameras, at another size."""
        sequences = [self.sequences[view] for view in chosen]
        views = Views([sequence.cameras[0] for sequence in sequences], *size)
        median = [resize(self.median[view], size) for view in chosen]
        unstable, usable = resized(self.unstable[chosen], size), resized(self.usable[chosen], size)
        return StereoRig(sequences, views, np.stack(median), unstable, usable)

    def depth_limits(self) -> tuple[float, float]:
        """The nearest depth to search, and the depth to use where nothing at all is matched."""
        baseline, span = self.views.baseline, float(self.views.distances.max())
        stated = [sequence.depth_range for sequence in self.sequences if sequence.depth_range]
        if not stated:
            return 0.7 * baseline, max(span, 10 * baseline) or 1.0
        nears, fars = np.array(stated).T
        return max(0.8 * float(nears.min()), 0.3 * baseline), float(np.median(nears + fars)) / 2


def resized(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """[views, rows, columns] maps at `size`, (width, height), with no blending."""
    return functional.interpolate(maps[None].float(), size[::-1], mode="nearest-exact")[0].to(maps)


def read(sequence: CameraFrames, index: int, size: tuple[int, int]) -> np.ndarray:
    """One image with all its channels, at `size`: (width, height)."""
    image = sequence.image(index)
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        # Halving averages every pixel, and far sooner than INTER_AREA by an odd factor.
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def viewpoints(sequences: Sequence[CameraFrames]) -> list[CameraFrames]:
    """Up to MAX_VIEWS fixed cameras. A moving camera gives one for each of some of its images."""
    fixed = []
    for sequence in sequences:
        if sequence.is_fixed:
            fixed.append(sequence)
        else:
            fixed += [_single_image(sequence, index) for index in evenly(len(sequence), MAX_VIEWS)]
    return [fixed[index] for index in evenly(len(fixed), MAX_VIEWS)]


def _single_image(sequence: CameraFrames, index: int) -> CameraFrames:
    one = slice(index, index + 1)
    cameras, frames = sequence.cameras[one], sequence.frames[one]
    return replace(sequence, cameras=cameras, frames=frames, image=lambda _: sequence.image(index))


def median_image(sequence: CameraFrames, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The temporal median, and the unstable pixels, where it may show part of a moving object."""
    images = [read(sequence, index, size) for index in evenly(len(sequence), SAMPLES)]
    middle = temporal_median(images)
    changes = np.stack([_changed(image, middle) for image in images]).sum(0, np.uint8)
    return middle, _clean_mask(changes > UNSTABLE_FRACTION * len(images))


def motion_mask(image: np.ndarray, median: np.ndarray) -> np.ndarray:
    return _clean_mask(_changed(image, median))


def _changed(image: np.ndarray, median: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(cv2.absdiff(image, median))[:3]
    return np.maximum(np.maximum(red, green), blue) > THRESHOLD


def _clean_mask(mask: np.ndarray) -> np.ndarray:
    """Drop specks, and close the gaps where an object has the colour of what is behind it."""
    cleaned = cv2.medianBlur(mask.view(np.uint8), 3)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    return cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, disc).view(bool)
