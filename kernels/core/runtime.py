"""The only module that imports Taichi: starting it, and the types that kernels are written in."""

import atexit
import os
import shutil
import tempfile
import threading
import warnings
from contextlib import ExitStack, suppress
from typing import Any

import platformdirs
import torch

from tgs.errors import TgsError
from tgs.kernels.core.backends import BACKENDS, STOPPED, Backend
from tgs.kernels.core.tracing import quick_frame_info, speed_up_tracing

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # or Taichi reports to its makers' server
os.environ["ENABLE_TAICHI_HEADER_PRINT"] = "False"
os.environ["TI_ENABLE_PYBUF"] = "0"  # or it announces that stdout is redirected
os.environ.pop("TI_ARCH", None)  # or it starts that backend, whichever was asked for
warnings.filterwarnings("ignore", "invalid escape", module=".*taichi")  # in its docstrings
with quick_frame_info():
    import taichi as ti
    from taichi._lib import core
    from taichi.lang import impl, kernel_impl, misc
    from taichi.lang.ast.ast_transformer_utils import ASTTransformerContext

    speed_up_tracing(kernel_impl, ASTTransformerContext)

__all__ = ["ti"]

# Taichi reads annotations at run time, and mypy cannot read Taichi's. These aliases suit both.
Array: Any = ti.types.ndarray()
Static: Any = ti.template()  # known at compile time, or passed by reference
Value: Any = ti.template()  # a scalar, vector or matrix of any size that is only read
Values: Any = tuple  # several results; Taichi cannot return a `tuple[...]` with scalars in it
Int: Any = ti.i32
Float: Any = ti.f32
Vec2: Any = ti.types.vector(2, ti.f32)
Vec3: Any = ti.types.vector(3, ti.f32)
Vec4: Any = ti.types.vector(4, ti.f32)
Mat3: Any = ti.types.matrix(3, 3, ti.f32)

LANES = 16
Lanes: Any = ti.types.vector(LANES, ti.f32)  # a real SIMD value in the CPU's pixel kernels
LanesArray: Any = ti.types.ndarray(dtype=Lanes)


misc.print = lambda *_: None  # its banner; redirecting stdout would silence other threads too

lock = threading.RLock()
"""Held for every call into Taichi, whose tracing state and command list all threads share."""


def _call_with_lock(*arguments: Any, call: Any = kernel_impl.Kernel.__call__, **named: Any) -> Any:
    with lock:
        return call(*arguments, **named)


kernel_impl.Kernel.__call__ = _call_with_lock  # for kernels that are called without a `Launch`

_backend = STOPPED
generation = 0  # goes up whenever Taichi stops, which ends all arrays and launches made before
_unreferenced: list[tuple[int, Any]] = []  # device arrays to free, each with its generation
cache: dict[Any, Any] = {}  # for what lives only as long as the running backend
_after_stop = ExitStack()


class BackendChanged(TgsError):
    def __init__(self) -> None:
        super().__init__("tgs.init() changed the backend after this player or image was made")


def start(backend: str, threads: int, vulkan_device: int = 0) -> None:
    """Start Taichi afresh on `backend`, or raise RuntimeError. Earlier device arrays die."""
    global _backend
    with lock:
        stop()
        # `with_vulkan` loads Vulkan, which would overwrite the choice if it came afterwards.
        if backend == "vulkan" and core.with_vulkan():
            core.set_vulkan_visible_device(str(vulkan_device))
        # Taichi's threads inherit this. Some processors are very slow on Adam's tiniest moments.
        torch.set_flush_denormal(True)
        try:
            ti.init(
                arch=getattr(ti, backend),
                enable_fallback=False,
                log_level=ti.ERROR,
                unrolling_limit=0,  # no warnings of long static loops, which are meant
                cpu_max_num_threads=threads,
                make_cpu_multithreading_loop=False,  # hand out blocks as threads come free
                offline_cache_file_path=_kernel_cache(),
            )
        finally:
            torch.set_flush_denormal(False)
        # Taichi builds its root module at first use, and only the thread that started it may.
        impl.get_runtime().materialize()
        _backend = BACKENDS[backend]


def _kernel_cache() -> str:
    """A folder that can be written, or Taichi would crash when it saves its kernels."""
    folder = platformdirs.user_cache_path("tgs") / "kernels"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    temporary = tempfile.mkdtemp(prefix="tgs-")
    _after_stop.callback(shutil.rmtree, temporary, ignore_errors=True)
    return temporary


@atexit.register
def stop() -> None:
    """Only now does Taichi save the kernels that it compiled."""
    global _backend, generation
    with lock:
        _backend, generation = STOPPED, generation + 1
        cache.clear()
        ti.reset()
        _after_stop.close()


def synchronize() -> None:
    """Wait until the device has finished."""
    with lock:
        ti.sync()
        while _unreferenced:
            made_in, array = _unreferenced.pop()
            if made_in == generation:
                program().delete_ndarray(array)


class DeviceArray(ti.ScalarNdarray):
    """A Taichi array of zeros that any thread may use or drop.

    Taichi's own is freed by whichever thread drops it, outside the lock. It leaks if a queued
    kernel still uses it, and after a restart it frees whatever has taken its address.
    """

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        with lock:
            if _unreferenced:
                synchronize()
            super().__init__(dtype, shape)
            self._generation = generation

    def __del__(self, unreferenced: list[Any] = _unreferenced) -> None:  # globals go first at exit
        if hasattr(self, "_generation"):  # not if the allocation failed
            unreferenced.append((self._generation, self.arr))

    def check_alive(self) -> None:
        if self._generation != generation:
            raise BackendChanged


def backend() -> Backend:
    """The backend that is running. Its name is empty if there is none."""
    return _backend


def cpu_threads() -> int:
    """How many a CPU kernel runs on. In a parallel loop, `ti.global_thread_idx()` is below it."""
    return int(ti.cfg.cpu_max_num_threads)


def program() -> Any:
    """Taichi's running program, which compiles and launches kernels."""
    return impl.get_runtime().prog


variable: Any = impl.expr_init  # evaluates an expression once, from plain Python while tracing


def element(container: Any, index: Any) -> Any:
    """`container[index]` of a kernel's vector or array, from plain Python while tracing."""
    return impl.subscript(None, container, index)


def entries(vector: Any) -> list[Any]:
    """A kernel's vector as a list of scalars, for plain Python to rearrange while tracing."""
    held = variable(vector)
    return [element(held, i) for i in range(held.get_shape()[0])]


def tensor(values: list[Any]) -> Any:
    """The inverse of `entries`. A list of rows gives a matrix."""
    return variable(ti.Matrix(values))
