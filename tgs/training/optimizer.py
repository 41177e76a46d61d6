"""Adam on one group of Gaussians: its state as torch tensors, and bound to the kernels."""

from dataclasses import dataclass

import torch

from tgs.backend.buffer import Buffer
from tgs.backend.table import Table, laid_out, stored, take_rows
from tgs.config.schema import Recipe
from tgs.kernels.core.launch import Launch
from tgs.kernels.optim import statistics
from tgs.kernels.optim.adam import EPSILON
from tgs.kernels.optim.clamp import clamp_columns
from tgs.kernels.slices import network
from tgs.methods.gaussians import Gaussians, Limits
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.update import Update, named_stats

_LARGEST = torch.finfo(torch.float32).max


@dataclass(eq=False)
class GroupState:
    """A group in training. The tables have a row for each Gaussian."""

    group: Gaussians
    exp_avg: torch.Tensor
    """It has no columns if the optimizer keeps no first moment."""
    exp_avg_sq: torch.Tensor
    stats_table: torch.Tensor
    weights_moments: torch.Tensor | None
    """Adam's state for the group's networks, if it has any."""

    @staticmethod
    def of(group: Gaussians, recipe: Recipe) -> "GroupState":
        rows, weights = group.rows.detach(), group.weights
        has_momentum = recipe.betas[0] > 0 or recipe.optimizer == "torch"
        return GroupState(
            group,
            torch.zeros_like(rows if has_momentum else rows[:, :0]),
            torch.zeros_like(rows),
            laid_out(torch.zeros(len(group), statistics.COLUMNS)),
            None if weights is None else torch.zeros(len(network.ADAM_WORDS), len(weights)),
        )

    @property
    def stats(self) -> dict[str, torch.Tensor]:
        """What densification needs, by the names in kernels/optim/statistics.py."""
        return named_stats(self.stats_table)

    def keep(self, index: torch.Tensor) -> None:
        """Keep these rows, in this order. One table at a time, to spare memory."""
        self.group = self.group.take(index)
        self.exp_avg = take_rows(self.exp_avg, index)
        self.exp_avg_sq = take_rows(self.exp_avg_sq, index)
        self.stats_table = take_rows(self.stats_table, index)

    def reset(self, index: torch.Tensor) -> None:
        """Make these rows new to the optimizer."""
        for table in (self.exp_avg, self.exp_avg_sq, self.stats_table):
            table[index] = 0


class Optimizer:
    """`fused` steps inside the backward kernel, and only the Gaussians that reached a pixel.

    `torch` adds up their gradients, and then `torch.optim.Adam` steps all of them.
    """

    def __init__(
        self, state: GroupState, group: DeviceGaussians, pipeline: Pipeline, recipe: Recipe
    ) -> None:
        self._state, self.device_group, self._weights_rate = state, group, 0.0
        self._dense = _DenseAdam(state, recipe) if recipe.optimizer == "torch" else None
        self._moments = None
        if not self._dense:
            exp_avg = Table.of(state.exp_avg) if recipe.betas[0] else None
            self._moments = (exp_avg, Table.of(state.exp_avg_sq))
        stats = Table.of(state.stats_table)
        self.update = Update(
            pipeline, group, self._moments, stats, recipe.densify.vad, recipe.betas
        )
        if group.weights and state.weights_moments is not None:
            self._weights_moments = Buffer.of(state.weights_moments)
            buffers = (
                group.weights,
                group.weights_gradient,
                self._weights_moments,
                pipeline.counters,
            )
            self._step_weights = Launch(network.take_step, *(buffer.array for buffer in buffers))

    @property
    def group(self) -> Gaussians:
        """For its kind and shape. `state()` has its present values."""
        return self._state.group

    def set_rates(self, rates: torch.Tensor, weights_rate: float) -> None:
        """For each column of the rows, and for the networks."""
        self.update.rates.write(rates)
        self._weights_rate = weights_rate

    def backward(
        self, d_rows: torch.Tensor | None = None, d_weights: torch.Tensor | None = None
    ) -> None:
        """From the splats' gradients, and any that a loss gave the parameters directly."""
        self.update(d_rows)
        if d_weights is not None:
            gradient = self.device_group.weights_gradient
            gradient.write(gradient.read() + d_weights)

    def step(self, number: int) -> None:
        """End a step. They count from 0."""
        if self._dense:
            self._dense.step(self.device_group, self.update, number)
        if self.device_group.weights:
            self._step_weights(self._weights_rate)

    def clamp(self, limits: Limits) -> None:
        """Put these fields back within their ranges, on the device."""
        launch = Launch(clamp_columns, self.device_group.parameters.array)
        for name, (low, high) in limits.items():
            columns = self.group.columns[name]
            launch(columns.start, columns.stop, max(low, -_LARGEST), min(high, _LARGEST))
        if limits:
            self.device_group.refresh()

    def state(self) -> GroupState:
        """As it stands. On Vulkan and Metal, this copies every table from the device."""
        state = self._state
        state.group.rows = self.device_group.parameters.read()
        state.stats_table = self.update.stats.read()
        if self._moments:
            exp_avg, exp_avg_sq = self._moments
            state.exp_avg = exp_avg.read() if exp_avg else state.exp_avg
            state.exp_avg_sq = exp_avg_sq.read()
        if self.device_group.weights:
            state.group.weights = self.device_group.weights.read()
            state.weights_moments = self._weights_moments.read()
        return state


class _DenseAdam:
    """It steps a table of zeros at a rate of 1, because the real rates differ by column."""

    def __init__(self, state: GroupState, recipe: Recipe) -> None:
        self._change = torch.zeros_like(stored(state.exp_avg_sq))
        self._adam = torch.optim.Adam([self._change], 1.0, recipe.betas, EPSILON, fused=True)
        self._count = self._change.new_zeros(())
        moments = {"exp_avg": stored(state.exp_avg), "exp_avg_sq": stored(state.exp_avg_sq)}
        self._adam.state[self._change] = {"step": self._count, **moments}

    def step(self, group: DeviceGaussians, update: Update, number: int) -> None:
        self._count.fill_(number)
        self._change.grad = update.gradient.buffer.read()
        self._adam.step()
        group.parameters.write(
            group.parameters.read().addcmul_(stored(self._change), update.rates.read())
        )
        self._change.zero_()
        update.gradient.buffer.clear()
        group.refresh()
