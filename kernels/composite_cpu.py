"""Compositing on the CPU: a tile for each thread, and 4 × 4 pixels in each SIMD vector.

A tile's pixels stay in the first-level cache while its splats pass over them, each visiting only
the blocks under its footprint. The backward pass sums a splat over a whole tile before it
reduces across lanes, and writes to the pair's own row, so it needs no atomics.

Images are [planes, rows, columns / 16] vectors: the features, then alpha.
"""

from tgs.kernels.bin_cpu import SPLAT_OF_PAIR
from tgs.kernels.blend import along_column, blend, blend_backward
from tgs.kernels.conventions import TILE
from tgs.kernels.lanes import BLOCK, fold, fold_lanes, transposed
from tgs.kernels.launch import simd
from tgs.kernels.projection import centre_gradient
from tgs.kernels.runtime import (
    LANES,
    Array,
    Float,
    Int,
    Lanes,
    LanesArray,
    Static,
    Value,
    Values,
    ti,
)
from tgs.kernels.splat import (
    FEATURES,
    MOMENTS,
    Shape,
    cells,
    half_extent,
    read_shape,
    vertical_range,
)
from tgs.kernels.tiles import LENGTH, LISTS, START
from tgs.kernels.view import BACKGROUND, OVERFLOW, PAIRS, SIZE, SPLATS

SIDE = TILE // BLOCK  # blocks along a tile; they are numbered down each column
BLOCKS = SIDE * SIDE
LANE_X = [lane % BLOCK + 0.5 for lane in range(LANES)]
LANE_Y = [lane // BLOCK + 0.5 for lane in range(LANES)]
CHECK_EVERY = 32  # splats between tests of whether every pixel has stopped

# A block's state is its transmittance, then a vector for each plane of the image or its gradient,
# then, going backward, what lies behind.
TRANSMITTANCE, PLANES = 0, 1
EXTRA_STATE = 4  # vectors beside the features


@ti.func
def open_tile(state: LanesArray, view: Array, tile: Int, left: Int, top: Int) -> None:
    """Pixels beyond the image's edge start as stopped."""
    for index in range(BLOCKS):
        x = Lanes(LANE_X) + ti.cast(left + (index >> 3) * BLOCK, ti.f32)
        y = Lanes(LANE_Y) + ti.cast(top + (index & 7) * BLOCK, ti.f32)
        room = ti.min(view[SIZE] - x, view[SIZE + 1] - y)
        state[tile * BLOCKS + index, TRANSMITTANCE] = ti.select(room > 0, Lanes(1.0), Lanes(0.0))


@ti.func
def has_stopped(state: LanesArray, tile: Int) -> Int:
    most = Lanes(0.0)
    for index in range(BLOCKS):
        most = ti.max(most, state[tile * BLOCKS + index, TRANSMITTANCE])
    return most.max() == 0


@ti.func
def shape_in_tile(splats: Array, splat: Int, left: Int, top: Int) -> Values:
    """The shape relative to the tile's corner, and the columns of blocks that it covers."""
    s = read_shape(splats, splat)
    s.x, s.y = s.x - left, s.y - top
    half_width, _ = half_extent(s)
    first, stop = cells(s.x - half_width, s.x + half_width, BLOCK, SIDE)
    return s, first, stop


@ti.func
def open_column(s: Shape, column: Int) -> Values:
    """The rows of blocks that the shape covers in this column, and `along_column` of the first."""
    x = ti.cast(column * BLOCK, ti.f32)
    top, bottom = vertical_range(s, x + 0.499, x + (BLOCK - 0.499))
    first, stop = cells(top, bottom, BLOCK, SIDE)
    u, v, peak = along_column(s, Lanes(LANE_X) + x, Lanes(LANE_Y) + ti.cast(first * BLOCK, ti.f32))
    return first, stop, u, v, peak


@ti.func
def strip_position(tile: Int, left: Int, top: Int, strip: Int) -> Values:
    """Of a strip of four blocks side by side: its first block, and its row and vector in an image."""
    half, row = strip >> 3, strip & 7
    return tile * BLOCKS + half * BLOCK * SIDE + row, top + row * BLOCK, left // LANES + half


@ti.func
def backdrop(view: Array, plane: Int) -> Float:
    return ti.select(plane < 3, view[BACKGROUND + ti.min(plane, 2)], 0.0)


@simd
@ti.kernel
def composite(
    features: Static,
    splats: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    view: Array,
    image: LanesArray,
    state: LanesArray,
):
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        left, top = tile % across * TILE, tile // across * TILE
        open_tile(state, view, tile, left, top)
        for index in range(BLOCKS):
            for plane in ti.static(range(features + 1)):
                state[tile * BLOCKS + index, PLANES + plane] = Lanes(0.0)

        for i in range(tiles[tile, LENGTH]):
            if i & (CHECK_EVERY - 1) == CHECK_EVERY - 1:
                if has_stopped(state, tile):
                    break
            splat = pairs[SPLAT_OF_PAIR, pairs[LISTS, tiles[tile, START] + i]]
            s, first_column, stop_column = shape_in_tile(splats, splat, left, top)
            values = [splats[splat, FEATURES + c] for c in ti.static(range(features))]
            for column in range(first_column, stop_column):
                first, stop, _, v, peak = open_column(s, column)
                origin = tile * BLOCKS + column * SIDE
                for at in range(origin + first, origin + stop):
                    sums = [state[at, PLANES + c] for c in ti.static(range(features + 1))]
                    _alpha, weight, left_over = blend(peak, v, state[at, TRANSMITTANCE])
                    state[at, TRANSMITTANCE] = left_over
                    for c in ti.static(range(features)):
                        state[at, PLANES + c] = sums[c] + weight * values[c]
                    state[at, PLANES + features] = sums[features] + weight
                    v = v + BLOCK * s.q

        for strip, plane in ti.ndrange(BLOCKS // BLOCK, features + 1):
            at, y, x = strip_position(tile, left, top, strip)
            blocks = [
                state[at + j * SIDE, PLANES + plane]
                + (1 - state[at + j * SIDE, PLANES + features]) * backdrop(view, plane)
                for j in ti.static(range(BLOCK))
            ]
            for j in ti.static(range(BLOCK)):
                image[plane, y + j, x] = transposed(blocks, j)


@ti.func
def read_gradient(
    features: Static,
    image: LanesArray,
    gradient: LanesArray,
    view: Array,
    state: LanesArray,
    where: Value,
) -> None:
    """Fill a strip's state with the gradient's planes, and with all that is drawn as behind."""
    at, y, x = where
    for plane in range(features + 3):
        rows = [Lanes(0.0) for _ in ti.static(range(BLOCK))]
        for j in ti.static(range(BLOCK)):
            if plane == features + 2:
                for c in range(features + 1):
                    rows[j] = (
                        rows[j] + (image[c, y + j, x] - backdrop(view, c)) * gradient[c, y + j, x]
                    )
            else:
                rows[j] = gradient[plane, y + j, x]
            if plane == features:  # more alpha hides the background
                for c in range(3):
                    rows[j] = rows[j] - gradient[c, y + j, x] * backdrop(view, c)
        for j in ti.static(range(BLOCK)):
            state[at + j * SIDE, PLANES + plane] = transposed(rows, j)


@ti.func
def sum_over_tile(
    channels: Static, splats: Array, splat: Int, state: LanesArray, tile: Int, left: Int, top: Int
) -> Lanes:
    """Pass one splat backward over a tile. Lane i of the result is its i-th sum."""
    features = ti.static(channels.features)
    s, first_column, stop_column = shape_in_tile(splats, splat, left, top)
    values = [splats[splat, FEATURES + c] for c in ti.static(range(features))]
    sums = [Lanes(0.0) for _ in ti.static(range(channels.sums))]
    for column in range(first_column, stop_column):
        first, stop, u, v, peak = open_column(s, column)
        origin = tile * BLOCKS + column * SIDE
        total, total_v = Lanes(0.0), Lanes(0.0)
        for at in range(origin + first, origin + stop):
            alpha, weight, left_over = blend(peak, v, state[at, TRANSMITTANCE])
            pull = state[at, PLANES + features]
            for c in ti.static(range(features)):
                pull = pull + state[at, PLANES + c] * values[c]
                sums[MOMENTS + c] = sums[MOMENTS + c] + state[at, PLANES + c] * weight
            push, behind = blend_backward(alpha, weight, pull, state[at, PLANES + features + 2])
            total, total_v, sums[5] = total + push, total_v + push * v, sums[5] + push * v * v
            if ti.static(channels.absolute):
                for axis, d in ti.static(enumerate(centre_gradient(s, push * u, push * v))):
                    index = ti.static(channels.absolute_sum + axis)
                    sums[index] = sums[index] + ti.max(d, 0.0 - d)
            if ti.static(channels.error):
                index = ti.static(channels.error_sum)
                sums[index] = sums[index] + weight * state[at, PLANES + features + 1]
            state[at, TRANSMITTANCE], state[at, PLANES + features + 2] = left_over, behind
            v = v + BLOCK * s.q
        for index, term in ti.static(
            enumerate([total, total * u, total_v, total * u * u, total_v * u])
        ):
            sums[index] = sums[index] + term
    return fold(sums, fold_lanes)


@simd
@ti.kernel
def composite_backward(
    channels: Static,
    splats: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    view: Array,
    image: LanesArray,
    gradient: LanesArray,
    counters: Array,
    sums: LanesArray,
    state: LanesArray,
    pair_sums: LanesArray,
):
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        left, top = tile % across * TILE, tile // across * TILE
        open_tile(state, view, tile, left, top)
        for strip in range(BLOCKS // BLOCK):
            where = strip_position(tile, left, top, strip)
            read_gradient(channels.features, image, gradient, view, state, where)
        stopped = False
        for i in range(tiles[tile, LENGTH]):
            if i & (CHECK_EVERY - 1) == CHECK_EVERY - 1 and not stopped:
                stopped = has_stopped(state, tile)
            pair, total = pairs[LISTS, tiles[tile, START] + i], Lanes(0.0)
            if not stopped:
                splat = pairs[SPLAT_OF_PAIR, pair]
                total = sum_over_tile(channels, splats, splat, state, tile, left, top)
            pair_sums[pair] = total

    ti.loop_config(block_dim=4096)
    for splat in range(counters[SPLATS]):
        sums[splat] = Lanes(0.0)
    # A splat's pairs are consecutive. The first of them adds them up.
    count = ti.select(counters[OVERFLOW] > 0, 0, counters[PAIRS])
    ti.loop_config(block_dim=4096)
    for pair in range(count):
        splat = pairs[SPLAT_OF_PAIR, pair]
        if pair == 0 or pairs[SPLAT_OF_PAIR, pair - 1] != splat:
            total, other = Lanes(0.0), pair
            while other < count and pairs[SPLAT_OF_PAIR, other] == splat:
                total = total + pair_sums[other]
                other += 1
            sums[splat] = total
