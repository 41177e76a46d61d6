"""Points on moving objects: stereo inside the motion masks, and velocities from optical flow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs.backend.buffer import Buffer
from tgs.data.decoding.parallel import map_parallel
from tgs.kernels import multiview
from tgs.kernels.stereo import CELL
from tgs.seeding import frames, segment, stereo
from tgs.seeding.frames import StereoRig, resized
from tgs.seeding.points import Points
from tgs.seeding.stereo import TOLERANCE, at_cells
from tgs.seeding.surface import Surface
from tgs.seeding.views import Views, on_device, tensor

IN_FRONT = 0.93  # of the background's depth; beyond it may lie shadows, and what stands on it
BEHIND = 1.08  # the farthest depth tried, since the background's depth is not exact


class MotionSeeder:
    def __init__(
        self, rig: StereoRig, background: Tensor, fps: float, segmenter: segment.Segmenter | None
    ) -> None:
        """`background` holds the depth maps of the rig's static background."""
        self.rig, self.fps, self.segmenter = rig, fps, segmenter
        self.background = resized(background, rig.views.size)
        near = (background.amin((1, 2)) / 4).clamp(min=rig.depth_limits()[0])
        far = BEHIND * background.amax((1, 2)).maximum(near)
        self.planes = stereo.planes_between(rig.views, near, far)

    def find(self, centre: float, stride: float, max_count: int) -> Points:
        """Points at frame `centre`: `stride` pixels apart, but about `max_count` at most."""
        views = self.rig.views
        observed = map_parallel(lambda view: self._observe(view, centre), range(len(views)))
        pixels, changed, flows, seconds = (np.stack(part) for part in zip(*observed, strict=True))
        if self.segmenter:
            for view, image in enumerate(pixels):
                changed[view] = segment.complete(changed[view], image, self.segmenter)
        images = on_device(pixels)
        depth = self._depth(images, on_device(changed))

        ones = torch.ones_like(depth)
        best_view = stereo.best_views(views, depth, ones, 1.5 * TOLERANCE * ones)
        surface = Surface(views, images, depth, best_view, ones)
        points = surface.sample(max(stride, surface.stride_for(max_count)), centre)
        positions = tensor(points.positions)
        velocities = lift_flow(views, positions, depth, tensor(flows), tensor(seconds))
        return replace(points, velocities=velocities.cpu().numpy())

    def _observe(self, view: int, centre: float) -> tuple[np.ndarray, ...]:
        """A view's image, its motion mask, its flow to the next frame, and the seconds to that."""
        sequence, median = self.rig.sequences[view], self.rig.median[view]
        index = sequence.nearest(centre)
        other = index + 1 if index + 1 < len(sequence) else index - 1
        images = [frames.read(sequence, i, self.rig.views.size)[..., :3] for i in (index, other)]
        changed = [frames.motion_mask(image, median) for image in images]
        seconds = np.array((sequence.frames[other] - sequence.frames[index]) / self.fps)
        return images[0], changed[0], cell_flow(images, changed), seconds

    def _depth(self, images: Tensor, changed: Tensor) -> Tensor:
        """Depth maps of the moving objects alone."""
        rig, background = self.rig, self.background
        # Masks are dilated, so that calibration errors do not carve an object away.
        shows_background = rig.usable & ~_dilate_mask(changed | rig.unstable)
        free_depth = (IN_FRONT * background).where(shows_background, 0)
        # An unchanged cell beside a moving object would match at its depth, and give it a halo.
        wanted = at_cells(changed) | (at_cells(rig.unstable) & ~_dilate_mask(at_cells(changed)))
        far = BEHIND * at_cells(background) * (wanted & at_cells(rig.usable))
        limits = torch.stack([torch.zeros_like(far), far], 3)
        depth, _ = stereo.sweep(rig.views, images, limits, self.planes, free_depth)
        # An unstable pixel may show the static background in this frame.
        is_moving = at_cells(changed) | (depth < IN_FRONT * at_cells(background))
        return stereo.consistent(rig.views, depth.where(is_moving, torch.nan), TOLERANCE)


def _dilate_mask(mask: Tensor) -> Tensor:
    """By one step in each of the eight directions."""
    padded = functional.pad(mask, (1, 1, 1, 1))
    tall = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return tall[..., :-2] | tall[..., 1:-1] | tall[..., 2:]


def cell_flow(images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, columns, 2] pixels moved from the first of two images to the second.

    All but the masks is blacked out, or the background would pin down small, fast things.
    """
    solver: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    solver.setVariationalRefinementIterations(0)
    before, after = (
        cv2.convertScaleAbs(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), alpha=0.75, beta=64) * mask
        for image, mask in zip(images, masks, strict=True)
    )
    return solver.calc(before, after, None)[CELL // 2 :: CELL, CELL // 2 :: CELL]


def lift_flow(views: Views, points: Tensor, depth: Tensor, flow: Tensor, seconds: Tensor) -> Tensor:
    """[n, 3] velocities that put each point on its moved pixel's ray in every view that sees it.

    `flow` [views, rows, columns, 2] took `seconds` [views], negative if it runs backwards.
    """
    if not len(points):
        return points
    maps = depth.nan_to_num(0), flow, torch.stack([seconds, views.focal], 1)
    inputs = stereo.arrays(points, views.to_pixel, views.to_world, *maps)
    velocities = Buffer.empty(len(points), 3)
    multiview.lift_flow(*inputs, 2 * TOLERANCE, velocities.array)
    return velocities.read()
