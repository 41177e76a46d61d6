"""Starting points for footage with mattes: the shell of what the silhouettes enclose."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgs.data.capture import Track
from tgs.seeding import footage, sampling
from tgs.seeding.seeds import Points
from tgs.seeding.views import Views, grid_size, tensor

IMAGES = 12  # nearest in time; with fewer the hull is loose, with more it loses what moves
AGREEMENT = 0.8  # the share of those images whose mattes must cover a point
CANDIDATES = 60_000


def carve(
    tracks: Sequence[Track], frame: float, count: int, rng: np.random.Generator
) -> Points | None:
    """About `count` points on the visual hull at `frame`. None if the mattes enclose nothing."""
    shots = [(track, index) for track in tracks for index in range(len(track))]
    gaps = np.abs(np.concatenate([track.frames for track in tracks]) - frame)
    order = gaps.argsort(kind="stable")[: max(IMAGES, int((gaps <= 0.5).sum()))]
    shots = [shots[order[index]] for index in footage.evenly(len(order), footage.MAX_VIEWS)]
    cameras = [track.cameras[index] for track, index in shots]
    views = Views(cameras, *grid_size(cameras[0].width, cameras[0].height, 40_000))
    images = tensor(np.stack([footage.read(*shot, views.size) for shot in shots])) / 255

    # Draw candidates along the mattes' own rays, then again around those that survive.
    view, row, column = (images[..., 3] > 0.5).nonzero(as_tuple=True)
    if not len(view) or not views.baseline:
        return None
    pick = tensor(rng.integers(len(view), size=CANDIDATES)).long().clamp(max=len(view) - 1)
    reach = 3 * float(views.distances.max()) + 10 * views.baseline
    depth = reach * tensor(rng.uniform(0.02, 1, CANDIDATES))
    inside = _inside(
        views, images, views.lift(view[pick], torch.stack([column, row], 1)[pick] + 0.5, depth)
    )
    if len(inside) < 2:
        return None
    around = inside[rng.integers(len(inside), size=max(CANDIDATES, 4 * count))]
    inside = _inside(
        views, images, around + 0.1 * inside.std(0) * tensor(rng.normal(size=around.shape))
    )
    return _shell(views, images, inside, frame, count, rng) if len(inside) else None


def _inside(views: Views, images: Tensor, points: Tensor) -> Tensor:
    u, v, z = views.project(points)
    covered = (images[..., 3].take(views.index(u, v, images)) > 0.1) & z.isfinite()
    seen = z.isfinite().sum(0).clamp(min=max(2, 0.75 * len(views)))
    return points[covered.sum(0) >= AGREEMENT * seen]


def _shell(
    views: Views, images: Tensor, points: Tensor, frame: float, count: int, rng: np.random.Generator
) -> Points:
    """The points that some view has in front, in the mean colour that those views give them."""
    u, v, z = views.project(points)
    front = views.depth_of(points, images[:, ::2, ::2, 0])
    seen = images.flatten(0, 2)[views.index(u, v, images)]
    weight = (z < 1.01 * front.take(views.index(u, v, front))) * seen[..., 3]
    shell = weight.sum(0) > 0.5
    colors = (seen[..., :3] * weight[..., None]).sum(0)[shell] / weight.sum(0)[shell, None]
    return sampling.scattered(points[shell], colors, count, rng, frame)
