"""7DGS's Gaussians over time t, view direction d and position p, sliced at q = (t, d).

In that order, the Cholesky factor is stored as L = U·diag(s), where U has ones on its diagonal:

        | 1                                       |
    U = | turn       direction_shear              |      s = (width, direction scales, scales)
        | velocity   parallax           shear     |

The slice's mean is then μₚ + U_pq·U_qq⁻¹(q − μ_q) and its axes are U_pp·diag(s_p). Neither divides
by anything, however nearly singular the covariance is.
"""

from typing import Any

from tgs.kernels.core.geometry import fade_reach, scale_columns, sigmoid, unit, unit_backward
from tgs.kernels.core.runtime import Float, Mat3, Value, Values, Vec2, Vec3, ti
from tgs.kernels.core.view import View
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient

LEAST_LOG_SCALE = -15.0  # of time and direction, which the fades divide by
Vec9: Any = ti.types.vector(9, ti.f32)

# Times are in periods.
Row: Any = ti.types.struct(
    position=Vec3,  # μₚ
    centre=Float,  # μₜ
    direction=Vec3,  # μ_d
    log_width=Float,
    log_direction_scale=Vec3,
    log_scale=Vec3,
    turn=Vec3,
    direction_shear=Vec3,
    velocity=Vec3,
    parallax=Vec9,  # row by row
    shear=Vec3,
    opacity_logit=Float,
    lambda_logits=Vec2,  # λₜ and λ_d
)
# The period is in seconds. The origin and radius tell the refinement where the scene is.
Constants: Any = ti.types.struct(
    period=Float, origin_x=Float, origin_y=Float, origin_z=Float, radius=Float
)


@ti.func
def unit_lower(shear: Vec3) -> Mat3:
    return Mat3([1.0, 0.0, 0.0], [shear[0], 1.0, 0.0], [shear[1], shear[2], 1.0])


@ti.func
def below_diagonal(matrix: Mat3) -> Vec3:
    return Vec3(matrix[1, 0], matrix[2, 0], matrix[2, 1])


@ti.func
def solve(shear: Vec3, b: Vec3) -> Vec3:
    """unit_lower(shear)⁻¹·b."""
    y = b.y - shear[0] * b.x
    return Vec3(b.x, y, b.z - shear[1] * b.x - shear[2] * y)


@ti.func
def solve_backward(shear: Vec3, solution: Vec3, d_solution: Vec3) -> tuple[Vec3, Vec3]:
    """The gradients of the shear and of b."""
    y = d_solution.y - shear[2] * d_solution.z
    d_b = Vec3(d_solution.x - shear[0] * y - shear[1] * d_solution.z, y, d_solution.z)
    return -below_diagonal(d_b.outer_product(solution)), d_b


@ti.func
def floored_exp(log_scale: Value) -> Value:
    return ti.exp(ti.max(log_scale, LEAST_LOG_SCALE))


@ti.func
def offsets(g: Row, constants: Constants, view: View) -> Values:
    """q − μ_q: of the time, and of the direction from the camera to μₚ."""
    return view.time / constants.period - g.centre, unit(g.position - view.position) - g.direction


@ti.func
def direction_distance(g: Row, turned: Vec3) -> Values:
    """Δᵀ·Σ_d⁻¹·Δ for the marginal Σ_d = L_dt·L_dtᵀ + L_dd·L_ddᵀ.

    That is the least z² + |r|² with Δ = L_dt·z + L_dd·r. Returns it, z and r.
    """
    scale = floored_exp(g.log_direction_scale)
    a = solve(g.direction_shear, turned) / scale
    b = solve(g.direction_shear, g.turn) * floored_exp(g.log_width) / scale
    z = a.dot(b) / (1 + b.norm_sqr())
    r = a - z * b
    return z * z + r.norm_sqr(), z, r


@ti.func
def fade_width(g: Row) -> Float:
    """The s for which the fade in time, exp(−½λₜΔ²/Σₜ), is exp(−(Δ/s)²)."""
    return floored_exp(g.log_width) * ti.sqrt(2 / sigmoid(g.lambda_logits[0]))


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    offset, turned = offsets(g, constants, view)
    surprise = solve(g.direction_shear, turned - g.turn * offset)
    mean = g.position + g.velocity * offset + Mat3(*g.parallax) @ surprise
    axes = scale_columns(unit_lower(g.shear), ti.exp(g.log_scale))
    distance, _, _ = direction_distance(g, turned)
    width = fade_width(g)
    visibility = ti.exp(-((offset / width) ** 2) - sigmoid(g.lambda_logits[1]) * distance / 2)
    return Slice(mean, axes, sigmoid(g.opacity_logit) * visibility, visibility, width)


@ti.func
def backward(g: Row, constants: Constants, view: View, d: SliceGradient) -> Row:
    offset, turned = offsets(g, constants, view)
    surprise = solve(g.direction_shear, turned - g.turn * offset)
    d_shear_by_mean, d_turned_by_mean = solve_backward(
        g.direction_shear, surprise, d.mean @ Mat3(*g.parallax)
    )

    peak = sigmoid(g.opacity_logit)
    lambdas = Vec2(sigmoid(g.lambda_logits[0]), sigmoid(g.lambda_logits[1]))
    distance, z, r = direction_distance(g, turned)
    width = fade_width(g)
    exponents = Vec2((offset / width) ** 2, lambdas[1] * distance / 2)
    d_log_opacity = d.opacity * peak * ti.exp(-exponents.sum())

    # The distance is least in z, so z counts as a constant.
    direction_scale, d_r = floored_exp(g.log_direction_scale), -d_log_opacity * lambdas[1] * r
    d_shear_by_fade, d_turned_by_fade = solve_backward(
        g.direction_shear, r * direction_scale, d_r / direction_scale
    )
    d_turn_by_fade = -d_turned_by_fade * z * floored_exp(g.log_width)

    d_turned = d_turned_by_mean + d_turned_by_fade
    d_offset = d.mean.dot(g.velocity) - d_turned_by_mean.dot(g.turn)
    d_offset -= d_log_opacity * 2 * offset / width**2
    d_sheared = scale_columns(d.axes, ti.exp(g.log_scale))
    return Row(
        position=d.mean + unit_backward(g.position - view.position, d_turned),
        centre=-d_offset,
        direction=-d_turned,
        log_width=2 * d_log_opacity * exponents[0] + d_turn_by_fade.dot(g.turn),
        log_direction_scale=-d_r * r,
        log_scale=Vec3(1.0) @ (d_sheared * unit_lower(g.shear)),
        turn=d_turn_by_fade - d_turned_by_mean * offset,
        direction_shear=d_shear_by_mean + d_shear_by_fade,
        velocity=d.mean * offset,
        parallax=Vec9(d.mean.x * surprise, d.mean.y * surprise, d.mean.z * surprise),
        shear=below_diagonal(d_sheared),
        opacity_logit=d_log_opacity * (1 - peak),
        lambda_logits=-d_log_opacity * exponents * (1 - lambdas),
    )


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    """As seen from the best direction, where the other fade is 1."""
    reach = fade_reach(sigmoid(g.opacity_logit)) * fade_width(g)
    return constants.period * (g.centre + Vec2(-reach, reach))


SEVEN = Motion(Row, slice_, backward, lifespan, Constants, is_vectorized=True)
