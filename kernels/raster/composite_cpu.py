"""Compositing on the CPU: a tile for each thread, and 4 × 4 pixels in each SIMD vector.

A tile's pixels stay in the first-level cache while its splats pass over them, 16 splats at a time.
Each visits only the blocks that lie under its footprint and have not stopped; a 64-bit mask lists
them, and the backward pass reuses it. One loop finds α at all of a batch's visits, and a second
blends them: as one, a visit is too long a chain of results for the processor to overlap with the
next. The backward pass sums a splat over a whole tile before it reduces across lanes, and writes to
the pair's own row, so it needs no atomics.

Images are [planes, rows, columns / 16] vectors: the features, then alpha.
"""

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.lanes import BLOCK, fold, fold_lanes, least, transposed
from tgs.kernels.core.launch import simd
from tgs.kernels.core.runtime import (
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
from tgs.kernels.core.vectorize import empty_batch, gather, vectorized
from tgs.kernels.core.view import BACKGROUND, OVERFLOW, PAIRS, SIZE, SPLATS
from tgs.kernels.raster.bin_cpu import KEYS, SPARE_KEYS, SPLAT_OF_PAIR
from tgs.kernels.raster.blend import along_column, alpha_at, attenuate, blend_backward, light_left
from tgs.kernels.raster.projection import centre_gradient
from tgs.kernels.raster.splat import (
    FEATURES,
    MOMENTS,
    Channels,
    Shape,
    vertical_range,
)
from tgs.kernels.raster.tiles import CURSOR, LENGTH, LISTS, START

SIDE = TILE // BLOCK  # blocks along a tile; they are numbered down each column
BLOCKS = SIDE * SIDE
LANE_X = [lane % BLOCK + 0.5 for lane in range(LANES)]
LANE_Y = [lane // BLOCK + 0.5 for lane in range(LANES)]
RECHECK = 4 * LANES  # splats between tests of which blocks have stopped
MASKS_LOW, MASKS_HIGH = KEYS, SPARE_KEYS  # rows of the array of pairs that sorting has left free
BLENDED = CURSOR  # likewise, of a tile: how much of its list was reached before all pixels stopped

# A block's state is its transmittance, then a vector for each plane of the image or its gradient,
# then, going backward, `blend_backward`'s `remaining`.
TRANSMITTANCE, PLANES = 0, 1
EXTRA_STATE = 4  # vectors beside the features

# A thread's scratch vectors: the pixels' x in each column of blocks and y in each row, from the
# tile's corner; α at each visit; and the blocks' states.
XS, YS, ALPHAS = 0, SIDE, 2 * SIDE
STATES = ALPHAS + LANES * BLOCKS
SCRATCH = STATES + BLOCKS * (Channels(normals=True).features + EXTRA_STATE)


@ti.func
def own_scratch() -> Int:
    """Shown that it is small, LLVM folds what is added to it into addresses."""
    thread = ti.global_thread_idx()
    return (thread & 0xFFFF) * SCRATCH


@ti.func
def state_of(features: Static, first: Int, block: Int) -> Int:
    return first + STATES + block * (features + EXTRA_STATE)


@ti.func
def pixels_of(scratch: LanesArray, first: Int, block: Int) -> Values:
    return scratch[first + XS + (block >> 3)], scratch[first + YS + (block & 7)]


@ti.func
def open_tile(
    features: Static, scratch: LanesArray, view: Array, first: Int, left: Int, top: Int
) -> None:
    """Pixels beyond the image's edge start as stopped."""
    for i in range(SIDE):
        offset = ti.cast(i * BLOCK, ti.f32)
        scratch[first + XS + i] = Lanes(LANE_X) + offset
        scratch[first + YS + i] = Lanes(LANE_Y) + offset
    width, height = view[SIZE] - left, view[SIZE + 1] - top
    for block in range(BLOCKS):
        x, y = pixels_of(scratch, first, block)
        is_inside = ti.select(least(width - x, height - y) > 0, Lanes(1.0), Lanes(0.0))
        scratch[state_of(features, first, block) + TRANSMITTANCE] = is_inside


@ti.func
def open_blocks(features: Static, scratch: LanesArray, first: Int) -> Value:
    """The mask of the blocks in which some pixel has not stopped."""
    mask = ti.u64(0)
    for group in range(BLOCKS // LANES):
        blocks = [
            light_left(scratch[state_of(features, first, group * LANES + i) + TRANSMITTANCE])
            for i in ti.static(range(LANES))
        ]
        totals, bits = fold(blocks, fold_lanes), 0
        for i in ti.static(range(LANES)):
            bits |= ti.select(totals[i] > 0, 1 << i, 0)
        mask |= ti.u64(bits) << ti.u64(group * LANES)
    return mask


@ti.func
def covered_rows(shapes: Value, column: Float) -> Values:
    """A bit for each block of a column that the footprint touches, as a float."""
    left = column * BLOCK
    top, bottom = vertical_range(Shape(*shapes), left + 0.499, left + (BLOCK - 0.499))
    bits = 0.0
    for row in ti.static(range(SIDE)):
        reaches_up = top <= row * BLOCK + (BLOCK - 0.499)
        bits += ti.select(reaches_up, ti.select(bottom >= row * BLOCK + 0.499, 2**row, 0), 0)
    return (bits,)


@ti.func
def write_masks(pairs: Array, start: Int, count: Int, batch: Static, is_open: Value) -> None:
    """Of the open blocks that each splat touches."""
    words = empty_batch(4)  # of 16 bits: two columns each
    for word in range(4):
        bits = Lanes(0.0)
        for half in range(2):
            rows = vectorized(covered_rows, batch[:FEATURES], 2 * word + 1 - half)[0]
            bits = bits * 2**SIDE + rows
        for i in ti.static(range(3)):
            words[i] = words[i + 1]
        words[3] = bits
    for lane in range(count):
        mask = ti.u64(0)
        for i in ti.static(range(4)):
            mask |= ti.u64(ti.cast(words[i][lane], ti.i32)) << ti.u64(16 * i)
        mask &= is_open
        pairs[MASKS_LOW, start + lane] = ti.i32(mask)
        pairs[MASKS_HIGH, start + lane] = ti.i32(mask >> 32)


@ti.func
def lowest_bit(mask: Value) -> Int:
    return ti.cast(ti.math.popcnt(~mask & (mask - ti.u64(1))), ti.i32)


@ti.func
def read_mask(pairs: Array, at: Int) -> Value:
    return ti.u64(ti.u32(pairs[MASKS_LOW, at])) | ti.u64(pairs[MASKS_HIGH, at]) << ti.u64(32)


@ti.func
def gather_splats(
    batch: Static, splats: Array, pairs: Array, start: Int, count: Int, left: Int, top: Int
) -> None:
    """Part of a list, placed from the tile's corner. In so short a loop, the reads overlap."""
    for lane in range(count):
        splat = pairs[SPLAT_OF_PAIR, pairs[LISTS, start + lane]]
        gather(batch, lane, splats, splat, 0, len(batch))
    batch[0], batch[1] = batch[0] - ti.cast(left, ti.f32), batch[1] - ti.cast(top, ti.f32)


@ti.func
def shape_in(batch: Static, lane: Int) -> Shape:
    return Shape(*[batch[i][lane] for i in ti.static(range(FEATURES))])


@ti.func
def find_alphas(
    scratch: LanesArray, first: Int, batch: Static, pairs: Array, start: Int, count: Int
) -> None:
    visit = first + ALPHAS
    for lane in range(count):
        s, mask = shape_in(batch, lane), read_mask(pairs, start + lane)
        while mask != 0:
            _, v, peak = along_column(s, *pixels_of(scratch, first, lowest_bit(mask)))
            scratch[visit] = alpha_at(peak, v)
            mask &= mask - ti.u64(1)
            visit += 1


@ti.func
def strip_position(left: Int, top: Int, strip: Int) -> Values:
    """Of four blocks side by side: the first block, and their row and vector in an image."""
    half, row = strip >> 3, strip & 7
    return half * BLOCK * SIDE + row, top + row * BLOCK, left // LANES + half


@ti.func
def background(view: Array, plane: Int) -> Float:
    return ti.select(plane < 3, view[BACKGROUND + ti.min(plane, 2)], 0.0)


@ti.func
def blend_batch(
    scratch: LanesArray, first: Int, batch: Static, pairs: Array, start: Int, count: Int
) -> None:
    features = ti.static(len(batch) - FEATURES)
    visit = first + ALPHAS
    for lane in range(count):
        values = [batch[FEATURES + c][lane] for c in ti.static(range(features))]
        mask = read_mask(pairs, start + lane)
        while mask != 0:
            at = state_of(features, first, lowest_bit(mask))
            drawn = [scratch[at + PLANES + c] for c in ti.static(range(features + 1))]
            weight, transmittance = attenuate(scratch[visit], scratch[at + TRANSMITTANCE])
            scratch[at + TRANSMITTANCE] = transmittance
            for c in ti.static(range(features)):
                scratch[at + PLANES + c] = drawn[c] + weight * values[c]
            scratch[at + PLANES + features] = drawn[features] + weight
            mask &= mask - ti.u64(1)
            visit += 1


@ti.func
def write_tile(
    features: Static,
    scratch: LanesArray,
    first: Int,
    view: Array,
    image: LanesArray,
    left: Int,
    top: Int,
) -> None:
    for plane in range(features + 1):
        behind = background(view, plane)
        for strip in range(BLOCKS // BLOCK):
            block, y, x = strip_position(left, top, strip)
            blocks = [Lanes(0.0) for _ in ti.static(range(BLOCK))]
            for j in ti.static(range(BLOCK)):
                at = state_of(features, first, block + j * SIDE) + PLANES
                blocks[j] = scratch[at + plane] + (1 - scratch[at + features]) * behind
            for j in ti.static(range(BLOCK)):
                image[plane, y + j, x] = transposed(blocks, j)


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
    scratch: LanesArray,
):
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        first, left, top = own_scratch(), tile % across * TILE, tile // across * TILE
        if tiles[tile, LENGTH] == 0:
            for plane in range(features + 1):
                behind = Lanes(background(view, plane))
                for y in range(top, top + TILE):
                    for x in ti.static(range(TILE // LANES)):
                        image[plane, y, left // LANES + x] = behind
            continue
        open_tile(features, scratch, view, first, left, top)
        for block in range(BLOCKS):
            for plane in ti.static(range(features + 1)):
                scratch[state_of(features, first, block) + PLANES + plane] = Lanes(0.0)

        done, length, is_open = 0, tiles[tile, LENGTH], ti.u64(0)
        while done < length:
            start, count = tiles[tile, START] + done, ti.min(length - done, LANES)
            if done % RECHECK == 0:
                is_open = open_blocks(features, scratch, first)
            if is_open == 0:
                break
            batch = empty_batch(FEATURES + features)
            gather_splats(batch, splats, pairs, start, count, left, top)
            write_masks(pairs, start, count, batch, is_open)
            find_alphas(scratch, first, batch, pairs, start, count)
            blend_batch(scratch, first, batch, pairs, start, count)
            done += count
        tiles[tile, BLENDED] = done
        write_tile(features, scratch, first, view, image, left, top)


@ti.func
def read_gradient(
    channels: Static,
    image: LanesArray,
    gradient: LanesArray,
    view: Array,
    scratch: LanesArray,
    first: Int,
    where: Value,
) -> None:
    """Fill a strip's state with the gradient's planes, and with the first `remaining`."""
    features = ti.static(channels.features)
    block, y, x = where
    for plane in range(features + 3):
        if plane == features + 1 and not channels.error:
            continue
        rows = [Lanes(0.0) for _ in ti.static(range(BLOCK))]
        for j in ti.static(range(BLOCK)):
            if plane == features + 2:
                for c in range(features + 1):
                    drawn = image[c, y + j, x] - background(view, c)
                    rows[j] = rows[j] + drawn * gradient[c, y + j, x]
            else:
                rows[j] = gradient[plane, y + j, x]
            if plane == features:  # more alpha hides the background
                for c in range(3):
                    rows[j] = rows[j] - gradient[c, y + j, x] * background(view, c)
        for j in ti.static(range(BLOCK)):
            at = state_of(features, first, block + j * SIDE)
            scratch[at + PLANES + plane] = transposed(rows, j)


@ti.func
def blend_splat_backward(
    channels: Static,
    scratch: LanesArray,
    first: Int,
    batch: Static,
    lane: Int,
    blocks: Value,
    first_visit: Int,
) -> Lanes:
    """Lane i of the result is entry i of the splat's gradient, summed over the tile."""
    features = ti.static(channels.features)
    s, mask, visit = shape_in(batch, lane), blocks, first_visit
    values = [batch[FEATURES + c][lane] for c in ti.static(range(features))]
    grads = [Lanes(0.0) for _ in ti.static(range(channels.sums))]
    while mask != 0:
        block, alpha = lowest_bit(mask), scratch[visit]
        at = state_of(features, first, block)
        u, v, _ = along_column(s, *pixels_of(scratch, first, block))
        weight, transmittance = attenuate(alpha, scratch[at + TRANSMITTANCE])
        d_weight = scratch[at + PLANES + features]
        for c in ti.static(range(features)):
            d_weight = d_weight + scratch[at + PLANES + c] * values[c]
            grads[MOMENTS + c] = grads[MOMENTS + c] + scratch[at + PLANES + c] * weight
        d_log_alpha, remaining = blend_backward(
            alpha, weight, transmittance, d_weight, scratch[at + PLANES + features + 2]
        )
        times_u, times_v = d_log_alpha * u, d_log_alpha * v
        moments = [d_log_alpha, times_u, times_v, times_u * u, times_u * v, times_v * v]
        for i in ti.static(range(MOMENTS)):
            grads[i] = grads[i] + moments[i]
        if ti.static(channels.absolute):
            for axis, d in ti.static(enumerate(centre_gradient(s, times_u, times_v))):
                index = ti.static(channels.absolute_sum + axis)
                grads[index] = grads[index] + ti.max(d, 0.0 - d)
        if ti.static(channels.error):
            index = ti.static(channels.error_sum)
            grads[index] = grads[index] + weight * scratch[at + PLANES + features + 1]
        scratch[at + TRANSMITTANCE], scratch[at + PLANES + features + 2] = transmittance, remaining
        mask &= mask - ti.u64(1)
        visit += 1
    return fold(grads, fold_lanes)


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
    splat_grads: LanesArray,
    scratch: LanesArray,
    pair_grads: LanesArray,
):
    features = ti.static(channels.features)
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        if tiles[tile, LENGTH] == 0:
            continue
        first, left, top = own_scratch(), tile % across * TILE, tile // across * TILE
        open_tile(features, scratch, view, first, left, top)
        for strip in range(BLOCKS // BLOCK):
            where = strip_position(left, top, strip)
            read_gradient(channels, image, gradient, view, scratch, first, where)

        start, stop = tiles[tile, START], tiles[tile, START] + tiles[tile, BLENDED]
        while start < stop:
            count, batch = ti.min(stop - start, LANES), empty_batch(FEATURES + features)
            gather_splats(batch, splats, pairs, start, count, left, top)
            find_alphas(scratch, first, batch, pairs, start, count)
            visit = first + ALPHAS
            for lane in range(count):
                mask = read_mask(pairs, start + lane)
                total = blend_splat_backward(channels, scratch, first, batch, lane, mask, visit)
                pair_grads[pairs[LISTS, start + lane]] = total
                visit += ti.cast(ti.math.popcnt(mask), ti.i32)
            start += count
        for at in range(stop, tiles[tile, START] + tiles[tile, LENGTH]):
            pair_grads[pairs[LISTS, at]] = Lanes(0.0)

    ti.loop_config(block_dim=4096)
    for splat in range(counters[SPLATS]):
        splat_grads[splat] = Lanes(0.0)
    # A splat's pairs are consecutive. The first of them adds them up.
    count = ti.select(counters[OVERFLOW] > 0, 0, counters[PAIRS])
    ti.loop_config(block_dim=4096)
    for pair in range(count):
        splat = pairs[SPLAT_OF_PAIR, pair]
        if pair == 0 or pairs[SPLAT_OF_PAIR, pair - 1] != splat:
            total, other = Lanes(0.0), pair
            while other < count and pairs[SPLAT_OF_PAIR, other] == splat:
                total = total + pair_grads[other]
                other += 1
            splat_grads[splat] = total
