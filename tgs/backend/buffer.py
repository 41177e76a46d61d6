"""Device memory, whoever owns it.

On CUDA and the CPU a buffer is a torch tensor, which kernels use in place. On Vulkan and Metal it
is a Taichi array that stays on the device, and torch sees only copies of it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch

from tgs.backend import vulkan
from tgs.errors import TgsError
from tgs.kernels.core import runtime
from tgs.kernels.core.runtime import ti

_TAICHI_TYPE = {torch.float32: ti.f32, torch.int32: ti.i32, torch.uint8: ti.u8}
_ALIVE: "WeakSet[Buffer]" = WeakSet()


def torch_device() -> torch.device:
    """Where tensors live on the running backend."""
    return torch.device(runtime.backend().torch_device)


def shares_memory() -> bool:
    """Whether kernels work on torch's own tensors."""
    return runtime.backend().shares_memory


class TooLarge(TgsError, MemoryError):
    """A buffer past the device's limit, which Taichi would make all the same."""


def _check_size(size: int) -> None:
    if runtime.backend().name != "vulkan":
        return
    if size > (limit := vulkan.device_in_use().largest_buffer):
        raise TooLarge(
            f"this needs a buffer of {size / 2**20:,.0f} MiB, and the Vulkan device allows "
            f"{limit / 2**20:,.0f} MiB: try another --backend"
        )


class Buffer:
    """An array for kernels: pass them `array`. No dimension may be empty."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = tuple(array.shape)
        with runtime.lock:
            _ALIVE.add(self)

    @staticmethod
    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> "Buffer":
        if shares_memory():
            return Buffer(torch.zeros(shape, dtype=dtype, device=torch_device()))
        _check_size(math.prod(shape) * dtype.itemsize)
        return Buffer(runtime.DeviceArray(_TAICHI_TYPE[dtype], shape))

    @staticmethod
    def empty(*shape: int, dtype: torch.dtype = torch.float32) -> "Buffer":
        """A buffer whose contents are left to chance."""
        if shares_memory():
            return Buffer(torch.empty(shape, dtype=dtype, device=torch_device()))
        return Buffer.zeros(*shape, dtype=dtype)

    @staticmethod
    def unused() -> "Buffer":
        """Stands in for an argument that a kernel, as compiled, never touches."""
        if Buffer not in runtime.cache:
            runtime.cache[Buffer] = Buffer.zeros(1, 1)
        return runtime.cache[Buffer]

    @staticmethod
    def of(tensor: torch.Tensor) -> "Buffer":
        """A buffer with these values, in the tensor's own memory where that is possible."""
        if shares_memory():
            return Buffer(tensor.detach().to(torch_device()).contiguous())
        buffer = Buffer.zeros(*tensor.shape, dtype=tensor.dtype)
        buffer.write(tensor)
        return buffer

    def read(self) -> torch.Tensor:
        """The buffer itself on CUDA and the CPU. Elsewhere a copy, which waits for the device."""
        if isinstance(self.array, torch.Tensor):
            return self.array
        with self._on_device() as array:
            return torch.from_numpy(array.to_numpy())

    def write(self, tensor: torch.Tensor) -> None:
        if isinstance(self.array, torch.Tensor):
            # Copying it onto itself would count as a change of a tensor that awaits its gradient.
            is_own = tensor.device == self.array.device and self.array.is_set_to(tensor)
            if not is_own:
                self.array.copy_(tensor.detach())
        else:
            values = tensor.detach().cpu().contiguous().numpy()
            with self._on_device() as array:
                array.from_numpy(values)

    @property
    def pixel_array(self) -> Any:
        """For the compositing and loss kernels, which on the CPU read rows as SIMD vectors."""
        return (
            self.array.unflatten(-1, (-1, runtime.LANES)) if runtime.backend().simd else self.array
        )

    def clear(self) -> None:
        if isinstance(self.array, torch.Tensor):
            self.array.zero_()
        else:
            with self._on_device() as array:
                array.fill(0)

    @contextmanager
    def _on_device(self) -> Iterator[Any]:
        with runtime.lock:
            self.array.check_alive()
            yield self.array


def late_argument(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that one launch only reads. Vulkan and Metal take it from the host."""
    return tensor.to(torch_device(), non_blocking=True).contiguous()


def synchronize() -> None:
    """Wait until the device has finished."""
    runtime.synchronize()


def bytes_in_use() -> int:
    """The size of all the buffers that exist."""
    with runtime.lock:
        alive = list(_ALIVE)
    return sum(math.prod(b.shape) * (1 if str(b.array.dtype).endswith("8") else 4) for b in alive)
