"""Which part of which dataset to use. Light to import, so that `--help` is quick."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from tgs.errors import TgsError
from tgs.ranges import NonNegativeFloat

HALVE_ABOVE = 1600
IN_MEMORY = "(in memory)"
"""Settings have this in place of the path of a dataset or a model that a script made."""


@dataclass(frozen=True)
class DataOptions:
    data: str
    """A dataset folder, or `demo` for the built-in scene."""
    frames: tuple[int, int] | None = None
    """Use frames START to STOP, STOP excluded. Default: the dataset's protocol."""
    downscale: float | None = None
    """Divide the frames' size by this. Default: the protocol, or 2 above 1,600 pixels wide."""
    test_cameras: tuple[str, ...] | None = None
    """Cameras to hold out and score. Default: the dataset's protocol."""
    val_cameras: tuple[str, ...] = ()
    """Cameras to hold out and score in place of the test cameras, for tuning."""
    exclude_cameras: tuple[str, ...] = ()
    """Cameras to ignore."""
    cache_dir: Path | None = None
    """Where decoded frames are kept. Default: the user's cache folder."""
    cache_gb: NonNegativeFloat = 100.0
    """The cache's size. Past it, what was used longest ago is deleted."""
    exact_frames: bool = False
    """Train on the frames exactly as decoded, at about five times the cache's size."""
    layout: str | None = None
    """How the folder is laid out (see `tgs check`). Default: detected."""
    alpha: Literal["auto", "matte", "ignore", "none"] = "auto"
    """What masks and alpha channels mean: the scene's opacity, pixels to ignore, or nothing."""
    dataset_points: bool = False
    """Start from the dataset's own points even if held-out cameras helped to make them."""
    allow_missing_frames: bool = False
    """Go on without the images that are missing from a sequence."""
    protocol_version: tyro.conf.Suppress[Literal[1, 2]] = 2
    """1 in the settings of a run from before tgs read the files' own frame numbers and lists of
    test images. Its frames and cameras are then chosen as they were."""


def chosen_downscale(options: DataOptions, width: int, protocol: float | None = None) -> float:
    """What to divide frames by, of which the widest has `width` pixels."""
    if options.downscale is None:
        return protocol or (2 if width > HALVE_ABOVE else 1)
    if not 1 <= options.downscale < math.inf:
        raise TgsError(f"--downscale must be 1 or more, not {options.downscale}")
    return options.downscale
