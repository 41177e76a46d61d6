"""Draw any model's Gaussians."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from tgs.backend.buffer import torch_device
from tgs.camera import Camera
from tgs.errors import TgsError
from tgs.kernels.raster.harmonics import MAX_DEGREE
from tgs.kernels.raster.splat import Channels
from tgs.kernels.slices.motion import RGB
from tgs.splatting import autograd
from tgs.splatting.canvas import Image
from tgs.splatting.startup import init
from tgs.splatting.update import named_stats
from tgs.splatting.view import NEAR, View, constant

Listener = Callable[[torch.Tensor, torch.Tensor], None]
"""Takes the [N] lengths of the centres' gradients, in half-images, and [N] which were drawn."""


def rasterize(
    means: torch.Tensor,
    quats: torch.Tensor,
    scales: torch.Tensor,
    opacities: torch.Tensor,
    colors: torch.Tensor,
    camera: Camera,
    *,
    features: torch.Tensor | None = None,
    background: Sequence[float] | None = None,
    near: float = NEAR,
    antialias: bool = False,
    depth: bool = False,
    normals: bool = False,
    listener: Listener | None = None,
) -> Image:
    """An image that torch's autograd can differentiate by the tensors and by the camera's pose.

    means [N, 3]; quats [N, 4], wxyz and of any length; scales [N, 3] and opacities [N], both
    activated; colors as RGB or any other D channels [N, D], or as harmonics [N, K, 3] with
    K = 1, 4, 9 or 16. [N, F] `features` are blended into `image.features`, from the same sort.
    `background` has a value for each channel of colour, and is black by default.
    `antialias` puts Mip-Splatting's 2D filter in place of 3DGS's blur.
    A Gaussian with a value that is not finite is left out, and its gradient is zero.
    The backward pass calls `listener` with what densification needs: see `tgs.VAD`.
    """
    init()
    count, degree = len(means), _degree(colors)
    parts = {"means": (means, 3), "quats": (quats, 4), "scales": (scales, 3)}
    for name, (tensor, width) in parts.items():
        if tensor.shape != (count, width):
            raise TgsError(f"{name} must be [{count}, {width}], not {list(tensor.shape)}")
    if opacities.shape not in ((count,), (count, 1)) or len(colors) != count:
        raise TgsError(f"opacities must be [{count}], and colors must have {count} rows")
    if features is not None and (features.shape[:-1] != (count,) or features.shape[-1] < 1):
        raise TgsError(f"features must be [{count}, F], not {list(features.shape)}")
    width = colors.shape[-1]
    given = [0.0] * width if background is None else background
    behind = [constant(value, "background") for value in given]
    if len(behind) != width:
        raise TgsError(f"background must have {width} values, not {len(behind)}")

    # The kernels' own pass draws three channels of colour. Any others go with the features.
    extras = ([colors[:, 3:]] if width > 3 else []) + ([] if features is None else [features])
    extra = torch.cat([each.to(torch_device()) for each in extras], 1) if extras else None
    if width != 3:
        colors = torch.nn.functional.pad(colors, (0, 3 - width))
    inputs = [means, quats, scales, opacities, colors]
    red, green, blue, *_ = *behind, 0.0, 0.0
    view = View(camera, 0.0, (red, green, blue), constant(near, "near"), antialias=antialias)
    tell = partial(_tell, listener) if listener else None
    image = autograd.draw_plain(inputs, degree, view, Channels(depth, normals), tell, extra)
    if image.features is None or width <= 3:
        return image if width == 3 else replace(image, color=image.color[..., :width])
    more, rest = image.features[..., : width - 3], image.features[..., width - 3 :]
    more = more + (1 - image.alpha[..., None]) * more.new_tensor(behind[3:])
    color = torch.cat([image.color, more], 2)
    return replace(image, color=color, features=None if features is None else rest)


def _tell(listener: Listener, table: torch.Tensor) -> None:
    stats = named_stats(table)
    listener(stats["gradient"], stats["weight"] > 0)


def _degree(colors: torch.Tensor) -> int:
    if colors.ndim == 2 and colors.shape[1] > 0:
        return RGB
    counts = [(degree + 1) ** 2 for degree in range(MAX_DEGREE + 1)]
    if colors.ndim != 3 or colors.shape[2] != 3 or colors.shape[1] not in counts:
        raise TgsError(
            f"colors must be [N, D], or [N, K, 3] with K in {counts}, not {list(colors.shape)}"
        )
    return math.isqrt(colors.shape[1]) - 1
