"""The static Gaussians as one camera sees them, kept so that a step need draw only what moves.

With B the static image, and S(z) the light that static Gaussians nearer than z let through, the
scene is about the moving splats alone, each with its opacity times S at its centre, over B.

S comes from the mean μ and the deviation σ of log z over a pixel's blend weights, whose sum is a:
S(z) = 1 − a·Φ((log z − μ)/σ). It is stored for every second pixel.
"""

from tgs.kernels.core.conventions import LOG_MIN_ALPHA, TILE
from tgs.kernels.core.geometry import sigmoid
from tgs.kernels.core.launch import simd
from tgs.kernels.core.runtime import Array, Int, LanesArray, Static, backend, ti
from tgs.kernels.core.view import SPLATS, read_view
from tgs.kernels.raster.splat import DEPTH, FEATURES, HIDDEN, LOG_OPACITY
from tgs.kernels.raster.tiles import LENGTH

MEAN, SHARPNESS, COVERAGE = range(3)  # μ, 1.7/σ and a: sigmoid(1.7·x) is within 0.01 of Φ(x)
DEPTH_WORDS = 3
MIN_DEVIATION = 0.003  # below it, float32 sums cannot tell
ALPHA = 3  # the image's plane


@ti.kernel
def store_colors(image: Array, splats: Array, counters: Array, view: Array, colors: Array):
    """Keep the image, and give each splat the colour (l, l², 0), with l = log(z/near)."""
    for y, x in ti.ndrange(colors.shape[1], colors.shape[2]):
        for c in ti.static(range(3)):
            colors[c, y, x] = image[c, y, x]
    for splat in range(counters[SPLATS]):
        if splats[splat, LOG_OPACITY] > HIDDEN:
            log_depth = ti.log(splats[splat, DEPTH] / read_view(view).near)
            splats[splat, FEATURES], splats[splat, FEATURES + 1] = log_depth, log_depth * log_depth


@ti.kernel
def store_depths(image: Array, view: Array, depths: Array):
    """From the image of those colours."""
    for y, x in ti.ndrange(depths.shape[0], depths.shape[1]):
        coverage, behind = image[ALPHA, 2 * y, 2 * x], read_view(view).background
        mean, square = [
            (image[c, 2 * y, 2 * x] - (1 - coverage) * behind[c]) / ti.max(coverage, 1e-3)
            for c in ti.static(range(2))
        ]
        depths[y, x, MEAN], depths[y, x, COVERAGE] = mean, coverage
        depths[y, x, SHARPNESS] = 1.7 * ti.rsqrt(ti.max(square - mean * mean, MIN_DEVIATION**2))


@ti.kernel
def occlude(depths: Array, splats: Array, counters: Array, view_floats: Array):
    """Multiply each splat's opacity by S."""
    ti.loop_config(block_dim=1024 if ti.static(backend().simd) else 128)
    for splat in range(counters[SPLATS]):
        if splats[splat, LOG_OPACITY] > HIDDEN:
            view = read_view(view_floats)
            x, y = [
                ti.cast(ti.math.clamp(splats[splat, i] + 0.5, 0.0, view.size[i] - 1), ti.i32) >> 1
                for i in ti.static(range(2))
            ]
            beyond = ti.log(splats[splat, DEPTH] / view.near) - depths[y, x, MEAN]
            hidden = depths[y, x, COVERAGE] * sigmoid(beyond * depths[y, x, SHARPNESS])
            log_opacity = splats[splat, LOG_OPACITY] + ti.log(ti.max(1 - hidden, 1e-6))
            splats[splat, LOG_OPACITY] = ti.select(log_opacity < LOG_MIN_ALPHA, HIDDEN, log_opacity)


@ti.func
def underlay(backward: Static, colors: Static, planes: Static, y: Int, x: Int) -> None:
    """Put B under a pixel, or a vector of them, that was drawn on black.

    `backward` takes the image's gradient for `planes`, and fills in that of alpha.
    """
    given = [planes[c, y, x] for c in ti.static(range(3))]
    color = [colors[c, y, x] for c in ti.static(range(3))]
    if ti.static(backward):
        planes[ALPHA, y, x] = 0.0 - given[0] * color[0] - given[1] * color[1] - given[2] * color[2]
    else:
        through = 1 - planes[ALPHA, y, x]
        for c in ti.static(range(3)):
            planes[c, y, x] = given[c] + through * color[c]
        # Compositing's backward pass starts from Σ plane·gradient, in which B now cancels.
        planes[ALPHA, y, x] = planes[ALPHA, y, x] + through


@simd
@ti.kernel
def underlay_cpu(
    backward: Static, colors: LanesArray, across: Int, tiles: Array, planes: LanesArray
):
    ti.loop_config(block_dim=TILE)
    for y in range(planes.shape[1]):
        for x in range(planes.shape[2]):
            if tiles[(y >> 5) * across + (x >> 1), LENGTH] > 0:  # a tile is two vectors wide
                underlay(backward, colors, planes, y, x)


@ti.kernel
def underlay_gpu(backward: Static, colors: Array, across: Int, tiles: Array, planes: Array):
    for y, x in ti.ndrange(planes.shape[1], planes.shape[2]):
        if tiles[(y >> 5) * across + (x >> 5), LENGTH] > 0:
            underlay(backward, colors, planes, y, x)
