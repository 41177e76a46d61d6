"""A quick check of the running backend against a scene whose answer is known."""

import math

import numpy as np
import torch

from tgs.camera import Camera
from tgs.kernels.conventions import BLUR, MIN_ALPHA
from tgs.kernels.motion import RGB
from tgs.kernels.slices.plain import PLAIN
from tgs.kernels.splat import MOMENTS, Channels
from tgs.splatting.cloud import Cloud
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View

SIDE, SPREAD, OPACITY = 48, 5.0, 0.6  # pixels, pixels, and of each Gaussian


def passes_self_test() -> bool:
    """Draw a red ball behind a green one of the same apparent size, forward and backward."""
    camera = Camera(SIDE, SIDE, 1.0, 1.0, SIDE / 2, SIDE / 2, np.eye(4))
    balls = [(2.0, (1, 0, 0)), (1.0, (0, 1, 0))]
    rows = [[0, 0, z, 1, 0, 0, 0, *[SPREAD * z] * 3, OPACITY, *color] for z, color in balls]
    pipeline = Pipeline([Cloud(PLAIN, RGB, torch.tensor(rows), {})], Channels())
    canvas = pipeline.render(View(camera))
    canvas.set_gradient(torch.ones(1, SIDE, SIDE))  # of the sum of the red channel
    pipeline.composite_backward(canvas)

    offsets = torch.arange(SIDE) + 0.5 - SIDE / 2
    alpha = OPACITY * torch.exp(-(offsets**2 + offsets[:, None] ** 2) / (2 * (SPREAD**2 + BLUR)))
    alpha *= alpha >= MIN_ALPHA
    expected = torch.stack([alpha * (1 - alpha), alpha])
    sums = pipeline.sums.read().cpu()
    by_red, by_green_log_opacity = float(sums[0, MOMENTS]), float(sums[1, 0])
    return (
        torch.allclose(canvas.planes()[:2].cpu(), expected, atol=1e-3)
        and math.isclose(by_red, expected[0].sum(), rel_tol=1e-3)
        and math.isclose(by_green_log_opacity, -(alpha**2).sum(), rel_tol=1e-3)
    )
