"""The two endings of the backward pass: an Adam step on the spot, or a stored gradient."""

import math
from typing import Any

from tgs.kernels.core.runtime import Float, Int, Static, Value, Vec2, backend, ti
from tgs.kernels.core.table import load, store

Betas = tuple[float, float]
BETAS: Betas = (0.9, 0.999)
EPSILON = 1e-15
RUN = 10  # columns whose loads are in flight together


@ti.func
def bias_corrections(betas: Static, steps: Float) -> Vec2:
    """1/(1 − β₁ᵗ) and 1/(1 − β₂ᵗ). The series avoids cancellation in the first steps."""
    x = steps * Vec2(ti.static([-math.log(beta or 1e-30) for beta in betas or BETAS]))
    return 1 / ti.select(x < 0.03, x * (1 - x / 2 + x * x / 6), 1 - ti.exp(-x))


def _over_root(x: Any, y: Any) -> Any:
    return x / ti.sqrt(y) if backend().simd else x * ti.rsqrt(y)  # SIMD vectors have no rsqrt


@ti.func
def adam(
    betas: Static, gradient: Value, mean: Value, square: Value, corrections: Vec2
) -> tuple[Value, Value, Value]:
    """The step m̂/(√v̂ + ε) for a rate of 1, and the new moments."""
    new_mean = betas[0] * mean + (1 - betas[0]) * gradient
    new_square = betas[1] * square + (1 - betas[1]) * gradient * gradient
    # ε² under the root spares a division, and differs from ε beside it only for √v̂ near ε.
    step = _over_root(new_mean * corrections[0], new_square * corrections[1] + EPSILON**2)
    return step, new_mean, new_square


@ti.func
def apply(
    betas: Static, tables: Static, gaussian: Int, first: Int, gradient: Value, corrections: Vec2
) -> None:
    """Use the gradient of a few columns from `first` on. All loads come first, to overlap.

    With no `betas`, it is added to `exp_avg`. With β₁ = 0, `exp_avg` is never touched.
    """
    parameters, exp_avg, exp_avg_sq, rates = ti.static(tables)
    count = ti.static(gradient.n)
    if ti.static(betas):
        values, mean = load(parameters, gaussian, first, count), gradient
        if ti.static(betas[0]):
            mean = load(exp_avg, gaussian, first, count)
        square = load(exp_avg_sq, gaussian, first, count)
        step, mean, square = adam(betas, gradient, mean, square, corrections)
        values = values - ti.Vector([rates[first + i] for i in ti.static(range(count))]) * step
        store(parameters, gaussian, first, values)
        if ti.static(betas[0]):
            store(exp_avg, gaussian, first, mean)
        store(exp_avg_sq, gaussian, first, square)
    else:
        total = load(exp_avg, gaussian, first, count) + gradient  # or `store` repeats the loads
        store(exp_avg, gaussian, first, total)


@ti.func
def apply_all(
    betas: Static, tables: Static, gaussian: Int, gradient: Value, corrections: Vec2
) -> None:
    """A few columns at a time, or their addresses alone would overflow a GPU's registers."""
    for first in ti.static(range(0, gradient.n, RUN)):
        part = gradient[first : ti.static(min(first + RUN, gradient.n))]
        apply(betas, tables, gaussian, first, part, corrections)
