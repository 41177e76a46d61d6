"""Binning and sorting on the CPU.

The splats are cut into parts. Each part counts its pairs in every tile, and so learns where in the
lists to put them, which needs no atomics and keeps the order repeatable. A splat is paired with the
tiles of its bounding box. Then every tile sorts its own list by depth, with a stable radix sort.
A list holds pairs, not splats: each pair has its own row for its gradient.
"""

from tgs.kernels.core.runtime import Array, Int, Values, cpu_threads, ti
from tgs.kernels.core.view import OVERFLOW, PAIRS, SPLATS
from tgs.kernels.raster.splat import DEPTH, HIDDEN, read_shape, tile_box
from tgs.kernels.raster.tiles import LENGTH, LISTS, MAX_PAIRS, START, pair_capacity, usable_pairs

KEYS, SPARE_LISTS, SPARE_KEYS, SPLAT_OF_PAIR = range(1, 5)
PARTS = 32
DIGITS = 256

# Each part lists its splats that have pairs, from the row of its first slot on.
SPLAT, KEY, FIRST_TILE, SIDES = range(4)
BOX_WORDS = 4

# A part's row of the histograms. After the lists are filled, each thread sorts with one.
BOX_COUNT, PAIR_COUNT, TILE_COUNTS = range(3)


def histograms_shape(tiles: int) -> tuple[int, int]:
    return max(PARTS, cpu_threads()), max(TILE_COUNTS + tiles, 4 * DIGITS)


@ti.func
def slots_of(counters: Array, part: Int) -> Values:
    size = (counters[SPLATS] + PARTS - 1) // PARTS
    return part * size, ti.min((part + 1) * size, counters[SPLATS])


@ti.func
def count_pairs(
    splats: Array,
    counters: Array,
    boxes: Array,
    histograms: Array,
    part: Int,
    across: Int,
    down: Int,
    capacity: Int,
) -> None:
    first, stop = slots_of(counters, part)
    box, count = first, 0
    for splat in range(first, stop):
        shape = read_shape(splats, splat)
        if shape.log_opacity > HIDDEN:
            left, top, width, height = tile_box(shape, across, down)
            key = ti.bit_cast(splats[splat, DEPTH], ti.i32)  # positive floats sort as their bits do
            boxes[box, SPLAT], boxes[box, KEY] = splat, key
            boxes[box, FIRST_TILE], boxes[box, SIDES] = top * across + left, height << 16 | width
            box += ti.select(width * height > 0, 1, 0)
            count = ti.min(count + width * height, MAX_PAIRS + 1)
    histograms[part, BOX_COUNT], histograms[part, PAIR_COUNT] = box - first, count
    for tile in range(across * down):
        histograms[part, TILE_COUNTS + tile] = 0
    for listed in range(first, ti.select(count <= capacity, box, first)):
        corner, width, height = read_box(boxes, listed)
        tile, row_end = corner, corner + width
        for _ in range(width * height):
            histograms[part, TILE_COUNTS + tile] = histograms[part, TILE_COUNTS + tile] + 1
            tile, row_end = next_tile(tile, row_end, width, across)


@ti.func
def read_box(boxes: Array, box: Int) -> Values:
    """Its first tile, and its width and height in tiles."""
    return boxes[box, FIRST_TILE], boxes[box, SIDES] & 0xFFFF, boxes[box, SIDES] >> 16


@ti.func
def next_tile(tile: Int, row_end: Int, width: Int, across: Int) -> Values:
    """Through a box in one loop, whose end is the only branch to mispredict."""
    wraps = ti.select(tile + 1 == row_end, 1, 0)
    return tile + 1 + wraps * (across - width), row_end + wraps * across


@ti.func
def place_lists(counters: Array, pairs: Array, tiles: Array, histograms: Array) -> None:
    """Turn each part's counts into its first pair, and its first place in each list."""
    count = 0
    for part in range(PARTS):
        own = histograms[part, PAIR_COUNT]
        histograms[part, PAIR_COUNT] = count
        count = ti.min(count + own, MAX_PAIRS + 1)
    counters[PAIRS] = count
    parts, place = ti.select(usable_pairs(counters, pairs) > 0, PARTS, 0), 0
    for tile in range(tiles.shape[0]):
        start = place
        for part in range(parts):
            own = histograms[part, TILE_COUNTS + tile]
            histograms[part, TILE_COUNTS + tile] = place
            place += own
        tiles[tile, START], tiles[tile, LENGTH] = start, place - start


@ti.func
def fill_lists(
    counters: Array, pairs: Array, boxes: Array, histograms: Array, part: Int, across: Int
) -> None:
    first, _stop = slots_of(counters, part)
    pair = histograms[part, PAIR_COUNT]
    for box in range(first, first + histograms[part, BOX_COUNT]):
        corner, width, height = read_box(boxes, box)
        tile, row_end, splat, key = corner, corner + width, boxes[box, SPLAT], boxes[box, KEY]
        for _ in range(width * height):
            place = histograms[part, TILE_COUNTS + tile]
            histograms[part, TILE_COUNTS + tile] = place + 1
            pairs[LISTS, place], pairs[KEYS, place], pairs[SPLAT_OF_PAIR, pair] = pair, key, splat
            tile, row_end = next_tile(tile, row_end, width, across)
            pair += 1


@ti.func
def radix_sort(pairs: Array, histograms: Array, start: Int, stop: Int) -> None:
    """Both arrays are indexed along their first row, or every store would reload their shapes."""
    thread = ti.global_thread_idx()
    first, row = thread * histograms.shape[1], pair_capacity(pairs)
    for digit in range(4 * DIGITS):
        histograms[0, first + digit] = 0
    for i in range(KEYS * row + start, KEYS * row + stop):
        key = pairs[0, i]
        for byte in ti.static(range(4)):
            at = first + byte * DIGITS + ((key >> (8 * byte)) & (DIGITS - 1))
            histograms[0, at] = histograms[0, at] + 1
    for byte in range(4):
        source = row * ti.select(byte & 1, SPARE_LISTS, LISTS)
        next_place, digits = (
            start + row * ti.select(byte & 1, LISTS, SPARE_LISTS),
            first + byte * DIGITS,
        )
        for at in range(digits, digits + DIGITS):
            size = histograms[0, at]
            histograms[0, at] = next_place
            next_place += size
        for i in range(source + start, source + stop):
            pair, key = pairs[0, i], pairs[0, i + row]
            at = digits + ((key >> (8 * byte)) & (DIGITS - 1))
            place = histograms[0, at]
            histograms[0, at] = place + 1
            pairs[0, place], pairs[0, place + row] = pair, key


@ti.kernel
def bin_splats(
    splats: Array,
    counters: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    histograms: Array,
    boxes: Array,
):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        down = tiles.shape[0] // across
        count_pairs(splats, counters, boxes, histograms, part, across, down, pair_capacity(pairs))
    ti.loop_config(serialize=True)
    for _ in range(1):
        place_lists(counters, pairs, tiles, histograms)
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        if counters[OVERFLOW] == 0:
            fill_lists(counters, pairs, boxes, histograms, part, across)
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        if tiles[tile, LENGTH] > 1:
            start = tiles[tile, START]
            radix_sort(pairs, histograms, start, start + tiles[tile, LENGTH])
