import errno
import sys
from types import SimpleNamespace

import av
import cv2
import numpy as np
import psutil
import pytest
import torch

from tests.playback.puppet import puppet, save_run
from tgs import bench, cli, memory, render
from tgs import eval as scoring
from tgs.data import writing
from tgs.memory import GB

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
PETABYTE = 2**50


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out a machine of 64 GB, the process's list of groups, and those groups' files."""
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path / "groups")
    machine = SimpleNamespace(total=64 * GB, available=60 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)

    def lay_out(own, files):
        (tmp_path / "own").write_text(own)
        for name, content in files.items():
            (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return lay_out


def version_2(limit, used, folder=""):
    counts = f"anon 5\nactive_file {used // 4}\ninactive_file {used // 4}"
    files = {"memory.max": limit, "memory.current": used, "memory.stat": counts}
    return {folder + name: content for name, content in files.items()}


VERSION_1 = {
    "memory/memory.limit_in_bytes": 8 * GB,
    "memory/memory.usage_in_bytes": 4 * GB,
    "memory/memory.stat": f"inactive_file 7\ntotal_inactive_file {2 * GB}",
}


@linux
@pytest.mark.parametrize(
    ("own", "files", "total", "free"),
    [
        ("0::/\n", version_2(8 * GB, 4 * GB), 8, 6),
        ("0::/a/b:c\n", version_2(8 * GB, 4 * GB, "a/") | version_2("max", GB, "a/b:c/"), 8, 6),
        ("5:cpu,cpuacct:/\n4:memory:/docker/f00\n0::/\n", VERSION_1, 8, 6),
        ("4:memory:/\n", VERSION_1 | {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64, 60),
        ("0::/\n", version_2("max", GB), 64, 60),
        ("0::/\n", {}, 64, 60),
    ],
)
def test_a_containers_limit_counts(container, own, files, total, free):
    container(own, files)
    assert (memory.total_memory(), memory.free_memory()) == (total * GB, free * GB)


@linux
@pytest.mark.parametrize(("kind", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_counts(container, kind, counted):
    process, kind = psutil.Process(), getattr(psutil, kind)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), counted) + 2 * GB, before[1]))
    try:
        free = memory.free_memory()
    finally:
        process.rlimit(kind, before)
    assert free == pytest.approx(2 * GB, rel=0.05)


@linux
@pytest.mark.parametrize(
    ("command", "flags", "limit"),
    [
        (render, "--model run --out a.mp4 --size 16384 16384", 8 * GB),
        (render, "--model run --out frames --size 16384 16384", 8 * GB),
        (render, "--model run --out a.mp4 --size 8000 8000", 4 * GB),  # only the encoder is over
        (scoring, "--model run", 1000),
        (bench, "--workloads long", 8 * GB),
    ],
)
def test_a_container_is_not_left_to_kill_a_command(
    cpu, container, tmp_path, monkeypatch, capsys, command, flags, limit
):
    monkeypatch.chdir(tmp_path)
    save_run(tmp_path / "run")
    container("0::/\n", version_2(limit, 0))
    before = set(tmp_path.rglob("*"))
    with pytest.raises(SystemExit, match="1"):
        command.main(flags.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line and f"of {limit / GB:.1f} GB" in line
    assert set(tmp_path.rglob("*")) == before


@linux
def test_python_is_refused_an_image_that_cannot_fit(cpu, container):
    container("0::/\n", version_2(GB // 2, 0))
    model = puppet()
    with pytest.raises(MemoryError, match="6000x6000"):
        model.player().draw(model.cameras["cam00"].resized(6000, 6000), 0)


def test_large_images_are_encoded_by_fewer_threads(monkeypatch):
    monkeypatch.setattr(writing, "core_count", lambda: 128)
    assert writing.video_memory(7680, 4320, 1000) < 6 * GB
    assert writing.pngs_memory(7680, 4320, 1000) < 3 * GB


def throw(error):
    raise error


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(PETABYTE, np.uint8),
        lambda: torch.empty(PETABYTE),
        lambda: cv2.resize(np.zeros((2, 2), np.float32), (2**25, 2**25)),
        lambda: av.error.err_check(-errno.ENOMEM),
        lambda: throw(OSError(errno.ENOMEM, "no room")),
        lambda: throw(torch.cuda.OutOfMemoryError("CUDA out of memory. Tried\nto allocate 2 GiB")),
        lambda: throw(
            RuntimeError("[host_memory_pool.cpp] Virtual memory allocation (1 B) failed.")
        ),
        lambda: throw(ImportError("libtorch_cpu.so: failed to map segment from shared object")),
    ],
)
def test_every_allocators_failure_is_one_line(allocate, capsys):
    with pytest.raises(SystemExit, match="1"), cli.command():
        allocate()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


def test_other_errors_are_not_called_a_lack_of_memory(capsys):
    with pytest.raises(RuntimeError), cli.command():
        throw(RuntimeError("an illegal memory access was encountered"))
    with pytest.raises(SystemExit), cli.command():
        throw(FileNotFoundError(errno.ENOENT, "No such file", "out of memory.mp4"))
    assert "No such file" in capsys.readouterr().err
