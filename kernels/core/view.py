"""What changes from one image to the next, and the counters that the stages hand on.

Both live on the device, so that the other kernels take the same arguments at every step.
"""

from typing import Any

from tgs.kernels.core.runtime import Array, Float, Int, Mat3, Vec2, Vec3, ti

View: Any = ti.types.struct(
    rotation=Mat3,  # world to camera
    translation=Vec3,
    position=Vec3,  # of the camera
    focal=Vec2,
    principal=Vec2,
    size=Vec2,
    near=Float,
    time=Float,  # in seconds
    degree=Float,  # the highest band of harmonics in use
    background=Vec3,
    blur=Float,  # added to the 2D covariance, in square pixels
    antialias=Float,  # 1 if opacity makes up for the blur, or 0
)
VIEW_FLOATS = 29
SIZE, BACKGROUND = 19, 24  # where compositing finds the two fields that it reads
TIME, DEGREE = 22, 23
ViewFloats: Any = ti.types.vector(VIEW_FLOATS, ti.f32)

# Counters.
SPLATS = 0  # live Gaussians; each has a slot for its splat
PAIRS = 1  # (tile, splat) pairs
PLACED = 2  # pairs that have a place in a tile's list
OVERFLOW = 3  # the pairs that an image needed and did not get; stays set until the host clears it
STEPS = 4  # training steps that ran without overflow
SKIPPED = 5  # of those, the ones whose loss was not finite
LONG_TILES, SHORT_TILES = 6, 7  # on GPUs: lists that are cut into segments, and the others
CUTS = 8  # in all those lists
COUNTERS = 9
Counters: Any = ti.types.vector(COUNTERS, ti.i32)


@ti.kernel
def begin(view: Array, counters: Array, always_live: Int, floats: ViewFloats):
    for i in ti.static(range(VIEW_FLOATS)):
        view[i] = floats[i]
    counters[SPLATS] = always_live
    for counter in ti.static((PAIRS, PLACED, LONG_TILES, SHORT_TILES, CUTS)):
        counters[counter] = 0


@ti.kernel
def fetch_counters(counters: Array) -> Counters:
    """On Vulkan and Metal, a kernel's result comes back sooner than a copy of an array."""
    return Counters(*[counters[i] for i in ti.static(range(COUNTERS))])


@ti.func
def read_view(view: Array) -> View:
    return view_at(view, 0)


@ti.func
def view_at(floats: Array, first: Int) -> View:
    v = ti.Vector([floats[first + i] for i in ti.static(range(VIEW_FLOATS))])
    return View(
        rotation=Mat3(*v[0:9]),
        translation=v[9:12],
        position=v[12:15],
        focal=v[15:17],
        principal=v[17:19],
        size=v[SIZE : SIZE + 2],
        near=v[21],
        time=v[TIME],
        degree=v[DEGREE],
        background=v[BACKGROUND : BACKGROUND + 3],
        blur=v[27],
        antialias=v[28],
    )
