"""The image loss (1 − λ)·L1 + λ·(1 − SSIM), for a pixel or a vector of pixels.

SSIM uses an 11 × 11 Gaussian window with zeros beyond the image. Its gradient takes two blurs:
one gives each window's statistics, and one spreads their derivatives back over the window.
"""

import math
from collections.abc import Sequence
from typing import Any

from tgs.kernels.core.runtime import Float, Value, ti

RADIUS = 5
_BELL = [math.exp(-(i * i) / (2 * 1.5**2)) for i in range(-RADIUS, RADIUS + 1)]
WINDOW = [value / sum(_BELL) for value in _BELL]
C1, C2 = 0.01**2, 0.03**2

DERIVATIVES = 3  # of SSIM: by the mean, the squares and the cross term

# Each colour has this many rows of partial totals, so that atomic adds seldom meet.
TOTAL_SLOTS = 32
LOSS, GRADIENT_TIMES_RENDER, GRADIENT_TIMES_WEIGHT = range(3)
TOTAL_WORDS = 16


def blur(taps: Sequence[Any]) -> Any:
    """The window's weighted sum of 11 neighbours."""
    terms = [WINDOW[i] * (taps[i] + taps[-1 - i]) for i in range(RADIUS)]
    return sum(terms, WINDOW[RADIUS] * taps[RADIUS])


def products(x: Any, y: Any) -> list[Any]:
    """What the first blur averages. SSIM needs the two variances only as their sum."""
    return [x, y, x * x + y * y, x * y]


@ti.func
def ssim(
    mean_x: Value, mean_y: Value, squares: Value, cross: Value
) -> tuple[Value, Value, Value, Value]:
    """SSIM from the blurred `products`, and its derivatives by mean_x, squares and cross."""
    both, each = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    luminance, structure = 2 * both + C1, 2 * (cross - both) + C2
    luminance_norm, structure_norm = each + C1, squares - each + C2
    scale = 1 / (luminance_norm * structure_norm)
    value = luminance * structure * scale
    by_mean = mean_y * (structure - luminance) + mean_x * value * (luminance_norm - structure_norm)
    return value, 2 * scale * by_mean, (0.0 - value) * luminance_norm * scale, 2 * luminance * scale


@ti.func
def l1_loss(x: Value, y: Value, ssim_weight: Float) -> Value:
    return (1 - ssim_weight) * ti.max(x - y, y - x)


@ti.func
def ssim_loss(weight: Value, similarity: Value, ssim_weight: Float) -> Value:
    return ssim_weight * weight * (1 - similarity)


@ti.func
def pixel_gradient(x: Value, y: Value, spread: Value, ssim_weight: Float) -> Value:
    """∂(Σ l1_loss + ssim_loss)/∂x, from the blurred derivatives of SSIM."""
    sign = ti.min(ti.max((x - y) * 1e30, -1.0), 1.0)
    return (1 - ssim_weight) * sign - ssim_weight * (spread[0] + 2 * x * spread[1] + y * spread[2])
