"""From a capture to the Gaussians that a clip, or one window of it, starts with."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tgs.camera import Camera
from tgs.config.schema import Recipe
from tgs.config.seeding import SeedOptions
from tgs.data.capture import Capture
from tgs.methods.gaussians import Clip, Gaussians
from tgs.methods.registry import kind_of
from tgs.methods.static import StaticGaussians
from tgs.scene.chunks import Window
from tgs.scene.clearance import CLOSEST_SHARE, MAX_POINTS, visible_depths
from tgs.scene.model import Model
from tgs.seeding import points
from tgs.seeding.points import Points, Seeds
from tgs.seeding.seed import seed_capture, seed_moving
from tgs.splatting.player import Player
from tgs.splatting.view import NEAR

SEEDS_SHARE = 0.7  # of the budget, which leaves densification some room
USUAL_SHARE = 0.25  # of the points that a camera sees: the subject is among the nearer ones


def starting_model(
    capture: Capture,
    recipe: Recipe,
    centres: Sequence[float] | None = None,
    background: Model | None = None,
) -> Model:
    """What moves is seeded at the frames `centres`: by default, all through the clip.

    A static `background` takes the place of the seeds that stand still.
    """
    clip = Clip(capture.frame_count, capture.fps, 1.0)
    centres = centres or clip.centres(recipe.start.centre_every)
    seeds = seed_capture(capture, centres, _seed_options(recipe, recipe.max_gaussians), recipe.seed)
    closest, pixel = _measure(seeds, capture)
    near = recipe.scene.clearance * closest or NEAR
    # Cameras that stand together take the scene's scale from its distance.
    extent = (recipe.scene.extent_pixels or 0) * pixel or max(capture.extent, near / 2)
    clip = replace(clip, extent=extent)
    if background is None:
        groups = _groups(seeds, clip, recipe)
    else:
        moving = _thinned(seeds.moving, recipe.max_gaussians - background.count, recipe)
        groups = background.groups + _moving_groups(moving, clip, recipe)
    held_out = capture.val + capture.test
    return Model(
        method=recipe.method,
        groups=groups,
        cameras={sequence.name: sequence.cameras[0] for sequence in capture.train + held_out},
        frame_count=capture.frame_count,
        fps=capture.fps,
        held_out=tuple(sequence.name for sequence in held_out),
        background=recipe.scene.background,
        near=near,
        antialias=recipe.scene.antialias,
        extent=extent,
    )


def starting_window(capture: Capture, window: Window, background: Model, recipe: Recipe) -> Model:
    """Only what differs from the whole clip's background, even if it rests during this window."""
    clip = Clip(window.frame_count, capture.fps, background.extent)
    centres = [window.first + centre for centre in clip.centres(recipe.start.centre_every)]
    options = _seed_options(recipe, recipe.max_gaussians + background.count)
    depth_of = partial(_depth_image, background.player(depth=True))
    moving = seed_moving(capture, centres, depth_of, options, recipe.seed)
    moving = _thinned(moving, recipe.max_gaussians, recipe)
    groups = _moving_groups(replace(moving, frames=moving.frames - window.first), clip, recipe)
    return replace(background, groups=groups, frame_count=window.frame_count)


def _seed_options(recipe: Recipe, budget: int) -> SeedOptions:
    most = min(recipe.seeding.max_points, max(int(SEEDS_SHARE * budget), 100))
    return replace(recipe.seeding, max_points=most)


def _depth_image(player: Player, camera: Camera) -> torch.Tensor:
    """NaN where the background is mostly empty."""
    image = player.render(camera, 0)
    assert image.depth is not None
    return (image.depth / image.alpha).where(image.alpha > 0.5, torch.nan)


def _thinned(seeds: Points, budget: int, recipe: Recipe) -> Points:
    return points.thin(seeds, int(SEEDS_SHARE * budget), np.random.default_rng(recipe.seed))


def _moving_groups(seeds: Points, clip: Clip, recipe: Recipe) -> list[Gaussians]:
    """Before a static background."""
    degree = min(recipe.start.degree, recipe.start.moving_degree)
    recipe = replace(recipe, start=replace(recipe.start, degree=degree))
    return [kind_of(recipe.method).seeded(seeds, clip, recipe)] if len(seeds) else []


def _groups(seeds: Seeds, clip: Clip, recipe: Recipe) -> list[Gaussians]:
    if recipe.start.static and len(seeds.static):
        static = StaticGaussians.seeded(seeds.static, clip, recipe)
        groups = [static, *_moving_groups(seeds.moving, clip, recipe)]
    elif recipe.start.static:
        groups = [kind_of(recipe.method).seeded(seeds.moving, clip, recipe)]
    else:
        groups = [kind_of(recipe.method).seeded_with_background(seeds, clip, recipe)]
    return [group for group in groups if len(group)]


def _measure(seeds: Seeds, capture: Capture) -> tuple[float, float]:
    """How near they come to a training camera, and the usual width of a pixel among them."""
    positions = np.concatenate([seeds.static.positions, seeds.moving.positions])
    positions = positions[:: max(len(positions) // MAX_POINTS, 1)]
    closest, pixels = [], []
    for camera in (
        sequence.cameras[i] for sequence in capture.train for i in (0, len(sequence) // 2, -1)
    ):
        seen = visible_depths(positions, camera)
        if len(seen):
            closest.append(np.quantile(seen, CLOSEST_SHARE))
            pixels.append(np.quantile(seen, USUAL_SHARE) / camera.fx)
    return (float(min(closest)), float(np.median(pixels))) if closest else (0.0, 0.0)
