"""What seeding hands to a method."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Points:
    """Surface samples, as float32 arrays in world units."""

    positions: np.ndarray  # [n, 3]
    colors: np.ndarray  # [n, 3] in [0, 1]
    spacing: np.ndarray  # [n] distance to the neighbouring samples of the same moment
    frames: np.ndarray  # [n] when each was seen; 0 for the background
    velocities: np.ndarray  # [n, 3] per second

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class Seeds:
    static: Points
    """The background, once."""
    moving: Points
    """What moves, at each temporal centre."""
