"""Reading the training cameras' frames, few and small."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from tgs.data.capture import Track

MAX_VIEWS = 40


def evenly(length: int, most: int) -> list[int]:
    """Up to `most` distinct indices, spread from the first to the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()


def read(track: Track, index: int, size: tuple[int, int]) -> np.ndarray:
    """One image with all its channels, at `size`: (width, height)."""
    image = track.image(index)
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        # Halving averages every pixel, and far sooner than INTER_AREA by an odd factor.
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def nearest(track: Track, frame: float) -> int:
    return int(np.abs(track.frames - frame).argmin())


def viewpoints(tracks: Sequence[Track]) -> list[Track]:
    """Up to MAX_VIEWS fixed cameras. A moving camera gives one for each of some of its images."""
    fixed = []
    for track in tracks:
        if track.is_fixed:
            fixed.append(track)
        else:
            fixed += [_still(track, index) for index in evenly(len(track), MAX_VIEWS)]
    return [fixed[index] for index in evenly(len(fixed), MAX_VIEWS)]


def _still(track: Track, index: int) -> Track:
    one = slice(index, index + 1)
    cameras, frames = track.cameras[one], track.frames[one]
    return replace(track, cameras=cameras, frames=frames, image=lambda _: track.image(index))
