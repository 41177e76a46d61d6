"""Spacetime Gaussians: cubic motion, a linear quaternion and a fade around a learned centre."""

from typing import Any

from tgs.kernels.core.geometry import fade_reach, oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Vec2, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

# Times are in periods.
Row: Any = ti.types.struct(
    position=Vec3,
    linear=Vec3,
    quadratic=Vec3,
    cubic=Vec3,
    quat=Vec4,
    spin=Vec4,
    log_scale=Vec3,
    opacity_logit=Float,
    centre=Float,
    log_width=Float,
)
Constants: Any = ti.types.struct(period=Float)  # in seconds


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    offset, width = view.time / constants.period - g.centre, ti.exp(g.log_width)
    mean = g.position + offset * (g.linear + offset * (g.quadratic + offset * g.cubic))
    axes = oriented_axes(g.quat + offset * g.spin, ti.exp(g.log_scale))
    visibility = ti.exp(-((offset / width) ** 2))
    return Slice(mean, axes, sigmoid(g.opacity_logit) * visibility, visibility, width)


@ti.func
def backward(g: Row, constants: Constants, view: View, d: SliceGradient) -> Row:
    offset, width = view.time / constants.period - g.centre, ti.exp(g.log_width)
    scale, peak, x = ti.exp(g.log_scale), sigmoid(g.opacity_logit), offset / width
    d_quat, d_scale = oriented_axes_backward(g.quat + offset * g.spin, scale, d.axes)
    d_log_opacity = d.opacity * peak * ti.exp(-x * x)
    velocity = g.linear + offset * (2 * g.quadratic + 3 * offset * g.cubic)
    return Row(
        position=d.mean,
        linear=d.mean * offset,
        quadratic=d.mean * offset**2,
        cubic=d.mean * offset**3,
        quat=d_quat,
        spin=d_quat * offset,
        log_scale=d_scale * scale,
        opacity_logit=d_log_opacity * (1 - peak),
        centre=d_log_opacity * 2 * x / width - d.mean.dot(velocity) - d_quat.dot(g.spin),
        log_width=d_log_opacity * 2 * x * x,
    )


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    reach = fade_reach(sigmoid(g.opacity_logit)) * ti.exp(g.log_width)
    return constants.period * (g.centre + Vec2(-reach, reach))


STG = Motion(Row, slice_, backward, lifespan, Constants, is_vectorized=True)
