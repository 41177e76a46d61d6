"""Projection and shading as a stage of their own, for `tgs.gsplat`: a thread for each Gaussian.

They work on a caller's tensors, which are stored by rows on every backend. A view's `degree` is
below 0 if there are no harmonics to shade.
"""

from tgs.kernels.core.geometry import is_finite, unit, unit_backward
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, Vec2, Vec3, ti
from tgs.kernels.core.table import flatten
from tgs.kernels.core.view import View, read_view
from tgs.kernels.raster import harmonics
from tgs.kernels.raster.cull import THREADS
from tgs.kernels.raster.harmonics import C0, MAX_DEGREE, band_columns
from tgs.kernels.raster.projection import project, project_backward, to_camera
from tgs.kernels.raster.splat import (
    DEPTH,
    FEATURES,
    LOG_OPACITY,
    Shape,
    half_extent,
    read_shape,
    squared_reach,
)
from tgs.kernels.slices.plain import PLAIN

MAX_SIGMAS = 3.33  # the most standard deviations in a radius
MAX_RADIUS = 2**30
RECORD = DEPTH + 1  # a splat's record, but with the opacity in place of its logarithm


@ti.func
def read(array: Array, row: Int, first: Static, count: Static) -> Value:
    return ti.Vector([array[row, first + i] for i in ti.static(range(count))])


@ti.func
def write(array: Array, row: Int, first: Static, values: Value) -> None:
    for i in ti.static(range(values.n)):
        array[row, first + i] = values[i]


@ti.func
def read_gaussian(means: Array, quats: Array, scales: Array, opacities: Array, i: Int) -> Value:
    return PLAIN.row(
        read(means, i, 0, 3), read(quats, i, 0, 4), read(scales, i, 0, 3), opacities[i]
    )


@ti.func
def read_band(colors: Array, i: Int, band: Static) -> Value:
    first, count = ti.static(band_columns(band))
    return harmonics.as_rows(read(colors, i, first, count))


@ti.func
def radii_of(view: View, s: Shape, depth: Float, far: Float, radius_clip: Float) -> Vec2:
    """gsplat's, in whole pixels. They are 0 for a Gaussian that it culls."""
    share = ti.min(1.0, MAX_SIGMAS * ti.rsqrt(2 * ti.max(squared_reach(s), 1.0)))
    radii, centre = ti.ceil(share * Vec2(*half_extent(s))), Vec2(s.x, s.y)
    is_seen = (depth > 0) & (depth >= view.near) & (depth <= far) & (ti.min(s.q, s.r) > 1e-15)
    is_seen &= (radii.max() > radius_clip) & (centre + radii > 0).all()
    is_seen &= (centre - radii < view.size).all()
    return ti.select(is_seen, ti.min(radii, MAX_RADIUS), 0.0)


@ti.kernel
def project_tensors(
    view_floats: Array,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    colors: Array,
    far: Float,
    radius_clip: Float,
    radii: Array,
    records: Array,
):
    """Only the Gaussians with radii get a record. `radius_clip` is not negative."""
    ti.loop_config(block_dim=THREADS)
    for i in range(means.shape[0]):
        view, row = read_view(view_floats), read_gaussian(means, quats, scales, opacities, i)
        g = PLAIN.slice(row, 0, view)
        shape, depth = project(view, g), to_camera(view, g.mean).z
        is_usable = is_finite(flatten(PLAIN.row, row).sum() + flatten(Shape, shape).sum())
        own = ti.select(is_usable, radii_of(view, shape, depth, far, radius_clip), 0.0)
        write(radii, i, 0, ti.cast(own, ti.i32))
        if own.x > 0:
            color, direction = Vec3(0.0), unit(g.mean - view.position)
            if view.degree >= 0:
                color = 0.5 + C0 * read(colors, i, 0, 3)
            for band in ti.static(range(1, MAX_DEGREE + 1)):
                if band <= view.degree:
                    color += harmonics.basis(band, direction) @ read_band(colors, i, band)
            write(records, i, 0, flatten(Shape, shape)[0:LOG_OPACITY])
            write(records, i, FEATURES, ti.max(color, 0.0))
            records[i, LOG_OPACITY], records[i, DEPTH] = ti.exp(shape.log_opacity), depth


@ti.func
def moments_of(s: Shape, d: Shape) -> Value:
    """The sums of a row of `splat_grads` that stand for this gradient of the shape."""
    s_v = d.y / (2 * s.q)
    s_u = (d.x / 2 - s.p * s_v) / s.r
    second = Vec3(s.r * d.r, s.r * d.p, s.p * d.p + s.q * d.q) / -2
    return ti.Vector([d.log_opacity, s_u, s_v, second[0], second[1], second[2]])


@ti.kernel
def project_tensors_backward(
    view_floats: Array,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    colors: Array,
    seen: Array,
    records: Array,
    d_records: Array,
    d_means: Array,
    d_quats: Array,
    d_scales: Array,
    d_opacities: Array,
    d_colors: Array,
):
    """`records` are those of the rows in `seen`. It leaves the other rows' gradients alone."""
    ti.loop_config(block_dim=THREADS)
    for splat in range(seen.shape[0]):
        i, view = ti.cast(seen[splat], ti.i32), read_view(view_floats)
        row = read_gaussian(means, quats, scales, opacities, i)
        g = PLAIN.slice(row, 0, view)
        shape, d_shape = read_shape(records, splat), read_shape(d_records, splat)
        d_shape.log_opacity *= records[splat, LOG_OPACITY]
        d = project_backward(view, g, shape, moments_of(shape, d_shape), d_records[splat, DEPTH])

        is_lit = read(records, splat, FEATURES, 3) > 0
        d_color = ti.select(is_lit, read(d_records, splat, FEATURES, 3), 0.0)
        ray, d_direction = g.mean - view.position, Vec3(0.0)
        if view.degree >= 0:
            write(d_colors, i, 0, C0 * d_color)
        for band in ti.static(range(1, MAX_DEGREE + 1)):
            if band <= view.degree:
                d_basis = read_band(colors, i, band) @ d_color
                d_direction += harmonics.basis_backward(band, unit(ray), d_basis)
                d_band = harmonics.outer(harmonics.basis(band, unit(ray)), d_color)
                write(d_colors, i, band_columns(band)[0], d_band)
        d.mean += unit_backward(ray, d_direction)

        d_row = PLAIN.backward(row, 0, view, d)
        write(d_means, i, 0, d_row.position)
        write(d_quats, i, 0, d_row.quat)
        write(d_scales, i, 0, d_row.scale)
        d_opacities[i] = d_row.opacity
