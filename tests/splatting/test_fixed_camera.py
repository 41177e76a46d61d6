"""Scoring blends only the tiles in which something moves, and gets the same images."""

from dataclasses import replace

import pytest
import torch

from tests.playback.puppet import puppet
from tgs.kernels.raster.tiles import LENGTH
from tgs.metrics.evaluate import drawing
from tgs.scene.chunks import Chunk, Window
from tgs.scene.long_model import LongModel
from tgs.splatting.pipeline import Pipeline


@pytest.mark.parametrize("is_long", [False, True])
def test_the_images_are_the_whole_ones(cpu, monkeypatch, is_long):
    model = replace(puppet(), background=(0.1, 0.2, 0.3))
    if is_long:
        static, moving = model.groups
        windows = Window(0, 5, fall=2), Window(3, 7, rise=2)
        chunks = [Chunk.holding(window, [moving]) for window in windows]
        model = LongModel.of(replace(model, groups=[static]), chunks)
    first, second, *_ = (camera.resized(200, 150) for camera in model.cameras.values())
    views = [(camera, frame) for camera in (first, second, first) for frame in range(8)]
    player, draw, tiles, composite = model.player(), drawing(model), [], Pipeline.composite
    expected = [player.render(*view).color for view in views]

    def counted(pipeline, canvas):
        tiles.append(int(canvas.tiles.read()[:, LENGTH].count_nonzero()))
        composite(pipeline, canvas)

    monkeypatch.setattr(Pipeline, "composite", counted)
    for view, image in zip(views, expected, strict=True):
        assert torch.equal(draw(*view), image)
    assert not torch.equal(expected[4], expected[5])
    assert any(0 < count < max(tiles) / 2 for count in tiles[-4:])
