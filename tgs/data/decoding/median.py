"""What a fixed camera shows most of the time."""

from collections.abc import Iterable

import numpy as np


def temporal_median(images: Iterable[np.ndarray]) -> np.ndarray:
    """By a sorting network, which on a few 8-bit images is far quicker than `np.median`."""
    rows = [image.copy() for image in images]
    spare = np.empty_like(rows[0])
    for turn in range(len(rows)):
        for i in range(turn % 2, len(rows) - 1, 2):
            np.minimum(rows[i], rows[i + 1], out=spare)
            np.maximum(rows[i], rows[i + 1], out=rows[i + 1])
            rows[i], spare = spare, rows[i]
    return rows[len(rows) // 2]
