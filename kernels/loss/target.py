"""What the loss compares: the corrected render and the 8-bit target, each times a pixel's weight.

Pixels beyond the image weigh 0. So, if `drawn_only`, do those of tiles with an empty list.
"""

from typing import Any, NamedTuple

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.runtime import Array, Int, Static, Value, Values, ti
from tgs.kernels.core.view import BACKGROUND
from tgs.kernels.loss.exposure import GAIN, OFFSET
from tgs.kernels.raster.tiles import LENGTH

RENDER, TRUTH, WEIGHT = 0, 3, 6  # where these are laid out as planes
PLANES = 7


class Inputs(NamedTuple):
    """What the loss's kernels read, as they hand it to their functions."""

    alpha: str
    image: Any
    view: Any
    exposure: Any
    tiles: Any
    width: Any
    height: Any
    camera: Any
    shrink: Any
    drawn_only: Any
    target: Any


@ti.func
def tile_counts(inputs: Static, y: Int, x: Int) -> Int:
    """Whether this pixel is in the image, and in a tile that counts."""
    counts = 0
    if (y >= 0) & (y < inputs.height) & (x >= 0) & (x < inputs.width):
        counts = 1
        if inputs.drawn_only:
            tile = (y >> 5) * ((inputs.width + TILE - 1) >> 5) + (x >> 5)
            counts = ti.min(inputs.tiles[tile, LENGTH], 1)
    return counts


@ti.func
def corrected(inputs: Static, color: Int, render: Value) -> Value:
    gain = 1 + inputs.exposure[inputs.camera, color, GAIN]
    return render * gain + inputs.exposure[inputs.camera, color, OFFSET]


def _run_in(array: Any, first: Any, step: Any, count: int, spare: Any = 1) -> list[Any]:
    """Evenly spaced indices into a flattened array. Those outside it move to its ends."""
    last = array.shape[0] * array.shape[1] * array.shape[2] - spare
    return [ti.max(ti.min(first + i * step, last), 0) for i in range(count)]


@ti.func
def read_truth(
    inputs: Static, colors: Static, y: Int, x: Int, is_column: Static, count: Static
) -> Values:
    """Of a run of pixels: a list of truths for each colour, and a list of weights.

    A truth is the mean of shrink × shrink pixels of the target. Outside the image it is anything.
    """
    target = ti.static(inputs.target)
    pixels = ti.static(range(count))
    side, across, down = inputs.shrink, target.shape[2], target.shape[1] * target.shape[2]
    step = side * (down if ti.static(is_column) else across)
    sums = [[0.0 for _ in ti.static(pixels)] for _ in ti.static(colors)]
    cover = [0.0 for _ in ti.static(pixels)]
    share = 1 / (255.0 * side * side)
    row, column = 0, 0
    while True:  # outermost, so that all the pixels' loads are in flight together
        first = (y * side + row) * down + (x * side + column) * across
        at = _run_in(target, first, step, count, across)
        for i in ti.static(pixels):
            factor = share
            if ti.static(inputs.alpha != "none"):
                opacity = ti.cast(target[0, 0, at[i] + 3], ti.i32) * share
                cover[i] += opacity
                factor = opacity * (1 / 255)
            for c in ti.static(range(len(colors))):
                sums[c][i] += ti.cast(target[0, 0, at[i] + colors[c]], ti.i32) * factor
        column += 1
        if column == side:
            row, column = row + 1, 0
        if row == side:
            break
    for i in ti.static(pixels):
        if ti.static(inputs.alpha == "matte"):
            for c in ti.static(range(len(colors))):
                sums[c][i] += (1 - cover[i]) * inputs.view[BACKGROUND + colors[c]]
        if ti.static(inputs.alpha != "ignore"):
            cover[i] = 1.0
    return sums, cover


@ti.func
def read_column(inputs: Static, color: Int, top: Int, x: Int, count: Static) -> Values:
    """Lists of the render, truth and weight of up to 31 pixels, which may leave the image."""
    rows = ti.static(range(count))
    in_upper = ti.min(TILE - (top & (TILE - 1)), count)
    upper = (1 << in_upper) - 1
    counted = tile_counts(inputs, top, x) * upper | tile_counts(inputs, top + in_upper, x) * ~upper
    counted &= (1 << ti.math.clamp(inputs.height - top, 0, count)) - 1
    image = ti.static(inputs.image)
    at = _run_in(image, (color * image.shape[1] + top) * image.shape[2] + x, image.shape[2], count)
    renders = [image[0, 0, at[j]] for j in ti.static(rows)]
    truths, weights = read_truth(inputs, [color], top, x, True, count)
    for j in ti.static(rows):
        counts = (counted & (1 << j)) != 0
        renders[j] = ti.select(counts, corrected(inputs, color, renders[j]) * weights[j], 0.0)
        truths[0][j] = ti.select(counts, truths[0][j], 0.0)
        weights[j] = ti.select(counts, weights[j], 0.0)
    return renders, truths[0], weights


@ti.kernel
def lay_out(
    planes: Array,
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
    """As PLANES planes, for losses in torch."""
    inputs = ti.static(
        Inputs(
            alpha, image, view, exposure, tiles, width, height, camera, shrink, drawn_only, target
        )
    )
    for color, y, x in ti.ndrange(3, height, width):
        render, truth, weight = read_column(inputs, color, y, x, 1)
        planes[RENDER + color, y, x], planes[TRUTH + color, y, x] = render[0], truth[0]
        planes[WEIGHT, y, x] = weight[0]
