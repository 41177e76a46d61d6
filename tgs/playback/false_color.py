"""Showing numbers, such as depths, as colours."""

import cv2
import numpy as np
import torch

_RAMP = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO)[:, 0, ::-1] / 255
_SOLID = 0.5  # the alpha from which a pixel's depth is taken seriously


def false_color(values: torch.Tensor) -> torch.Tensor:
    """[..., 3] from blue at 0, through green, to red at 1."""
    ramp = torch.tensor(_RAMP[16:240], dtype=torch.float32, device=values.device)
    return ramp[(values.nan_to_num().clamp(0, 1) * (len(ramp) - 1)).round().long()]


def depth_percentiles(depth: torch.Tensor, alpha: torch.Tensor, *percents: float) -> list[float]:
    """Of the surfaces in an image, whose `depth` is weighted by its `alpha`. 1 if it is empty."""
    solid = alpha >= _SOLID * alpha.max().clamp(min=1e-3)
    depths = (depth[solid] / alpha[solid]).cpu().numpy()
    return np.percentile(depths if len(depths) else [1.0], percents).tolist()


def depth_picture(depth: torch.Tensor, alpha: torch.Tensor, near: float, far: float) -> np.ndarray:
    """uint8 [H, W, 3]: red near and blue far, even in inverse depth, and black where empty."""
    nearness = (alpha / depth - 1 / far) / max(1 / near - 1 / far, 1e-3 / far)
    return (false_color(nearness) * (255 * alpha[..., None]) + 0.5).to(torch.uint8).cpu().numpy()
