"""Choosing a backend, and making sure that it computes what it should."""

import hashlib
import os
import platform
import sys
import threading
from pathlib import Path

import torch

from tgs.backend import nvidia, vulkan
from tgs.console import say
from tgs.errors import TgsError
from tgs.kernels.core import runtime
from tgs.kernels.core.backends import BACKENDS
from tgs.splatting import probe, verdicts
from tgs.splatting.selftest import passes_self_test

_starting = threading.Lock()


def init(backend: str = "auto") -> str:
    """Start a backend and return its name. `auto` keeps the running one, or picks the best.

    After a change of backend, players and images awaiting a backward pass must be made again.
    """
    if backend not in ("auto", *BACKENDS):
        raise TgsError(f"there is no backend {backend!r}; choose from auto, {', '.join(BACKENDS)}")
    with _starting:
        running = runtime.backend().name
        if running and backend in ("auto", running):
            return running
        if backend == "auto":
            return _start_best()
        _start(backend, is_named=True)
        return backend


def gpu_backends() -> list[str]:
    """Those that have a real device here."""
    return [name for name in BACKENDS if _has_gpu(name)]


def _has_gpu(backend: str) -> bool:
    """Software Vulkan does not count: it is slower than the CPU backend."""
    if backend == "vulkan":
        return any(device.kind != vulkan.SOFTWARE for device in vulkan.devices())
    if backend == "cuda":
        return torch.cuda.is_available()
    return backend == "metal" and sys.platform == "darwin"


def _start_best() -> str:
    if not _has_gpu("cuda") and (reason := nvidia.why_unused()):
        say(f"warning: {reason}")
    for backend in (name for name in BACKENDS if name == "cpu" or _has_gpu(name)):
        try:
            _start(backend, is_named=False)
        except TgsError as error:
            say(f"warning: {error}")
        else:
            say(f"Backend: {backend} ({device_name()})")
            return backend
    raise TgsError("no backend works on this machine")


def _start(backend: str, is_named: bool) -> None:
    if reason := _why_missing(backend):
        raise TgsError(f"the {backend} backend is not available: {reason}")
    index = vulkan.index_in_use() if backend == "vulkan" else 0
    if backend in ("vulkan", "metal"):
        probe.require_survival(backend, index, _device_and_driver(backend), retry=is_named)
    try:
        runtime.start(backend, torch.get_num_threads(), index)
        is_right = _has_passed_or_passes(backend)
    except RuntimeError as error:
        runtime.stop()
        cause = (backend == "cuda" and nvidia.why_unsupported()) or error
        raise TgsError(f"the {backend} backend did not start: {cause}") from error
    if not is_right:
        runtime.stop()
        raise TgsError(f"the {backend} backend drew a test image wrongly; its driver may be faulty")


def _has_passed_or_passes(backend: str) -> bool:
    """A pass of the self-test stands until anything changes that could change its outcome."""
    subject: verdicts.Subject = {
        "self-test": _source_digest(),
        "libraries": [sys.version, runtime.ti.__version__, torch.__version__],
        "settings": {name: os.environ[name] for name in sorted(os.environ) if name[:3] == "TI_"},
        "machine": [platform.node(), platform.machine(), torch.backends.cpu.get_cpu_capability()],
        "threads": torch.get_num_threads(),
        "backend": backend,
        "device": (device := _device_and_driver(backend)),
    }
    if verdicts.saved_fault(subject) == "":
        return True
    is_right = passes_self_test()
    if is_right and device:
        verdicts.save_fault(subject, "")
    return is_right


def _source_digest() -> str:
    """Of the kernels, and of the code that launches and checks them."""
    folders = [
        Path(runtime.__file__).parents[1],
        Path(vulkan.__file__).parent,
        Path(__file__).parent,
    ]
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _why_missing(backend: str) -> str | None:
    if backend == "cuda" and not _has_gpu("cuda"):
        return nvidia.why_unused() or "torch sees no CUDA device"
    if backend == "metal" and not _has_gpu("metal"):
        return "it needs macOS"
    if backend == "vulkan" and not vulkan.devices():
        return "no working Vulkan driver or device was found"
    return None


def _device_and_driver(backend: str) -> str:
    """Empty if the driver's version is unknown."""
    if backend == "cuda":
        return (driver := nvidia.driver()) and f"{torch.cuda.get_device_name()}, driver {driver}"
    if backend == "vulkan":
        device = vulkan.device_in_use()
        return f"{device.name}, driver {device.driver}"
    return platform.version()  # the kernel's build and the chip; Metal's driver comes with macOS


def device_name() -> str:
    """What the running backend runs on."""
    names = {
        "cuda": torch.cuda.get_device_name,
        "vulkan": lambda: vulkan.device_in_use().name,
        "metal": platform.machine,
    }
    return names.get(runtime.backend().name, lambda: f"{torch.get_num_threads()} threads")()
