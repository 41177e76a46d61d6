"""TAD's slice in plain float64 torch, written as the paper states it."""

import math

import torch

from tests.reference.rasterizer import axes_of


def warp(offset, window, near_slope, far_slope):
    far = offset.sign() * (near_slope * window / 2 + far_slope * (offset.abs() - window / 2))
    return torch.where(offset.abs() <= window / 2, near_slope * offset, far)


def tad_slice(g, time, camera):
    """Means, axes and opacities."""
    k = g.constants
    offset = (time - g["centre"].detach()) / k["period"]
    d = warp(offset, k["window"], k["near_slope"], k["far_slope"])
    angles = (2 * math.pi * torch.arange(1, 5) * d + g["phases"])[..., None]
    waves = g["cosines"].view(-1, 4, 3) * angles.cos() + g["sines"].view(-1, 4, 3) * angles.sin()
    axes = axes_of(g["quat"] + d * g["spin"], (g["log_scale"] + d * g["growth"]).exp())
    width = torch.where(d < 0, g["log_widths"][:, :1], g["log_widths"][:, 1:]).exp()
    opacities = g["opacity_logit"].sigmoid() * torch.exp(-(d**2) / width**2)
    return g["position"] + waves.sum(1), axes, opacities[:, 0]


def static_slice(g, time, camera):
    return (
        g["position"],
        axes_of(g["quat"], g["log_scale"].exp()),
        g["opacity_logit"][:, 0].sigmoid(),
    )
