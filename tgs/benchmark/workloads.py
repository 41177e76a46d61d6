"""Random models of a stated size, made from a seed."""

import math
from dataclasses import replace

import numpy as np
import torch

from tgs.backend.buffer import torch_device
from tgs.benchmark.options import Workload
from tgs.camera import Camera
from tgs.config.schema import Recipe
from tgs.methods.gaussians import Clip, Gaussians, column, logit
from tgs.methods.registry import kind_of
from tgs.methods.static import StaticGaussians
from tgs.scene.model import Model
from tgs.seeding.points import Points
from tgs.training.order import sort_keys

FPS = 30.0
DEPTHS = (2.0, 8.0)
BACKGROUND_FROM = 4.0  # the depth that parts it from what moves
CENTRE_EVERY = 10
FAINT = 0.0083  # an opacity of about twice the least that is drawn
# Of the clusters, in image sides from its middle: where they stand, and their standard deviations.
FIGURES, FIGURE_SIZE = (-0.2, 0.2), (0.044, 0.125)
FIGURE_REACH = 2.5  # standard deviations


def make_model(workload: Workload, recipe: Recipe) -> Model:
    """Gaussians that fill the view of one camera. Every method's give the same splats."""
    width, height = workload.width, workload.height
    camera = Camera(width, height, width, width, width / 2, height / 2, np.eye(4))
    # Centres reach past the clip's ends, so that the first and last frames are as full as any.
    fraction = workload.live_fraction
    reach = workload.frames * (fraction / (1 - fraction) / 2 if fraction < 1 else 10)
    rng, count = np.random.default_rng(recipe.seed), workload.gaussians + workload.dead
    margin = reach if fraction < 1 else 0
    frames = rng.uniform(-margin, workload.frames + margin, count)
    frames = (frames / CENTRE_EVERY).round() * CENTRE_EVERY
    frames[workload.gaussians :] += 100 * workload.frames
    depths = (DEPTHS[0], BACKGROUND_FROM) if workload.static else DEPTHS
    places = _figures(count, rng) if workload.is_clustered else _anywhere(count, rng)
    points = replace(_points(workload, places, depths, rng), frames=frames.astype(np.float32))
    groups = [_group(kind_of(recipe.method), points, workload, recipe)]
    groups[0].live_for(reach / FPS)
    if workload.static:
        places, depths = _anywhere(workload.static, rng), (BACKGROUND_FROM, DEPTHS[1])
        points = _points(workload, places, depths, rng)
        groups.insert(0, _group(StaticGaussians, points, workload, recipe))
        # Each is as faint as one that fades is at some time in its life.
        ages = column(rng.random(len(points), np.float32)).to(torch_device())
        faded = ages * groups[0].fade_reach()
        opacities = groups[0].opacities()[:, None] * (-(faded**2)).exp()
        groups[0]["opacity_logit"].copy_(opacities.logit())
    groups = [group.take(sort_keys(group).argsort(stable=True)) for group in groups]
    return Model(recipe.method, groups, {"camera": camera}, workload.frames, FPS)


def _anywhere(count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, 2] places in the image, in its sides from its middle."""
    return rng.uniform(-0.5, 0.5, (count, 2))


def _figures(count: int, rng: np.random.Generator) -> np.ndarray:
    """The same, from two normal distributions with their tails cut off."""
    radius = np.sqrt(-2 * np.log(rng.uniform(math.exp(-(FIGURE_REACH**2) / 2), 1, count)))
    angle = rng.uniform(0, math.tau, count)
    places = np.stack([np.cos(angle), np.sin(angle)], 1) * radius[:, None] * FIGURE_SIZE
    places[:, 0] += rng.choice(FIGURES, count)
    return places


def _points(
    workload: Workload, places: np.ndarray, depths: tuple[float, float], rng: np.random.Generator
) -> Points:
    """At rest: the methods move in different ways, and a kernel costs the same at any speed."""
    count, slopes = len(places), places * (1, workload.height / workload.width)
    depth = rng.uniform(*depths, count)
    sigma = workload.sigma * np.exp(0.7 * rng.standard_normal(count))
    positions = np.column_stack([slopes * depth[:, None], depth])
    columns = (positions, rng.random((count, 3)), sigma * depth / workload.width)
    rest = (np.zeros(count), np.zeros((count, 3)))
    return Points(*(each.astype(np.float32) for each in (*columns, *rest)))


def _group(kind: type[Gaussians], points: Points, workload: Workload, recipe: Recipe) -> Gaussians:
    """Seeds are alike round balls. Trained Gaussians are not."""
    unwarped = replace(recipe, tad=replace(recipe.tad, tow=False))  # so that all fades are alike
    group = kind.seeded(points, Clip(workload.frames, FPS, 1.0), unwarped)
    generator = torch.Generator(torch_device()).manual_seed(recipe.seed)
    group["log_scale"].copy_(column(points.spacing).log())
    group.vary_shapes(generator)
    group["opacity_logit"].copy_(group.noise(1, generator).clamp(-math.e, math.e))
    group["opacity_logit"][: round(workload.faint_fraction * len(group))] = logit(FAINT)
    group["harmonics"].copy_(0.05 * group.noise(group["harmonics"].shape[1], generator))
    return group
