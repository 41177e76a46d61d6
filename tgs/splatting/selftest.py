"""A quick check of the running backend against a scene whose answer is known."""

from dataclasses import replace

import numpy as np
import torch

from tgs.backend.buffer import late_argument
from tgs.camera import Camera
from tgs.kernels.core import runtime
from tgs.kernels.core.conventions import BLUR, MIN_ALPHA
from tgs.kernels.loss.ssim import RADIUS, WINDOW, products, ssim
from tgs.kernels.raster.splat import MOMENTS, Channels
from tgs.kernels.slices.motion import RGB
from tgs.kernels.slices.plain import PLAIN
from tgs.splatting.canvas import Canvas
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.loss import ImageLoss
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.static_layer import StaticLayer
from tgs.splatting.view import View

DISCS = 200  # so that a GPU queues a list in several batches, and cuts one into segments
SIDE, SPREAD, OPACITY = 48, 5.0, 0.2  # pixels, pixels, and of each disc


def passes_self_test() -> bool:
    """Draw red discs that face the camera, forward and backward."""
    noise = torch.rand(DISCS, 4, generator=torch.Generator().manual_seed(0))
    centres, depth, red = SIDE * noise[:, :2], 1 + noise[:, 2:3], noise[:, 3:]
    zero, one = torch.zeros(DISCS, 1), torch.ones(DISCS, 1)
    place, turn = [centres * depth, depth], [one, zero, zero, zero]
    rows = [*place, *turn, SPREAD * depth, SPREAD * depth, zero, OPACITY * one, red, zero, zero]
    pipeline = Pipeline([DeviceGaussians(PLAIN, RGB, torch.cat(rows, 1), {})], Channels())
    view = View(Camera(SIDE, SIDE, 1.0, 1.0, 0.0, 0.0, np.eye(4)))
    canvas = pipeline.render(view)
    canvas.set_gradient(torch.ones(1, SIDE, SIDE))  # of the sum of the red channel
    pipeline.composite_backward(canvas)

    image, sums = canvas.planes()[0].cpu(), pipeline.splat_grads.read().cpu()[:, [0, MOMENTS]]
    results = zip((image, *sums.T), _expected(centres, depth[:, 0], red), strict=True)
    if not all(_is_close(got, wanted) for got, wanted in results):
        return False
    if not runtime.backend().is_gpu:
        return True
    return _loss_is_right(pipeline, canvas) and _static_layer_is_right(pipeline, canvas, view)


def _is_close(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    return bool((got - wanted).norm() < 2e-3 * wanted.norm())


def _static_layer_is_right(pipeline: Pipeline, canvas: Canvas, view: View) -> bool:
    """Draw the discs over themselves. Depths are in near planes: a farther one puts them first."""
    red, _, _, alpha = canvas.planes().to("cpu", copy=True)
    layer = StaticLayer(pipeline, view)
    drawn = layer.draw(replace(view, near=0.9)).planes()[0].cpu()
    return _is_close(drawn, red + (1 - alpha) * red)


def _loss_is_right(pipeline: Pipeline, canvas: Canvas) -> bool:
    """On a GPU, its threads cooperate too. With SSIM alone, the gradient is smooth."""
    noise = torch.Generator().manual_seed(0)
    target = torch.randint(256, (SIDE, SIDE, 3), generator=noise, dtype=torch.uint8)
    loss = ImageLoss(pipeline, ssim_weight=1.0)
    loss(canvas, late_argument(target))
    gradient = canvas.gradient.read()[:3, :SIDE, :SIDE].cpu()
    wanted = _expected_loss(canvas.planes()[:3].cpu(), target.permute(2, 0, 1) / 255)
    return all(map(_is_close, (torch.tensor(loss.take_total()), gradient), wanted))


def _expected_loss(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """1 − SSIM and its gradient by x, without autograd, which the caller may have turned off."""
    band = torch.stack(
        [weight * torch.ones(SIDE - abs(i)).diag(i) for i, weight in enumerate(WINDOW, -RADIUS)]
    ).sum(0)
    means = (band @ each @ band for each in products(x, y))
    similarity, *derivatives = ssim.__wrapped__(*means)
    spread = [band @ each @ band for each in derivatives]
    return 1 - similarity.mean(), -(spread[0] + 2 * x * spread[1] + y * spread[2]) / x.numel()


def _expected(centres: torch.Tensor, depth: torch.Tensor, red: torch.Tensor) -> list[torch.Tensor]:
    """The image, and its sum's gradient by each disc's log-opacity and by its red."""
    order = depth.argsort()
    dx, dy = (torch.arange(SIDE) + 0.5 - centres[order, :, None]).unbind(1)
    alpha = OPACITY * torch.exp(-(dx[:, None] ** 2 + dy[..., None] ** 2) / (2 * (SPREAD**2 + BLUR)))
    alpha *= alpha >= MIN_ALPHA
    weights = alpha * (1 - alpha).cumprod(0) / (1 - alpha)
    shares = weights * red[order, :, None]
    behind = shares.sum(0) - shares.cumsum(0)
    gradients = (shares - behind * alpha / (1 - alpha), weights)
    return [shares.sum(0), *(each.sum((1, 2))[order.argsort()] for each in gradients)]
