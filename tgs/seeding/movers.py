"""What moves at one moment: stereo inside the motion masks, carved by them, with velocities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs.data.capture import Track
from tgs.kernels.stereo import CELL
from tgs.seeding import flow, footage, masks, stereo
from tgs.seeding.sampling import Surface
from tgs.seeding.seeds import Points
from tgs.seeding.views import Views, tensor

TOLERANCE = 0.02  # depths this close, as a ratio, are one surface
IN_FRONT = 0.93  # of the background's depth; beyond it may lie shadows, and what stands on it
BEHIND = 1.08  # how far a mover may be, since the background's depth is not exact

Refiner = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From an image and its motion mask, to a better mask."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Fixed cameras, and what is known of the empty scene."""

    tracks: Sequence[Track]
    views: Views
    empty: np.ndarray  # [views, H, W, 3] uint8
    busy: Tensor  # [views, H, W] bool
    usable: Tensor  # [views, H, W] bool
    depth: Tensor  # [views, H, W]
    planes: Tensor  # [views, planes]
    fps: float
    refine: Refiner | None


def find_movers(stage: Stage, centre: float, stride: float, most: int) -> Points:
    """Points on what moves at frame `centre`: `stride` pixels apart, or about `most` if fewer."""
    views = stage.views
    observed = footage.parallel(lambda view: _observe(stage, view, centre), range(len(views)))
    images, changed, flows, seconds = (tensor(np.stack(x)) for x in zip(*observed, strict=True))
    images /= 255
    possible = changed.bool() | stage.busy
    clear = (IN_FRONT * stage.depth).where(stage.usable & ~_grown(possible), 0)
    far = at_cells(BEHIND * stage.depth * (possible & stage.usable))
    limits = torch.stack([torch.zeros_like(far), far], 3)
    depth, _ = stereo.sweep(views, images, limits, stage.planes, clear)

    # A busy pixel that shows the empty scene just now is no mover.
    in_front = depth < IN_FRONT * at_cells(stage.depth)
    depth = depth.where(in_front | at_cells(changed).bool(), torch.nan)
    depth = stereo.confirmed(views, depth, TOLERANCE)
    ones = torch.ones_like(depth)
    owner = stereo.owners(views, depth, ones, 1.5 * TOLERANCE * ones)
    surface = Surface(views, images, depth, owner, ones)
    points = surface.sample(max(stride, surface.stride_for(most)), centre)
    velocities = flow.lift_flow(views, tensor(points.positions), depth, flows, seconds)
    return replace(points, velocities=velocities.cpu().numpy())


def _observe(stage: Stage, view: int, centre: float) -> tuple[np.ndarray, ...]:
    """A view's image, its motion mask, its flow to the next frame, and the seconds to that."""
    track, empty = stage.tracks[view], stage.empty[view]
    now = footage.nearest(track, centre)
    then = now + 1 if now + 1 < len(track) else max(now - 1, 0)
    image, other = (footage.read(track, i, stage.views.size)[..., :3] for i in (now, then))
    mask = masks.motion_mask(image, empty)
    if stage.refine:
        mask = stage.refine(image, mask)
    seconds = np.array((track.frames[then] - track.frames[now]) / stage.fps)
    return image, mask, flow.cell_flow(image, other, empty, mask), seconds


def at_cells(maps: Tensor) -> Tensor:
    """The pixel at the centre of each cell."""
    return maps[:, CELL // 2 :: CELL, CELL // 2 :: CELL]


def _grown(mask: Tensor) -> Tensor:
    """By one pixel, for errors of calibration."""
    padded = functional.pad(mask, (1, 1, 1, 1))
    tall = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return tall[..., :-2] | tall[..., 1:-1] | tall[..., 2:]
