"""How much a scene changes from frame to frame where its footage stands still."""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from tgs.data.capture import Track
from tgs.errors import TgsError
from tgs.metrics.evaluate import Draw
from tgs.metrics.masks import best_masks, shows_motion

MARGIN = 1 / 80  # of the image's width, kept clear around all that ever moves


class Flicker(NamedTuple):
    """Mean absolute changes between consecutive frames, in 8-bit levels."""

    render: float
    footage: float
    """Its noise, and any change of light."""
    still_share: float
    """Of the image."""


def still_pixels(track: Track) -> np.ndarray:
    """bool [H, W]: those that move in no frame, nor lie next to one that does."""
    masks, camera = best_masks([track]), track.cameras[0]
    moved = np.zeros((camera.height, camera.width), np.uint8)
    for index in range(len(track)):
        if (mask := masks.of(track, index)) is not None:
            moved |= mask
    side = 2 * round(MARGIN * camera.width) + 1
    return cv2.dilate(moved, np.ones((side, side), np.uint8)) == 0


def measure_flicker(draw: Draw, track: Track) -> Flicker:
    if not shows_motion(track):
        raise TgsError(f"flicker needs a video from a fixed camera, which {track.name} is not")
    still = still_pixels(track)
    if not still.any():
        raise TgsError(
            f"no part of {track.name}'s image stays still, so there is no flicker to see"
        )

    def levels(index: int) -> np.ndarray:
        render = draw(track.cameras[index], float(track.frames[index])).clamp(0, 1).cpu().numpy()
        return np.stack([255 * render[still], track.image(index)[still, :3]])

    changes = [np.abs(b - a).mean((1, 2)) for a, b in pairwise(map(levels, range(len(track))))]
    render, footage = np.mean(changes, 0).tolist()
    return Flicker(render, footage, float(still.mean()))
