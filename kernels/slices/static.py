"""Gaussians that neither move nor fade."""

from typing import Any

from tgs.kernels.core.geometry import oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Value, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

Row: Any = ti.types.struct(position=Vec3, quat=Vec4, log_scale=Vec3, opacity_logit=Float)


@ti.func
def slice_(g: Row, constants: Value, view: View) -> Slice:
    axes = oriented_axes(g.quat, ti.exp(g.log_scale))
    return Slice(g.position, axes, sigmoid(g.opacity_logit), visibility=1.0, width=0.0)


@ti.func
def backward(g: Row, constants: Value, view: View, d: SliceGradient) -> Row:
    scale, opacity = ti.exp(g.log_scale), sigmoid(g.opacity_logit)
    d_quat, d_scale = oriented_axes_backward(g.quat, scale, d.axes)
    return Row(d.mean, d_quat, d_scale * scale, d.opacity * opacity * (1 - opacity))


STATIC = Motion(Row, slice_, backward, is_vectorized=True)
