import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.data import rigs
from tgs import check
from tgs.data.demo.tracer import Tracer
from tgs.errors import TgsError

CAMS = rigs.rig(4, (192, 144), "$cam_[{}]^$")


def run(tmp_path, *flags):
    places = ["--cache-dir", str(tmp_path / "cache"), "--picture", str(tmp_path / "rig.png")]
    check.main(["--data", str(tmp_path / "scene"), *places, *flags])


def errors(report):
    return [float(error) for error in re.findall(r"([\d.]+) px", report)]


def tilted(cam, radians):
    return replace(cam, rotation=Rotation.from_rotvec([radians, 0, 0]).as_matrix() @ cam.rotation)


def test_the_report_measures_each_camera_and_decodes_nothing(tmp_path, capsys):
    rigs.write_videos(tmp_path / "scene", CAMS, frames=2, textured=True)
    rigs.write_poses_bounds(tmp_path / "scene", [*CAMS[:3], tilted(CAMS[3], 2 / CAMS[3].lens[0])])
    run(tmp_path)
    report = capsys.readouterr().out
    assert "layout   n3dv\ncameras  3 train, 0 val, 1 test\nframes   2 (0 to 2) at 30" in report
    first, second, rough, test = errors(report)
    assert max(first, second, test) < 0.3 and rough == pytest.approx(2, abs=0.4)
    assert Image.open(tmp_path / "rig.png").width > 500
    assert not list(tmp_path.glob("cache/*/*.frames"))


def test_the_demo_is_checked_from_one_image_a_camera(cpu, tmp_path, capsys, monkeypatch):
    times, picture = [], Tracer.picture
    monkeypatch.setattr(Tracer, "picture", lambda *args: times.append(args[2]) or picture(*args))
    check.main(["--data", "demo:cameras=3,size=64x48", "--picture", str(tmp_path / "rig.png")])
    assert "frames   90 (0 to 90)" in capsys.readouterr().out and set(times) == {0}


@pytest.mark.parametrize("downscale", ["1", "8"])
def test_a_fault_fails_the_check(tmp_path, capsys, downscale):
    rigs.write_videos(tmp_path / "scene", CAMS, frames=1, textured=True)
    rigs.write_poses_bounds(tmp_path / "scene", [*CAMS[:3], tilted(CAMS[3], 0.1)])
    with pytest.raises(SystemExit, match="1"):
        run(tmp_path, "--downscale", downscale)
    assert f"neighbours': {CAMS[3].name}. " in capsys.readouterr().err


def test_too_little_memory_is_told_before_anything_is_decoded(tmp_path, monkeypatch, capsys):
    rigs.write_n3dv(tmp_path / "scene", CAMS, frames=1, textured=True)
    machine = SimpleNamespace(available=4e8, total=5e8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: machine)
    with pytest.raises(SystemExit, match="1"):
        run(tmp_path)
    assert "training about 1.5 GB of memory, of 0.4 GB free" in capsys.readouterr().out
    with pytest.raises(TgsError, match=r"0\.4 GB of 0\.5 GB are free"):
        rigs.load(tmp_path / "scene")
    assert not list(tmp_path.glob("cache/*/*.frames"))
    machine.total = 8e9
    rigs.load(tmp_path / "scene")
    assert "warning: training needs about 1.5 GB" in capsys.readouterr().err


def test_clearing_the_cache(tmp_path):
    rigs.write_n3dv(tmp_path / "scene", rigs.rig())
    rigs.load(tmp_path / "scene")
    assert len(list(tmp_path.glob("cache/*/*.frames"))) == 3
    check.main(["--clear-cache", "--cache-dir", str(tmp_path / "cache")])
    assert not list(tmp_path.glob("cache/*/*.frames"))


def test_commands_and_detection_import_nothing_heavy():
    code = "import sys, tgs.check, tgs.calibrate, tgs.data.load; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "taichi", "av", "cv2", "scipy", "pycolmap"} & set(loaded)
