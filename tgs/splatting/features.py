"""Compositing any number of channels over tile lists that are sorted once."""

import numpy as np
import torch
from torch.nn.functional import pad

from tgs.backend.buffer import Buffer, torch_device
from tgs.camera import Camera
from tgs.kernels.raster.splat import FEATURES, MOMENTS, Channels
from tgs.splatting.canvas import Canvas
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View

MAX_PASS = Channels(normals=True).features


def screen_view(width: int, height: int) -> View:
    """For splats that are already projected, on black."""
    return View(Camera(width, height, 1.0, 1.0, 0.0, 0.0, np.eye(4)))


def _channels_for(count: int, absolute: bool) -> Channels:
    assert count <= MAX_PASS or not absolute
    return Channels(depth=count > 3, normals=count > 4, absolute=absolute)


class FeaturePasses:
    """Blends [N, count] features on black, a few at a time in the place of the splats' colours.

    It uses the lists that `pipeline` last sorted into the tiles of `canvas`, which must hold only
    its first N splats. `absolute` also adds up Σ|∂L/∂centre| over pixels, which only a single pass
    can do.
    """

    def __init__(
        self, pipeline: Pipeline, canvas: Canvas, count: int, absolute: bool = False
    ) -> None:
        self._source, self._channels = pipeline, _channels_for(count, absolute)
        self._pipeline = own = Pipeline([], self._channels)
        own.set_splats(Buffer.zeros(pipeline.splats.shape[0], FEATURES + self._channels.features))
        own.pairs, own.counters = pipeline.pairs, pipeline.counters
        own.view.write(torch.tensor(screen_view(canvas.width, canvas.height).floats()))
        self._canvas = own.canvas(canvas.width, canvas.height)
        self._canvas.tiles = canvas.tiles

    def suits(self, count: int, absolute: bool) -> bool:
        """Not after the pipeline has made room for more pairs."""
        is_bound = self._pipeline.pairs is self._source.pairs
        return is_bound and self._channels == _channels_for(count, absolute)

    def draw(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The [D, H, W] features and [1, H, W] alpha, as new tensors."""
        size, width = (self._canvas.height, self._canvas.width), self._channels.features
        image = torch.empty(features.shape[1], *size, dtype=torch.float32, device=torch_device())
        for part, drawn in zip(features.split(width, 1), image.split(width), strict=True):
            self._load(part)
            self._pipeline.composite(self._canvas)
            planes = self._canvas.planes()
            drawn.copy_(planes[: len(drawn)])
        return image, planes[-1:].clone()

    def backward(
        self,
        features: torch.Tensor,
        image: torch.Tensor,
        d_image: torch.Tensor,
        d_alpha: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each splat: its gradient's moments, its features' gradient, and any absolute sums."""
        canvas, width = self._canvas, self._channels.features
        moments, d_parts = image.new_zeros(len(features), MOMENTS), []
        passes = zip(
            features.split(width, 1), image.split(width), d_image.split(width), strict=True
        )
        for number, (part, drawn, d_drawn) in enumerate(passes):
            if len(image) > width:  # every pass leaves the same alpha
                self._load(part)
                padded = canvas.image.read()
                padded[: len(drawn), : canvas.height, : canvas.width] = drawn
                canvas.image.write(padded)
            gradient = pad(d_drawn, (0, 0, 0, 0, 0, width + 1 - len(drawn)))
            if number == 0 and d_alpha is not None:
                gradient[width:] = d_alpha
            canvas.set_gradient(gradient)
            self._pipeline.composite_backward(canvas)
            grads = self._pipeline.splat_grads.read()[: len(features)]
            moments += grads[:, :MOMENTS]
            d_parts.append(grads[:, MOMENTS : MOMENTS + len(drawn)].clone())
        absolute = grads[:, self._channels.absolute_sum : self._channels.error_sum].clone()
        return moments, torch.cat(d_parts, 1), absolute

    def _load(self, part: torch.Tensor) -> None:
        shapes, (count, width) = self._source.splats.read()[:, :FEATURES], part.shape
        padding = (0, self._channels.features - width, 0, len(shapes) - count)
        self._pipeline.splats.write(torch.cat([shapes, pad(part.detach().to(shapes), padding)], 1))
