"""Compositing on GPUs: a block of 32 threads for each patch, and a column of four pixels a thread.

The block queues the entries of its tile's list that touch its patch, and brings their splats into
shared memory in batches of 32. Each quarter of the patch, eight threads, then blends only those
that touch it. Going backward, each quarter adds up its threads' gradients in shared memory, and
the batch ends with one atomic add for each value of each splat.

Long lists start first. The forward pass saves their pixels at each cut, so that the backward pass
can give every segment a block of its own. No block ever waits for another.

Images are [planes, rows, columns]: the features, then alpha.
"""

from typing import Any

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.runtime import Array, Int, Static, Value, Values, Vec4, ti
from tgs.kernels.core.simt import WARP, ballot, ballot_scratch, block
from tgs.kernels.core.view import BACKGROUND, CUTS, SIZE, SPLATS
from tgs.kernels.raster.bin_gpu import (
    PATCH_HEIGHT,
    PATCH_WIDTH,
    PATCHES_ACROSS,
    PATCHES_DOWN,
    SPLAT_BITS,
    SPLAT_MASK,
    touched_cells,
)
from tgs.kernels.raster.blend import along_column, blend, blend_backward, light_left
from tgs.kernels.raster.projection import centre_gradient
from tgs.kernels.raster.splat import FEATURES, HIDDEN, LOG_OPACITY, MOMENTS, SUMS, Shape
from tgs.kernels.raster.tiles import CUT_TILE, FIRST_CUT, LENGTH, LISTS, ORDER, SEGMENTS, START

PATCHES = PATCHES_ACROSS * PATCHES_DOWN
COLUMNS, ROWS = 8, 4  # of a quarter: its threads, and each one's pixels
QUARTERS = WARP // COLUMNS
STEPS_DOWN = [0.0, 1.0, 2.0, 3.0]
AHEAD = 4  # entries that a thread reads at once

# Shared memory holds a ring of queued splats; a batch's records, with a hidden one after them for
# quarters that have finished; and going backward, the threads' and the quarters' sums.
QUEUE = 256
PARTIALS = WARP + 4  # words for the threads' sums of one value: wide loads, on different banks

Walk: Any = ti.types.struct(
    at=Int,  # the next entry to queue
    stop=Int,
    ahead=ti.types.vector(AHEAD, ti.i32),  # the entries from there on, which arrive meanwhile
    head=Int,  # of the queue
    tail=Int,
)
Place: Any = ti.types.struct(patch=Int, lane=Int, left=Int, top=Int, x=Int, y=Int)


def stride(features: int) -> int:
    """Words for a splat in shared memory: its shape, features and slot, rounded for wide loads."""
    return (FEATURES + features + 1 + 3) // 4 * 4


def forward_words(features: int) -> int:
    return QUEUE + (WARP + 1) * stride(features)


@ti.func
def locate(thread: Int, tile: Int, across: Int) -> Place:
    """A thread's patch and lane, the patch's corner, and the thread's top pixel."""
    patch, lane = (thread >> 5) & (PATCHES - 1), thread & (WARP - 1)
    left = ti.raw_mod(tile, across) * TILE + (patch >> 2) * PATCH_WIDTH
    top = ti.raw_div(tile, across) * TILE + (patch & 3) * PATCH_HEIGHT
    x, y = left + (lane >> 4) * COLUMNS + (lane & 7), top + (lane >> 3 & 1) * ROWS
    return Place(patch, lane, left, top, x, y)


@ti.func
def first_transmittance(view: Array, place: Place) -> Vec4:
    """Pixels beyond the image's edge start as stopped."""
    room = ti.min(view[SIZE] - place.x, view[SIZE + 1] - place.y - Vec4(STEPS_DOWN))
    return ti.select(room > 0, 1.0, 0.0)


@ti.func
def read_ahead(pairs: Array, walk: Static, lane: Int) -> None:
    for i in ti.static(range(AHEAD)):
        at = walk.at + lane + i * WARP
        walk.ahead[i] = pairs[LISTS, ti.max(ti.min(at, walk.stop - 1), 0)]


@ti.func
def start_walk(pairs: Array, tiles: Array, tile: Int, segment: Int, lane: Int) -> Walk:
    start, length, count = tiles[tile, START], tiles[tile, LENGTH], tiles[tile, SEGMENTS]
    span = ti.raw_div(length + count - 1, count)
    walk = Walk(at=start + segment * span, stop=start + ti.min((segment + 1) * span, length))
    read_ahead(pairs, walk, lane)
    return walk


@ti.func
def goes_on(scratch: Static, walk: Walk, transmittance: Vec4, lane: Int) -> Int:
    """Also a barrier, after which the last batch may be overwritten."""
    is_open = ballot(scratch, ti.select(light_left(transmittance.max()) > 0, 1, 0), lane) != 0
    block.sync()
    return is_open & ((walk.at < walk.stop) | (walk.head < walk.tail))


@ti.func
def fill_queue(shared: Static, scratch: Static, pairs: Array, walk: Static, place: Place) -> None:
    lane = place.lane
    while (walk.tail - walk.head < WARP) & (walk.at < walk.stop):
        for i in ti.static(range(AHEAD)):
            entry = ti.select(walk.at + lane + i * WARP < walk.stop, walk.ahead[i], 0)
            touches = (entry >> (SPLAT_BITS + place.patch)) & 1
            votes = ballot(scratch, touches, lane)
            at = (walk.tail + ti.math.popcnt(votes & ((1 << lane) - 1))) & (QUEUE - 1)
            if touches:
                shared[at] = ti.cast(entry & SPLAT_MASK, ti.f32)  # exact below 2²⁴
            walk.tail += ti.math.popcnt(votes)
        walk.at += AHEAD * WARP
        read_ahead(pairs, walk, lane)
    block.sync()


@ti.func
def gather(
    features: Static, shared: Static, scratch: Static, splats: Array, walk: Static, place: Place
) -> Values:
    """Take a batch from the queue.

    Gives its size, a bit for each splat of the thread's quarter, and the most that any quarter has.
    """
    lane = place.lane
    count, touched = ti.min(walk.tail - walk.head, WARP), 0
    if lane < count:
        splat = shared[(walk.head + lane) & (QUEUE - 1)]
        row = ti.cast(splat, ti.i32)
        record = [splats[row, i] for i in ti.static(range(FEATURES + features))]
        for i in ti.static(range(FEATURES + features)):
            shared[lane * stride(features) + (QUEUE + i)] = record[i]
        shared[lane * stride(features) + (QUEUE + FEATURES + features)] = splat
        shape = Shape(*record[:FEATURES])
        touched = touched_cells(shape, place.left, place.top, (COLUMNS, ROWS), (2, 2))
    walk.head += count
    own, rounds = 0, 0
    for quarter in ti.static(range(QUARTERS)):
        votes = ballot(scratch, touched >> quarter & 1, lane)
        own = ti.select(lane >> 3 == quarter, votes, own)
        rounds = ti.max(rounds, ti.math.popcnt(votes))
    block.sync()
    return count, own, rounds


@ti.func
def hide_last_record(features: Static, shared: Static, lane: Int) -> None:
    if lane < stride(features):
        shared[QUEUE + WARP * stride(features) + lane] = ti.select(lane == LOG_OPACITY, HIDDEN, 0.0)


@ti.func
def next_record(features: Static, shared: Static, bits: Static) -> Values:
    """Clear the lowest bit, and give its index, shape and features. With none, the hidden one's."""
    index = ti.math.popcnt((bits - 1) & ~bits) & (2 * WARP - 1)  # lets offsets fold into loads
    bits &= bits - 1
    first = index * stride(features) + QUEUE
    shape = Shape(*[shared[first + i] for i in ti.static(range(FEATURES))])
    values = ti.Vector([shared[first + FEATURES + c] for c in ti.static(range(features))])
    return index, shape, values


@ti.func
def background(features: Static, view: Array) -> Value:
    color = [view[BACKGROUND + c] for c in ti.static(range(3))]
    return ti.types.vector(features, ti.f32)(*color, *ti.static([0.0] * (features - 3)))


@ti.func
def read_planes(image: Array, first: Static, count: Static, x: Int, y: Int) -> Value:
    """[count, ROWS] values."""
    return ti.Matrix(
        [
            [image[first + c, y + j, x] for j in ti.static(range(ROWS))]
            for c in ti.static(range(count))
        ]
    )


@ti.func
def write_planes(image: Array, values: Value, last: Vec4, x: Int, y: Int) -> None:
    for j in ti.static(range(ROWS)):
        for c in ti.static(range(values.n)):
            image[c, y + j, x] = values[c, j]
        image[values.n, y + j, x] = last[j]


@ti.func
def saved_at(tiles: Array, tile: Int, segment: Int, place: Place) -> Values:
    """The x and y of a thread's pixels at a segment's start, in a column of a tile for each cut."""
    cut = tiles[tile, FIRST_CUT] + segment - 1
    return place.x & (TILE - 1), cut * TILE + (place.y & (TILE - 1))


@ti.kernel
def composite(
    features: Static,
    splats: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    view: Array,
    image: Array,
    saved: Array,
):
    """`saved` gets the features so far, then the transmittance."""
    ti.loop_config(block_dim=WARP)
    for thread in range(tiles.shape[0] * PATCHES * WARP):
        shared, scratch = block.SharedArray((forward_words(features),), ti.f32), ballot_scratch()
        tile = tiles[thread >> 8, ORDER]
        place = locate(thread, tile, across)
        hide_last_record(features, shared, place.lane)
        transmittance = first_transmittance(view, place)
        drawn, coverage = ti.Matrix.zero(ti.f32, features, ROWS), Vec4(0.0)
        for segment in range(tiles[tile, SEGMENTS]):
            if segment > 0:
                write_planes(saved, drawn, transmittance, *saved_at(tiles, tile, segment, place))
            walk = start_walk(pairs, tiles, tile, segment, place.lane)
            while goes_on(scratch, walk, transmittance, place.lane):
                fill_queue(shared, scratch, pairs, walk, place)
                _count, own, rounds = gather(features, shared, scratch, splats, walk, place)
                for _ in range(rounds):
                    _index, s, values = next_record(features, shared, own)
                    _u, v, peak = along_column(s, place.x + 0.5, place.y + 0.5)
                    _alpha, weight, transmittance = blend(
                        peak, v + s.q * Vec4(STEPS_DOWN), transmittance
                    )
                    drawn += values.outer_product(weight)
                    coverage += weight
        drawn += background(features, view).outer_product(1 - coverage)
        write_planes(image, drawn, coverage, place.x, place.y)


def quarter_sums(channels: Any) -> int:
    """Where they start in shared memory: [splat, value, quarter]."""
    return forward_words(channels.features) + channels.sums * PARTIALS


@ti.func
def add_up_quarter(channels: Static, shared: Static, grads: Value, index: Int, lane: Int) -> None:
    """Each thread of a quarter adds up one or two of the values of its splat."""
    partials, sums = ti.static(forward_words(channels.features), channels.sums)
    for i in ti.static(range(sums)):
        shared[lane + (partials + i * PARTIALS)] = grads[i]
    block.sync()
    column, quarter = lane & (COLUMNS - 1), lane >> 3
    read, written = (
        column * PARTIALS + quarter * COLUMNS,
        (index * sums + column) * QUARTERS + quarter,
    )
    for first in ti.static(range(0, sums, COLUMNS)):
        if column < sums - first:
            row = ti.static(partials + first * PARTIALS)
            total = ti.Vector([shared[read + (row + i)] for i in ti.static(range(COLUMNS))]).sum()
            shared[written + (quarter_sums(channels) + first * QUARTERS)] = total
    block.sync()


@ti.func
def flush_grads(
    channels: Static, shared: Static, splat_grads: Array, count: Int, lane: Int
) -> None:
    features, sums = ti.static(channels.features, channels.sums)
    value = lane
    while value < count * sums:
        first = (value & 1023) * QUARTERS + quarter_sums(channels)  # lets the loads join
        total = ti.Vector([shared[first + i] for i in ti.static(range(QUARTERS))]).sum()
        index = ti.raw_div(value, sums)
        splat = ti.cast(shared[index * stride(features) + (QUEUE + FEATURES + features)], ti.i32)
        splat_grads[splat, value - index * sums] += total
        value += WARP


@ti.kernel
def composite_backward(
    channels: Static,
    splats: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    view: Array,
    image: Array,
    gradient: Array,
    counters: Array,
    splat_grads: Array,
    saved: Array,
):
    features = ti.static(channels.features)
    splat_words = ti.static(channels.sums * QUARTERS)
    words = ti.static(quarter_sums(channels) + (WARP + 1) * splat_words)
    threads = (counters[CUTS] + tiles.shape[0]) * PATCHES * WARP
    for i in range(counters[SPLATS] * SUMS):
        splat_grads[i >> 4, i & (SUMS - 1)] = 0.0
    ti.loop_config(block_dim=WARP)
    for thread in range(threads):
        shared, scratch = block.SharedArray((words,), ti.f32), ballot_scratch()
        tile, segment, cuts = 0, 0, counters[CUTS]
        if thread >> 8 < cuts:
            tile = tiles[thread >> 8, CUT_TILE]
            segment = (thread >> 8) - tiles[tile, FIRST_CUT] + 1
        else:
            tile = tiles[(thread >> 8) - cuts, ORDER]
        if tiles[tile, LENGTH] > 0:
            place = locate(thread, tile, across)
            lane, x, y = place.lane, place.x, place.y
            hide_last_record(features, shared, lane)
            walk = start_walk(pairs, tiles, tile, segment, lane)
            d_features = read_planes(gradient, 0, features, x, y)
            d_alpha = read_planes(gradient, features, 1, x, y)[0, :]
            error = read_planes(gradient, features + 1, 1, x, y)[0, :]
            # What is still to come, with the background.
            drawn = read_planes(image, 0, features, x, y)
            coverage = read_planes(image, features, 1, x, y)[0, :]
            transmittance, d_background = (
                first_transmittance(view, place),
                background(features, view) @ d_features,
            )
            remaining = d_alpha * coverage - d_background
            d_alpha -= d_background  # more alpha hides the background
            if segment > 0:
                saved_x, saved_y = saved_at(tiles, tile, segment, place)
                drawn -= read_planes(saved, 0, features, saved_x, saved_y)
                transmittance = read_planes(saved, features, 1, saved_x, saved_y)[0, :]
                remaining -= d_alpha * (1 - transmittance)
            remaining += ti.Vector.one(ti.f32, features) @ (drawn * d_features)

            while goes_on(scratch, walk, transmittance, lane):
                for i in ti.static(range(splat_words)):
                    shared[lane * splat_words + (quarter_sums(channels) + i)] = 0.0
                fill_queue(shared, scratch, pairs, walk, place)
                count, own, rounds = gather(features, shared, scratch, splats, walk, place)
                for _ in range(rounds):
                    index, s, values = next_record(features, shared, own)
                    u, top_v, peak = along_column(s, x + 0.5, y + 0.5)
                    v = top_v + s.q * Vec4(STEPS_DOWN)
                    alpha, weight, transmittance = blend(peak, v, transmittance)
                    d_weight = d_alpha + values @ d_features
                    d_log_alpha, remaining = blend_backward(
                        alpha, weight, transmittance, d_weight, remaining
                    )
                    total, times_v = d_log_alpha.sum(), d_log_alpha * v
                    total_v = times_v.sum()
                    grads = ti.Vector.zero(ti.f32, channels.sums)
                    grads[0], grads[1], grads[2] = total, total * u, total_v
                    grads[3], grads[4], grads[5] = total * u * u, total_v * u, times_v.dot(v)
                    for c in ti.static(range(features)):
                        grads[MOMENTS + c] = d_features[c, :].dot(weight)
                    if ti.static(channels.absolute):
                        d_centre = centre_gradient(s, d_log_alpha * u, times_v)
                        for axis in ti.static(range(2)):
                            grads[channels.absolute_sum + axis] = ti.abs(d_centre[axis]).sum()
                    if ti.static(channels.error):
                        grads[channels.error_sum] = error.dot(weight)
                    add_up_quarter(channels, shared, grads, index, lane)
                flush_grads(channels, shared, splat_grads, count, lane)
