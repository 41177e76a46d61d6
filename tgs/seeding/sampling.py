"""From the cells of depth maps to evenly spread points."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from tgs.kernels.stereo import CELL
from tgs.seeding.seeds import Points
from tgs.seeding.views import Views

LAYER = 0.25  # in the logarithm of depth
OVERLAP = 1.5  # points for each sample that its own view keeps, roughly


def make_points(positions: Tensor, colors: Tensor, spacing: Tensor, frame: float = 0) -> Points:
    """Points at rest."""
    frames, velocities = torch.full_like(spacing, frame), torch.zeros_like(positions)
    columns = positions, colors, spacing, frames, velocities
    return Points(*(column.contiguous().cpu().numpy() for column in columns))


def join(parts: Sequence[Points]) -> Points:
    parts = [make_points(torch.zeros(0, 3), torch.zeros(0, 3), torch.zeros(0)), *parts]
    names = [field.name for field in fields(Points)]
    return Points(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def thin(points: Points, most: int, rng: np.random.Generator) -> Points:
    """At most that many of the points, with their spacing grown to match."""
    if len(points) <= most:
        return points
    chosen = np.sort(rng.choice(len(points), most, replace=False))
    columns = {field.name: getattr(points, field.name)[chosen] for field in fields(Points)}
    columns["spacing"] *= (len(points) / max(most, 1)) ** 0.5
    return Points(**columns)


@dataclass(frozen=True, eq=False)
class Surface:
    """Depth maps of one moment, and what else is known of each cell."""

    views: Views
    images: Tensor  # [views, H, W, 3]
    depth: Tensor  # [views, rows, columns]
    owner: Tensor  # the view that sees each cell's surface best, or -1 to leave the cell out
    weight: Tensor  # how far each cell is trusted

    def stride_for(self, count: float) -> float:
        """The distance in pixels between samples that gives about that many points."""
        own = self.owner == torch.arange(len(self.views), device=self.owner.device)[:, None, None]
        return CELL * (OVERLAP * max(int(own.sum()), 1) / max(count, 1)) ** 0.5

    def sample(self, stride: float, frame: float = 0) -> Points:
        """Points `stride` pixels apart in their owners' images: each the mean over all views."""
        views = self.views
        cells, positions, colors = self._lattice(stride)
        owner = self.owner[cells]
        pixels, z = views.project_into(owner, positions)
        layer = (z.log() / LAYER).floor()  # keeps the two sides of an edge apart
        digits = torch.cat([owner[:, None], pixels / stride, layer[:, None]], 1).long() % 2**15
        keys = (digits << digits.new_tensor([45, 15, 30, 0])).sum(1)
        bins, bin_of = keys.unique(return_inverse=True)

        spacing, weight = (stride * z / views.focal[owner])[:, None], self.weight[cells][:, None]
        terms = weight * torch.cat([positions, colors, spacing, torch.ones_like(weight)], 1)
        sums = terms.new_zeros(len(bins), terms.shape[1]).index_add_(0, bin_of, terms)
        positions, colors, spacing = (sums[:, :-1] / sums[:, -1:]).split(3, 1)
        return make_points(positions, colors.clamp(0, 1), spacing[:, 0], frame)

    def _lattice(self, stride: float) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """The cells, points and colours at every `stride` pixels of every view."""
        counts = [max(1, round(length / stride)) for length in self.views.size]
        u, v = (
            (torch.arange(count, device=self.depth.device) + 0.5) * (length / count)
            for length, count in zip(self.views.size, counts, strict=True)
        )
        rows, columns = (v / CELL).long(), (u / CELL).long()
        view, i, j = (self.owner >= 0)[:, rows][:, :, columns].nonzero(as_tuple=True)
        cells = view, rows[i], columns[j]
        # Follow slanted surfaces between the cells' centres, but do not bridge an edge.
        smooth = functional.interpolate(self.depth[None], counts[::-1], mode="bilinear")[0]
        z, z_cell = smooth[view, i, j], self.depth[cells]
        z = z.where((z / z_cell - 1).abs() < 0.02, z_cell)
        positions = self.views.lift(view, torch.stack([u[j], v[i]], 1), z)
        return cells, positions, self.images[view, v[i].long(), u[j].long()]


def scattered(
    positions: Tensor, colors: Tensor, most: int, rng: np.random.Generator, frame: float = 0
) -> Points:
    """At most that many of some loose points, with their spacing measured."""
    points = thin(make_points(positions, colors, positions[:, 0], frame), most, rng)
    if len(points) < 4:
        return join([])
    distances, _ = KDTree(points.positions).query(points.positions, 4)
    spacing = distances[:, 1:].mean(1)
    usual = max(float(np.median(spacing)), 1e-6)
    return replace(points, spacing=spacing.clip(usual / 4, usual * 4).astype(np.float32))
