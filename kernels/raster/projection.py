"""From a slice to a splat, and back."""

from typing import Any

from tgs.kernels.core.conventions import FRUSTUM_MARGIN
from tgs.kernels.core.geometry import TINY, unit, unit_backward
from tgs.kernels.core.runtime import Float, Int, Mat3, Value, Values, Vec2, Vec3, ti
from tgs.kernels.core.vectorize import is_needed
from tgs.kernels.core.view import View
from tgs.kernels.raster.splat import Shape, half_extent
from tgs.kernels.slices.motion import Slice, SliceGradient

Mat2: Any = ti.types.matrix(2, 2, ti.f32)
Mat23: Any = ti.types.matrix(2, 3, ti.f32)


@ti.func
def to_camera(view: View, point: Vec3) -> Vec3:
    return view.rotation @ point + view.translation


@ti.func
def clamped_slope(view: View, point: Vec3) -> Vec2:
    """(x/z, y/z), kept near the image, so that far-off splats are not stretched without limit."""
    margin = FRUSTUM_MARGIN * view.size / 2
    low, high = -view.principal - margin, view.size - view.principal + margin
    return ti.math.clamp(point.xy / point.z, low / view.focal, high / view.focal)


@ti.func
def jacobian(view: View, point: Vec3) -> Mat23:
    f, slope = view.focal / point.z, clamped_slope(view, point)
    return Mat23([f.x, 0.0, -f.x * slope.x], [0.0, f.y, -f.y * slope.y])


@ti.func
def factor_covariance(a: Mat23, blur: Float) -> Values:
    """AAᵀ + blur·I as x's variance, y's slope on x, and y's variance given x.

    Gram-Schmidt has no terms that cancel for a long thin splat.
    """
    variance_x = a[0, :].norm_sqr() + blur + TINY
    shear = a[0, :].dot(a[1, :]) / variance_x
    rest = (a[1, :] - shear * a[0, :]).norm_sqr() + blur * (1 + shear * shear) + TINY
    return variance_x, shear, rest


@ti.func
def project(view: View, g: Slice) -> Shape:
    """The 2D covariance is Σ = AAᵀ + blur·I, with A = J·W·axes.

    Mip-Splatting's 2D filter multiplies opacity by √(|AAᵀ|/|Σ|), so that blur adds no weight.
    """
    point = to_camera(view, g.mean)
    a = jacobian(view, point) @ view.rotation @ g.axes
    variance_x, shear, variance_y_given_x = factor_covariance(a, view.blur)
    q, r = ti.rsqrt(2 * variance_y_given_x), ti.rsqrt(2 * variance_x)
    opacity = g.opacity
    if is_needed(view.antialias > 0):
        sharp_x, _, sharp_y = factor_covariance(a, 0.0)
        # The bounds keep fast math from multiplying the variances first, which can overflow.
        kept = ti.sqrt(ti.min(2 * sharp_x * r * r, 1.0) * ti.min(2 * sharp_y * q * q, 1.0))
        opacity *= ti.select(view.antialias > 0, kept, 1.0)
    centre = view.focal * point.xy / point.z + view.principal
    return Shape(centre.x, centre.y, -q * shear, q, r, ti.log(ti.max(opacity, 1e-30)))


@ti.func
def log_area_gradient(a: Mat23) -> Mat23:
    """Of log √|AAᵀ|, which is (AAᵀ)⁻¹A."""
    variance_x, shear, variance_y_given_x = factor_covariance(a, 0.0)
    d_y = (a[1, :] - shear * a[0, :]) / variance_y_given_x
    return ti.Matrix.rows([a[0, :] / variance_x - shear * d_y, d_y])


@ti.func
def ray_to(view: View, s: Shape, depth: Float) -> Vec3:
    """From the camera to the mean that was projected, in world axes."""
    slope = (Vec2(s.x, s.y) - view.principal) / view.focal
    return view.rotation.inverse() @ (depth * Vec3(slope, 1.0))


@ti.func
def overlaps_image(view: View, s: Shape) -> Int:
    return (ti.abs(Vec2(s.x, s.y) - view.size / 2) < Vec2(*half_extent(s)) + view.size / 2).all()


@ti.func
def centre_gradient(s: Shape, s_u: Value, s_v: Value) -> tuple[Value, Value]:
    """∂L/∂(x, y) in pixels, from s·u and s·v: of one pixel, or summed."""
    return 2 * s.r * s_u + 2 * s.p * s_v, 2 * s.q * s_v


@ti.func
def project_backward(view: View, g: Slice, s: Shape, grads: Value, d_depth: Float) -> SliceGradient:
    """From a row of `splat_grads`."""
    point = to_camera(view, g.mean)
    j, camera_axes = jacobian(view, point), view.rotation @ g.axes
    whiten = Mat2([s.r, 0.0], [s.p, s.q])
    a, d_log_filter = j @ camera_axes, view.antialias * grads[0]
    # The gradient of log √|Σ| is 2·whitenᵀ·whiten·A, which has the form of the moments' term.
    moments = Mat2([grads[3] - d_log_filter / 2, grads[4]], [grads[4], grads[5] - d_log_filter / 2])
    d_a = 4 * whiten.transpose() @ (moments @ (whiten @ a))
    if is_needed(view.antialias > 0):
        d_a += ti.select(view.antialias > 0, d_log_filter * log_area_gradient(a), 0.0)
    d_j = d_a @ camera_axes.transpose()

    slope = point.xy / point.z
    d_slope = view.focal * Vec2(*centre_gradient(s, grads[1], grads[2]))
    is_free = ti.abs(clamped_slope(view, point) - slope) <= 1e-6 * ti.abs(slope)
    d_slope -= ti.select(is_free, view.focal / point.z * d_j[:, 2], 0.0)
    d_point = Vec3(d_slope, -d_slope.dot(slope) - (d_j * j).sum()) / point.z
    d_point.z += d_depth
    d_axes = (j @ view.rotation).transpose() @ d_a
    return SliceGradient(view.rotation.transpose() @ d_point, d_axes, grads[0] / g.opacity)


@ti.func
def normal_picker(view: View, g: Slice) -> Vec3:
    """±1 at the shortest axis and 0 elsewhere, so that axes·picker faces the camera."""
    lengths = Vec3(1.0) @ (g.axes * g.axes)
    picker = ti.select(lengths.y <= lengths.z, Vec3(0.0, 1.0, 0.0), Vec3(0.0, 0.0, 1.0))
    picker = ti.select(lengths.x <= ti.min(lengths.y, lengths.z), Vec3(1.0, 0.0, 0.0), picker)
    return ti.select((g.axes @ picker).dot(g.mean - view.position) > 0, -picker, picker)


@ti.func
def normal(view: View, g: Slice) -> Vec3:
    """The shortest axis, as a unit vector in camera coordinates."""
    return view.rotation @ unit(g.axes @ normal_picker(view, g))


@ti.func
def normal_backward(view: View, g: Slice, d_normal: Vec3) -> Mat3:
    picker = normal_picker(view, g)
    d_axis = unit_backward(g.axes @ picker, view.rotation.transpose() @ d_normal)
    return d_axis.outer_product(picker)
