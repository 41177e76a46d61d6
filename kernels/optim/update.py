"""From a splat's gradient to its Gaussian's parameters: a thread for each live splat.

One loop goes backward through shading, and a second through projection and the slice. Apart, each
fits in a GPU's registers. A splat that reached no pixel, being off screen or hidden, takes no step.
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
from tgs.kernels.raster.splat import DEPTH, HIDDEN, LOG_OPACITY, MOMENTS, read_features, read_shape
from tgs.kernels.slices.motion import Slice, SliceGradient, read_constants, read_row
from tgs.kernels.slices.refine import refined, refined_backward

AT_ONCE = 3  # functions of the harmonics whose loads are in flight together


@ti.func
def read_grads(splat_grads: Array, splat: Int, count: Static) -> Value:
    return ti.Vector([splat_grads[splat, i] for i in ti.static(range(count))])


@ti.func
def gradient_size(grads: Value) -> Float:
    """0 if no pixel gave the splat a gradient. The colour's part may have been replaced."""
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

    ti.loop_config(block_dim=THREADS)
    for splat in range(first, stop):
        grads = read_grads(splat_grads, splat, MOMENTS + 3)
        if was_reached(grads):
            view, d_color = read_view(view_floats), grads[MOMENTS : MOMENTS + 3]
            gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
            steps = statistics[cell(gaussian, ADAM_STEPS)] + 1
            statistics[cell(gaussian, ADAM_STEPS)] = steps
            d_color = clamped_backward(degree, read_features(splats, splat, 3), d_color)
            ray = ray_to(view, read_shape(splats, splat), splats[splat, DEPTH])
            d_ray = shade_backward(
                betas,
                tables,
                gaussian,
                motion.columns,
                degree,
                view,
                ray,
                d_color,
                bias_corrections(betas, steps),
            )
            for i in ti.static(range(3)):
                splat_grads[splat, MOMENTS + i] = d_ray[i]

    ti.loop_config(block_dim=THREADS)
    for splat in range(first, stop):
        grads = read_grads(splat_grads, splat, channels.sums)
        if splats[splat, LOG_OPACITY] > HIDDEN and is_finite(ti.abs(grads).sum()):
            view, settings = read_view(view_floats), read_constants(motion, constants)
            gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
            row, shape = read_row(motion, parameters, gaussian), read_shape(splats, splat)
            corrected = refined(motion, row, settings, scratch, splat - first)
            g = motion.slice(corrected, settings, view)
            stats = read_statistics(statistics, gaussian)
            write_statistics(
                statistics, gaussian, accumulate(channels, weighted, stats, view, g, shape, grads)
            )
            if was_reached(grads):
                d_ray = grads[MOMENTS : MOMENTS + 3]  # as the first loop left it
                d_slice, is_free = slice_gradient(channels, view, g, shape, grads, d_ray, penalties)
                d_row = motion.backward(corrected, settings, view, d_slice)
                d_row = refined_backward(motion, row, settings, scratch, splat - first, d_row)
                gradient = penalize_row(motion, penalties, row, settings, g, d_row, is_free)
                corrections = bias_corrections(betas, stats.steps)
                if is_finite(gradient.sum()):
                    apply_all(betas, tables, gaussian, gradient, corrections)
                if ti.static(betas and motion.fades):
                    row = read_row(motion, parameters, gaussian)
                    store(spans, gaussian, 0, motion.lifespan(row, settings))
