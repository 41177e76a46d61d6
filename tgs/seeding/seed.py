"""Starting points from the training cameras alone. docs/seeding.md describes the method."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs import console
from tgs.data.capture import Capture, Track
from tgs.errors import TgsError
from tgs.seeding import footage, masks, mattes, sampling, stereo
from tgs.seeding.background import TOLERANCE, find_background
from tgs.seeding.movers import Stage, at_cells, find_movers
from tgs.seeding.options import SeedOptions
from tgs.seeding.seeds import Points, Seeds
from tgs.seeding.views import Views, grid_size, tensor

BASE_PIXELS, BASE_POINTS = 320 * 240, 32_000  # static points grow as pixels^0.75 from here
MAX_PIXELS = 400_000  # of the images that are matched


def seed_capture(
    capture: Capture, centres: Sequence[float], options: SeedOptions, seed: int
) -> Seeds:
    """The background once, and what moves at each of `centres`, which are frame numbers."""
    if not 0 < options.density <= 100:
        raise TgsError(f"--seeding.density must be above 0 and at most 100, not {options.density}")
    if options.max_points < 100:
        raise TgsError(f"--seeding.max-points must be at least 100, not {options.max_points}")
    rng = np.random.default_rng(seed)
    centres = centres if capture.frame_count > 1 else []
    largest = max((track.cameras[0] for track in capture.train), key=lambda c: c.width * c.height)
    pixels = largest.width * largest.height
    count = options.density * BASE_POINTS * (pixels / BASE_PIXELS) ** 0.75
    count = round(min(max(count, 100), options.max_points * (0.6 if len(centres) else 1)))
    if capture.alpha == "matte" and (seeds := _from_mattes(capture, centres, count, rng)):
        return seeds
    size = grid_size(largest.width, largest.height, min((pixels * BASE_PIXELS) ** 0.5, MAX_PIXELS))
    return _from_stereo(capture, centres, options, size, count, rng)


def _from_mattes(
    capture: Capture, centres: Sequence[float], count: int, rng: np.random.Generator
) -> Seeds | None:
    """Mattes cut out a subject, which has no background: in a video, all of it may move."""
    each = min(count // 4, count // max(len(centres), 1))
    hulls = [mattes.carve(capture.train, frame, each, rng) for frame in [*centres] or [0]]
    points, none = sampling.join([hull for hull in hulls if hull]), sampling.join([])
    if not points:
        return None
    return Seeds(none, points) if len(centres) else Seeds(points, none)


def _from_stereo(
    capture: Capture,
    centres: Sequence[float],
    options: SeedOptions,
    size: tuple[int, int],
    count: int,
    rng: np.random.Generator,
) -> Seeds:
    tracks = footage.viewpoints(capture.train)
    views = Views([track.cameras[0] for track in tracks], *size)
    scenes = footage.parallel(lambda track: masks.empty_scene(track, size), tracks)
    empty, busy_pixels = (np.stack(column) for column in zip(*scenes, strict=True))
    busy = tensor(busy_pixels).bool()
    usable = tensor(empty[..., 3]) > 127 if empty.shape[3] == 4 else torch.ones_like(busy)
    usable |= ~usable.any()
    images = tensor(empty[..., :3]) / 255
    given = tensor(np.zeros((0, 6)) if capture.points is None else capture.points)
    given = given[given.isfinite().all(1)][
        footage.evenly(int(given.isfinite().all(1).sum()), count // 4)
    ]

    near, fallback = _depth_limits(tracks, views)
    background = find_background(views, images, at_cells(busy), near, given[:, :3], fallback)
    _, through = stereo.votes(views, given[:, :3], background.depth, TOLERANCE)
    extra = sampling.scattered(*given[through <= 1].split(3, 1), count, rng)
    background = replace(background, owner=background.owner.where(at_cells(usable), -1))
    stride = background.stride_for(count - len(extra))
    stride *= (len(background.sample(stride)) / (count - len(extra))) ** 0.5
    static = sampling.join([background.sample(stride), extra])
    static = sampling.thin(static, round(min(1.2 * count, options.max_points)), rng)

    each = (options.max_points - len(static)) // max(len(centres), 1)
    if not len(centres) or not views.baseline or min(len(track) for track in tracks) < 2:
        # No two cameras watch the motion, so it could be anywhere.
        each = min(each, count // max(len(centres), 8))
        return Seeds(
            static, sampling.join([_at(sampling.thin(static, each, rng), c) for c in centres])
        )

    small = views.shrunk(BASE_PIXELS)
    depth = _resized(background.depth, small)
    nearest = (depth.amin((1, 2)) / 4).clamp(min=near)
    stage = Stage(
        tracks,
        small,
        np.stack([cv2.resize(x[..., :3], small.size, interpolation=cv2.INTER_AREA) for x in empty]),
        _resized(busy, small),
        _resized(usable, small),
        depth,
        stereo.planes_between(small, nearest, 1.1 * depth.amax((1, 2)).maximum(nearest)),
        capture.fps,
        None,
    )
    stride *= small.width / views.width
    moving = [
        sampling.thin(find_movers(stage, centre, stride, each), each, rng)
        for centre in console.track(centres, "Seeding")
    ]
    return Seeds(static, sampling.join(moving))


def _depth_limits(tracks: Sequence[Track], views: Views) -> tuple[float, float]:
    """The nearest depth to search, and the depth to use where nothing at all is matched."""
    stated = [track.depth_range for track in tracks if track.depth_range]
    if stated:
        nears, fars = np.array(stated).T
        return max(0.8 * nears.min(), 0.3 * views.baseline), float(np.median(nears + fars) / 2)
    return 0.7 * views.baseline, max(float(views.distances.max()), 10 * views.baseline) or 1.0


def _resized(maps: Tensor, views: Views) -> Tensor:
    size = views.height, views.width
    return functional.interpolate(maps[None].float(), size, mode="nearest-exact")[0].to(maps.dtype)


def _at(points: Points, frame: float) -> Points:
    return replace(points, frames=np.full(len(points), frame, np.float32))
