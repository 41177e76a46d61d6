"""L1 and SSIM on the CPU: a thread for each row, and 16 neighbouring pixels in each SIMD vector.

Blurring down the columns is plain vector arithmetic. Blurring along the row keeps three vectors
in registers and shuffles the neighbours out of them.
"""

from typing import Any

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.lanes import window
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
from tgs.kernels.loss.target import (
    PLANES,
    RENDER,
    TRUTH,
    WEIGHT,
    Inputs,
    corrected,
    read_truth,
    tile_counts,
)

TAPS = range(-RADIUS, RADIUS + 1)
# The working images have a border of zeros, so that no read needs a test.
BORDER_Y, BORDER_X = 8, LANES  # more than RADIUS, to keep rows and columns aligned
SLOPES = PLANES  # the first plane of SSIM's derivatives
WORKING_PLANES = SLOPES + 3 * DERIVATIVES
VECTORS = TILE // LANES  # across a tile


def _blur_each(taps: list[list[Any]]) -> list[Any]:
    return [blur(quantity) for quantity in zip(*taps, strict=True)]


@ti.func
def products_down(planes: LanesArray, color: Int, y: Int, x: Int) -> Value:
    xs = [planes[RENDER + color, y + j, x] for j in ti.static(TAPS)]
    ys = [planes[TRUTH + color, y + j, x] for j in ti.static(TAPS)]
    return _blur_each([products(xs[j], ys[j]) for j in ti.static(range(len(TAPS)))])


@ti.func
def derivatives_down(planes: LanesArray, color: Int, y: Int, x: Int) -> Value:
    first = SLOPES + DERIVATIVES * color
    each = ti.static(range(DERIVATIVES))
    return _blur_each([[planes[first + i, y + j, x] for i in each] for j in ti.static(TAPS)])


@ti.func
def slide(left: Static, middle: Static, right: Static) -> Value:
    """Blur each quantity of `middle` along the row, then move one vector to the right."""
    blurred = [
        blur([window(left[i], middle[i], right[i], shift) for shift in ti.static(TAPS)])
        for i in ti.static(range(len(middle)))
    ]
    for i in ti.static(range(len(middle))):
        left[i] = middle[i]
        middle[i] = right[i]
    return blurred


@ti.func
def lay_out_vector(
    inputs: Static, planes: LanesArray, gradient: LanesArray, with_error: Int, y: Int, x: Int
) -> None:
    lanes = ti.static(range(LANES))
    truths, weights = read_truth(inputs, [0, 1, 2], y, x * LANES, False, LANES)
    is_inside = Lanes([float(i) for i in ti.static(lanes)]) < 1.0 * (inputs.width - x * LANES)
    weight, error = ti.select(is_inside, Lanes(weights), Lanes(0.0)), Lanes(0.0)
    planes[WEIGHT, y + BORDER_Y, x + 1] = weight
    for c in ti.static(range(3)):
        render = corrected(inputs, c, inputs.image[c, y, x]) * weight
        render = ti.select(is_inside, render, Lanes(0.0))
        truth = ti.select(is_inside, Lanes(truths[c]), Lanes(0.0))
        planes[RENDER + c, y + BORDER_Y, x + 1] = render
        planes[TRUTH + c, y + BORDER_Y, x + 1] = truth
        error = error + ti.max(render - truth, truth - render)
    if with_error:
        gradient[gradient.shape[0] - 1, y, x] = error * (1 / 3)


@ti.func
def clear_margins(inputs: Static, planes: LanesArray, y: Int, left: Int) -> None:
    """Of one row of a tile that does not count, if the windows of one that does reach it."""
    for i in ti.static(range(VECTORS)):
        beside, is_reached = left + ti.static(TILE if i else -1), 0
        for j in ti.static((-RADIUS, RADIUS)):
            row = ti.min(y + j, inputs.height - 1)
            is_reached |= tile_counts(inputs, row, left) | tile_counts(inputs, row, beside)
        if is_reached:
            for plane in range(WORKING_PLANES):
                planes[plane, y + BORDER_Y, left // LANES + i + 1] = Lanes(0.0)


@ti.func
def next_run(inputs: Static, y: Int, after: Int) -> Values:
    """The first and stop of a row's next vectors that count, in the working images."""
    first = after
    while (first - 1) * LANES < inputs.width and not tile_counts(inputs, y, (first - 1) * LANES):
        first += VECTORS
    stop = first
    while tile_counts(inputs, y, (stop - 1) * LANES):
        stop += VECTORS
    return first, stop


@simd
@ti.kernel
def image_loss(
    planes: LanesArray,
    gradient: LanesArray,
    totals: Array,
    with_error: Int,
    ssim_weight: Float,
    alpha: Static,
    image: LanesArray,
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
    scale = 1 / (3.0 * width * height)
    ti.loop_config(block_dim=8)
    for y in range(height):
        for column in range((width + TILE - 1) >> 5):
            if tile_counts(inputs, y, column * TILE):
                for x in range(column * VECTORS, (column + 1) * VECTORS):
                    lay_out_vector(inputs, planes, gradient, with_error, y, x)
            else:
                clear_margins(inputs, planes, y, column * TILE)

    ti.loop_config(block_dim=16)
    for row in range(3 * height):
        color, y = row // height, row % height + BORDER_Y
        loss = Lanes(0.0)
        first, stop = next_run(inputs, y - BORDER_Y, 1)
        while first < stop:
            left = products_down(planes, color, y, first - 1)
            middle = products_down(planes, color, y, first)
            for x in range(first, stop):
                right = products_down(planes, color, y, x + 1)
                means = slide(left, middle, right)
                similarity = ssim(means[0], means[1], means[2], means[3])
                render, truth = planes[RENDER + color, y, x], planes[TRUTH + color, y, x]
                weight = planes[WEIGHT, y, x]
                loss = loss + l1_loss(render, truth, ssim_weight)
                loss = loss + ssim_loss(weight, similarity[0], ssim_weight)
                for i in ti.static(range(DERIVATIVES)):
                    planes[SLOPES + DERIVATIVES * color + i, y, x] = weight * similarity[1 + i]
            first, stop = next_run(inputs, y - BORDER_Y, stop)
        totals[color * TOTAL_SLOTS + (row >> 4) % TOTAL_SLOTS, LOSS] += scale * loss.sum()

    ti.loop_config(block_dim=16)
    for row in range(3 * height):
        color, y = row // height, row % height + BORDER_Y
        gain, times_render, times_weight = 1 + exposure[camera, color, GAIN], Lanes(0.0), Lanes(0.0)
        first, stop = next_run(inputs, y - BORDER_Y, 1)
        while first < stop:
            left = derivatives_down(planes, color, y, first - 1)
            middle = derivatives_down(planes, color, y, first)
            for x in range(first, stop):
                right = derivatives_down(planes, color, y, x + 1)
                spread = slide(left, middle, right)
                render, truth = planes[RENDER + color, y, x], planes[TRUTH + color, y, x]
                d_render = scale * pixel_gradient(render, truth, spread, ssim_weight)
                weighted = d_render * planes[WEIGHT, y, x]
                times_render = times_render + d_render * render
                times_weight = times_weight + weighted
                gradient[color, y - BORDER_Y, x - 1] = weighted * gain
            first, stop = next_run(inputs, y - BORDER_Y, stop)
        slot = color * TOTAL_SLOTS + (row >> 4) % TOTAL_SLOTS
        totals[slot, GRADIENT_TIMES_RENDER] += times_render.sum()
        totals[slot, GRADIENT_TIMES_WEIGHT] += times_weight.sum()
