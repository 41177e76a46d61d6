"""Spacetime Gaussians as the web players of .splatv files, splaTV and gsplat.js, draw them.

They also add no blur, which is the view's business. Positions get no gradient.
"""

import math

from tgs.kernels.core.runtime import Values, ti
from tgs.kernels.core.view import View
from tgs.kernels.raster.projection import to_camera
from tgs.kernels.slices import stg
from tgs.kernels.slices.motion import Motion, Slice, SliceGradient
from tgs.kernels.slices.stg import Constants, Row

GUARD_BAND = 1.2  # a splat is dropped if its centre is outside an image this much larger
MIN_FADE = 0.02
KEPT_WEIGHT = 1 - math.exp(-4)  # they cut a splat off at exp(−4) of its peak; this spreads the loss


@ti.func
def player_factors(g: Row, exact: Slice, view: View) -> Values:
    """What to multiply the opacity by, and the distance from the camera.

    Players sort by the depth of `position`, without the motion. Moving a Gaussian along its ray to
    that depth, and scaling it to match, changes its place in the order and nothing else.
    """
    point = to_camera(view, exact.mean)
    depth = ti.max(point.z, view.near)
    from_middle = ti.abs(view.focal * point.xy / depth + view.principal - view.size / 2)
    is_drawn = (from_middle <= GUARD_BAND * view.size / 2).all() & (point.z >= view.near)
    opacity = ti.select(is_drawn & (exact.visibility >= MIN_FADE), KEPT_WEIGHT, 0.0)
    return opacity, ti.max(to_camera(view, g.position).z, 2 * view.near) / depth


@ti.func
def slice_(g: Row, constants: Constants, view: View) -> Slice:
    s = stg.slice_(g, constants, view)
    opacity, distance = player_factors(g, s, view)
    mean = view.position + distance * (s.mean - view.position)
    return Slice(mean, distance * s.axes, opacity * s.opacity, s.visibility, s.width)


@ti.func
def backward(g: Row, constants: Constants, view: View, d: SliceGradient) -> Row:
    opacity, distance = player_factors(g, stg.slice_(g, constants, view), view)
    d_exact = SliceGradient(0 * d.mean, distance * d.axes, opacity * d.opacity)
    return stg.backward(g, constants, view, d_exact)


SPLATV = Motion(Row, slice_, backward, stg.lifespan, Constants, is_vectorized=True)
