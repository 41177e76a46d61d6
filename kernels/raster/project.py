"""Slice, project and shade the live Gaussians of one group: a thread for each."""

from tgs.kernels.core.conventions import LOG_MIN_ALPHA
from tgs.kernels.core.geometry import is_finite, unit
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, ti
from tgs.kernels.core.table import flatten
from tgs.kernels.core.view import View, read_view
from tgs.kernels.raster.cull import THREADS, gaussian_in, list_live, slot_stop
from tgs.kernels.raster.harmonics import clamped, unclamped_color
from tgs.kernels.raster.projection import normal, overlaps_image, project, to_camera
from tgs.kernels.raster.splat import HIDDEN, LOG_OPACITY, NORMAL, Shape
from tgs.kernels.slices.motion import read_constants, read_row
from tgs.kernels.slices.refine import refined


@ti.func
def is_visible(view: View, s: Shape, depth: Float) -> Int:
    is_seen = (depth >= view.near) & (s.log_opacity >= LOG_MIN_ALPHA) & overlaps_image(view, s)
    return is_seen & (ti.min(s.q, s.r) > 1e-15)


@ti.func
def checksum(motion: Static, row: Value, s: Shape) -> Float:
    """One sum is not finite if any term is not. With the colour's, later stages need no test."""
    return flatten(motion.row, row).sum() + flatten(Shape, s).sum()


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
    if ti.static(motion.fades and not motion.is_refined):  # a refinement lists them itself
        list_live(spans, view_floats, counters, gaussian_from_splat)
    stop = slot_stop(motion, parameters, counters, first)
    ti.loop_config(block_dim=THREADS)
    for splat in range(first, stop):
        view = read_view(view_floats)
        gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
        row, settings = read_row(motion, parameters, gaussian), read_constants(motion, constants)
        g = motion.slice(refined(motion, row, settings, scratch, splat - first), settings, view)
        shape, depth = project(view, g), to_camera(view, g.mean).z
        is_drawn = is_visible(view, shape, depth)
        if is_drawn:
            direction = unit(g.mean - view.position)
            color = unclamped_color(
                parameters, gaussian, motion.columns, degree, view.degree, direction
            )
            is_drawn = is_finite(checksum(motion, row, shape) + color.sum())
            record = ti.types.vector(NORMAL, ti.f32)(
                flatten(Shape, shape), clamped(degree, color), depth
            )
            for i in ti.static(range(NORMAL)):
                splats[splat, i] = record[i]
            if ti.static(with_normals):
                facing = normal(view, g)
                for i in ti.static(range(3)):
                    splats[splat, NORMAL + i] = facing[i]
        if not is_drawn:
            splats[splat, LOG_OPACITY] = HIDDEN
