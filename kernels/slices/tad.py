"""TAD's Gaussians: Fourier motion, linear rotation and scale, and a fade, all in warped time."""

import math
from typing import Any

from tgs.kernels.core.geometry import fade_reach, oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Static, Values, Vec2, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

TERMS = 4  # of the Fourier series
Amplitudes: Any = ti.types.vector(3 * TERMS, ti.f32)

Row: Any = ti.types.struct(
    position=Vec3,
    cosines=Amplitudes,  # aₖ
    sines=Amplitudes,  # bₖ
    phases=Vec4,  # φₖ
    quat=Vec4,
    spin=Vec4,  # ω
    log_scale=Vec3,
    growth=Vec3,  # l₁
    opacity_logit=Float,
    log_widths=Vec2,  # s before and after the centre
    centre=Float,  # c, in seconds; never trained
)
# The period is in seconds, the window λ in periods.
Constants: Any = ti.types.struct(period=Float, window=Float, near_slope=Float, far_slope=Float)


@ti.func
def warped_offset(g: Row, k: Constants, time: Float) -> Float:
    """TOW: d = sign(Δ)·(s_near·min(|Δ|, λ/2) + s_far·max(|Δ| − λ/2, 0)), with Δ = t − c."""
    offset = (time - g.centre) / k.period
    near = ti.math.clamp(offset, -k.window / 2, k.window / 2)
    return k.near_slope * near + k.far_slope * (offset - near)


@ti.func
def unwarp(k: Constants, d: Float) -> Float:
    """The seconds that TOW turns into d ≥ 0."""
    near = ti.min(d, k.near_slope * k.window / 2)
    return k.period * (near / k.near_slope + (d - near) / k.far_slope)


@ti.func
def temporal_opacity(g: Row, d: Float) -> Values:
    """The temporal RBF exp(−(d/s)²), and the width s on that side of the centre."""
    width = ti.exp(ti.select(d < 0, g.log_widths[0], g.log_widths[1]))
    return ti.exp(-((d / width) ** 2)), width


@ti.func
def fourier_term(g: Row, d: Float, k: Static) -> Values:
    """aₖ, bₖ, and the cosine and sine of 2πkd + φₖ."""
    turns = (k + 1) * d
    angle = math.tau * (turns - ti.floor(turns + 0.5)) + g.phases[k]  # GPUs want small angles
    return g.cosines[3 * k : 3 * k + 3], g.sines[3 * k : 3 * k + 3], ti.cos(angle), ti.sin(angle)


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    d = warped_offset(g, constants, view.time)
    mean = g.position
    for k in ti.static(range(TERMS)):
        a, b, cos, sin = fourier_term(g, d, k)
        mean += a * cos + b * sin
    axes = oriented_axes(g.quat + d * g.spin, ti.exp(g.log_scale + d * g.growth))
    visibility, width = temporal_opacity(g, d)
    return Slice(mean, axes, sigmoid(g.opacity_logit) * visibility, visibility, width)


@ti.func
def backward(g: Row, constants: Constants, view: View, d_slice: SliceGradient) -> Row:
    d = warped_offset(g, constants, view.time)
    d_cosines, d_sines, d_phases = Amplitudes(0.0), Amplitudes(0.0), Vec4(0.0)
    for k in ti.static(range(TERMS)):
        a, b, cos, sin = fourier_term(g, d, k)
        d_phases[k] = d_slice.mean.dot(b * cos - a * sin)
        for axis in ti.static(range(3)):
            d_cosines[3 * k + axis] = d_slice.mean[axis] * cos
            d_sines[3 * k + axis] = d_slice.mean[axis] * sin
    scale = ti.exp(g.log_scale + d * g.growth)
    d_quat, d_scale = oriented_axes_backward(g.quat + d * g.spin, scale, d_slice.axes)
    peak = sigmoid(g.opacity_logit)
    visibility, width = temporal_opacity(g, d)
    d_log_opacity = d_slice.opacity * peak * visibility
    d_log_width = d_log_opacity * 2 * (d / width) ** 2
    return Row(
        position=d_slice.mean,
        cosines=d_cosines,
        sines=d_sines,
        phases=d_phases,
        quat=d_quat,
        spin=d_quat * d,
        log_scale=d_scale * scale,
        growth=d_scale * scale * d,
        opacity_logit=d_log_opacity * (1 - peak),
        log_widths=ti.select(d < 0, Vec2(d_log_width, 0.0), Vec2(0.0, d_log_width)),
        centre=0.0,
    )


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    reach = fade_reach(sigmoid(g.opacity_logit)) * ti.exp(g.log_widths)
    return g.centre + Vec2(-unwarp(constants, reach[0]), unwarp(constants, reach[1]))


TAD = Motion(Row, slice_, backward, lifespan, Constants, is_vectorized=True)
