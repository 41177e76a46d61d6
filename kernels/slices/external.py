"""Gaussians that torch slices before each image, for a `tgs.Method`."""

from typing import Any

from tgs.kernels.core.geometry import oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Value, Vec2, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

ALWAYS = 1e30  # seconds

Row: Any = ti.types.struct(
    position=Vec3, quat=Vec4, scale=Vec3, opacity_logit=Float, visibility=Float, width=Float
)
Constants: Any = ti.types.struct(period=Float)  # the seconds in a frame


@ti.func
def slice_(g: Row, constants: Value, view: View) -> Slice:
    opacity = sigmoid(g.opacity_logit) * g.visibility
    return Slice(g.position, oriented_axes(g.quat, g.scale), opacity, g.visibility, g.width)


@ti.func
def backward(g: Row, constants: Value, view: View, d: SliceGradient) -> Row:
    d_quat, d_scale = oriented_axes_backward(g.quat, g.scale, d.axes)
    peak = sigmoid(g.opacity_logit)
    d_logit = d.opacity * g.visibility * peak * (1 - peak)
    return Row(d.mean, d_quat, d_scale, d_logit, d.opacity * peak, 0.0)


@ti.func
def lifespan(g: Row, constants: Value) -> Vec2:
    """Torch narrows it, if the method says when its Gaussians are live."""
    return Vec2(-ALWAYS, ALWAYS)


EXTERNAL = Motion(Row, slice_, backward, lifespan, Constants, is_vectorized=True)
