"""SharpTimeGS's Gaussians: a flat-top fade, and linear motion that a long life slows down."""

import math
from typing import Any

from tgs.kernels.core.conventions import LOG_MIN_ALPHA
from tgs.kernels.core.geometry import fade_reach, oriented_axes, oriented_axes_backward, sigmoid
from tgs.kernels.core.runtime import Float, Values, Vec2, Vec3, Vec4, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

TAIL = math.sqrt(-2 * LOG_MIN_ALPHA)  # √(−2 ln o_th)

# Times are in seconds.
Row: Any = ti.types.struct(
    position=Vec3,
    velocity=Vec3,  # v
    quat=Vec4,
    log_scale=Vec3,
    opacity_logit=Float,
    centre=Float,  # T
    log_width=Float,  # σₜ
    radius=Float,  # r is its absolute value: from 1e-6, a logarithm would hardly move
)
# Each is 1, or 0 in an ablation.
Constants: Any = ti.types.struct(modulated=Float, flat_top=Float)


@ti.func
def width_and_radius(g: Row, k: Constants) -> Values:
    return ti.exp(g.log_width), k.flat_top * ti.abs(g.radius)


@ti.func
def width_and_radius_backward(g: Row, k: Constants, d_width: Float, d_radius: Float) -> Values:
    return d_width * ti.exp(g.log_width), k.flat_top * ti.select(g.radius < 0, -d_radius, d_radius)


@ti.func
def modulation(k: Constants, life: Float) -> Float:
    """f = 1 + max(1, (σₜ + r)²)."""
    return 1 + k.modulated * ti.max(1.0, life * life)


@ti.func
def time_distance(offset: Float, width: Float, radius: Float) -> Float:
    """The x of the flat-top fade l(t) = exp(−x²): max(0, |t − T| − r)/σₜ."""
    return ti.max(ti.abs(offset) - radius, 0.0) / width


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    offset = view.time - g.centre
    width, radius = width_and_radius(g, constants)
    mean = g.position + g.velocity * (offset / modulation(constants, width + radius))
    visibility = ti.exp(-(time_distance(offset, width, radius) ** 2))
    axes = oriented_axes(g.quat, ti.exp(g.log_scale))
    return Slice(mean, axes, sigmoid(g.opacity_logit) * visibility, visibility, width + radius)


@ti.func
def backward(g: Row, constants: Constants, view: View, d: SliceGradient) -> Row:
    offset, scale, peak = view.time - g.centre, ti.exp(g.log_scale), sigmoid(g.opacity_logit)
    width, radius = width_and_radius(g, constants)
    life, x = width + radius, time_distance(offset, width, radius)
    f = modulation(constants, life)
    d_travel = d.mean.dot(g.velocity) / f
    d_life = ti.select(life > 1, -2 * constants.modulated * d_travel * offset * life / f, 0.0)
    d_log_opacity = d.opacity * peak * ti.exp(-x * x)
    d_inward = d_log_opacity * 2 * x / width  # of r − |t − T|
    d_log_width, d_radius = width_and_radius_backward(
        g, constants, d_life + d_inward * x, d_life + d_inward
    )
    d_quat, d_scale = oriented_axes_backward(g.quat, scale, d.axes)
    return Row(
        position=d.mean,
        velocity=d.mean * (offset / f),
        quat=d_quat,
        log_scale=d_scale * scale,
        opacity_logit=d_log_opacity * (1 - peak),
        centre=ti.select(offset < 0, -d_inward, d_inward) - d_travel,
        log_width=d_log_width,
        radius=d_radius,
    )


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    width, radius = width_and_radius(g, constants)
    reach = radius + fade_reach(sigmoid(g.opacity_logit)) * width
    return g.centre + Vec2(-reach, reach)


@ti.func
def lifespan_loss_backward(g: Row, constants: Constants) -> Row:
    """The gradient of the lifespan loss, 1/(√(−2 ln o_th)·σₜ + r)."""
    width, radius = width_and_radius(g, constants)
    d_life = -1 / (TAIL * width + radius) ** 2
    d_log_width, d_radius = width_and_radius_backward(g, constants, TAIL * d_life, d_life)
    return Row(log_width=d_log_width, radius=d_radius)


SHARPTIME = Motion(
    Row, slice_, backward, lifespan, Constants, lifespan_loss_backward, is_vectorized=True
)
