"""L1 and SSIM on GPUs: a block for each colour of each tile.

A thread blurs a run of eight pixels down one column into shared memory. After a barrier, each
blurs four pixels along their rows.
"""

from tgs.kernels.conventions import TILE
from tgs.kernels.exposure import GAIN
from tgs.kernels.runtime import Array, Float, Int, Static, Value, Values, Vec3, ti
from tgs.kernels.simt import add_sums, block
from tgs.kernels.ssim import (
    BORDER_X,
    BORDER_Y,
    GRADIENT_TIMES_RENDER,
    GRADIENT_TIMES_WEIGHT,
    LOSS,
    RADIUS,
    RENDER,
    SLOPES,
    TOTAL_SLOTS,
    TRUTH,
    WEIGHT,
    blur,
    pixel_gradient,
    pixel_loss,
    products,
    ssim,
)

THREADS = 256
TAPS = 2 * RADIUS + 1
WIDE = TILE + 2 * RADIUS  # a tile's columns, with those that its windows reach
RUN = 8
ROWS_AT_ONCE = THREADS // TILE


@ti.func
def products_at(planes: Array, color: Int, y: Int, x: Int) -> Value:
    render, truth = planes[RENDER + color, y, x], planes[TRUTH + color, y, x]
    return ti.Vector(products(render, truth))


@ti.func
def slopes_at(slopes: Array, color: Int, y: Int, x: Int) -> Value:
    return ti.Vector([slopes[SLOPES * color + i, y, x] for i in ti.static(range(SLOPES))])


@ti.func
def locate(thread: Int, across: Int) -> Values:
    """A thread's colour, lane, and its tile's corner in the bordered planes."""
    color, tile = thread // THREADS % 3, thread // THREADS // 3
    top, left = tile // across * TILE + BORDER_Y, tile % across * TILE + BORDER_X
    return color, thread & (THREADS - 1), top, left


@ti.func
def blur_down(
    shared: Static, read: Static, planes: Array, color: Int, lane: Int, top: Int, left: Int
) -> None:
    block.sync()  # the block may still be reading an earlier tile
    if lane < WIDE * (TILE // RUN):
        row, column = lane // WIDE * RUN, lane % WIDE
        taps = [
            read(planes, color, top + row + j - RADIUS, left + column - RADIUS)
            for j in ti.static(range(RUN + TAPS - 1))
        ]
        for j in ti.static(range(RUN)):
            blurred = blur(taps[j : j + TAPS])
            for i in ti.static(range(blurred.n)):
                shared[(i * TILE + row + j) * WIDE + column] = blurred[i]
    block.sync()


@ti.func
def blur_along(shared: Static, count: Static, row: Int, column: Int) -> Value:
    first = row * WIDE + column
    return ti.Vector(
        [
            blur([shared[first + (i * TILE * WIDE + tap)] for tap in ti.static(range(TAPS))])
            for i in ti.static(range(count))
        ]
    )


@ti.kernel
def image_loss(
    planes: Array,
    slopes: Array,
    gradient: Array,
    exposure: Array,
    totals: Array,
    height: Int,
    scale: Float,
    ssim_weight: Float,
    camera: Int,
):
    across = gradient.shape[2] >> 5
    threads = across * ((height + TILE - 1) >> 5) * 3 * THREADS
    ti.loop_config(block_dim=THREADS)
    for thread in range(threads):
        shared = block.SharedArray((4 * TILE * WIDE,), ti.f32)
        color, lane, top, left = locate(thread, across)
        blur_down(shared, products_at, planes, color, lane, top, left)
        total = Vec3(0.0)
        for turn in range(TILE // ROWS_AT_ONCE):
            row, column = turn * ROWS_AT_ONCE + (lane >> 5), lane & (TILE - 1)
            y, x = top + row, left + column
            render, truth = planes[RENDER + color, y, x], planes[TRUTH + color, y, x]
            weight, means = planes[WEIGHT, y, x], blur_along(shared, 4, row, column)
            similarity = ssim(means[0], means[1], means[2], means[3])
            total[LOSS] += scale * pixel_loss(render, truth, weight, similarity[0], ssim_weight)
            for i in ti.static(range(SLOPES)):
                slopes[SLOPES * color + i, y, x] = weight * similarity[1 + i]
        add_sums(totals, color * TOTAL_SLOTS + ((thread >> 5) & (TOTAL_SLOTS - 1)), total, lane)

    ti.loop_config(block_dim=THREADS)
    for thread in range(threads):
        shared = block.SharedArray((4 * TILE * WIDE,), ti.f32)
        color, lane, top, left = locate(thread, across)
        blur_down(shared, slopes_at, slopes, color, lane, top, left)
        total, gain = Vec3(0.0), 1 + exposure[camera, color, GAIN]
        for turn in range(TILE // ROWS_AT_ONCE):
            row, column = turn * ROWS_AT_ONCE + (lane >> 5), lane & (TILE - 1)
            y, x = top + row, left + column
            render, truth = planes[RENDER + color, y, x], planes[TRUTH + color, y, x]
            weight, spread = planes[WEIGHT, y, x], blur_along(shared, SLOPES, row, column)
            d_render = scale * pixel_gradient(render, truth, spread, ssim_weight)
            total[GRADIENT_TIMES_RENDER] += d_render * render
            total[GRADIENT_TIMES_WEIGHT] += d_render * weight
            gradient[color, y - BORDER_Y, x - BORDER_X] = d_render * weight * gain
        add_sums(totals, color * TOTAL_SLOTS + ((thread >> 5) & (TOTAL_SLOTS - 1)), total, lane)
