"""The default method's slice in plain float64 torch."""

import torch

from tests.reference.rasterizer import axes_of


def arc_slice(g, time, camera):
    offset = (time - g["centre"].detach()) / g.constants["period"]
    d = offset / (1 + (offset / g.constants["horizon"]) ** 2).sqrt()
    means = g["position"] + g["velocity"] * d + g["bend"] * d**2
    axes = axes_of(g["quat"] + d * g["spin"], (g["log_scale"] + d * g["growth"]).exp())
    before, after = g["log_widths"].exp().split(1, 1)
    outside = offset.abs() - g["radius"].abs()
    tail = torch.exp(-((outside / torch.where(offset < 0, before, after)) ** 2))
    opacities = g["opacity_logit"].sigmoid() * torch.where(outside > 0, tail, 1)
    return means, axes, opacities[:, 0]
