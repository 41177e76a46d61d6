"""L1 and SSIM on GPUs: a block for each colour of each tile, and no image in between.

A tile's gradient needs SSIM's derivatives for RADIUS pixels around it, and they need the images for
as many again. The block works that margin out for itself. Each of the four half-blurs gives a
thread a run of pixels, and hands its results to the next through shared memory.
"""

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, Vec3, ti
from tgs.kernels.core.simt import add_sums, block
from tgs.kernels.loss.exposure import GAIN
from tgs.kernels.loss.ssim import (
    DERIVATIVES,
    GRADIENT_TIMES_RENDER,
    GRADIENT_TIMES_WEIGHT,
    LOSS,
    RADIUS,
    TOTAL_SLOTS,
    blur,
    l1_loss,
    pixel_gradient,
    products,
    ssim,
    ssim_loss,
)
from tgs.kernels.loss.target import Inputs, read_column, tile_counts

THREADS = 256
REACH = 2 * RADIUS
MIDDLE, OUTER = TILE + REACH, TILE + 2 * REACH  # sides of the squares of derivatives and of pixels
RUNS = (11, 7, 8, 4)  # pixels a thread: down, along, along and down
# Pitches are odd, so that the rows of a column lie in different banks.
OUTER_PITCH, MIDDLE_PITCH, TILE_PITCH = OUTER + 1, MIDDLE + 1, TILE + 1
OUTER_PLANE = -(-MIDDLE // RUNS[0]) * RUNS[0] * OUTER_PITCH
MIDDLE_PLANE = MIDDLE * MIDDLE_PITCH
# Metal's 32 KiB hold two of the four products at a time, and the weights.
WEIGHTS = 2 * OUTER_PLANE
WORDS = 3 * OUTER_PLANE


def _blur_run(taps: list[Value]) -> list[Value]:
    return [blur(taps[j : j + REACH + 1]) for j in range(len(taps) - REACH)]


@ti.func
def blur_shared(shared: Static, first: Int, step: Static, count: Static) -> Value:
    return _blur_run([shared[first + j * step] for j in ti.static(range(count + REACH))])


@ti.func
def write_run(shared: Static, first: Int, step: Static, values: Static) -> None:
    for j in ti.static(range(len(values))):
        shared[first + j * step] = values[j]


@ti.func
def differentiate(
    shared: Static, inputs: Static, ssim_weight: Float, color: Int, top: Int, left: Int, lane: Int
) -> Float:
    """Leave SSIM's weighted derivatives in shared memory. Gives a share of the tile's SSIM loss."""
    down, along = ti.static(RUNS[0], RUNS[1])
    taps = ti.static(range(down + REACH))
    # Threads to spare repeat the last one's work, so that none is missing from a barrier.
    run = ti.min(lane, OUTER * -(-MIDDLE // down) - 1)
    y, x = ti.raw_div(run, OUTER) * down, ti.raw_mod(run, OUTER)
    renders, truths, weights = read_column(
        inputs, color, top + y - REACH, left + x - REACH, down + REACH
    )
    quantities = [products(renders[j], truths[j]) for j in ti.static(taps)]
    is_writer, written = lane == run, y * OUTER_PITCH + x
    if is_writer:
        write_run(shared, WEIGHTS + written, OUTER_PITCH, weights[RADIUS : RADIUS + down])

    run = ti.min(lane, MIDDLE * (MIDDLE // along) - 1)
    y, x = ti.raw_mod(run, MIDDLE), ti.raw_div(run, MIDDLE) * along
    means = [[0.0 for _ in ti.static(range(along))] for _ in ti.static(range(4))]
    for first in ti.static((0, 2)):
        if is_writer:
            for i in ti.static(range(2)):
                blurred = _blur_run([quantities[j][first + i] for j in ti.static(taps)])
                write_run(shared, i * OUTER_PLANE + written, OUTER_PITCH, blurred)
        block.sync()
        for i in ti.static(range(2)):
            blurred = blur_shared(shared, i * OUTER_PLANE + y * OUTER_PITCH + x, 1, along)
            for j in ti.static(range(along)):
                means[first + i][j] = blurred[j]
        if ti.static(first == 0):
            block.sync()
    own = [shared[WEIGHTS + y * OUTER_PITCH + x + (RADIUS + j)] for j in ti.static(range(along))]
    block.sync()

    loss = 0.0
    if lane == run:
        for j in ti.static(range(along)):
            similarity = ssim(means[0][j], means[1][j], means[2][j], means[3][j])
            is_in_tile = ((y - RADIUS) | (x + (j - RADIUS))) >> 5 == 0
            loss += ti.select(is_in_tile, ssim_loss(own[j], similarity[0], ssim_weight), 0.0)
            for i in ti.static(range(DERIVATIVES)):
                shared[y * MIDDLE_PITCH + x + (i * MIDDLE_PLANE + j)] = own[j] * similarity[1 + i]
    block.sync()
    return loss


@ti.func
def spread(shared: Static, lane: Int) -> Value:
    """Each derivative blurred, for the thread's run down a column of the tile."""
    along, down = ti.static(RUNS[2], RUNS[3])
    y, x = ti.raw_mod(lane, MIDDLE), ti.raw_div(lane, MIDDLE) * along
    rows = [[0.0 for _ in ti.static(range(along))] for _ in ti.static(range(DERIVATIVES))]
    if x < TILE:
        for i in ti.static(range(DERIVATIVES)):
            blurred = blur_shared(shared, i * MIDDLE_PLANE + y * MIDDLE_PITCH + x, 1, along)
            for j in ti.static(range(along)):
                rows[i][j] = blurred[j]
    block.sync()
    if x < TILE:
        for i in ti.static(range(DERIVATIVES)):
            write_run(shared, i * MIDDLE_PLANE + y * TILE_PITCH + x, 1, rows[i])
    block.sync()
    first = (lane >> 5) * (down * TILE_PITCH) + (lane & (TILE - 1))
    return [
        blur_shared(shared, i * MIDDLE_PLANE + first, TILE_PITCH, down)
        for i in ti.static(range(DERIVATIVES))
    ]


@ti.func
def write_errors(inputs: Static, gradient: Array, y: Int, x: Int) -> None:
    errors = [0.0 for _ in ti.static(range(RUNS[3]))]
    for color in range(3):
        renders, truths, _weights = read_column(inputs, color, y, x, RUNS[3])
        for j in ti.static(range(RUNS[3])):
            errors[j] += ti.abs(renders[j] - truths[j]) * (1 / 3)
    for j in ti.static(range(RUNS[3])):
        gradient[gradient.shape[0] - 1, y + j, x] = errors[j]


@ti.kernel
def image_loss(
    gradient: Array,
    totals: Array,
    with_error: Int,
    ssim_weight: Float,
    alpha: Static,
    image: Array,
    view: Array,
    exposure: Array,
    tiles: Array,
    width: Int,
    height: Int,
    camera: Int,
    shrink: Int,
    drawn_only: Int,
    target: Array,
):
    inputs = ti.static(
        Inputs(
            alpha, image, view, exposure, tiles, width, height, camera, shrink, drawn_only, target
        )
    )
    ti.loop_config(block_dim=THREADS)
    for thread in range(tiles.shape[0] * 3 * THREADS):
        shared = block.SharedArray((WORDS,), ti.f32)
        color, tile = ti.raw_mod(thread >> 8, 3), ti.raw_div(thread >> 8, 3)
        lane, across = thread & (THREADS - 1), (width + TILE - 1) >> 5
        top, left = ti.raw_div(tile, across) * TILE, ti.raw_mod(tile, across) * TILE
        if tile_counts(inputs, top, left):
            total, scale = Vec3(0.0), 1 / (3.0 * width * height)
            total[LOSS] = differentiate(shared, inputs, ssim_weight, color, top, left, lane)
            y, x = top + (lane >> 5) * RUNS[3], left + (lane & (TILE - 1))
            renders, truths, weights = read_column(inputs, color, y, x, RUNS[3])
            spreads, gain = spread(shared, lane), scale * (1 + exposure[camera, color, GAIN])
            for j in ti.static(range(RUNS[3])):
                own = [spreads[i][j] for i in ti.static(range(DERIVATIVES))]
                d_render = pixel_gradient(renders[j], truths[j], own, ssim_weight)
                total[LOSS] += l1_loss(renders[j], truths[j], ssim_weight)
                total[GRADIENT_TIMES_RENDER] += d_render * renders[j]
                total[GRADIENT_TIMES_WEIGHT] += d_render * weights[j]
                gradient[color, y + j, x] = d_render * weights[j] * gain
            if with_error and color == 0:
                write_errors(inputs, gradient, y, x)
            slot = color * TOTAL_SLOTS + ((thread >> 5) & (TOTAL_SLOTS - 1))
            add_sums(totals, slot, scale * total, thread)
            block.sync()  # before the block's next tile overwrites shared memory
