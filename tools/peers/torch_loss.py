"""L1 and SSIM as a trainer written in torch computes them, with a separable window."""

from collections.abc import Callable

import torch
from torch.nn.functional import conv2d, pad

from tgs.kernels.loss.ssim import C1, C2, RADIUS, WINDOW, blur, products


def blur_by_convolution(stack: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    stack = conv2d(stack, window, padding=(0, RADIUS), groups=len(stack))
    return conv2d(stack, window.mT, padding=(RADIUS, 0), groups=len(stack))


def blur_by_slices(stack: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    """Slow as it stands, but `torch.compile` can fuse it, as it cannot a convolution."""
    stack = pad(stack, [RADIUS] * 4)
    for axis in (1, 2):
        length = stack.shape[axis] - 2 * RADIUS
        stack = blur([stack.narrow(axis, i, length) for i in range(len(WINDOW))])
    return stack


class TorchLoss:
    def __init__(
        self,
        pixels: torch.Tensor,
        blur_with: Callable[..., torch.Tensor] = blur_by_convolution,
        ssim_weight: float = 0.2,
    ) -> None:
        """`pixels` is the uint8 [H, W, 3] target."""
        self._pixels, self._blur, self._ssim_weight = pixels, blur_with, ssim_weight
        self._window = torch.tensor(WINDOW, device=pixels.device).expand(12, 1, 1, -1).contiguous()

    def __call__(self, render: torch.Tensor) -> torch.Tensor:
        x, y = render.permute(2, 0, 1), self._pixels.permute(2, 0, 1) / 255
        mean_x, mean_y, squares, xy = self._blur(torch.cat(products(x, y)), self._window).split(3)
        both, each = mean_x * mean_y, mean_x**2 + mean_y**2
        ssim = (2 * both + C1) * (2 * (xy - both) + C2) / ((each + C1) * (squares - each + C2))
        weight = self._ssim_weight
        return (1 - weight) * (x - y).abs().mean() + weight * (1 - ssim.mean())
