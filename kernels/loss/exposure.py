"""The end of the loss: add up its totals, and train the camera's colour correction.

The loss sees (1 + gain)·render + offset in each colour, so that differences between the cameras
need not be explained by the scene.
"""

from tgs.kernels.core.geometry import is_finite
from tgs.kernels.core.runtime import Array, Float, Int, Vec2, Vec3, ti
from tgs.kernels.core.view import OVERFLOW, SKIPPED, STEPS
from tgs.kernels.loss.ssim import GRADIENT_TIMES_RENDER, GRADIENT_TIMES_WEIGHT, LOSS, TOTAL_SLOTS
from tgs.kernels.optim.adam import BETAS, adam, bias_corrections

# For each camera and colour: the two values, their moments, and Adam's count.
GAIN, OFFSET, MEANS, SQUARES, COUNT = 0, 1, 2, 4, 6
EXPOSURE_WORDS = 7
DECAY_SCALE = 0.5  # a correction this large decays by as much as Adam's step can add
LIMIT = 0.5


@ti.func
def pair(exposure: Array, camera: Int, color: Int, first: Int) -> Vec2:
    return Vec2(exposure[camera, color, first], exposure[camera, color, first + 1])


@ti.func
def correct(exposure: Array, camera: Int, color: Int, total: Vec3, rate: Float) -> None:
    values, count = pair(exposure, camera, color, GAIN), exposure[camera, color, COUNT] + 1
    d_offset = total[GRADIENT_TIMES_WEIGHT]
    d_gain = (total[GRADIENT_TIMES_RENDER] - values[OFFSET] * d_offset) / (1 + values[GAIN])
    mean, square = pair(exposure, camera, color, MEANS), pair(exposure, camera, color, SQUARES)
    step, mean, square = adam(
        BETAS, Vec2(d_gain, d_offset), mean, square, bias_corrections(BETAS, count)
    )
    values = ti.math.clamp(values - rate * (step + values / DECAY_SCALE), -LIMIT, LIMIT)
    for i in ti.static(range(2)):
        exposure[camera, color, GAIN + i] = values[i]
        exposure[camera, color, MEANS + i] = mean[i]
        exposure[camera, color, SQUARES + i] = square[i]
    exposure[camera, color, COUNT] = count


@ti.kernel
def finish(
    totals: Array,
    exposure: Array,
    counters: Array,
    losses: Array,
    camera: Int,
    rate: Float,
    is_fixed: Int,
):
    """Add the step's loss to `losses`, a sum for each colour, and count the step."""
    for color in range(3):
        total = Vec3(0.0)
        for slot in range(color * TOTAL_SLOTS, (color + 1) * TOTAL_SLOTS):
            total += Vec3(*[totals[slot, i] for i in ti.static(range(3))])
        for slot in range(color * TOTAL_SLOTS, (color + 1) * TOTAL_SLOTS):
            for i in ti.static(range(3)):
                totals[slot, i] = 0.0
        if counters[OVERFLOW] == 0:
            if color == 0:
                counters[STEPS] += 1
            if is_finite(total.sum()):
                losses[color] += total[LOSS]
                if not is_fixed:
                    correct(exposure, camera, color, total, rate)
            elif color == 0:
                counters[SKIPPED] += 1
