"""Backward through shading, projection and the slice, then Adam: a thread for each live splat.

A splat that reached no pixel, being off screen or hidden, takes no step.
"""

from typing import Any

from tgs.kernels.adam import apply, bias_corrections
from tgs.kernels.cull import THREADS, gaussian_in, slot_stop
from tgs.kernels.geometry import is_finite, sigmoid, unit, unit_backward
from tgs.kernels.harmonics import C0, basis, basis_backward, load_band
from tgs.kernels.motion import RGB, Slice, SliceGradient, read_constants, read_row
from tgs.kernels.projection import normal_backward, normal_picker, project_backward
from tgs.kernels.runtime import Array, Int, Static, Value, Vec2, Vec3, entries, tensor, ti
from tgs.kernels.splat import HIDDEN, MOMENTS, read_features, read_shape
from tgs.kernels.statistics import accumulate, read_statistics, write_statistics
from tgs.kernels.table import flatten, store
from tgs.kernels.view import OVERFLOW, View, read_view

CHUNK = 13  # columns whose loads are in flight together

# Weights of Σ opacity·stopgrad(fade) and of Σ smallest scale, over the splats that are drawn.
OPACITY_PENALTY, FLATNESS_PENALTY = range(2)


def _outer(functions: Any, d_color: Any) -> Any:
    return tensor([function * d for function in entries(functions) for d in entries(d_color)])


@ti.func
def shade_backward(
    fused: Static,
    tables: Static,
    gaussian: Int,
    first: Static,
    degree: Static,
    view: View,
    ray: Vec3,
    d_color: Vec3,
    corrections: Vec2,
) -> Vec3:
    """Use the gradient of each band of colour, and return that of the ray from the camera."""
    apply(
        fused, tables, gaussian, first, d_color * ti.static(1 if degree == RGB else C0), corrections
    )
    direction, d_direction = unit(ray), Vec3(0.0)
    for band in ti.static(range(1, degree + 1)):
        if band <= view.degree:
            d_basis = load_band(tables[0], gaussian, first, band) @ d_color
            d_direction += basis_backward(band, direction, d_basis)
            d_band = _outer(basis(band, direction), d_color)
            apply(fused, tables, gaussian, first + 3 * band * band, d_band, corrections)
    return unit_backward(ray, d_direction)


@ti.func
def row_gradient(
    motion: Static,
    row: Value,
    settings: Value,
    view: View,
    g: Slice,
    d_slice: SliceGradient,
    penalties: Array,
) -> Value:
    d = d_slice
    if penalties[FLATNESS_PENALTY] != 0:
        picker = normal_picker(view, g)
        d.axes += penalties[FLATNESS_PENALTY] * unit(g.axes @ picker).outer_product(picker)
    d_row = motion.backward(row, settings, view, d)
    if ti.static("opacity_logit" in motion.fields):
        d_row.opacity_logit += penalties[OPACITY_PENALTY] * g.opacity * sigmoid(-row.opacity_logit)
    return flatten(motion.row, d_row)


@ti.kernel
def update_cloud(
    motion: Static,
    degree: Static,
    channels: Static,
    fused: Static,
    parameters: Array,
    constants: Array,
    spans: Array,
    first: Int,
    view_floats: Array,
    counters: Array,
    gaussian_from_splat: Array,
    splats: Array,
    splat_sums: Array,
    statistics: Array,
    weighted: Int,
    means: Array,
    squares: Array,
    rates: Array,
    penalties: Array,
):
    """Unless `fused`, the gradient is added to `means`, and `squares` and `rates` are unused."""
    tables = ti.static((parameters, means, squares, rates))
    stop = ti.select(counters[OVERFLOW] > 0, first, slot_stop(motion, parameters, counters, first))
    ti.loop_config(block_dim=THREADS)
    for splat in range(first, stop):
        shape = read_shape(splats, splat)
        sums = ti.Vector([splat_sums[splat, i] for i in ti.static(range(channels.sums))])
        size = ti.abs(sums).sum()
        if shape.log_opacity > HIDDEN and is_finite(size):
            view, settings = read_view(view_floats), read_constants(motion, constants)
            gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
            row = read_row(motion, parameters, gaussian)
            g = motion.slice(row, settings, view)
            seen = read_statistics(statistics, gaussian)
            seen = accumulate(channels, weighted, seen, view, g, shape, sums)
            seen.steps += ti.select(size > 0, 1.0, 0.0)
            write_statistics(statistics, gaussian, seen)
            if size > 0:
                corrections = bias_corrections(seen.steps)
                d_depth, d_color = 0.0, sums[MOMENTS : MOMENTS + 3]
                if ti.static(channels.features > 3):
                    d_depth = sums[MOMENTS + 3]
                if ti.static(degree != RGB):
                    d_color = ti.select(read_features(splats, splat, 3) > 0, d_color, 0.0)
                d = project_backward(view, g, shape, sums, d_depth)
                if ti.static(channels.normals):
                    d.axes += normal_backward(view, g, sums[MOMENTS + 4 : MOMENTS + 7])
                ray = g.mean - view.position
                d.mean += shade_backward(
                    fused, tables, gaussian, motion.columns, degree, view, ray, d_color, corrections
                )
                gradient = row_gradient(motion, row, settings, view, g, d, penalties)
                if is_finite(gradient.sum()):
                    for at in ti.static(range(0, motion.columns, CHUNK)):
                        chunk = gradient[at : ti.static(min(at + CHUNK, motion.columns))]
                        apply(fused, tables, gaussian, at, chunk, corrections)
                if ti.static(fused and motion.fades):
                    row = read_row(motion, parameters, gaussian)
                    store(spans, gaussian, 0, motion.lifespan(row, settings))
