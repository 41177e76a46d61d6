"""Gaussians that share one kind of motion, as the kernels hold them."""

from collections.abc import Mapping
from typing import Any

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.table import Table
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import backend
from tgs.kernels.optim import update, update_cpu
from tgs.kernels.raster import project, project_cpu
from tgs.kernels.raster.cull import measure_lifespans
from tgs.kernels.slices.motion import Motion
from tgs.splatting.networks import Networks
from tgs.splatting.view import View


class DeviceGaussians:
    """`rows` is [N, P] with N ≥ 1: the motion's fields, then colour up to `degree`."""

    is_sliced_in_torch = False

    def __init__(
        self,
        motion: Motion,
        degree: int,
        rows: torch.Tensor,
        constants: Mapping[str, float],
        weights: torch.Tensor | None = None,
    ) -> None:
        self.motion, self.degree = motion, degree
        self.count, self.columns = rows.shape
        is_vectorized = backend().simd and motion.is_vectorized
        self.project_kernel = (project_cpu if is_vectorized else project).project_gaussians
        self.update_kernel = (update_cpu if is_vectorized else update).update_gaussians
        self.parameters = Table.of(rows)
        values = [constants[name] for name in motion.constant_names]
        self.constants = Buffer.of(torch.tensor(values).float()) if values else Buffer.unused()
        self.spans = Table.zeros(self.count, 2) if motion.fades else Table(Buffer.unused())
        """The times between which each Gaussian is live."""
        tables = (self.parameters.array, self.constants.array, self.spans.array)
        self._measure = Launch(measure_lifespans, motion, *tables)
        self.networks = None if weights is None else Networks(motion, weights, self.count, tables)
        self.weights = self.networks.weights if self.networks else None
        self.scratch = self.networks.scratch if self.networks else Buffer.unused()
        self.arrays: tuple[Any, ...] = (*tables, self.scratch.array)
        """What the kernels read: the rows, constants, spans and the networks' outputs."""
        self.refresh()

    @property
    def weights_gradient(self) -> Buffer:
        assert self.networks
        return self.networks.gradient

    def refresh(self) -> None:
        """Call this when anything but the fused optimizer has changed the parameters."""
        if self.motion.fades:
            self._measure()

    def set_view(self, view: View) -> None:
        """Called before each projection, for Gaussians that are sliced in torch."""
