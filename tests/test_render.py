import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tgs
from tests.playback.puppet import puppet, save_run
from tgs.playback.keyframes import Keyframe, KeyframePath
from tgs.playback.options import PlaybackOptions
from tgs.playback.trajectory import plan_trajectory, reframed
from tgs.render import main


@pytest.fixture
def run(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_run(tmp_path / "run")


def render(run, flags):
    main(["--model", str(run), *flags.split()])


def read_folder(folder):
    return np.array([iio.imread(path) for path in sorted(folder.iterdir())])


def test_pngs_hold_the_models_images_in_slow_motion(run, tmp_path):
    render(run, "--out frames --camera cam02 --frames 3 5 --speed 0.5")
    model = tgs.load(run)
    images = [model.render(model.cameras["cam02"], frame).color for frame in (3, 3.5, 4, 4.5)]
    written = read_folder(tmp_path / "frames")
    np.testing.assert_allclose(written, 255 * np.array(images).clip(0, 1), atol=0.51)
    assert (written[0] != written[1]).any()


def test_a_video_has_the_size_and_rate(run):
    render(run, "--out Spiral.MP4 --size 81 40")
    with av.open("Spiral.MP4") as video:
        stream = video.streams.video[0]
        assert (stream.width, stream.height, stream.frames, stream.average_rate) == (81, 40, 8, 30)


def test_depth_shows_the_ball_red_before_a_blue_wall(backend, tmp_path):
    render(save_run(tmp_path / "run"), f"--out {tmp_path / 'z'} --camera 0 --frames 4 5 --depth")
    (image,) = read_folder(tmp_path / "z")
    assert image[24, 32].argmax() == 0 and image[24, 4].argmax() == 2


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        (PlaybackOptions(), range(8)),
        (PlaybackOptions(speed=3), [0, 3, 6]),
        (PlaybackOptions(frames=(6, 8), speed=0.5), [6, 6.5, 7, 7]),
        (PlaybackOptions(path="orbit", freeze=2.5), [2.5] * 8),
        (PlaybackOptions(camera="cam01", frames=(1, 3), seconds=5 / 30), [1, 2, 1, 2, 1]),
    ],
)
def test_time(cpu, options, frames):
    trajectory = plan_trajectory(puppet(), options)
    assert [trajectory.frame(index) for index in range(trajectory.length)] == list(frames)


def test_a_still_scene_from_one_camera_is_circled_about_its_depth(cpu):
    model = puppet()
    camera = model.cameras["cam00"]
    still = replace(model, frame_count=1, cameras={"only": camera})
    trajectory = plan_trajectory(still, PlaybackOptions(path="orbit"))
    assert trajectory.length == 120 and trajectory.frame(60) == 0
    assert (trajectory.camera(0).position + trajectory.camera(60).position)[2] / 2 == pytest.approx(
        5, abs=0.2
    )


def test_keyframes_set_the_camera_and_the_time(cpu, tmp_path):
    model, file = puppet(), tmp_path / "path.json"
    first, last = model.cameras["cam01"], model.cameras["cam03"]
    KeyframePath([Keyframe.of(first, 0, 6), Keyframe.of(last, 0.1, 3)]).save(file)
    trajectory = plan_trajectory(model, PlaybackOptions(path=str(file)))
    assert [trajectory.frame(index) for index in range(trajectory.length)] == pytest.approx(
        [6, 5, 4, 3]
    )
    np.testing.assert_allclose(
        trajectory.camera(3).world_to_camera, last.world_to_camera, atol=1e-9
    )
    assert plan_trajectory(model, PlaybackOptions(path=str(file), frames=(1, 8))).frame(2) == 3


@given(st.integers(40, 400), st.integers(40, 400))
def test_another_size_is_a_crop_that_stretches_nothing(width, height):
    camera = reframed(tgs.Camera(64, 48, 50, 60, 30, 20, np.eye(4)), (width, height))
    assert (camera.width, camera.height) == (width, height)
    assert max(width / camera.fx / (64 / 50), height / camera.fy / (48 / 60)) == pytest.approx(1)
    assert (camera.cy - height / 2) / camera.fy == pytest.approx(-4 / 60)
    assert camera.fx / camera.fy == pytest.approx(50 / 60, rel=0.03)
    assert (camera.cx - width / 2) / camera.fx == pytest.approx(-2 / 50)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out a.mp4 --camera cam09", "no camera 'cam09'"),
        ("--out a.mp4 --camera cam00 --path orbit", "not both"),
        ("--out a.mp4 --path orbits", "expected spiral, orbit"),
        ("--out a.mp4 --frames 0 9", "frames 0 to 7"),
        ("--out a.mp4 --freeze 8", "frames 0 to 7"),
        ("--out a.mp4 --speed 0", "above 0"),
        ("--out a.mp4 --speed 1e-9", "the limit"),
        ("--out a.mp4 --size 0 9", "each side"),
        ("--out a.gif", "ends in .mp4"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(run, tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit):
        render(run, flags)
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == [run]


def test_two_sequences_never_mix(run, capsys):
    render(run, "--out frames --frames 0 3")
    render(run, "--out frames --frames 1 4")
    with pytest.raises(SystemExit):
        render(run, "--out frames --frames 0 2")
    assert "longer sequence" in capsys.readouterr().err


def test_a_process_that_only_renders_leaves_part_of_torch_for_later(run):
    code = f"""
import sys
sys.path.insert(0, {str(Path(tgs.__file__).parents[1])!r})
from tgs.__main__ import run
run()
print("torch._refs" in sys.modules)
from torch._meta_registrations import register_meta
print("torch._refs" in sys.modules)
"""
    flags = ["render", "--model", run, *["--out", "own", "--frames", "3", "4", "--backend", "cpu"]]
    shown = subprocess.check_output([sys.executable, "-c", code, *flags], text=True)
    render(run, "--out usual --frames 3 4")
    assert shown.split() == ["False", "True"]
    assert np.array_equal(read_folder(Path("own")), read_folder(Path("usual")))
