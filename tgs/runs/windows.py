"""Sharing out a clip by time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tgs.data.capture import CameraFrames, Capture
from tgs.data.decoding.encodings import some_images
from tgs.scene.chunks import Window

OVERLAP = 10  # frames over which one window hands over to the next
SHORTEST = 20  # frames. No clip is cut finer for the sake of more ranks.


def window_count(frame_count: int, longest: int, ranks: int) -> int:
    """The fewest windows that are short enough, and that give every rank the same work."""
    fewest = math.ceil(frame_count / longest)
    return max(min(math.ceil(fewest / ranks) * ranks, frame_count // SHORTEST), fewest)


def cut(frame_count: int, count: int) -> list[Window]:
    """Equal windows, each reaching half the overlap into its neighbours."""
    windows = []
    for start, stop in pairwise(i * frame_count // count for i in range(count + 1)):
        rise, fall = OVERLAP * (start > 0), OVERLAP * (stop < frame_count)
        last = stop + fall // 2 if fall else stop - 1
        windows.append(Window(start - rise // 2, last, rise, fall))
    return windows


def excerpt(capture: Capture, window: Window) -> Capture:
    """The training images of a window, as a clip of their own."""

    def within(sequence: CameraFrames) -> np.ndarray:
        return np.flatnonzero(
            (sequence.frames > window.first - 1) & (sequence.frames < window.last + 1)
        )

    return replace(
        _with_training_images(capture, within, window.first),
        frame_count=window.frame_count,
        first_frame=capture.first_frame + window.first,
    )


def at_frames(capture: Capture, frames: Sequence[float]) -> Capture:
    """The whole clip, but with only the training images nearest to these frames."""
    return _with_training_images(
        capture, lambda sequence: np.unique([sequence.nearest(at) for at in frames]), 0
    )


def with_images(sequence: CameraFrames, chosen: np.ndarray, origin: int) -> CameraFrames:
    """Only the images of these indices, with their frames counted from `origin`."""
    indices = chosen.tolist()
    return replace(
        sequence,
        cameras=[sequence.cameras[index] for index in indices],
        frames=sequence.frames[indices] - origin,
        image=some_images(sequence.image, indices),
        motion_mask=None,
    )


def _with_training_images(
    capture: Capture, chosen: Callable[[CameraFrames], np.ndarray], origin: int
) -> Capture:
    parts = (with_images(sequence, chosen(sequence), origin) for sequence in capture.train)
    return replace(capture, train=[part for part in parts if len(part)], val=[], test=[])
