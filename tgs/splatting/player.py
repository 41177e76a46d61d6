"""Drawing many images of clouds that do not change, with no gradients and no allocation."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from tgs.camera import Camera
from tgs.kernels.launch import Launch
from tgs.kernels.pixels import to_rgb8
from tgs.kernels.splat import Channels
from tgs.splatting.buffer import Buffer
from tgs.splatting.canvas import Canvas, Image
from tgs.splatting.cloud import Cloud
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View


class Player:
    def __init__(
        self, clouds: Sequence[Cloud], view_of: Callable[[Camera, float], View], depth: bool
    ) -> None:
        self.pipeline, self.view_of = Pipeline(clouds, Channels(depth)), view_of
        self._rgb = Buffer.zeros(1, 1, 3, dtype=torch.uint8)
        self._to_rgb8 = Launch(to_rgb8)

    def draw(self, camera: Camera, frame: float) -> Canvas:
        """The finished image, left on the device."""
        return self.pipeline.render(self.view_of(camera, frame))

    def render(self, camera: Camera, frame: float) -> Image:
        """The next image of the same size may overwrite this one."""
        return Image.of(self.draw(camera, frame).planes(), self.pipeline.channels)

    def rgb8(self, camera: Camera, frame: float) -> np.ndarray:
        """A new uint8 [H, W, 3] array."""
        canvas = self.draw(camera, frame)
        if self._rgb.shape[:2] != (camera.height, camera.width):
            self._rgb = Buffer.empty(camera.height, camera.width, 3, dtype=torch.uint8)
        self._to_rgb8(canvas.image.array, self._rgb.array)
        return self._rgb.read().to("cpu", copy=True).numpy()
