"""Starting points from the training cameras alone. docs/seeding.md describes the method."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tgs import console
from tgs.config.seeding import SeedOptions
from tgs.data.capture import Capture, evenly
from tgs.errors import TgsError
from tgs.seeding import points, segment, stereo, visual_hull
from tgs.seeding.background import DepthOf, find_background, known_background
from tgs.seeding.frames import StereoRig
from tgs.seeding.moving import MotionSeeder
from tgs.seeding.points import Points, Seeds
from tgs.seeding.surface import Surface
from tgs.seeding.views import grid_size, tensor

BASE_PIXELS, BASE_POINTS = 320 * 240, 32_000  # static points grow as pixels^0.75 from here
MAX_PIXELS = 400_000  # of the images that the background is matched on
MIN_POINTS, MAX_DENSITY = 100, 100


def seed_capture(
    capture: Capture, centres: Sequence[float], options: SeedOptions, seed: int
) -> Seeds:
    """The background once, and what moves at each of `centres`, which are frame numbers."""
    return _seed(capture, centres, options, seed, None)


def seed_moving(
    capture: Capture, centres: Sequence[float], depth_of: DepthOf, options: SeedOptions, seed: int
) -> Points:
    """The moving points of `seed_capture`, before a background whose depth is known.

    The background's points still count towards `options.max_points`.
    """
    return _seed(capture, centres, options, seed, depth_of).moving


def _seed(
    capture: Capture,
    centres: Sequence[float],
    options: SeedOptions,
    seed: int,
    depth_of: DepthOf | None,
) -> Seeds:
    check_options(options)
    rng = np.random.default_rng(seed)
    centres = list(centres) if capture.frame_count > 1 else []
    width, height = max((sequence.size for sequence in capture.train), key=math.prod)
    pixels = width * height
    count = max(options.density * BASE_POINTS * (pixels / BASE_PIXELS) ** 0.75, MIN_POINTS)
    count = int(min(count, options.max_points * (0.6 if centres else 1)))
    if capture.alpha == "matte" and (seeds := _from_mattes(capture, centres, count, rng)):
        return seeds

    size = grid_size(width, height, min((pixels * BASE_PIXELS) ** 0.5, MAX_PIXELS))
    rig = StereoRig.of(capture.train, size)
    given = np.zeros((0, 6)) if capture.points is None else capture.points
    given = given[np.isfinite(given).all(1)]
    given = given[evenly(len(given), count // 4)]
    background = (
        known_background(rig, depth_of) if depth_of else find_background(rig, tensor(given[:, :3]))
    )
    static, stride = _sample_background(background, given, count, rng)
    static = points.thin(static, min(int(1.1 * count), options.max_points), rng)

    per_centre = (options.max_points - len(static)) // max(len(centres), 1)
    videos = [view for view, sequence in enumerate(rig.sequences) if len(sequence) > 1]
    if not centres or len(videos) < 2 or not rig.views.baseline:
        # With no two cameras that watch it, the motion could be anywhere.
        per_centre = min(per_centre, count // max(len(centres), 8))
        copies = [_subset_at(static, per_centre, frame, rng) for frame in centres]
        return Seeds(static, points.join(copies))

    small = rig.subset(videos, grid_size(*size, BASE_PIXELS))
    segmenter = segment.load_sam2() if options.sam2 else None
    seeder = MotionSeeder(small, background.depth[videos], capture.fps, segmenter)
    stride *= small.views.width / rig.views.width
    found = (seeder.find(frame, stride, per_centre) for frame in console.track(centres, "Seeding"))
    return Seeds(static, points.join([points.thin(part, per_centre, rng) for part in found]))


def check_options(options: SeedOptions) -> None:
    if not 0 < options.density <= MAX_DENSITY:
        limits = f"above 0 and at most {MAX_DENSITY}"
        raise TgsError(f"--seeding.density must be {limits}, not {options.density}")
    if options.max_points < MIN_POINTS:
        limits = f"at least {MIN_POINTS}"
        raise TgsError(f"--seeding.max-points must be {limits}, not {options.max_points}")


def _from_mattes(
    capture: Capture, centres: list[float], count: int, rng: np.random.Generator
) -> Seeds | None:
    """Mattes cut out a subject, which has no background: in a video, all of it may move."""
    count //= max(len(centres), 4)
    hulls = points.join([visual_hull.carve(capture.train, at, count, rng) for at in centres or [0]])
    if not hulls:
        return None
    return Seeds(points.join([]), hulls) if centres else Seeds(hulls, points.join([]))


def _sample_background(
    background: Surface, given: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Points, float]:
    """About `count` points and their stride. They include the dataset's own, but for floaters."""
    positions, colors = tensor(given).split(3, 1)
    _, through = stereo.count_views(background.views, positions, background.depth)
    extra = points.scattered(positions[through <= 1], colors[through <= 1], count, rng)
    stride = background.stride_for(count - len(extra))
    stride *= (max(len(background.sample(stride)), 1) / (count - len(extra))) ** 0.5
    return points.join([background.sample(stride), extra]), stride


def _subset_at(static: Points, count: int, frame: float, rng: np.random.Generator) -> Points:
    chosen = points.thin(static, count, rng)
    return replace(chosen, frames=np.full(len(chosen), frame, np.float32))
