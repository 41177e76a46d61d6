"""Gaussians that the caller has already sliced and activated, for `tgs.rasterize`."""

from typing import Any

from tgs.kernels.core.geometry import oriented_axes, oriented_axes_backward
from tgs.kernels.core.runtime import Float, Value, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

Row: Any = ti.types.struct(position=Vec3, quat=Vec4, scale=Vec3, opacity=Float)


@ti.func
def slice_(g: Row, constants: Value, view: View) -> Slice:
    return Slice(g.position, oriented_axes(g.quat, g.scale), g.opacity, visibility=1.0, width=0.0)


@ti.func
def backward(g: Row, constants: Value, view: View, d: SliceGradient) -> Row:
    d_quat, d_scale = oriented_axes_backward(g.quat, g.scale, d.axes)
    return Row(d.mean, d_quat, d_scale, d.opacity)


PLAIN = Motion(Row, slice_, backward, is_vectorized=True)
