"""The stages that are written once for the CPU and once for GPUs."""

from typing import Any, NamedTuple

from tgs.kernels.core import runtime
from tgs.kernels.loss import loss_cpu, loss_gpu
from tgs.kernels.raster import bin_cpu, bin_gpu, composite_cpu, composite_gpu, static_layer
from tgs.kernels.slices import network


class Kernels(NamedTuple):
    bin_splats: Any
    composite: Any
    composite_backward: Any
    image_loss: Any
    network_forward: Any
    network_backward: Any
    underlay: Any


_SIMD = Kernels(
    bin_cpu.bin_splats,
    composite_cpu.composite,
    composite_cpu.composite_backward,
    loss_cpu.image_loss,
    network.forward_cpu,
    network.backward_cpu,
    static_layer.underlay_cpu,
)
_SIMT = Kernels(
    bin_gpu.bin_splats,
    composite_gpu.composite,
    composite_gpu.composite_backward,
    loss_gpu.image_loss,
    network.forward_gpu,
    network.backward_gpu,
    static_layer.underlay_gpu,
)


def kernels() -> Kernels:
    """Those of the running backend."""
    return _SIMD if runtime.backend().simd else _SIMT
