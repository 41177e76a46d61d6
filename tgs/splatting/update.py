"""The last stage: from the splats' gradients to their Gaussians' parameters."""

from functools import cached_property

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.table import Table
from tgs.kernels.core.launch import Launch
from tgs.kernels.optim import penalties, statistics
from tgs.kernels.optim.adam import BETAS, EPSILON, Betas
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.torch_gaussians import TorchSlicedGaussians


class Update:
    """Given Adam's `moments`, a call takes a step at `rates`. Otherwise it adds to `gradient`.

    Either way it adds to the densification `stats`, by visibility if `weighted`, and to the
    gradient of the group's networks, if it has any. With β₁ = 0, the first moment needs no table.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        group: DeviceGaussians,
        moments: tuple[Table | None, Table] | None = None,
        stats: Table | None = None,
        weighted: bool = True,
        betas: Betas = BETAS,
    ) -> None:
        self._pipeline, self._group = pipeline, group
        self._moments, self._weighted, self._betas = moments, weighted, betas
        self.stats = stats or Table.zeros(group.count, statistics.COLUMNS)
        self.rates = Buffer.zeros(group.columns)
        self._penalties = Buffer.zeros(len(penalties.NAMES))

    def set_penalties(self, **weights: float) -> None:
        """By the names in kernels/optim/penalties.py."""
        self._penalties.write(torch.tensor([weights[name] for name in penalties.NAMES]))

    def unbind(self) -> None:
        """Call this when the pipeline's groups have changed."""
        for name in ("_stepping", "_accumulating"):
            self.__dict__.pop(name, None)

    @cached_property
    def gradient(self) -> Table:
        return Table.zeros(self._group.count, self._group.columns)

    def gradients(self) -> list[torch.Tensor]:
        """Of the rows, then of any networks' weights."""
        group = self._group
        return [self.gradient.read(), *([group.weights_gradient.read()] if group.weights else [])]

    def __call__(self, extra: torch.Tensor | None = None) -> None:
        """`extra` is a further [N, P] gradient, from a loss on the parameters themselves."""
        group = self._group
        if extra is None and not group.is_sliced_in_torch:
            for launch in self._stepping if self._moments else self._accumulating:
                launch()
            return
        steps = named_stats(self.stats.read())["steps"].clone()
        for launch in self._accumulating:
            launch()
        gradient, candidates = self.gradient.read(), None
        if isinstance(group, TorchSlicedGaussians):
            candidates, d_sliced = group.live, self._d_sliced.read()
            gradient.index_add_(0, group.live, group.backward(d_sliced[group.live]))
            self._d_sliced.write(d_sliced.index_fill_(0, group.live, 0))
        if extra is not None:
            gradient, candidates = gradient.add_(extra), None
        if self._moments:
            reached = (
                (gradient if candidates is None else gradient[candidates]).any(1).nonzero()[:, 0]
            )
            index = reached if candidates is None else candidates[reached]
            self._step_in_torch(index, gradient[index], steps[index, None] + 1)
            gradient.index_fill_(0, index, 0)
        self.gradient.write(gradient)

    def _step_in_torch(
        self, index: torch.Tensor, gradient: torch.Tensor, steps: torch.Tensor
    ) -> None:
        """kernels/optim/adam.py's step on these rows, for gradients that the kernel cannot see."""
        assert self._moments
        averages = []
        for table, beta, value in zip(
            self._moments, self._betas, (gradient, gradient**2), strict=True
        ):
            if table:
                value = torch.lerp(value, (stored := table.read())[index], beta)
                table.write(stored.index_copy_(0, index, value))
            averages.append(value / (1 - beta**steps))
        change = self.rates.read() * averages[0] * (averages[1] + EPSILON**2).rsqrt()
        parameters, stats = self._group.parameters, self.stats.read()
        parameters.write(parameters.read().index_add_(0, index, change, alpha=-1))
        named_stats(stats)["steps"][index] = steps[:, 0]
        self.stats.write(stats)
        self._group.refresh()

    @cached_property
    def _stepping(self) -> list[Launch]:
        assert self._moments
        return self._launches(self._betas, *self._moments)

    @cached_property
    def _accumulating(self) -> list[Launch]:
        return self._launches(
            None, self._d_sliced if self._group.is_sliced_in_torch else self.gradient
        )

    @cached_property
    def _d_sliced(self) -> Table:
        assert isinstance(self._group, TorchSlicedGaussians)
        return Table.of(torch.zeros_like(self._group.sliced.read()))

    def _launches(
        self, betas: Betas | None, first: Table | None, second: Table | None = None
    ) -> list[Launch]:
        pipeline, group, launches = self._pipeline, self._group, []
        if not self._weighted:
            arrays = (*group.arrays[:2], pipeline.view.array, pipeline.counters.array)
            launches.append(
                Launch(statistics.count_in_frustum, group.motion, *arrays, self.stats.array)
            )
        tables = (first or Buffer.unused(), second or Buffer.unused(), self.rates, self._penalties)
        launches.append(
            Launch(
                group.update_kernel,
                *(group.motion, group.degree, pipeline.channels, betas),
                *pipeline.arguments_of(group),
                *(pipeline.splat_grads.array, self.stats.array, int(self._weighted)),
                *(each.array for each in tables),
            )
        )
        if group.networks:
            launches += group.networks.backward(
                pipeline.view, pipeline.counters, pipeline.first_slot(group)
            )
        return launches


def named_stats(table: torch.Tensor) -> dict[str, torch.Tensor]:
    """Views of the columns of [N, COLUMNS] statistics."""
    return dict(zip(statistics.Statistics.members, table.unbind(1), strict=True))
