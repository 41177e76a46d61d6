"""Between densifications, the Gaussians stay on the device."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.methods import checks
from tests.training.steps import CAMERA, PIXELS, state_of
from tgs.backend.buffer import Buffer, shares_memory
from tgs.backend.kernels import kernels
from tgs.config.methods import SECTIONS
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.data.capture import CameraFrames, Capture
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.view import COUNTERS, STEPS
from tgs.methods.registry import kind_of
from tgs.methods.static import StaticGaussians
from tgs.methods.tad import TadGaussians
from tgs.splatting.pipeline import Pipeline
from tgs.training.trainer import Trainer

COUNT = 1_000


@pytest.mark.parametrize("method", SECTIONS)
def test_ordinary_steps_copy_no_table_to_the_host_or_back(backend, monkeypatch, method):
    """The host alone decides what is copied, so the kernels are only counted, not compiled."""
    if shares_memory():
        pytest.skip("nothing is ever copied")
    counters, sizes, read, write = [0] * COUNTERS, [], Buffer.read, Buffer.write

    def launch(self, late):
        counters[STEPS] += self._kernel is kernels().image_loss
        tensors = [each for each in (*self._bound, *late) if isinstance(each, torch.Tensor)]
        sizes.extend(each.nbytes for each in tensors if each.dtype != torch.uint8)

    def counted(copy):
        return lambda self, *values: sizes.append(4 * math.prod(self.shape)) or copy(self, *values)

    monkeypatch.setattr(Launch, "_run", launch)
    monkeypatch.setattr(Pipeline, "read_counters", lambda _: list(counters))
    monkeypatch.setattr(Buffer, "read", counted(read))
    monkeypatch.setattr(Buffer, "write", counted(write))
    recipe = resolve(TrainConfig, method, "")
    recipe = replace(recipe, steps=200, densify=replace(recipe.densify, stop=0, replace_until=0))
    frames = CameraFrames("cam", [CAMERA] * 2, np.arange(2.0), lambda _: PIXELS.numpy())
    capture = Capture("", "", checks.CLIP.frame_count, checks.CLIP.fps, 0, [frames], [], [])
    groups = [checks.random_group(kind, COUNT) for kind in (StaticGaussians, kind_of(method))]
    trainer, largest = Trainer(checks.model_of(*groups), capture, recipe), {}
    sizes.clear()
    trainer.run([lambda _: largest.update({trainer.step: max(sizes)})])
    assert largest[200] < 4 * COUNT < max(sizes)  # only the finished model comes back


def test_fields_are_clamped_on_the_device_and_lifespans_follow(backend):
    group = checks.random_group(TadGaussians)
    group["log_widths"][0, 0] = math.nan
    expected, middle = replace(group, rows=group.rows.clone()), group["log_widths"].nanmedian()
    limits = {"log_widths": (-math.inf, float(middle)), "position": (-0.1, 0.2)}
    for name, (low, high) in limits.items():
        expected[name].clamp_(low, high)
    (optimizer,) = state_of([group], resolve(TrainConfig, "tad", "")).optimizers
    optimizer.clamp(limits)
    assert torch.allclose(optimizer.state().group.rows, expected.rows, 0, 0, equal_nan=True)
    assert torch.equal(
        optimizer.device_group.spans.read()[1:], expected.to_device().spans.read()[1:]
    )
