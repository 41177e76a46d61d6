import functools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tgs
from tests.scenes import camera_of
from tgs.backend import nvidia, vulkan
from tgs.kernels.core import runtime
from tgs.kernels.raster.tiles import SEGMENTS
from tgs.splatting import probe, selftest, verdicts
from tgs.splatting import startup as backends
from tgs.splatting.loss import ImageLoss
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.player import Player
from tgs.splatting.view import View


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(
        vulkan, "devices", lambda: [vulkan.Device("llvmpipe", vulkan.SOFTWARE, 2**27)]
    )
    monkeypatch.setattr(nvidia, "why_unused", lambda: None)
    monkeypatch.setattr(backends.sys, "platform", "linux")


def test_a_command_leaves_its_compiled_kernels_for_the_next(tmp_path):
    code = f"""
import atexit, pathlib, platformdirs, tgs, tgs.cli
atexit.register(print, "handled", end="")
platformdirs.user_cache_path = lambda name: pathlib.Path({str(tmp_path)!r})
with tgs.cli.command():
    tgs.init("cpu")
tgs.cli.exit_quickly()
"""
    assert subprocess.check_output([sys.executable, "-E", "-c", code]) == b"handled"
    assert len(list(tmp_path.glob("kernels/*.tic"))) >= 3


def test_taichi_is_given_no_cache_that_it_cannot_write(tmp_path):
    (tmp_path / "kernels").write_text("not a folder")
    code = f"""
import pathlib, platformdirs, torch
from tgs.kernels.core import launch, runtime, view
platformdirs.user_cache_path = lambda name: pathlib.Path({str(tmp_path / "kernels")!r})
runtime.start("cpu", 1)
launch.Launch(view.fetch_counters, torch.zeros(99, dtype=torch.int32))()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_auto_prefers_the_cpu_to_software_vulkan(no_gpu):
    assert backends.gpu_backends() == []


def test_a_backend_that_is_missing_is_an_error_and_the_running_one_stays(cpu, no_gpu):
    for name in ("cuda", "metal", "opengl"):
        with pytest.raises(tgs.TgsError, match=name):
            tgs.init(name)
    assert runtime.backend().name == "cpu"


@pytest.fixture
def machine(no_gpu, monkeypatch, tmp_path):
    """One Vulkan card and no running backend. The probe's child runs `machine.child`."""
    machine = SimpleNamespace(child="", trials=0, starts=[])
    machine.devices = [vulkan.Device("card", vulkan.DISCRETE, 2**30, driver="1")]

    def run_child(*arguments, timeout):
        machine.trials += 1
        return subprocess.run([sys.executable, "-c", machine.child], capture_output=True, text=True)

    monkeypatch.delenv("TI_VISIBLE_DEVICE", raising=False)
    monkeypatch.setattr(vulkan, "devices", lambda: machine.devices)
    monkeypatch.setattr(probe, "run_module", run_child)
    monkeypatch.setattr(verdicts.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(backends, "passes_self_test", lambda: True)
    monkeypatch.setattr(runtime, "backend", lambda: runtime.STOPPED)
    monkeypatch.setattr(runtime, "start", lambda name, _, at: machine.starts.append((name, at)))
    return machine


def test_auto_survives_a_driver_that_crashes_and_remembers_it(machine, capsys):
    machine.child = "import os; os._exit(139)"
    assert [tgs.init(), tgs.init()] == ["cpu", "cpu"]
    assert machine.trials == 1 and machine.starts == [("cpu", 0)] * 2
    messages = capsys.readouterr().err
    assert messages.count("the vulkan driver crashed") == 2 and "Backend: cpu" in messages

    with pytest.raises(tgs.TgsError, match=r"driver crashed.*--backend cpu"):
        tgs.init("vulkan")
    machine.child = ""
    assert [tgs.init("vulkan"), tgs.init()] == ["vulkan", "vulkan"]
    assert machine.trials == 3


def test_a_new_driver_or_tgs_or_a_damaged_verdict_gets_a_new_trial(machine, monkeypatch, tmp_path):
    tgs.init()
    machine.devices = [machine.devices[0]._replace(driver="2")]
    tgs.init()
    monkeypatch.setattr(tgs, "__version__", "99")
    tgs.init()
    for verdict in tmp_path.glob("backends/*"):
        verdict.write_text("[")
    assert [tgs.init(), tgs.init(), machine.trials] == ["vulkan", "vulkan", 4]


def test_a_passed_self_test_stands_until_something_changes(machine, monkeypatch):
    def is_tested():
        runs = []
        monkeypatch.setattr(backends, "passes_self_test", lambda: runs.append(1) or True)
        assert tgs.init() == "vulkan"
        return bool(runs)

    assert [is_tested(), is_tested()] == [True, False]
    changes = [
        (machine, "devices", [machine.devices[0]._replace(driver="2")]),
        (torch, "__version__", "99"),
        (runtime.ti, "__version__", (99, 0, 0)),
    ]
    for change in changes:
        monkeypatch.setattr(*change)
        assert [is_tested(), is_tested()] == [True, False]
    monkeypatch.setenv("TI_FAST_MATH", "0")
    assert [is_tested(), is_tested()] == [True, False]
    read = Path.read_bytes
    for edited in ("blend.py", "pipeline.py", "buffer.py"):
        monkeypatch.setattr(
            Path, "read_bytes", lambda path, name=edited: read(path) + b"#" * (path.name == name)
        )
        assert [is_tested(), is_tested()] == [True, False]


def test_a_failed_self_test_is_not_remembered(machine, monkeypatch):
    results = [True, False, False]
    monkeypatch.setattr(backends, "passes_self_test", results.pop)
    monkeypatch.setattr(runtime, "stop", lambda: None)
    for _ in range(2):
        with pytest.raises(tgs.TgsError, match="drew a test image wrongly"):
            tgs.init("cpu")
    assert [tgs.init("cpu"), tgs.init("cpu"), results] == ["cpu", "cpu", []]


def test_a_cache_that_cannot_be_written_stops_nothing(machine, monkeypatch, tmp_path):
    (tmp_path / "backends").write_text("not a folder")
    assert [tgs.init(), tgs.init(), machine.trials] == ["vulkan", "vulkan", 2]


def test_an_error_in_the_trial_is_told_and_not_remembered(machine, capsys):
    machine.child = "raise RuntimeError('the device is busy')"
    assert tgs.init() == "cpu"
    assert (
        "vulkan backend did not start: RuntimeError: the device is busy" in capsys.readouterr().err
    )
    machine.child = ""
    assert tgs.init() == "vulkan"


def test_a_driver_that_crashes_when_it_is_loaded_leaves_no_devices(monkeypatch, capsys):
    crashed = subprocess.CompletedProcess([], -11, "", "")
    monkeypatch.setattr(vulkan, "run_module", lambda *_, **__: crashed)
    monkeypatch.setattr(vulkan, "_ahead", [])
    assert vulkan.devices.__wrapped__() == []
    assert "a Vulkan driver crashed" in capsys.readouterr().err


def test_devices_that_are_listed_ahead_are_listed_once(monkeypatch):
    answers = [subprocess.CompletedProcess([], 0, 'tgs devices: [["card", 2, 8]]', "")]
    monkeypatch.setattr(vulkan, "run_module", lambda *_, **__: answers.pop())
    monkeypatch.setattr(vulkan, "devices", functools.cache(vulkan.devices.__wrapped__))
    monkeypatch.setattr(vulkan, "_ahead", [])
    for _ in range(2):
        vulkan.list_ahead()
        vulkan.list_ahead()
        assert vulkan.devices() == [vulkan.Device("card", vulkan.DISCRETE, 8)]
    assert not vulkan._ahead


def test_the_trial_s_step_runs(backend):
    assert probe.run_every_stage() > 0


def test_taichi_is_given_the_device_whose_limits_are_used(machine, monkeypatch):
    kinds = (vulkan.SOFTWARE, vulkan.INTEGRATED, vulkan.DISCRETE)
    machine.devices = [vulkan.Device(f"kind{kind}", kind, 2**20 * kind) for kind in kinds]
    tgs.init()
    assert vulkan.device_in_use().kind == vulkan.DISCRETE
    monkeypatch.setenv("TI_VISIBLE_DEVICE", "1")
    tgs.init()
    assert vulkan.device_in_use().kind == vulkan.INTEGRATED
    assert machine.starts == [("vulkan", 2), ("vulkan", 1)]
    for wrong in ("3", "-1", "best"):
        monkeypatch.setenv("TI_VISIBLE_DEVICE", wrong)
        with pytest.raises(tgs.TgsError, match=r"TI_VISIBLE_DEVICE.* 2 \(kind2\)"):
            tgs.init("vulkan")


def test_an_unused_nvidia_card_is_explained_unless_the_cpu_was_chosen(machine, monkeypatch, capsys):
    monkeypatch.setattr(nvidia, "why_unused", lambda: "the driver is too old")
    tgs.init("cpu")
    assert not capsys.readouterr().err
    tgs.init()
    assert "warning: the driver is too old" in capsys.readouterr().err
    with pytest.raises(tgs.TgsError, match="the driver is too old"):
        tgs.init("cuda")


@pytest.mark.parametrize("stage", ["composite", "composite_backward"])
def test_the_self_test_notices_a_slightly_wrong_stage(backend, monkeypatch, stage):
    right = getattr(Pipeline, stage)

    def wrong(pipeline, canvas):
        right(pipeline, canvas)
        result = canvas.image if stage == "composite" else pipeline.splat_grads
        result.write(1.01 * result.read())

    assert selftest.passes_self_test()
    monkeypatch.setattr(Pipeline, stage, wrong)
    assert not selftest.passes_self_test()


def test_on_a_gpu_the_self_test_covers_segments_and_the_loss(backend, monkeypatch):
    if backend == "cpu":
        pytest.skip("its lists are not cut, and its loss has no threads that cooperate")
    right, cuts = ImageLoss.__call__, []

    def wrong(loss, canvas, pixels):
        right(loss, canvas, pixels)
        canvas.gradient.write(1.01 * canvas.gradient.read())
        cuts.append(int((canvas.tiles.read()[:, SEGMENTS] - 1).sum()))

    monkeypatch.setattr(ImageLoss, "__call__", wrong)
    assert not selftest.passes_self_test()
    assert cuts[0] > 0


def test_eight_bit_images_are_rounded_and_clamped(backend):
    player = Player([], lambda camera, _: View(camera, background=(-0.5, 0.301, 7.0)), depth=False)
    pixels = player.rgb8(camera_of(), 0)
    assert pixels.shape == (43, 61, 3)
    assert (pixels == [0, 77, 255]).all()
