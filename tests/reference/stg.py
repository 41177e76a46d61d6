"""A Spacetime Gaussian's slice in plain float64 torch."""

import torch

from tests.reference.rasterizer import axes_of


def stg_slice(g, time, camera):
    d = time / g.constants["period"] - g["centre"]
    means = g["position"] + g["linear"] * d + g["quadratic"] * d**2 + g["cubic"] * d**3
    opacities = g["opacity_logit"].sigmoid() * torch.exp(-((d / g["log_width"].exp()) ** 2))
    return means, axes_of(g["quat"] + d * g["spin"], g["log_scale"].exp()), opacities[:, 0]
