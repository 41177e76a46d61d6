"""Gaussians that share one kind of motion, as the kernels hold them."""

from collections.abc import Mapping

import torch

from tgs.kernels.cull import measure_lifespans
from tgs.kernels.launch import Launch
from tgs.kernels.motion import Motion
from tgs.splatting.buffer import Buffer
from tgs.splatting.networks import Networks
from tgs.splatting.table import Table


class Cloud:
    """`rows` is [N, P] with N ≥ 1: the motion's fields, then colour up to `degree`."""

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
        self.parameters = Table.of(rows)
        self.constants = Buffer.empty(len(motion.constant_names) + 1)
        self.set_constants(constants)
        self.spans = Table.zeros(self.count if motion.fades else 1, 2)
        """The times between which each Gaussian is live."""
        arrays = (self.parameters.array, self.constants.array, self.spans.array)
        self._measure = Launch(measure_lifespans, motion, *arrays)
        self.networks = None if weights is None else Networks(motion, weights, self.count, arrays)
        self.scratch = self.networks.scratch if self.networks else self.constants  # else unused
        self.refresh()

    def set_constants(self, constants: Mapping[str, float]) -> None:
        values = [constants[name] for name in self.motion.constant_names]
        self.constants.write(torch.tensor([*values, 0.0]))

    def refresh(self) -> None:
        """Call this when anything but the fused optimizer has changed the parameters."""
        if self.motion.fades:
            self._measure()
