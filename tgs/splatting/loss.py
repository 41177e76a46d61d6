"""The fused image loss: from a canvas's image and an 8-bit target to the canvas's gradient."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.kernels import kernels
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import backend
from tgs.kernels.loss import exposure, loss_cpu, ssim, target
from tgs.splatting.canvas import Canvas
from tgs.splatting.pipeline import Pipeline


class Comparison(NamedTuple):
    """What the loss compared: [3, H, W] images, both times each pixel's [H, W] weight."""

    render: torch.Tensor
    """After the camera's colour correction."""
    truth: torch.Tensor
    weight: torch.Tensor
    gain: torch.Tensor
    """[3, 1, 1] the factor in that correction."""


class ImageLoss:
    """(1 − λ)·L1 + λ·(1 − SSIM), after each camera's own colour correction.

    `alpha` says what a target's fourth channel means: `none`, `matte` or `ignore`.
    """

    def __init__(
        self, pipeline: Pipeline, cameras: int = 1, ssim_weight: float = 0.2, alpha: str = "none"
    ) -> None:
        self._view, self._ssim_weight, self._alpha = pipeline.view, ssim_weight, alpha
        self.exposure = Buffer.zeros(cameras, 3, exposure.EXPOSURE_WORDS)
        self.exposure_rate = 0.0
        self._totals = Buffer.zeros(3 * ssim.TOTAL_SLOTS, ssim.TOTAL_WORDS)
        self._losses = Buffer.zeros(3)
        arrays = (self._totals, self.exposure, pipeline.counters, self._losses)
        self._finish = Launch(exposure.finish, *(buffer.array for buffer in arrays))
        self._launches: WeakKeyDictionary[Canvas, Launch] = WeakKeyDictionary()
        self._working: WeakKeyDictionary[Canvas, list[Buffer]] = WeakKeyDictionary()
        self._last: tuple[Any, ...] = ()

    def __call__(
        self,
        canvas: Canvas,
        pixels: Any,
        camera: int = 0,
        shrink: int = 1,
        drawn_only: bool = False,
    ) -> None:
        """`pixels` is a kernel's uint8 array [H, W, 3 or 4], `shrink` times the canvas's size.

        With `drawn_only`, tiles with an empty list weigh 0 and cost almost nothing: their image is
        not used, and their gradient is not written. The colour correction then does not train.
        """
        if canvas not in self._launches:
            self._launches[canvas] = self._bind(canvas)
        self._last = (shrink, int(drawn_only), pixels)
        self._launches[canvas](camera, *self._last)
        self._finish(camera, self.exposure_rate, int(drawn_only))

    def comparison(self, canvas: Canvas, camera: int) -> Comparison:
        """Of the last call, for further losses to use."""
        planes = Buffer.empty(target.PLANES, canvas.height, canvas.width)
        inputs = self._inputs(canvas, canvas.image.array)
        Launch(target.lay_out, planes.array, *inputs)(camera, *self._last)
        render, truth, weight = planes.read().split(3)
        gain = 1 + self.exposure.read()[camera, :, exposure.GAIN, None, None]
        return Comparison(render, truth, weight[0], gain)

    def take_total(self) -> float:
        """The sum of the losses since the last call. This waits for the device."""
        total = float(self._losses.read().sum())
        self._losses.clear()
        return total

    def corrections(self) -> torch.Tensor:
        """[cameras, 3, 2] each colour's gain less 1, and its offset."""
        return self.exposure.read()[..., : exposure.MEANS]

    def set_corrections(self, corrections: torch.Tensor) -> None:
        table = self.exposure.read()
        table[..., : exposure.MEANS] = corrections
        self.exposure.write(table)

    def detrend_exposure(self, trends: torch.Tensor) -> None:
        """Take from the corrections all that the orthonormal [cameras, k] `trends` explain."""
        table = self.exposure.read()
        values, trends = table[..., : exposure.MEANS], trends.to(table)
        values -= (trends @ trends.T @ values.flatten(1)).view_as(values)
        self.exposure.write(table)

    def _inputs(self, canvas: Canvas, image: Any) -> tuple[Any, ...]:
        """Those of `target.Inputs` that are the same at every call."""
        arrays = (self._view.array, self.exposure.array, canvas.tiles.array)
        return (self._alpha, image, *arrays, canvas.width, canvas.height)

    def _bind(self, canvas: Canvas) -> Launch:
        rows, columns = canvas.padded
        bordered = (rows + 2 * loss_cpu.BORDER_Y, columns + 2 * loss_cpu.BORDER_X)
        working = [Buffer.zeros(loss_cpu.WORKING_PLANES, *bordered)] if backend().simd else []
        self._working[canvas] = working
        return Launch(
            kernels().image_loss,
            *(buffer.pixel_array for buffer in (*working, canvas.gradient)),
            *(self._totals.array, int(canvas.channels.error), self._ssim_weight),
            *self._inputs(canvas, canvas.image.pixel_array),
        )
