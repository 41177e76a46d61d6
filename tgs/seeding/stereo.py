"""Depth maps by plane sweep, and their checks against each other.

A depth map is [views, rows, columns] over cells of CELL×CELL pixels, NaN where unknown.
"""

from typing import Any

import torch
from torch import Tensor

from tgs.backend.buffer import Buffer
from tgs.kernels import multiview
from tgs.kernels import stereo as kernels
from tgs.kernels.stereo import CELL
from tgs.seeding.views import Views

TOLERANCE = 0.02  # depths this close, as a ratio, are one surface
MIN_PLANES, MAX_PLANES = 40, 128
STEP_COST, JUMP_COST = 0.1, 1.0
MAX_COSTS = 6_000_000  # cells times planes held at once


def planes_between(views: Views, near: Tensor, far: Tensor) -> Tensor:
    """[views, planes] inverse depths, about a pixel apart as the next camera sees them."""
    span = 1 / near - 1 / far
    count = min(max(round(views.horizon * float(span.median())), MIN_PLANES), MAX_PLANES)
    return 1 / far[:, None] + span[:, None] * torch.linspace(0, 1, count, device=far.device)


def sweep(
    views: Views, images: Tensor, limits: Tensor, planes: Tensor, free_depth: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The depth of each cell, and how much better than usual it matches, from 0 to 1.

    `images` is uint8 [views, H, W, 3], and `planes` [views, planes] evenly spaced inverse
    depths. A cell is tried between its `limits` [views, rows, columns, 2], so not at all if they
    are equal. `free_depth` [views, H, W] is how far each pixel's ray is known to be empty.
    """
    wanted = limits[..., 0] < limits[..., 1]
    max_violations = 0 if free_depth is None else 1 + len(views) // 8
    free_depth = planes[0] if free_depth is None else free_depth.flatten()
    inputs = [*arrays(planes), *match_tables(views, images), *arrays(free_depth)]

    depth = torch.full(wanted.shape, torch.nan, device=images.device)
    margin, last = torch.zeros_like(depth), planes.shape[1] - 1
    batch = max(1, MAX_COSTS // (planes.shape[1] * max(1, int(wanted.sum((1, 2)).max()))))
    for first in range(0, len(views), batch):
        part = slice(first, first + batch)
        cells = wanted[part].nonzero()
        if not len(cells):
            continue
        cells[:, 0] += first
        costs = Buffer.of(planes.new_ones(len(cells), planes.shape[1]))
        lists = arrays(cells.int(), limits[cells.unbind(1)])
        kernels.match_patches(*lists, *inputs, max_violations, costs.array)
        totals, chosen = aggregate(wanted[part], costs), Buffer.empty(len(cells), 3)
        kernels.choose_planes(costs.array, totals.array, chosen.array)
        (plane, cost, usual), view = chosen.read().unbind(1), cells[:, 0]
        inverse = planes[view, 0] + plane * (planes[view, -1] - planes[view, 0]) / last
        depth[cells.unbind(1)] = (1 / inverse).where(cost < 1, torch.nan)
        margin[cells.unbind(1)] = usual - cost
    return depth, margin


def arrays(*tensors: Tensor) -> list[Any]:
    """As a kernel's arguments."""
    return [Buffer.of(each).array for each in tensors]


def match_tables(views: Views, images: Tensor) -> list[Any]:
    """The cameras and uint8 images as `match_patches` reads them, from `to_world` to `colors`."""
    rotated = views.to_world[:, None] @ views.to_pixel[:, :3]
    rotated[:, :, 3] += views.to_pixel[:, 3]
    apart = views.positions[:, None] - views.positions
    pairs = torch.cat([rotated.flatten(2), apart], 2).flatten(0, 1)
    neighbours = views.distances.argsort(dim=1, stable=True).int()
    colors = Buffer.empty(*images.shape[:3], dtype=torch.int32)
    grey = Buffer.empty(len(images), *(2 * (n + 2 * kernels.BORDER) for n in images.shape[1:3]))
    kernels.prepare_images(*arrays(images), grey.array, colors.array)
    return [*arrays(views.to_world.flatten(1), pairs, neighbours), grey.array, colors.array]


def aggregate(wanted: Tensor, costs: Buffer) -> Buffer:
    """Semi-global matching: [n, planes] costs of the wanted cells, summed over four paths."""
    order = wanted.flatten().cumsum(0).view(wanted.shape) - 1
    index = Buffer.of(order.where(wanted, -1).int())
    paths = Buffer.zeros(len(wanted), max(wanted.shape[1:]), 2, costs.shape[1] + 2)
    totals = Buffer.zeros(*costs.shape)
    for side in (0, 0), (0, 1), (1, 0), (1, 1):
        arguments = (*side, STEP_COST, JUMP_COST, paths.array, totals.array)
        kernels.add_paths(index.array, costs.array, *arguments)
    return totals


def at_cells(maps: Tensor) -> Tensor:
    """The pixel at the centre of each cell."""
    return maps[:, CELL // 2 :: CELL, CELL // 2 :: CELL]


def cell_points(views: Views, depth: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
    """The cells that have a depth, as an index, and their [n, 3] points."""
    cells = view, row, column = depth.isfinite().nonzero(as_tuple=True)
    return cells, views.lift(view, (torch.stack([column, row], 1) + 0.5) * CELL, depth[cells])


def count_views(views: Views, points: Tensor, depth: Tensor, slack: float = TOLERANCE) -> Tensor:
    """[2, n]: how many depth maps have a surface at each point, and how many see through it."""
    if not len(points):
        return points.new_zeros((2, 0), dtype=torch.int32)
    counts = Buffer.empty(2, len(points), dtype=torch.int32)
    multiview.count_views(*arrays(points, views.to_pixel, depth.nan_to_num(0)), slack, counts.array)
    return counts.read()


def consistent(views: Views, depth: Tensor, tolerance: float, min_views: int = 2) -> Tensor:
    """`depth` where that many other views agree with it, and fewer see through it than agree."""
    cells, points = cell_points(views, depth)
    agree, through = count_views(views, points, depth, tolerance)
    good = (agree > min(min_views, max(1, len(views) // 3))) & (through < agree)
    return depth.index_put(cells, depth[cells].where(good, torch.nan))


def best_views(views: Views, depth: Tensor, penalty: Tensor, tolerance: Tensor) -> Tensor:
    """For each cell, the view that sees its surface, within `tolerance`, in most detail; or -1.

    `penalty` is added to the logarithm of the size that a view's pixel has on the surface.
    """
    cells, points = cell_points(views, depth)
    best_view = torch.full_like(depth, -1, dtype=torch.long)
    if not len(points):
        return best_view
    rows = torch.cat([points, tolerance[cells][:, None]], 1)
    pixel_size = penalty.exp() / views.focal[:, None, None]
    best = Buffer.empty(len(points), dtype=torch.int32)
    multiview.best_views(*arrays(rows, views.to_pixel, depth.nan_to_num(0), pixel_size), best.array)
    return best_view.index_put(cells, best.read().long())
