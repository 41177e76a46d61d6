"""Drawing what moves over a kept image of the rest. kernels/raster/static_layer.py says how."""

from dataclasses import replace
from typing import Any

from tgs.backend.buffer import Buffer
from tgs.backend.kernels import kernels
from tgs.kernels.core.launch import Launch
from tgs.kernels.raster import static_layer
from tgs.splatting.canvas import Canvas
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import BLACK, View


class StaticLayer:
    """One view of the groups that a pipeline holds now, in 15 bytes a pixel.

    The same pipeline, given the moving groups instead, then draws over it.
    """

    def __init__(self, pipeline: Pipeline, view: View) -> None:
        self._pipeline, canvas = pipeline, pipeline.render(view)
        rows, columns = canvas.padded
        self._colors = Buffer.empty(3, rows, columns)
        self._depths = Buffer.empty(rows // 2, columns // 2, static_layer.DEPTH_WORDS)
        image = canvas.image.array
        Launch(static_layer.store_colors, image, *self._splats(), self._colors.array)()
        pipeline.composite(canvas)
        Launch(static_layer.store_depths, image, pipeline.view.array, self._depths.array)()
        self._occlude = Launch(static_layer.occlude, self._depths.array)
        self._underlay, self._underlay_backward = (
            Launch(kernels().underlay, backward, self._colors.pixel_array, canvas.across)
            for backward in (False, True)
        )

    def draw(self, view: View) -> Canvas:
        """As `Pipeline.draw`. Tiles with a splat are opaque, and the others stay empty."""
        pipeline = self._pipeline
        canvas = pipeline.canvas(view.camera.width, view.camera.height)
        pipeline.project(replace(view, background=BLACK))
        self._occlude(*self._splats())
        pipeline.bin(canvas)
        pipeline.composite(canvas)
        self._underlay(canvas.tiles.array, canvas.image.pixel_array)
        return canvas

    def backward(self, canvas: Canvas) -> None:
        """Between the loss and compositing's backward pass."""
        self._underlay_backward(canvas.tiles.array, canvas.gradient.pixel_array)

    def _splats(self) -> tuple[Any, ...]:
        pipeline = self._pipeline
        return pipeline.splats.array, pipeline.counters.array, pipeline.view.array
