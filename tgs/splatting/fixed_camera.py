"""Many frames from one camera on the CPU: only the tiles in which something moves are blended.

Such an image equals the whole one bit for bit, since each other tile has the list that the static
Gaussians alone give it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tgs.kernels.core import runtime
from tgs.kernels.core.conventions import TILE
from tgs.kernels.raster.tiles import LENGTH
from tgs.splatting.canvas import Canvas
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View

PATIENCE = 3  # images from one camera, before it is worth drawing the static Gaussians alone


class FixedCamera:
    """The Gaussians must not change, and nothing else may draw on the pipelines meanwhile."""

    def __init__(self) -> None:
        self._subject: Any = None
        self._last: Pipeline | None = None
        self._still: Canvas | None = None
        self._repeats = 0

    def render(self, pipeline: Pipeline, view: View) -> Canvas:
        """As `pipeline.render`."""
        static = [group for group in pipeline.device_groups if not group.motion.fades]
        if (subject := (replace(view, time=0.0), static)) != self._subject:
            self._subject, self._still, self._repeats = subject, None, 0
        is_projected, self._last = pipeline is self._last, pipeline
        self._repeats += 1
        is_worth_it = static and runtime.backend().simd and self._repeats > PATIENCE
        if not is_worth_it or view.camera.pose is not None:  # which an optimizer may move
            return pipeline.render(view)

        if self._still is None:
            self._still = Pipeline(static, pipeline.channels, pipeline.capacity).render(view)
        still, canvas = self._still, pipeline.canvas(view.camera.width, view.camera.height)
        pipeline.project(view, fading_only=is_projected)
        pipeline.bin(canvas)
        while pipeline.make_room(pipeline.read_counters()):
            pipeline.sort(view)
        # In NumPy, because torch's threads would go on spinning beside the kernels'.
        lengths = canvas.tiles.read().numpy()[:, LENGTH]
        is_still = lengths == still.tiles.read().numpy()[:, LENGTH]
        lengths[is_still] = 0
        pipeline.composite(canvas)
        rows, columns = np.divmod(np.flatnonzero(is_still), canvas.across)
        _tiled(canvas)[:, rows, :, columns] = _tiled(still)[:, rows, :, columns]
        return canvas


def _tiled(canvas: Canvas) -> np.ndarray:
    return canvas.image.read().numpy().reshape(-1, canvas.down, TILE, canvas.across, TILE)
