import gc
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.data import rigs
from tests.data.rigs import load, rig
from tgs.data.decoding.cache import FrameCache
from tgs.data.decoding.selection import FrameSelection
from tgs.errors import TgsError

FRAME_BYTES = 48 * 36 * 3
STALLED_RUN = """
import pathlib, sys, time
from tgs.data.load import DataOptions, load_capture
from tgs.data.decoding.selection import FrameSelection

def stall(selection, threads, images=FrameSelection.images):
    yield next(images(selection))
    print(flush=True)
    time.sleep(60)

FrameSelection.images = stall
load_capture(DataOptions(sys.argv[1], cache_dir=pathlib.Path(sys.argv[2])))
"""


@pytest.fixture(autouse=True)
def decoded(scene, monkeypatch):
    """The names of the cameras decoded so far."""
    rigs.write_n3dv(scene, rig())
    names, images = [], FrameSelection.images

    def counted(selection, threads):
        names.append(selection.recording.name)
        return images(selection, threads)

    monkeypatch.setattr(FrameSelection, "images", counted)
    return names


def files(scene, suffix="frames"):
    gc.collect()
    return set((scene.parent / "cache/tgs-frames").glob(f"*.{suffix}"))


def pretend_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8 + free))


def test_each_video_is_decoded_once_and_again_when_it_changes(scene, decoded):
    assert load(scene, held_out_only=True).train == [] and decoded == ["cam00"]
    load(scene)
    load(scene, val_cameras=("cam01",))
    assert sorted(decoded) == ["cam00", "cam01", "cam02"]
    rigs.write_video(scene / "cam01.mp4", rigs.numbered(3))
    assert rigs.numbers(load(scene).train[0]) == [0, 1, 2] and decoded[3:] == ["cam01"]


def test_images_are_private_writable_and_bounded(scene):
    sequence = load(scene).train[0]
    sequence.image(2)[:] = 0
    np.testing.assert_array_equal(sequence.image(2), rig()[1].film(2))
    with pytest.raises(IndexError):
        sequence.image(3)


def test_an_entry_cut_short_is_decoded_again(scene):
    load(scene)
    for entry in files(scene):
        entry.write_bytes(b"cut")
    np.testing.assert_array_equal(load(scene).train[0].image(2), rig()[1].film(2))


def test_concurrent_runs_share_the_work(scene, decoded):
    with ThreadPoolExecutor(4) as pool:
        captures = list(pool.map(load, [scene] * 4))
    assert len(decoded) == 3
    for capture in captures:
        np.testing.assert_array_equal(capture.train[1].image(1), rig()[2].film(1))


def test_the_entry_unused_for_longest_goes_first(scene, decoded):
    for start in (0, 1, 0, 2, 0, 1):
        load(scene, True, frames=(start, start + 1), cache_gb=2.5 * FRAME_BYTES / 1e9)
        assert len(files(scene)) <= 2
    assert len(decoded) == 4


def test_what_a_running_job_needs_is_kept(scene):
    running = load(scene, frames=(0, 1))
    load(scene, frames=(1, 2), cache_gb=0)
    assert len(files(scene)) == 6
    assert FrameCache(scene.parent / "cache", 0).clear() // FRAME_BYTES == 3
    np.testing.assert_array_equal(running.train[0].image(0), rig()[1].film(0))


def test_a_full_disk_is_refused_first_and_costs_nothing(scene, decoded, monkeypatch):
    load(scene, frames=(0, 1))
    before = files(scene)
    pretend_free(monkeypatch, 5 * FRAME_BYTES)
    with pytest.raises(TgsError, match=r"need .* GB .* --cache-dir"):
        load(scene)
    assert files(scene) == before and len(decoded) == 3
    pretend_free(monkeypatch, 7 * FRAME_BYTES)
    load(scene)
    assert len(files(scene) & before) == 1


def test_a_killed_run_leaves_nothing_that_is_trusted_or_kept(scene):
    command = [sys.executable, "-c", STALLED_RUN, scene, scene.parent / "cache"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline()
            FrameCache(scene.parent / "cache", 0).clear()
            assert files(scene, "partial") and not files(scene)
        finally:
            run.kill()
    capture = load(scene)
    np.testing.assert_array_equal(capture.train[1].image(2), rig()[2].film(2))
    assert not files(scene, "partial") and len(files(scene, "lease")) == 1
