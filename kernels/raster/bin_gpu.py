"""Binning and sorting on GPUs, with no global sort.

1. Each splat writes a pair for every tile of its bounding box.
2. Each pair finds the patches of its tile that the footprint touches, and takes a place there.
3. Each tile reserves room for its list and cuts a long one into segments. The pairs are scattered.
4. Each tile draws a sample of its list, sorts it, and uses it to split the list into small buckets.
5. Each pair counts the nearer ones in its bucket, which gives its final place.

An entry of a list is the splat in 24 bits, under a bit for each patch. Equal depths sort by splat.
"""

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.runtime import Array, Int, Static, ti
from tgs.kernels.core.simt import block, reserve, whole_blocks
from tgs.kernels.core.view import CUTS, LONG_TILES, OVERFLOW, PAIRS, PLACED, SHORT_TILES, SPLATS
from tgs.kernels.raster.splat import (
    DEPTH,
    HIDDEN,
    Shape,
    cells,
    read_shape,
    tile_box,
    vertical_range,
)
from tgs.kernels.raster.tiles import (
    CURSOR,
    CUT_TILE,
    FIRST_CUT,
    LENGTH,
    LISTS,
    MAX_CUTS,
    MAX_PAIRS,
    ORDER,
    SEGMENTS,
    SHORT_LIST,
    START,
    pair_capacity,
    usable_pairs,
)

PATCH_WIDTH, PATCH_HEIGHT = 16, 8  # the pixels that one block composites
PATCHES_ACROSS, PATCHES_DOWN = TILE // PATCH_WIDTH, TILE // PATCH_HEIGHT
SPLAT_BITS = 24
SPLAT_MASK = (1 << SPLAT_BITS) - 1
THREADS = 256  # and the most buckets in a tile

# Rows of the array of pairs. Each step reuses those that the one before has finished with.
ENTRIES, TILE_OF_PAIR, PLACES = 1, 2, 3
UNSORTED, UNSORTED_KEYS, BUCKETS = LISTS, 5, 6
KEYS, BUCKET_STARTS, BUCKET_STOPS = 2, 3, 4

# Sections of the shared array in step 4.
SAMPLE_KEYS, SAMPLE_SPLATS, SPLITTER_KEYS, SPLITTER_SPLATS, SIZES = range(0, 5 * THREADS, THREADS)


@ti.func
def make_pairs(splats: Array, counters: Array, pairs: Array, across: Int, down: Int) -> None:
    count = counters[SPLATS]
    ti.loop_config(block_dim=THREADS)
    for splat in range(whole_blocks(count, THREADS)):
        left, top, width, height = 0, 0, 0, 0
        if splat < count:
            shape = read_shape(splats, splat)
            if shape.log_opacity > HIDDEN:
                left, top, width, height = tile_box(shape, across, down)
        first = reserve(counters, PAIRS, width * height, splat)
        if first > MAX_PAIRS:  # flagged now, because the count may wrap around
            counters[OVERFLOW] = MAX_PAIRS + 1
        if 0 <= first <= pair_capacity(pairs) - width * height:
            for y in range(height):
                for x in range(width):
                    pairs[ENTRIES, first + y * width + x] = splat
                    pairs[TILE_OF_PAIR, first + y * width + x] = (top + y) << 16 | (left + x)


@ti.func
def touched_cells(shape: Shape, left: Int, top: Int, size: Static, grid: Static) -> Int:
    """A bit for each cell of a grid that the footprint touches, down each column in turn."""
    width, height, across, down = ti.static(*size, *grid)
    touched = 0
    for column in ti.static(range(across)):
        x = left + column * width
        high, low = vertical_range(shape, x + 0.499, x + (width - 0.499))
        first, stop = cells(high - top, low - top, height, down)
        touched |= ti.max((1 << stop) - (1 << first), 0) << (column * down)
    return touched


@ti.func
def touched_patches(shape: Shape, tile_x: Int, tile_y: Int) -> Int:
    size, grid = ti.static((PATCH_WIDTH, PATCH_HEIGHT), (PATCHES_ACROSS, PATCHES_DOWN))
    return touched_cells(shape, tile_x * TILE, tile_y * TILE, size, grid)


@ti.func
def count_pair(splats: Array, pairs: Array, tiles: Array, across: Int, pair: Int) -> None:
    splat, where = pairs[ENTRIES, pair], pairs[TILE_OF_PAIR, pair]
    patches = touched_patches(read_shape(splats, splat), where & 0xFFFF, where >> 16)
    tile, place = (where >> 16) * across + (where & 0xFFFF), -1
    if patches != 0:
        place = ti.atomic_add(tiles[tile, CURSOR], 1)
    pairs[ENTRIES, pair] = patches << SPLAT_BITS | splat
    pairs[TILE_OF_PAIR, pair], pairs[PLACES, pair] = tile, place


@ti.func
def reserve_list(counters: Array, tiles: Array, pair_count: Int, tile: Int) -> None:
    length, is_tile = 0, ti.select(tile < tiles.shape[0], 1, 0)
    if is_tile:
        length = tiles[tile, CURSOR]
    # Segments this long cannot need more cuts than there is room for.
    longest = ti.max(ti.raw_div(pair_count, ti.min(tiles.shape[0], MAX_CUTS)), SHORT_LIST)
    cuts = ti.raw_div(length, longest + 1)
    is_long = ti.min(cuts, 1)
    start, first_cut = reserve(counters, PLACED, length, tile), reserve(counters, CUTS, cuts, tile)
    from_front = reserve(counters, LONG_TILES, is_long, tile)
    from_back = reserve(counters, SHORT_TILES, is_tile - is_long, tile)
    if is_tile:
        tiles[tile, START], tiles[tile, LENGTH], tiles[tile, CURSOR] = start, length, 0
        tiles[tile, SEGMENTS], tiles[tile, FIRST_CUT] = cuts + 1, first_cut
        tiles[ti.select(is_long, from_front, tiles.shape[0] - 1 - from_back), ORDER] = tile
        for cut in range(first_cut, first_cut + cuts):
            tiles[cut, CUT_TILE] = tile


@ti.func
def scatter_pair(splats: Array, pairs: Array, tiles: Array, pair: Int) -> None:
    if pairs[PLACES, pair] >= 0:
        entry = pairs[ENTRIES, pair]
        place = tiles[pairs[TILE_OF_PAIR, pair], START] + pairs[PLACES, pair]
        key = ti.bit_cast(splats[entry & SPLAT_MASK, DEPTH], ti.i32)  # sorts as the float does
        pairs[UNSORTED, place], pairs[UNSORTED_KEYS, place] = entry, key


@ti.func
def is_nearer(key: Int, splat: Int, other_key: Int, other_splat: Int) -> Int:
    return ti.select(key < other_key + ti.select(splat < other_splat, 1, 0), 1, 0)


@ti.func
def choose_splitters(shared: Static, pairs: Array, at: Int, buckets: Int, lane: Int) -> None:
    """Sort the entries at each lane's `at` into SPLITTER_KEYS and SPLITTER_SPLATS."""
    key, splat = 0, 0
    if lane < buckets:
        key, splat = pairs[UNSORTED_KEYS, at], pairs[UNSORTED, at] & SPLAT_MASK
    shared[SAMPLE_KEYS + lane], shared[SAMPLE_SPLATS + lane], shared[SIZES + lane] = key, splat, 0
    block.sync()
    if lane < buckets:
        rank = 0
        for i in range(buckets):
            rank += is_nearer(shared[SAMPLE_KEYS + i], shared[SAMPLE_SPLATS + i], key, splat)
        shared[SPLITTER_KEYS + rank], shared[SPLITTER_SPLATS + rank] = key, splat
    block.sync()


@ti.func
def find_bucket(shared: Static, buckets: Int, key: Int, splat: Int) -> Int:
    bucket = 0
    for step in ti.static([THREADS >> i for i in range(1, 9)]):
        at = bucket + step
        if at < buckets:
            bucket += step * is_nearer(
                shared[SPLITTER_KEYS + at], shared[SPLITTER_SPLATS + at], key, splat
            )
    return bucket


@ti.func
def split_into_buckets(pairs: Array, start: Int, length: Int, lane: Int) -> None:
    shared = block.SharedArray((5 * THREADS,), ti.i32)
    buckets = ti.min((length + 7) >> 3, THREADS)
    choose_splitters(shared, pairs, start + lane * (length // ti.max(buckets, 1)), buckets, lane)
    rounds = (length - lane + THREADS - 1) // THREADS
    for turn in range(rounds):
        at = start + turn * THREADS + lane
        splat = pairs[UNSORTED, at] & SPLAT_MASK
        bucket = find_bucket(shared, buckets, pairs[UNSORTED_KEYS, at], splat)
        pairs[BUCKETS, at] = ti.atomic_add(shared[SIZES + bucket], 1) << 8 | bucket
    block.sync()
    if lane < buckets:
        before = start
        for i in range(lane):
            before += shared[SIZES + i]
        shared[SAMPLE_KEYS + lane] = before  # the samples are done with
    block.sync()
    for turn in range(rounds):
        at = start + turn * THREADS + lane
        entry, key, taken = pairs[UNSORTED, at], pairs[UNSORTED_KEYS, at], pairs[BUCKETS, at]
        first, size = shared[SAMPLE_KEYS + (taken & 255)], shared[SIZES + (taken & 255)]
        place = first + (taken >> 8)
        pairs[ENTRIES, place], pairs[KEYS, place] = entry, key
        pairs[BUCKET_STARTS, place], pairs[BUCKET_STOPS, place] = first, first + size
    block.sync()


@ti.func
def rank_in_bucket(pairs: Array, at: Int) -> None:
    entry, key, place = pairs[ENTRIES, at], pairs[KEYS, at], pairs[BUCKET_STARTS, at]
    for other in range(pairs[BUCKET_STARTS, at], pairs[BUCKET_STOPS, at]):
        other_splat = pairs[ENTRIES, other] & SPLAT_MASK
        place += is_nearer(pairs[KEYS, other], other_splat, key, entry & SPLAT_MASK)
    pairs[LISTS, place] = entry


@ti.kernel
def bin_splats(splats: Array, counters: Array, pairs: Array, tiles: Array, across: Int):
    tile_count = tiles.shape[0]
    tile_threads, bucket_threads = whole_blocks(tile_count, THREADS), tile_count * THREADS
    make_pairs(splats, counters, pairs, across, tile_count // across)
    count = usable_pairs(counters, pairs)
    ti.loop_config(block_dim=THREADS)
    for pair in range(count):
        count_pair(splats, pairs, tiles, across, pair)
    ti.loop_config(block_dim=THREADS)
    for tile in range(tile_threads):
        reserve_list(counters, tiles, count, tile)
    ti.loop_config(block_dim=THREADS)
    for pair in range(count):
        scatter_pair(splats, pairs, tiles, pair)
    ti.loop_config(block_dim=THREADS)
    for thread in range(bucket_threads):
        tile = thread >> 8
        split_into_buckets(pairs, tiles[tile, START], tiles[tile, LENGTH], thread & (THREADS - 1))
    ti.loop_config(block_dim=THREADS)
    for at in range(count):
        if at < counters[PLACED]:
            rank_in_bucket(pairs, at)
