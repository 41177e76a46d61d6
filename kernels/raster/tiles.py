"""What binning hands to compositing: for each tile, a list of splats from front to back."""

from typing import Any

from tgs.kernels.core.runtime import Array, Int, ti
from tgs.kernels.core.view import OVERFLOW, PAIRS

# Columns of the array of tiles, [down, across, TILE_WORDS] flattened to two dimensions.
START, LENGTH, CURSOR = range(3)
SEGMENTS, FIRST_CUT = 3, 4  # on GPUs: how many a list has, and the number of its first cut
# Two columns are lists of tiles instead: those with several segments first; and each cut's tile.
ORDER, CUT_TILE = 5, 6
TILE_WORDS = 8  # a memory sector, so that atomics on neighbouring tiles do not queue

# The array of pairs has a row for the lists, and the rest for sorting them.
LISTS = 0
PAIR_ROWS = 7

MAX_PAIRS = (2**31 - 1) // 16  # so that every index fits 32 bits

MAX_CUTS = 1024  # in an image, and no more than it has tiles
SHORT_LIST = 128  # entries, which are never cut


def pair_capacity(pairs: Any) -> Any:
    return pairs.shape[1]


@ti.func
def usable_pairs(counters: Array, pairs: Array) -> Int:
    """How many pairs there are, or 0 once an image has needed more than there is room for."""
    needed = counters[PAIRS]
    if needed > pair_capacity(pairs):
        counters[OVERFLOW] = ti.max(counters[OVERFLOW], needed)
    return ti.select(counters[OVERFLOW] > 0, 0, needed)
