"""Drawing many images of groups that do not change, with no gradients, on buffers that are kept."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch

from tgs.backend.buffer import Buffer, shares_memory
from tgs.camera import Camera
from tgs.kernels.core.launch import Launch
from tgs.kernels.raster.pixels import to_rgb8
from tgs.kernels.raster.splat import Channels
from tgs.splatting.canvas import Canvas, Image
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.fixed_camera import FixedCamera
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View


class Player:
    """Threads may share one. They take turns, and each gets an image of its own."""

    def __init__(
        self,
        device_groups: Sequence[DeviceGaussians],
        view_of: Callable[[Camera, float], View],
        depth: bool,
    ) -> None:
        self.pipeline, self.view_of = Pipeline(device_groups, Channels(depth)), view_of
        self._rgb = Buffer.zeros(1, 1, 3, dtype=torch.uint8)
        self._to_rgb8 = Launch(to_rgb8)
        self._lock = threading.Lock()
        self._render: Callable[[Pipeline, View], Canvas] = lambda on, view: on.render(view)

    def for_fixed_cameras(self) -> "Player":
        """From now on, while the camera stays the same, the CPU draws only what moves again."""
        self._render = FixedCamera().render
        return self

    def draw(self, camera: Camera, frame: float) -> Canvas:
        """The finished image, left on the device until any thread's next call overwrites it."""
        with self._lock:
            return self._draw(camera, frame)

    def render(self, camera: Camera, frame: float) -> Image:
        """A new image."""
        with self._lock:
            planes = self._draw(camera, frame).planes()
            return Image.of(planes.clone() if shares_memory() else planes, self.pipeline.channels)

    def rgb8(self, camera: Camera, frame: float) -> np.ndarray:
        """A new uint8 [H, W, 3] array."""
        with self._lock:
            canvas = self._draw(camera, frame)
            if self._rgb.shape[:2] != (camera.height, camera.width):
                self._rgb = Buffer.empty(camera.height, camera.width, 3, dtype=torch.uint8)
            self._to_rgb8(canvas.image.array, self._rgb.array)
            return self._rgb.read().to("cpu", copy=True).numpy()

    def _draw(self, camera: Camera, frame: float) -> Canvas:
        return self._render(self.pipeline, self.view_of(camera, frame))
