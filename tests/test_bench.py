import json
from typing import get_args

import numpy as np
import pytest

from tgs import bench
from tgs.benchmark import measure
from tgs.benchmark.measure import time_rendering
from tgs.benchmark.options import Workload
from tgs.benchmark.workloads import make_model
from tgs.config.methods import MethodName
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.scene.file import save


def model_of(**changes):
    return make_model(Workload(64, 48, 6000, 1.0, **changes), resolve(TrainConfig, "tad", ""))


@pytest.mark.parametrize(
    ("changes", "live"), [({}, 6000), ({"live_fraction": 1 / 3, "dead": 500}, 2000)]
)
def test_a_workload_has_the_stated_number_live(cpu, changes, live):
    result = time_rendering(model_of(**changes), 10)
    assert result["live_gaussians"] == pytest.approx(live, rel=0.05)
    assert result["gaussians"] == 6000 + changes.get("dead", 0)


@pytest.mark.parametrize("method", [name for name in get_args(MethodName) if name != "tad"])
def test_every_method_gets_the_same_splats(cpu, method):
    workload = Workload(64, 48, 600, 1.0, live_fraction=1 / 3)
    models = [make_model(workload, resolve(TrainConfig, name, "")) for name in ("tad", method)]
    first, second = (model.render(model.cameras["camera"], 137).alpha for model in models)
    assert 0.1 < first.mean() < 0.9
    assert (first - second).abs().max() < 5e-3


def test_frame_times_are_summarized(cpu, monkeypatch):
    frame_ms = [2, 2, 100, 1, 5]
    ticks = [0, *np.cumsum(frame_ms) / 1e3]
    monkeypatch.setattr(measure, "perf_counter", iter([*ticks, 1.0, 1.01]).__next__)
    result = time_rendering(model_of(), len(frame_ms))
    figures = [result[key] for key in ("frame_ms_median", "frame_ms_p99", "fps", "fps_queued")]
    assert figures == pytest.approx([2, 96.2, 1e3 / 22, 500])


def test_the_command_reports_a_model_as_a_table_and_as_json(cpu, tmp_path, capsys):
    save(model_of(), tmp_path / "model.safetensors")
    out = tmp_path / "bench.json"
    bench.main(["--model", str(tmp_path), "--frames", "3", "--steps", "2", "--json", str(out)])
    result = json.loads(out.read_text())["results"][str(tmp_path)]
    assert "6,000" in capsys.readouterr().out
    assert list(result["stage_ms"]) == [
        "project",
        "sort",
        "composite",
        "loss",
        "composite_backward",
        "update",
    ]
    assert result["peak_bytes"] > 3 * 6000 * 97 * 4


def test_steps_are_timed_at_the_workloads_own_size(cpu):
    recipe = resolve(TrainConfig, "arc", "")
    training = measure.FixedTraining(make_model(Workload(384, 320, 50, 1.0), recipe), recipe, 1)
    camera = training.views[0].camera
    assert training.state.view(camera, 0, 0).camera == camera
