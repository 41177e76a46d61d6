"""From a splat's gradient to its Gaussian's parameters: a thread for each live splat.

It is bound by memory, so one loop reads each record and gradient once. A splat that reached no
pixel, being off screen or hidden, takes no step.
"""

from tgs.kernels.core.geometry import is_finite, unit, unit_backward
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, Values, Vec2, Vec3, ti
from tgs.kernels.core.table import cell, load, store
from tgs.kernels.core.view import OVERFLOW, View, read_view
from tgs.kernels.optim.adam import apply, apply_all, bias_corrections
from tgs.kernels.optim.penalties import penalize_axes, penalize_row
from tgs.kernels.optim.statistics import ADAM_STEPS, accumulate, read_statistics, write_statistics
from tgs.kernels.raster.cull import THREADS, gaussian_in, slot_stop
from tgs.kernels.raster.harmonics import (
    as_rows,
    basis,
    basis_backward,
    clamped_backward,
    constant_gradient,
    outer,
)
from tgs.kernels.raster.projection import (
    normal_backward,
    project_backward,
    ray_to,
)
from tgs.kernels.raster.splat import DEPTH, HIDDEN, MOMENTS, read_features, read_shape
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient, read_constants, read_row
from tgs.kernels.slices.refine import refined, refined_backward

AT_ONCE = 5  # functions of the harmonics whose loads are in flight together


def block_size(motion: Motion) -> int:
    """On CUDA, 192 threads cap the registers at 168, which rows of about the default's size fit."""
    return 192 if 24 <= motion.columns <= 32 else THREADS


@ti.func
def read_grads(splat_grads: Array, splat: Int, count: Static) -> Value:
    return ti.Vector([splat_grads[splat, i] for i in ti.static(range(count))])


@ti.func
def gradient_size(grads: Value) -> Float:
    """0 if no pixel gave the splat a gradient."""
    return ti.abs(grads[0 : MOMENTS + 3]).sum()


@ti.func
def was_reached(grads: Value) -> Int:
    size = gradient_size(grads)
    return (size > 0) & is_finite(size)


@ti.func
def shade_backward(
    betas: Static,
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
    apply(betas, tables, gaussian, first, constant_gradient(degree, d_color), corrections)
    direction, d_direction = unit(ray), Vec3(0.0)
    for band in ti.static(range(1, degree + 1)):
        if band <= view.degree:
            functions = basis(band, direction)
            d_functions = ti.Vector.zero(ti.f32, functions.n)
            for k in ti.static(range(0, functions.n, AT_ONCE)):
                count = ti.static(min(AT_ONCE, functions.n - k))
                column = ti.static(first + 3 * (band * band + k))
                d_some = as_rows(load(tables[0], gaussian, column, 3 * count)) @ d_color
                for i in ti.static(range(count)):
                    d_functions[k + i] = d_some[i]
                gradient = outer(functions[k : k + count], d_color)
                apply(betas, tables, gaussian, column, gradient, corrections)
            d_direction += basis_backward(band, direction, d_functions)
    return unit_backward(ray, d_direction)


@ti.func
def slice_gradient(
    channels: Static,
    view: View,
    g: Slice,
    shape: Value,
    grads: Value,
    d_ray: Vec3,
    penalties: Array,
) -> Values:
    """A `SliceGradient`, and which axes are free to change their length."""
    d_depth = 0.0
    if ti.static(channels.features > 3):
        d_depth = grads[MOMENTS + 3]
    d = project_backward(view, g, shape, grads, d_depth)
    d.mean += d_ray
    if ti.static(channels.normals):
        d.axes += normal_backward(view, g, grads[MOMENTS + 4 : MOMENTS + 7])
    d_axes, is_free = penalize_axes(penalties, view, g, d.axes)
    return SliceGradient(d.mean, d_axes, d.opacity), is_free


@ti.kernel
def update_gaussians(
    motion: Static,
    degree: Static,
    channels: Static,
    betas: Static,
    parameters: Array,
    constants: Array,
    spans: Array,
    scratch: Array,
    first: Int,
    view_floats: Array,
    counters: Array,
    gaussian_from_splat: Array,
    splats: Array,
    splat_grads: Array,
    statistics: Array,
    weighted: Int,
    exp_avg: Array,
    exp_avg_sq: Array,
    rates: Array,
    penalties: Array,
):
    """With no `betas`, it only adds the gradient to `exp_avg`."""
    tables = ti.static((parameters, exp_avg, exp_avg_sq, rates))
    stop = ti.select(counters[OVERFLOW] > 0, first, slot_stop(motion, parameters, counters, first))

    ti.loop_config(block_dim=block_size(motion))
    for splat in range(first, stop):
        grads, shape = read_grads(splat_grads, splat, channels.sums), read_shape(splats, splat)
        color, depth = read_features(splats, splat, 3), splats[splat, DEPTH]
        gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
        if shape.log_opacity > HIDDEN and is_finite(ti.abs(grads).sum()):
            is_reached, d_ray = gradient_size(grads) > 0, Vec3(0.0)
            steps = statistics[cell(gaussian, ADAM_STEPS)] + ti.select(is_reached, 1, 0)
            corrections = bias_corrections(betas, steps)
            if is_reached:
                view = read_view(view_floats)
                d_color = clamped_backward(degree, color, grads[MOMENTS : MOMENTS + 3])
                ray = ray_to(view, shape, depth)
                d_ray = shade_backward(
                    betas, tables, gaussian, motion.columns, degree, view, ray, d_color, corrections
                )

            # Read again, the view does not take up registers while the colours step.
            view, settings = read_view(view_floats), read_constants(motion, constants)
            row = read_row(motion, parameters, gaussian)
            stats = read_statistics(statistics, gaussian)
            corrected = refined(motion, row, settings, scratch, splat - first)
            g = motion.slice(corrected, settings, view)
            stats = accumulate(channels, weighted, stats, view, g, shape, grads)
            stats.steps = steps
            write_statistics(channels, statistics, gaussian, stats)
            if is_reached:
                d_slice, is_free = slice_gradient(channels, view, g, shape, grads, d_ray, penalties)
                d_row = motion.backward(corrected, settings, view, d_slice)
                d_row = refined_backward(motion, row, settings, scratch, splat - first, d_row)
                gradient = penalize_row(motion, penalties, row, settings, g, d_row, is_free)
                if is_finite(gradient.sum()):
                    apply_all(betas, tables, gaussian, gradient, corrections)
                if ti.static(betas and motion.fades):
                    row = read_row(motion, parameters, gaussian)
                    store(spans, gaussian, 0, motion.lifespan(row, settings))
