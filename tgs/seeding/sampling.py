"""From the cells of depth maps to evenly spread points."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from tgs.kernels.stereo import CELL
from tgs.seeding.seeds import Points
from tgs.seeding.views import Views


def make_points(
    positions: Tensor,
    colors: Tensor,
    spacing: Tensor,
    frame: float = 0,
    moves: Tensor | None = None,
) -> Points:
    velocities = torch.zeros_like(positions) if moves is None else moves
    columns = positions, colors, spacing, torch.full_like(spacing, frame), velocities
    return Points(*(column.cpu().numpy() for column in columns))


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


def stride_for(keep: Tensor, count: float) -> float:
    """The distance in pixels between samples that puts `count` of them on the kept cells."""
    return CELL * (max(int(keep.sum()), 1) / max(count, 1)) ** 0.5


def sample(
    views: Views,
    images: Tensor,
    depth: Tensor,
    keep: Tensor,
    stride: float,
    frame: float = 0,
    velocities: Tensor | None = None,
) -> Points:
    """Points `stride` pixels apart on the kept cells. `velocities` is [views, rows, columns, 3]."""
    u, v = (
        (torch.arange(count, device=keep.device) + 0.5) * (length / count)
        for length in views.size
        for count in [max(1, round(length / stride))]
    )
    rows, columns = (v / CELL).long(), (u / CELL).long()
    view, i, j = keep[:, rows][:, :, columns].nonzero(as_tuple=True)
    cells = view, rows[i], columns[j]
    # Follow slanted surfaces between the cells' centres, but do not bridge an edge.
    smooth = functional.interpolate(depth[None], (len(v), len(u)), mode="bilinear")[0, view, i, j]
    z = smooth.where((smooth / depth[cells] - 1).abs() < 0.02, depth[cells])
    positions = views.lift(view, torch.stack([u[j], v[i]], 1), z)
    colors, spacing = images[view, v[i].long(), u[j].long()], stride * z / views.focal[view]
    moves = None if velocities is None else velocities[cells]
    return make_points(positions, colors, spacing, frame, moves)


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
