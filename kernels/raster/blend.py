"""Alpha compositing of one splat into a vector of pixels of any width.

The backward pass also runs front to back. It starts from the whole of each pixel's
Σ weight·(feature·gradient), and takes each splat's share away to get that of the splats behind it.
"""

from tgs.kernels.core.conventions import LOG_MIN_ALPHA, MAX_ALPHA, MIN_TRANSMITTANCE
from tgs.kernels.core.lanes import least
from tgs.kernels.core.runtime import Value, backend, ti
from tgs.kernels.raster.splat import Shape

# exp(x/8) for LOG_MIN_ALPHA ≤ x ≤ 0, highest power first. Its eighth power is right to 1.1e-5.
EIGHTH_ROOT = (7.32896631e-06, 3.13171192e-04, 7.79028099e-03, 0.124986183, 0.999998672)


@ti.func
def fast_exp(x: Value) -> Value:
    if ti.static(backend().polynomial_exp):
        y = x * EIGHTH_ROOT[0] + EIGHTH_ROOT[1]
        for coefficient in ti.static(EIGHTH_ROOT[2:]):
            y = y * x + coefficient
        for _ in ti.static(range(3)):
            y = y * y
        return y
    else:
        return ti.exp(x)


@ti.func
def along_column(s: Shape, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """u, v and log_opacity − u² at (x, y). Further down a column, only v changes: by q a pixel."""
    dx = x - s.x
    u = dx * s.r
    return u, dx * s.p + (y - s.y) * s.q, s.log_opacity - u * u


@ti.func
def alpha_at(peak: Value, v: Value) -> Value:
    power = peak - v * v
    return ti.select(power >= LOG_MIN_ALPHA, least(fast_exp(power), MAX_ALPHA), 0.0)


@ti.func
def attenuate(alpha: Value, transmittance: Value) -> tuple[Value, Value]:
    """The weight α·T, and the next T. A pixel has stopped once T is MIN_TRANSMITTANCE or less."""
    weight = alpha * transmittance
    after = transmittance - weight
    return ti.select(after > MIN_TRANSMITTANCE, weight, 0.0), after


@ti.func
def light_left(transmittance: Value) -> Value:
    """Above 0 in a pixel that has not stopped, and otherwise 0."""
    return ti.max(transmittance - MIN_TRANSMITTANCE, 0.0)


@ti.func
def blend(peak: Value, v: Value, transmittance: Value) -> tuple[Value, Value, Value]:
    alpha = alpha_at(peak, v)
    weight, after = attenuate(alpha, transmittance)
    return alpha, weight, after


@ti.func
def blend_backward(
    alpha: Value, weight: Value, after: Value, d_weight: Value, remaining: Value
) -> tuple[Value, Value]:
    """∂L/∂log α, and the next `remaining`: Σ weight·∂L/∂weight over the splats not yet passed."""
    rest = remaining - weight * d_weight
    d_log_alpha = weight * (d_weight - rest / ti.max(after, MIN_TRANSMITTANCE))
    return ti.select(alpha < MAX_ALPHA, d_log_alpha, 0.0), rest
