"""The gradient by the camera's pose: a thread for each live splat.

The pose enters through the rotation W and translation t that bring a slice into the camera's
axes, and through the camera's position, on which harmonics and some slices depend.
"""

from typing import Any

from tgs.kernels.core.geometry import is_finite, unit
from tgs.kernels.core.runtime import Array, Int, Static, Value, Vec3, ti
from tgs.kernels.core.table import store
from tgs.kernels.core.view import View, read_view
from tgs.kernels.raster.cull import THREADS, gaussian_in, slot_stop
from tgs.kernels.raster.harmonics import clamped_backward, ray_gradient
from tgs.kernels.raster.projection import normal_backward, normal_picker, project_backward
from tgs.kernels.raster.splat import HIDDEN, LOG_OPACITY, MOMENTS, read_features, read_shape
from tgs.kernels.slices.motion import SliceGradient, read_constants, read_row
from tgs.kernels.slices.refine import refined

POSE_FLOATS = 15  # W by rows, t and the position, as a `View` starts
PoseGradient: Any = ti.types.vector(POSE_FLOATS, ti.f32)
HALF_STEP = 2.0**-9  # of the distance to the Gaussian, in the central difference


@ti.func
def position_gradient_of_slice(
    motion: Static, row: Value, settings: Value, view: View, d: SliceGradient, distance: Value
) -> Vec3:
    """By central differences, which are exactly 0 for a slice that ignores the camera."""
    gradient = Vec3(0.0)
    for axis in range(3):
        direction = ti.select(Vec3(0.0, 1.0, 2.0) == axis, 1.0, 0.0)
        before, after = view, view
        before.position -= HALF_STEP * distance * direction
        after.position += HALF_STEP * distance * direction
        a, b = motion.slice(row, settings, before), motion.slice(row, settings, after)
        change = d.mean.dot(b.mean - a.mean) + (d.axes * (b.axes - a.axes)).sum()
        change += d.opacity * (b.opacity - a.opacity)
        gradient += direction * change / (after.position - before.position).sum()
    return gradient


@ti.kernel
def pose_gradients(
    motion: Static,
    degree: Static,
    channels: Static,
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
    gradients: Array,
):
    """Fills a row of a table of zeros for each splat."""
    stop = slot_stop(motion, parameters, counters, first)
    ti.loop_config(block_dim=THREADS)
    for splat in range(first, stop):
        if splats[splat, LOG_OPACITY] > HIDDEN:
            view, settings = read_view(view_floats), read_constants(motion, constants)
            gaussian = gaussian_in(motion, gaussian_from_splat, splat, first)
            row = refined(
                motion, read_row(motion, parameters, gaussian), settings, scratch, splat - first
            )
            g, d_depth = motion.slice(row, settings, view), 0.0
            grads = ti.Vector([splat_grads[splat, i] for i in ti.static(range(channels.sums))])
            if ti.static(channels.features > 3):
                d_depth = grads[MOMENTS + 3]

            # d is in world axes: Wᵀ times the gradient in the camera's.
            d = project_backward(view, g, read_shape(splats, splat), grads, d_depth)
            d_world = d.mean.outer_product(g.mean) + d.axes @ g.axes.transpose()
            if ti.static(channels.normals):
                d_normal = grads[MOMENTS + 4 : MOMENTS + 7]
                normal = unit(g.axes @ normal_picker(view, g))
                d_world += (d_normal @ view.rotation).outer_product(normal)
                d.axes += normal_backward(view, g, d_normal)
            to_camera = view.rotation.inverse().transpose()
            d_rotation, d_translation = to_camera @ d_world, to_camera @ d.mean

            ray, color = g.mean - view.position, read_features(splats, splat, 3)
            d_color = clamped_backward(degree, color, grads[MOMENTS : MOMENTS + 3])
            d_ray = ray_gradient(
                parameters, gaussian, motion.columns, degree, view.degree, ray, d_color
            )
            d.mean += d_ray
            d_position = position_gradient_of_slice(motion, row, settings, view, d, ray.norm())

            rows = (d_rotation[0, :], d_rotation[1, :], d_rotation[2, :])
            gradient = PoseGradient(*rows, d_translation, d_position - d_ray)
            if is_finite(gradient.sum()):
                store(gradients, splat - first, 0, gradient)
