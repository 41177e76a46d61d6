"""project.py's kernel for the CPU: a Gaussian in each lane of a SIMD vector."""

from tgs.kernels.core.geometry import is_finite, unit
from tgs.kernels.core.launch import simd
from tgs.kernels.core.runtime import LANES, Array, Float, Int, Static, Value, Values, Vec3, ti
from tgs.kernels.core.table import flatten, store
from tgs.kernels.core.vectorize import empty_batch, gather, get_lane, vectorized
from tgs.kernels.core.view import DEGREE, read_view
from tgs.kernels.raster.cull import gaussian_in, list_live, slot_stop
from tgs.kernels.raster.harmonics import band_columns, clamped, color_columns, unclamped_color
from tgs.kernels.raster.project import checksum, is_visible
from tgs.kernels.raster.projection import normal, project, to_camera
from tgs.kernels.raster.splat import HIDDEN, LOG_OPACITY, NORMAL, Shape
from tgs.kernels.slices.motion import read_constants, read_row

BATCHES = 32  # that a thread takes at a time


@ti.func
def project_rows(motion: Static, rows: Value, constants: Array, view_floats: Array) -> Values:
    view, row = read_view(view_floats), read_row(motion, rows, 0)
    g = motion.slice(row, read_constants(motion, constants), view)
    shape, depth = project(view, g), to_camera(view, g.mean).z
    is_drawn, total = is_visible(view, shape, depth), checksum(motion, row, shape)
    return (
        is_drawn,
        total,
        flatten(Shape, shape),
        depth,
        unit(g.mean - view.position),
        normal(view, g),
    )


@ti.func
def shade(motion: Static, degree: Static, rows: Value, direction: Vec3, total: Value) -> Values:
    color = unclamped_color(rows, 0, motion.columns, degree, degree, direction)
    return clamped(degree, color), total + color.sum()


@ti.func
def gather_bands(
    rows: Static,
    lane: Int,
    parameters: Array,
    gaussian: Int,
    first: Static,
    degree: Static,
    used: Float,
) -> None:
    """The bands from 1 to `used`. The others stay 0, and so add nothing."""
    for band in ti.static(range(1, degree + 1)):
        if band <= used:
            start, count = ti.static(band_columns(band))
            gather(rows, lane, parameters, gaussian, first + start, count)


@simd
@ti.kernel
def project_gaussians(
    motion: Static,
    degree: Static,
    with_normals: Static,
    parameters: Array,
    constants: Array,
    spans: Array,
    scratch: Array,
    first: Int,
    view_floats: Array,
    counters: Array,
    gaussian_from_splat: Array,
    splats: Array,
):
    if ti.static(motion.fades):
        list_live(spans, view_floats, counters, gaussian_from_splat)
    stop = slot_stop(motion, parameters, counters, first)
    ti.loop_config(block_dim=BATCHES)
    for batch in range((stop - first + LANES - 1) // LANES):
        start = first + batch * LANES
        count, rows = (
            ti.min(stop - start, LANES),
            empty_batch(motion.columns + color_columns(degree)),
        )
        for lane in range(count):
            gaussian = gaussian_in(motion, gaussian_from_splat, start + lane, first)
            gather(rows, lane, parameters, gaussian, 0, motion.columns)
        is_drawn, total, shape, depth, direction, facing = vectorized(
            project_rows, motion, rows, constants, view_floats
        )

        used = view_floats[DEGREE]
        for lane in range(count):
            if is_drawn[lane] > 0:
                gaussian = gaussian_in(motion, gaussian_from_splat, start + lane, first)
                gather(rows, lane, parameters, gaussian, motion.columns, 3)
                gather_bands(rows, lane, parameters, gaussian, motion.columns, degree, used)
        color, checked = vectorized(shade, motion, degree, rows, direction, total)

        for lane in range(count):
            if is_drawn[lane] > 0 and is_finite(checked[lane]):
                store(splats, start + lane, 0, get_lane(shape + color + [depth], lane))
                if ti.static(with_normals):
                    store(splats, start + lane, NORMAL, get_lane(facing, lane))
            else:
                splats[start + lane, LOG_OPACITY] = HIDDEN
