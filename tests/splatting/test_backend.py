import subprocess
import sys

import pytest
import torch

import tgs
from tests.scenes import camera_of
from tgs.kernels import runtime
from tgs.splatting import backend as backends
from tgs.splatting import selftest, vulkan
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.player import Player
from tgs.splatting.view import View


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(vulkan, "devices", lambda: [vulkan.Device("llvmpipe", True, 2**27)])
    monkeypatch.setattr(backends.sys, "platform", "linux")


def test_a_command_leaves_its_compiled_kernels_for_the_next(tmp_path):
    code = f"""
import pathlib, platformdirs, tgs, tgs.cli
platformdirs.user_cache_path = lambda name: pathlib.Path({str(tmp_path)!r})
with tgs.cli.command():
    tgs.init("cpu")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(list(tmp_path.glob("kernels/*.tic"))) >= 3


def test_auto_prefers_the_cpu_to_software_vulkan(no_gpu):
    assert backends.gpu_backends() == []


def test_a_backend_that_is_missing_is_an_error_and_the_running_one_stays(cpu, no_gpu):
    for name in ("cuda", "metal", "opengl"):
        with pytest.raises(tgs.TgsError, match=name):
            tgs.init(name)
    assert runtime.backend() == "cpu"


def test_auto_passes_over_a_backend_that_fails_and_says_so(monkeypatch, capsys):
    def start(name):
        if name == "vulkan":
            raise tgs.TgsError("vulkan is faulty")

    monkeypatch.setattr(backends, "gpu_backends", lambda: ["vulkan"])
    monkeypatch.setattr(backends, "_start", start)
    monkeypatch.setattr(runtime, "backend", lambda: None)
    assert tgs.init() == "cpu"
    messages = capsys.readouterr().err
    assert "vulkan is faulty" in messages
    assert "Backend: cpu" in messages


@pytest.mark.parametrize("stage", ["composite", "composite_backward"])
def test_the_self_test_notices_a_slightly_wrong_stage(backend, monkeypatch, stage):
    right = getattr(Pipeline, stage)

    def wrong(pipeline, canvas):
        right(pipeline, canvas)
        result = canvas.image if stage == "composite" else pipeline.sums
        result.write(1.01 * result.read())

    assert selftest.passes_self_test()
    monkeypatch.setattr(Pipeline, stage, wrong)
    assert not selftest.passes_self_test()


def test_eight_bit_images_are_rounded_and_clamped(backend):
    player = Player([], lambda camera, _: View(camera, background=(-0.5, 0.301, 7.0)), depth=False)
    pixels = player.rgb8(camera_of(), 0)
    assert pixels.shape == (43, 61, 3)
    assert (pixels == [0, 77, 255]).all()
