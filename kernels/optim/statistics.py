"""What densification needs to know about each Gaussian, added up as training runs."""

from typing import Any

from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, Vec2, ti
from tgs.kernels.core.table import cell, flatten, load, row_count, unflatten
from tgs.kernels.core.view import OVERFLOW, View, read_view
from tgs.kernels.raster.projection import centre_gradient, overlaps_image, project, to_camera
from tgs.kernels.raster.splat import Shape
from tgs.kernels.slices.motion import Slice, read_constants, read_row

MIN_VISIBILITY = 0.05  # VAD counts the steps in which σ(t) is above this

# g is the norm of the 2D mean's gradient, in half-images.
Statistics: Any = ti.types.struct(
    gradient=Float,  # Σ weight·g
    absolute=Float,  # the same, for the sum of each pixel's absolute gradient
    weight=Float,  # Σ weight: σ(t) with VAD, or else 1 for each step in the frustum
    counted=Float,  # steps with σ(t) > MIN_VISIBILITY
    width=Float,  # Σ s over those steps
    sharpness=Float,  # Σ 1/s²
    error=Float,  # the largest Σ pixel error × blend weight in one image
    steps=Float,  # Adam's count. It outlives a densification.
)
COLUMNS = len(Statistics.members)
WEIGHT, ADAM_STEPS = map(list(Statistics.members).index, ("weight", "steps"))


def vad_weight(visibility: Any) -> Any:
    """σ(t), or 0 where it is too faint to count: in a kernel, or on a tensor."""
    return visibility * (visibility > MIN_VISIBILITY)


@ti.func
def accumulate(
    channels: Static, weighted: Int, old: Statistics, view: View, g: Slice, s: Shape, grads: Value
) -> Statistics:
    """VAD: Σσ(t)·g / Σσ(t). Unweighted, the denominator is left to `count_in_frustum`."""
    new = old
    counts = ti.select(g.visibility > MIN_VISIBILITY, 1.0, 0.0)
    weight = ti.select(weighted, vad_weight(g.visibility), 1.0)
    new.gradient += weight * (Vec2(*centre_gradient(s, grads[1], grads[2])) * view.size / 2).norm()
    new.weight += ti.select(weighted, weight, 0.0)
    new.counted += counts
    new.width += counts * g.width
    new.sharpness += counts / ti.max(g.width * g.width, 1e-12)
    if ti.static(channels.absolute):
        absolute = Vec2(grads[channels.absolute_sum], grads[channels.absolute_sum + 1])
        new.absolute += weight * (absolute * view.size / 2).norm()
    if ti.static(channels.error):
        new.error = ti.max(old.error, grads[channels.error_sum])
    return new


@ti.func
def read_statistics(statistics: Array, gaussian: Int) -> Statistics:
    return unflatten(Statistics, load(statistics, gaussian, 0, COLUMNS))


@ti.func
def write_statistics(
    channels: Static, statistics: Array, gaussian: Int, values: Statistics
) -> None:
    """But for the columns that these channels leave unchanged, which then are not even read."""
    flat = flatten(Statistics, values)
    for column, name in ti.static(enumerate(Statistics.members)):
        if ti.static(getattr(channels, name, True)):  # `absolute` and `error` may be off
            statistics[cell(gaussian, column)] = flat[column]


@ti.kernel
def count_in_frustum(
    motion: Static,
    parameters: Array,
    constants: Array,
    view_floats: Array,
    counters: Array,
    statistics: Array,
):
    """The baseline's denominator. It counts Gaussians that are invisible in time, as 3DGS would."""
    for gaussian in range(row_count(parameters)):
        view = read_view(view_floats)
        row = read_row(motion, parameters, gaussian)
        g = motion.slice(row, read_constants(motion, constants), view)
        g.opacity = 1.0
        is_inside = (to_camera(view, g.mean).z >= view.near) & overlaps_image(
            view, project(view, g)
        )
        if is_inside and counters[OVERFLOW] == 0:
            statistics[cell(gaussian, WEIGHT)] = statistics[cell(gaussian, WEIGHT)] + 1
