from types import SimpleNamespace

import pytest

from tgs import train
from tgs.kernels.core import runtime
from tgs.training.sizing import sized


@pytest.mark.parametrize(
    ("cameras", "frames", "device", "flags", "steps"),
    [
        (20, 1, "vulkan", [], 5_000),
        (11, 90, "vulkan", [], 19_000),
        (20, 300, "vulkan", [], 30_000),
        (4, 3_000, "vulkan", [], 21_000),
        (20, 300, "cpu", [], 8_000),
        (10, 90, "cpu", [], 7_000),
        (10, 90, "cpu", ["--method", "tad"], 5_000),
        (20, 300, "cpu", ["--steps", "123"], 123),
        (20, 1, "cpu", ["--config", "paper"], 30_000),
    ],
)
def test_steps_follow_the_clip_unless_they_are_given(
    monkeypatch, cameras, frames, device, flags, steps
):
    monkeypatch.setattr(runtime, "_backend", runtime.BACKENDS[device])
    capture = SimpleNamespace(train=[range(frames)] * cameras, frame_count=frames)
    assert sized(train.parse(["--data", "demo", *flags]), capture).steps == steps


def test_a_small_card_lowers_only_the_default_budget(monkeypatch):
    monkeypatch.setattr(runtime, "_backend", runtime.BACKENDS["cuda"])
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (0, 4 * 10**9))
    flags = ["--data", "demo", "--steps", "1"]
    assert sized(train.parse(flags), None).max_gaussians == 1_000_000
    assert (
        sized(train.parse([*flags, "--max-gaussians", "2000000"]), None).max_gaussians == 2_000_000
    )
