"""7DGS's adaptive Gaussian refinement: what its networks read, and what they correct.

Corrections to the centre and the width in time are bounded. A Gaussian's own row then says when it
can be live, and the networks run on no others.
"""

import math
from dataclasses import replace
from typing import Any

from tgs.kernels.core.geometry import fade_reach, sigmoid
from tgs.kernels.core.runtime import Float, Value, Values, Vec2, Vec3, ti
from tgs.kernels.core.table import flatten, unflatten
from tgs.kernels.slices.motion import Refinement
from tgs.kernels.slices.seven import SEVEN, Constants, Row, fade_width, floored_exp

HEADS = (3, 1, 3, 28)  # μₚ, μₜ, μ_d and L: the first fields of a row
OUTPUTS = sum(HEADS)
MAX_SHIFT = 0.5  # of μₜ, in units of √Σₜ
MAX_STRETCH = 0.1  # of log √Σₜ
REACH, PARALLAX_REACH = 0.1, 0.01  # the lengths that an output of 1 stands for, in radii
Vec7: Any = ti.types.vector(7, ti.f32)
Columns: Any = ti.types.vector(SEVEN.columns, ti.f32)


@ti.func
def describe(g: Row, k: Constants) -> Vec7:
    """The seven means."""
    origin = Vec3(k.origin_x, k.origin_y, k.origin_z)
    return Vec7((g.position - origin) / k.radius, g.centre, g.direction)


@ti.func
def clock(constants: Constants, seconds: Float) -> Float:
    return seconds / constants.period


@ti.func
def as_row(outputs: Value) -> Row:
    return unflatten(Row, Columns(outputs, 0.0, 0.0, 0.0))


@ti.func
def in_scene_units(g: Row, constants: Constants) -> Row:
    scaled = g
    scaled.position *= REACH * constants.radius
    scaled.velocity *= REACH * constants.radius
    scaled.parallax *= PARALLAX_REACH * constants.radius
    return scaled


@ti.func
def squash(x: Float) -> Values:
    """x/√(1 + x²), and its slope."""
    factor = ti.rsqrt(1 + x * x)
    return x * factor, factor**3


@ti.func
def correct(g: Row, constants: Constants, outputs: Value) -> Row:
    change = in_scene_units(as_row(outputs), constants)
    shift, _ = squash(change.centre)
    stretch, _ = squash(change.log_width)
    change.centre = MAX_SHIFT * floored_exp(g.log_width) * shift
    change.log_width = MAX_STRETCH * stretch
    return unflatten(Row, flatten(Row, g) + flatten(Row, change))


@ti.func
def correct_backward(g: Row, constants: Constants, outputs: Value, d: Row) -> Values:
    raw, d_raw, d_row = as_row(outputs), in_scene_units(d, constants), d
    shift, shift_slope = squash(raw.centre)
    _, stretch_slope = squash(raw.log_width)
    d_shift = d.centre * MAX_SHIFT * floored_exp(g.log_width)
    d_raw.centre = d_shift * shift_slope
    d_raw.log_width *= MAX_STRETCH * stretch_slope
    d_row.log_width += d_shift * shift
    d_columns = flatten(Row, d_raw)
    return d_row, d_columns[0:OUTPUTS]


@ti.func
def lifespan(g: Row, constants: Constants) -> Vec2:
    """Whatever the networks say."""
    reach = fade_reach(sigmoid(g.opacity_logit)) * fade_width(g) * math.exp(MAX_STRETCH)
    reach += MAX_SHIFT * floored_exp(g.log_width)
    return constants.period * (g.centre + Vec2(-reach, reach))


AGR = Refinement(7, HEADS, describe, clock, correct, correct_backward)
SEVEN_REFINED = replace(SEVEN, lifespan=lifespan, refinement=AGR, is_vectorized=False)
