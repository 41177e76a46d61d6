"""View-dependent colour: real spherical harmonics to degree 3, in 3DGS's order and signs.

A Gaussian stores RGB for each basis function in turn. Band l is its functions l² to (l + 1)² − 1.
"""

from typing import Any

from tgs.kernels.core.geometry import unit, unit_backward
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, Vec3, entries, tensor, ti
from tgs.kernels.core.table import load
from tgs.kernels.slices.motion import RGB

MAX_DEGREE = 3
C0 = 0.28209479177387814
C1 = 0.4886025119029199
C2 = (1.0925484305920792, 0.31539156525252005, 0.5462742152960396)
C3 = (0.5900435899266435, 2.890611442640554, 0.4570457994644658, 0.3731763325901154)
C4 = (2.5033429417967046, 1.7701307697799304, 0.9461746957575601, 0.6690465435572892)
C4_ZONAL = 0.10578554691520431  # only `tgs.gsplat` has band 4, in torch


def color_columns(degree: int) -> int:
    return 3 if degree == RGB else 3 * (degree + 1) ** 2


def band_columns(band: int) -> tuple[int, int]:
    """The first of a band's columns among the colour's, and their number."""
    return 3 * band * band, 3 * (2 * band + 1)


def band_functions(band: int, x: Any, y: Any, z: Any) -> list[Any]:
    """The band's functions at a unit vector, given as a kernel's scalars or as tensors."""
    xx, yy, zz = x * x, y * y, z * z
    if band == 1:
        return [-C1 * y, C1 * z, -C1 * x]
    if band == 2:
        a, b, c = C2
        return [a * x * y, -a * y * z, b * (3 * zz - 1), -a * x * z, c * (xx - yy)]
    if band == 4:
        a, b, c, d = C4
        return [
            a * x * y * (xx - yy),
            -b * y * z * (3 * xx - yy),
            c * x * y * (7 * zz - 1),
            -d * y * z * (7 * zz - 3),
            C4_ZONAL * (zz * (35 * zz - 30) + 3),
            -d * x * z * (7 * zz - 3),
            c / 2 * (xx - yy) * (7 * zz - 1),
            -b * x * z * (xx - 3 * yy),
            a / 4 * (xx * (xx - 6 * yy) + yy * yy),
        ]
    a, b, c, d = C3
    return [
        -a * y * (3 * xx - yy),
        b * x * y * z,
        -c * y * (5 * zz - 1),
        d * z * (5 * zz - 3),
        -c * x * (5 * zz - 1),
        b / 2 * z * (xx - yy),
        -a * x * (xx - 3 * yy),
    ]


def basis(band: int, direction: Any) -> Any:
    return tensor(band_functions(band, *entries(direction)))


def basis_backward(band: int, direction: Any, d_basis: Any) -> Any:
    """The gradient of the direction, up to a multiple of the direction itself."""
    x, y, z = entries(direction)
    g = entries(d_basis)
    if band == 1:
        return C1 * tensor([-g[2], -g[0], g[1]])
    if band == 2:
        a, b, c = C2
        d_x = a * (g[0] * y - g[3] * z) + 2 * c * g[4] * x
        d_y = a * (g[0] * x - g[1] * z) - 2 * c * g[4] * y
        return tensor([d_x, d_y, 6 * b * g[2] * z - a * (g[1] * y + g[3] * x)])
    a, b, c, d = C3
    xy, saddle, zonal = x * y, x * x - y * y, 5 * z * z - 1
    d_x = b * z * (g[1] * y + g[5] * x) - c * g[4] * zonal - 3 * a * (2 * g[0] * xy + g[6] * saddle)
    d_y = b * z * (g[1] * x - g[5] * y) - c * g[2] * zonal + 3 * a * (2 * g[6] * xy - g[0] * saddle)
    d_z = b * (g[1] * xy + g[5] * saddle / 2) - 10 * c * z * (g[2] * y + g[4] * x)
    return tensor([d_x, d_y, d_z + 3 * d * g[3] * zonal])


def as_rows(coefficients: Any) -> Any:
    """A band's coefficients as a matrix, with RGB in each row."""
    values = entries(coefficients)
    return tensor([values[i : i + 3] for i in range(0, len(values), 3)])


def outer(functions: Any, color: Any) -> Any:
    """Each function times the colour, in the order of the coefficients."""
    return tensor([function * c for function in entries(functions) for c in entries(color)])


@ti.func
def load_band(parameters: Array, gaussian: Int, first: Static, band: Static) -> Value:
    start, count = ti.static(band_columns(band))
    return as_rows(load(parameters, gaussian, first + start, count))


@ti.func
def unclamped_color(
    parameters: Array, gaussian: Int, first: Static, degree: Static, used: Float, direction: Vec3
) -> Vec3:
    """0.5 + Σ Yₖ(direction)·cₖ over the bands up to `used`; the coefficients start at `first`."""
    color = load(parameters, gaussian, first, 3)
    if ti.static(degree != RGB):
        color = 0.5 + C0 * color
        for band in ti.static(range(1, degree + 1)):
            if band <= used:
                color += basis(band, direction) @ load_band(parameters, gaussian, first, band)
    return color


def clamped(degree: int, color: Any) -> Any:
    return color if degree == RGB else ti.max(color, 0.0)


def clamped_backward(degree: int, color: Any, d_color: Any) -> Any:
    return d_color if degree == RGB else ti.select(color > 0, d_color, 0.0)


@ti.func
def constant_gradient(degree: Static, d_color: Vec3) -> Vec3:
    """Of band 0's coefficients."""
    return d_color * ti.static(1 if degree == RGB else C0)


@ti.func
def ray_gradient(
    parameters: Array,
    gaussian: Int,
    first: Static,
    degree: Static,
    used: Float,
    ray: Vec3,
    d_color: Vec3,
) -> Vec3:
    """Of the ray from the camera, along which `unclamped_color` looked."""
    d_direction = Vec3(0.0)
    for band in ti.static(range(1, degree + 1)):
        if band <= used:
            d_basis = load_band(parameters, gaussian, first, band) @ d_color
            d_direction += basis_backward(band, unit(ray), d_basis)
    return unit_backward(ray, d_direction)
