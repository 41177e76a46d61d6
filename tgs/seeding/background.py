"""The static scene: a depth for every cell of every view, matched where possible, else filled."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs.camera import Camera
from tgs.data.decoding.frame_source import resize
from tgs.kernels.stereo import CELL, RADIUS
from tgs.seeding import stereo
from tgs.seeding.frames import StereoRig
from tgs.seeding.stereo import TOLERANCE, at_cells
from tgs.seeding.surface import Surface
from tgs.seeding.views import Views, grid_size, on_device

COARSE_PIXELS = 15_000
ANY_DEPTH = 1e30
MIN_MARGIN = 0.03  # a cell that matches no better than this at its depth has no texture to match

DepthOf = Callable[[Camera], Tensor]
"""[H, W] the z of the background at each of a camera's pixels. 0 or NaN where it is unknown."""


def find_background(rig: StereoRig, given: Tensor) -> Surface:
    """The rig's static background. `given` [n, 3] points stand in where matching fails."""
    views, images = rig.views, on_device(rig.median)
    matched = _match(views, rig.median, rig.depth_limits()[0])
    reliable = stereo.consistent(views, matched, TOLERANCE)
    reliable = reliable.fmax(stereo.consistent(views, matched, TOLERANCE / 2, min_views=1))
    reliable = reliable.where(reliable.isfinite(), views.depth_of(given, reliable))
    return _completed(rig, images, reliable)


def known_background(rig: StereoRig, depth_of: DepthOf) -> Surface:
    """The same, with no matching."""
    views, images = rig.views, on_device(rig.median)
    maps = [at_cells(depth_of(camera)[None]).to(views.focal, copy=True) for camera in views.cameras]
    depth = torch.cat(maps)
    return _completed(rig, images, depth.where((depth > 0) & depth.isfinite(), torch.nan))


def _completed(rig: StereoRig, images: Tensor, reliable: Tensor) -> Surface:
    """A surface from depth maps with gaps."""
    views, unstable, fallback = rig.views, at_cells(rig.unstable), rig.depth_limits()[1]
    # Where the median image is unreliable, drop depths well in front of their neighbours: they
    # are remains of moving objects.
    surroundings = fill(reliable.where(~unstable, torch.nan), fallback)
    is_kept = ~unstable | (reliable > (1 - 3 * TOLERANCE) * surroundings)
    reliable = reliable.where(is_kept, torch.nan)
    depth, is_filled = fill(reliable, fallback), reliable.isnan()

    # A filled depth that other views see through would be a floater.
    agree, through = stereo.count_views(views, stereo.cell_points(views, depth)[1], reliable)
    wanted = at_cells(rig.usable) & ~(is_filled & (through > agree + 1).view(depth.shape))

    penalty = 4.0 * is_filled + 2.0 * unstable
    tolerance = torch.where(is_filled, 5 * TOLERANCE, 1.5 * TOLERANCE)
    best_view = stereo.best_views(views, depth.where(wanted, torch.nan), penalty, tolerance)
    return Surface(views, images, depth, best_view, (-penalty).exp())


def _match(views: Views, images: np.ndarray, near: float) -> Tensor:
    """Sweep all depths on small images, then each view's own range at full size."""
    shape = (len(views), views.height // CELL, views.width // CELL)
    unknown = views.focal.new_full(shape, torch.nan)
    if not views.baseline:
        return unknown
    small = Views(views.cameras, *grid_size(*views.size, COARSE_PIXELS))
    small_images = np.stack([resize(image, small.size) for image in images])
    ones = torch.ones_like(views.focal)
    planes = stereo.planes_between(small, ones * near, ones * max(2 * near, views.horizon))
    coarse = _sweep(small, small_images, planes, ones.new_tensor([0, ANY_DEPTH]))
    coarse = stereo.consistent(small, coarse, 2 * TOLERANCE)
    if not coarse.isfinite().any():
        return unknown
    limits = coarse.flatten(1).nanquantile(ones.new_tensor([0.002, 0.998]), dim=1)
    nearest, farthest = limits.where(limits.isfinite(), limits.nanmedian(1, keepdim=True).values)
    planes = stereo.planes_between(views, nearest / 1.15, farthest * 1.25)
    return _sweep(views, images, planes, _limits_around(coarse, shape[1:]))


def _limits_around(coarse: Tensor, size: tuple[int, ...]) -> Tensor:
    """The span of the coarse depths near each cell, widened. Where there are few, any depth."""
    known = coarse.isfinite()
    lowest = -_dilate(-coarse.where(known, torch.inf), 5)
    highest = _dilate(coarse.where(known, 0), 5)
    is_dense = functional.avg_pool2d(known.float(), 3, 1, 1, count_include_pad=False) > 0.6
    limits = (lowest / 1.1).where(is_dense, 0), (highest * 1.1).where(is_dense, ANY_DEPTH)
    return functional.interpolate(torch.stack(limits, 1), size, mode="nearest-exact").movedim(1, 3)


def _sweep(views: Views, images: np.ndarray, planes: Tensor, limits: Tensor) -> Tensor:
    # A uniform patch, such as a burnt-out window, would match wherever most views can see it.
    patch = np.ones((2 * RADIUS + 1,) * 2, np.uint8)
    spans = np.stack([cv2.morphologyEx(image, cv2.MORPH_GRADIENT, patch) for image in images])
    is_varied = at_cells(on_device(spans)).amax(3, keepdim=True) > 0
    depth, margin = stereo.sweep(views, on_device(images), limits * is_varied, planes)
    return depth.where(margin > MIN_MARGIN, torch.nan)


def _dilate(maps: Tensor, size: int) -> Tensor:
    """The largest value in each square of that size."""
    return functional.max_pool2d(maps, size, 1, size // 2)


def fill(depth: Tensor, fallback: float) -> Tensor:
    """Close the gaps smoothly, in inverse depth, which is linear across a plane."""
    return 1 / _harmonic_fill(1 / depth[:, None], 1 / fallback)[:, 0]


def _harmonic_fill(values: Tensor, fallback: float) -> Tensor:
    """Replace NaN by the harmonic function of the other values, solved from coarse to fine."""
    known = values.isfinite()
    if values.shape[2:] == (1, 1):
        return values.where(known, values.nanmedian().nan_to_num(fallback))
    sums, counts = (
        functional.avg_pool2d(part, 2, ceil_mode=True)
        for part in (values.nan_to_num(0), known.float())
    )
    guess = functional.interpolate(_harmonic_fill(sums / counts, fallback), values.shape[2:])
    for _ in range(8):
        padded = functional.pad(values.where(known, guess), (1, 1, 1, 1), mode="replicate")
        guess = functional.avg_pool2d(padded, 3, stride=1)
    return values.where(known, guess)
