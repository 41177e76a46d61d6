"""Projection and shading of plain tensors as a differentiable function, on CUDA and the CPU."""

from typing import Any

import torch
from torch import Tensor

from tgs.backend.buffer import shares_memory, torch_device
from tgs.kernels.core import runtime
from tgs.kernels.core.launch import Launch
from tgs.kernels.raster import project_tensors as kernels
from tgs.splatting.view import View


def reads_in_place(tensor: Tensor) -> bool:
    """Whether the kernels can take a tensor of this type, on this device."""
    is_here = tensor.device.type == torch_device().type and not tensor.device.index
    return shares_memory() and is_here and tensor.dtype == torch.float32


def project_tensors(
    view: View, far: float, radius_clip: float, *gaussians: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that are seen, their records and their radii. It waits for the device.

    `gaussians` are the means, quats, scales, opacities and [N, 3·K] harmonics, with N ≥ 1.
    """
    floats = torch.tensor(view.floats(), dtype=torch.float32, device=torch_device())
    limits = min(float(far), torch.finfo(torch.float32).max), max(float(radius_clip), 0.0)
    return _Project.apply(floats, limits, *(each.contiguous() for each in gaussians))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, view: Tensor, limits: tuple[float, float], *gaussians: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        count = len(gaussians[0])
        radii = view.new_empty(count, 2, dtype=torch.int32)
        records = view.new_empty(count, kernels.RECORD)
        _launch(kernels.project_tensors, view, *gaussians, *limits, radii, records)
        (seen,) = radii[:, 0].nonzero(as_tuple=True)
        records = records.index_select(0, seen)
        ctx.generation = runtime.generation
        ctx.save_for_backward(view, *gaussians, seen, records)
        return seen, records, radii.index_select(0, seen)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, _seen: Any, d_records: Tensor, _radii: Any) -> tuple[Any, ...]:
        if ctx.generation != runtime.generation:
            raise runtime.BackendChanged
        _view, *gaussians, seen, _records = saved = ctx.saved_tensors
        gradients = [each.new_zeros(each.shape) for each in gaussians]
        if len(seen):
            _launch(kernels.project_tensors_backward, *saved, d_records, *gradients)
        return None, None, *gradients


def _launch(kernel: Any, *arguments: Any) -> None:
    if kernel not in runtime.cache:
        runtime.cache[kernel] = Launch(kernel)
    runtime.cache[kernel](
        *(x.detach().contiguous() if torch.is_tensor(x) else x for x in arguments)
    )
