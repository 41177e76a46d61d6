"""Depth maps by plane sweep, and their checks against each other.

A depth map is [views, rows, columns] over cells of CELL×CELL pixels, NaN where unknown.
"""

import torch
from torch import Tensor

from tgs.kernels import stereo as kernels
from tgs.kernels.stereo import CELL
from tgs.seeding.views import Views
from tgs.splatting.buffer import Buffer

MIN_PLANES, MAX_PLANES = 40, 128
STEP_COST, JUMP_COST = 0.1, 1.0
MAX_COSTS = 24_000_000  # cells times planes held at once
MAX_PAIRS = 2_000_000  # points times views held at once


def planes_between(views: Views, near: Tensor, far: Tensor) -> Tensor:
    """[views, planes] inverse depths, about a pixel apart as the next camera sees them."""
    span = 1 / near - 1 / far
    count = min(max(round(views.horizon * float(span.median())), MIN_PLANES), MAX_PLANES)
    return 1 / far[:, None] + span[:, None] * torch.linspace(0, 1, count, device=far.device)


def sweep(
    views: Views, images: Tensor, wanted: Tensor, planes: Tensor, clear: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The depth of the `wanted` cells, and how much better than usual it matches, from 0 to 1.

    `images` is [views, H, W, 3] in [0, 1], and `planes` [views, planes] evenly spaced inverse
    depths. `clear` [views, H, W] is the depth up to which each pixel's ray is known to be empty.
    """
    grey = images @ images.new_tensor([0.3, 0.5, 0.2])
    neighbours = views.distances.argsort(dim=1, stable=True).int()
    tables = [planes, views.to_pixel, views.to_world, neighbours, grey, images]
    inputs = [Buffer.of(table).array for table in [*tables, grey if clear is None else clear]]
    max_objections = -1 if clear is None else 1 + len(views) // 8

    depth = torch.full(wanted.shape, torch.nan, device=images.device)
    margin = torch.zeros_like(depth)
    batch = max(1, MAX_COSTS // (planes.shape[1] * max(1, int(wanted.sum((1, 2)).max()))))
    for first in range(0, len(views), batch):
        part = slice(first, first + batch)
        cells = wanted[part].nonzero()
        if not len(cells):
            continue
        cells[:, 0] += first
        costs = Buffer.zeros(len(cells), planes.shape[1])
        kernels.match_patches(Buffer.of(cells.int()).array, *inputs, max_objections, costs.array)
        totals = aggregate(wanted[part], costs)
        best, offset = _minimum(totals)
        view, raw = cells[:, 0], costs.read()
        inverse = planes[view, best] + offset * (planes[view, 1] - planes[view, 0])
        depth[cells.unbind(1)] = 1 / inverse
        margin[cells.unbind(1)] = raw.mean(1) - raw.gather(1, best[:, None])[:, 0]
    return depth, margin


def aggregate(wanted: Tensor, costs: Buffer) -> Tensor:
    """Semi-global matching: [n, planes] costs of the wanted cells, summed over four paths."""
    order = wanted.flatten().cumsum(0).view(wanted.shape) - 1
    index = Buffer.of(order.where(wanted, -1).int())
    paths, totals = Buffer.zeros(*costs.shape), Buffer.zeros(*costs.shape)
    for side in (0, 0), (0, 1), (1, 0), (1, 1):
        arguments = (*side, STEP_COST, JUMP_COST, paths.array, totals.array)
        kernels.add_paths(index.array, costs.array, *arguments)
    return totals.read()


def _minimum(totals: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's best plane, and the offset from it of a parabola's lowest point."""
    lowest, best = totals.min(1)
    around = (best[:, None] + best.new_tensor([-1, 1])).clamp(0, totals.shape[1] - 1)
    before, after = (totals.gather(1, around) - lowest[:, None]).unbind(1)
    offset = 0.5 * (before - after) / (before + after + 1e-6)
    return best, offset * ((best > 0) & (best < totals.shape[1] - 1))


def cell_points(views: Views, depth: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
    """The cells that have a depth, as an index, and their [n, 3] points."""
    cells = view, row, column = depth.isfinite().nonzero(as_tuple=True)
    return cells, views.lift(view, (torch.stack([column, row], 1) + 0.5) * CELL, depth[cells])


def depth_ratios(views: Views, points: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """[views, n]: each point's depth over that of the cell it falls in, and that cell's index."""
    u, v, z = views.project(points)
    index = views.index(u, v, depth)
    return z / depth.take(index), index


def votes(views: Views, points: Tensor, depth: Tensor, tolerance: float) -> Tensor:
    """[2, n]: how many depth maps have a surface at each point, and how many see through it."""
    counts = []
    for chunk in points.split(MAX_PAIRS // len(views)):
        ratio, _ = depth_ratios(views, chunk, depth)
        agree, through = (ratio - 1).abs() < tolerance, ratio < 1 - 3 * tolerance
        counts.append(torch.stack([agree.sum(0), through.sum(0)]))
    return torch.cat(counts, 1)


def confirmed(views: Views, depth: Tensor, tolerance: float, witnesses: int = 2) -> Tensor:
    """`depth` where that many other views agree with it, and fewer see through it than agree."""
    cells, points = cell_points(views, depth)
    agree, through = votes(views, points, depth, tolerance)
    good = (agree > min(witnesses, max(1, len(views) // 3))) & (through < agree)
    return depth.index_put(cells, depth[cells].where(good, torch.nan))


def owned(views: Views, depth: Tensor, rank: Tensor, tolerance: Tensor) -> Tensor:
    """The cells for which no other view has the same surface, within `tolerance`, at a lower
    `rank`. Together they cover each surface once."""
    cells, points = cell_points(views, depth)
    size, keep = MAX_PAIRS // len(views), []
    for chunk, mine, slack in zip(
        points.split(size), rank[cells].split(size), tolerance[cells].split(size), strict=True
    ):
        ratio, index = depth_ratios(views, chunk, depth)
        keep.append(~(((ratio - 1).abs() < slack) & (rank.take(index) < mine)).any(0))
    return torch.zeros_like(depth, dtype=torch.bool).index_put(cells, torch.cat(keep))
