"""Penalties on the Gaussians that an image draws. Each adds its gradient in the update kernel."""

from typing import Any

from tgs.kernels.core.geometry import TINY, scale_columns, sigmoid, unit
from tgs.kernels.core.runtime import Array, Float, Mat3, Static, Value, Values, Vec3, ti
from tgs.kernels.core.table import flatten
from tgs.kernels.core.vectorize import is_needed
from tgs.kernels.core.view import View
from tgs.kernels.raster.projection import normal_picker, to_camera
from tgs.kernels.slices.motion import Motion, Slice

NAMES = (
    "opacity",  # the weight of Σ opacity·stopgrad(temporal opacity)
    "flatness",  # of Σ smallest scale
    "lifespan",  # of Σ the method's loss on short lifespans
    "min_pixels",  # the size below which no axis is made shorter
)
OPACITY, FLATNESS, LIFESPAN, MIN_PIXELS = range(len(NAMES))
SCALE_FIELDS = ("scale", "log_scale", "growth")  # those of a row that only stretch the three axes


@ti.func
def penalize_axes(penalties: Array, view: View, g: Slice, d_axes: Mat3) -> Values:
    """`without_shrinking` of the axes' gradient, with the flatness penalty's."""
    total = d_axes
    if is_needed(penalties[FLATNESS] != 0):
        picker = normal_picker(view, g)
        total += penalties[FLATNESS] * unit(g.axes @ picker).outer_product(picker)
    return without_shrinking(view, g, total, penalties[MIN_PIXELS])


@ti.func
def without_shrinking(view: View, g: Slice, d_axes: Mat3, min_pixels: Float) -> Values:
    """The gradient, less what would shorten an axis that is already too small for this view.

    The nearest camera thus sets a Gaussian's least size, as in Mip-Splatting's 3D filter.
    Also returns 0 for each axis that was held, and 1 for the others.
    """
    least = min_pixels * to_camera(view, g.mean).z / view.focal.x
    squares, shrinking = Vec3(1.0) @ (g.axes * g.axes), Vec3(1.0) @ (g.axes * d_axes)
    refused = ti.select(squares < least * least, ti.max(shrinking, 0.0) / (squares + TINY), 0.0)
    return d_axes - scale_columns(g.axes, refused), ti.select(refused > 0, 0.0, 1.0)


def _masked_scales(motion: Motion, d_row: Any, is_free: Any) -> Any:
    """A held axis leaves a rounding error in its scale's gradient, and Adam would step on that."""
    fields = {name: getattr(d_row, name) for name in motion.fields}
    scales = [name for name in SCALE_FIELDS if motion.fields.get(name) == 3]
    return motion.row(**fields | {name: fields[name] * is_free for name in scales})


@ti.func
def penalize_row(
    motion: Static,
    penalties: Array,
    row: Value,
    settings: Value,
    g: Slice,
    d_row: Value,
    is_free: Vec3,
) -> Value:
    """The row's gradient as a vector, with the penalties on opacity and on short lifespans."""
    total = _masked_scales(motion, d_row, is_free)
    if ti.static("opacity_logit" in motion.fields):
        slope = g.opacity * sigmoid(-row.opacity_logit)
        total.opacity_logit += penalties[OPACITY] * slope
    gradient = flatten(motion.row, total)
    if ti.static(motion.lifespan_loss_backward):
        d_lifespan = motion.lifespan_loss_backward(row, settings)
        gradient += penalties[LIFESPAN] * flatten(motion.row, d_lifespan)
    return gradient
