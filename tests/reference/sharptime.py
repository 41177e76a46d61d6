"""SharpTimeGS's slice in plain float64 torch, written as the paper states it."""

import math

import torch

from tests.reference.rasterizer import axes_of


def _lifespan(g):
    return g["log_width"].exp(), g.constants["flat_top"] * g["radius"].abs()


def sharptime_slice(g, time, camera):
    (width, radius), offset = _lifespan(g), time - g["centre"]
    f = 1 + ((width + radius) ** 2).clamp(min=1) if g.constants["modulated"] else 1
    tail = torch.exp(-(((offset.abs() - radius) / width) ** 2))
    opacities = g["opacity_logit"].sigmoid() * torch.where(offset.abs() > radius, tail, 1)
    axes = axes_of(g["quat"], g["log_scale"].exp())
    return g["position"] + g["velocity"] / f * offset, axes, opacities[:, 0]


def lifespan_loss(g):
    width, radius = _lifespan(g)
    return (1 / (math.sqrt(-2 * math.log(1 / 255)) * width + radius)).sum()
