"""tgs's own Gaussians: a parabola, turning and growth in warped time, under a flat-top fade."""

from typing import Any

from tgs.kernels.core.geometry import fade_reach, oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Values, Vec2, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

# Times are in periods, but for the centre.
Row: Any = ti.types.struct(
    position=Vec3,
    velocity=Vec3,
    bend=Vec3,  # half the acceleration
    quat=Vec4,
    spin=Vec4,
    log_scale=Vec3,
    growth=Vec3,
    opacity_logit=Float,
    log_widths=Vec2,  # s before and after the centre
    radius=Float,  # r is its absolute value
    centre=Float,  # c, in seconds; never trained
)
# The period is in seconds, the horizon h in periods.
Constants: Any = ti.types.struct(period=Float, horizon=Float)


@ti.func
def offsets(g: Row, k: Constants, time: Float) -> Values:
    """Δ = t − c, and d = Δ/√(1 + (Δ/h)²): a long life ends at rest, within h of the centre."""
    offset = (time - g.centre) / k.period
    return offset, offset * ti.rsqrt(1 + (offset / k.horizon) ** 2)


@ti.func
def time_distance(g: Row, offset: Float) -> Values:
    """The x of the fade exp(−x²), which is max(0, |Δ| − r)/s, and that side's width s."""
    width = ti.exp(ti.select(offset < 0, g.log_widths[0], g.log_widths[1]))
    return ti.max(ti.abs(offset) - ti.abs(g.radius), 0.0) / width, width


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    offset, d = offsets(g, constants, view.time)
    mean = g.position + d * (g.velocity + d * g.bend)
    axes = oriented_axes(g.quat + d * g.spin, ti.exp(g.log_scale + d * g.growth))
    x, width = time_distance(g, offset)
    visibility = ti.exp(-x * x)
    opacity = sigmoid(g.opacity_logit) * visibility
    return Slice(mean, axes, opacity, visibility, width + ti.abs(g.radius))


@ti.func
def backward(g: Row, constants: Constants, view: View, d_slice: SliceGradient) -> Row:
    offset, d = offsets(g, constants, view.time)
    scale, peak = ti.exp(g.log_scale + d * g.growth), sigmoid(g.opacity_logit)
    d_quat, d_scale = oriented_axes_backward(g.quat + d * g.spin, scale, d_slice.axes)
    x, width = time_distance(g, offset)
    d_log_opacity = d_slice.opacity * peak * ti.exp(-x * x)
    d_log_width, d_radius = d_log_opacity * 2 * x * x, d_log_opacity * 2 * x / width
    return Row(
        position=d_slice.mean,
        velocity=d_slice.mean * d,
        bend=d_slice.mean * d * d,
        quat=d_quat,
        spin=d_quat * d,
        log_scale=d_scale * scale,
        growth=d_scale * scale * d,
        opacity_logit=d_log_opacity * (1 - peak),
        log_widths=ti.select(offset < 0, Vec2(d_log_width, 0.0), Vec2(0.0, d_log_width)),
        radius=ti.select(g.radius < 0, -d_radius, d_radius),
        centre=0.0,
    )


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    reach = ti.abs(g.radius) + fade_reach(sigmoid(g.opacity_logit)) * ti.exp(g.log_widths)
    return g.centre + constants.period * Vec2(-reach[0], reach[1])


ARC = Motion(Row, slice_, backward, lifespan, Constants, is_vectorized=True)
