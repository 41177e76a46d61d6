"""Your own dynamic Gaussians in torch, drawn by tgs and densified by VAD.

Run: python examples/own_model.py
"""

import numpy as np
import torch

import tgs

CAMERA = tgs.Camera(64, 48, 64.0, 64.0, 32.0, 24.0, np.eye(4))
FRAMES, DENSIFY_EVERY, THRESHOLD = 10, 50, 2e-4
RATES = {"position": 4e-3, "velocity": 2e-2, "centre": 2e-3}  # and 0.03 for the rest

Gaussians = dict[str, torch.Tensor]


def footage(time: float) -> torch.Tensor:
    """A striped disc that crosses the image on a curve."""
    y, x = torch.meshgrid(torch.arange(48.0), torch.arange(64.0), indexing="ij")
    x, y = x - 14 - 36 * time, y - 16 - 60 * time * (1 - time)
    stripes = torch.stack([0.6 + 0.4 * x.sin(), 0.6 - 0.4 * x.sin(), 0.5 + 0.04 * y], 2)
    return stripes * (10 - x.hypot(y)).clamp(0, 1)[..., None]


def scatter(count: int) -> Gaussians:
    return {
        "position": torch.randn(count, 3) * torch.tensor([0.5, 0.3, 0.05])
        + torch.tensor([0, 0, 2]),
        "velocity": torch.zeros(count, 3),
        "centre": torch.rand(count),
        "log_width": torch.full((count,), -2.0),
        "quat": torch.randn(count, 4),
        "log_scale": torch.full((count, 3), -2.5),
        "opacity_logit": torch.zeros(count),
        "color": torch.rand(count, 3),
    }


def draw(g: Gaussians, time: float, vad: tgs.VAD | None = None) -> torch.Tensor:
    offset = time - g["centre"]
    fade = torch.exp(-((offset / g["log_width"].exp()) ** 2))
    image = tgs.rasterize(
        g["position"] + g["velocity"] * offset[:, None],
        g["quat"],
        g["log_scale"].exp(),
        g["opacity_logit"].sigmoid() * fade,
        g["color"],
        CAMERA,
        listener=vad.watch(fade) if vad else None,
    )
    return image.color.cpu()


def split(g: Gaussians, chosen: torch.Tensor) -> Gaussians:
    """Each chosen Gaussian becomes two smaller ones."""
    children = {name: values.detach()[chosen].repeat_interleave(2, 0) for name, values in g.items()}
    children["position"] += torch.randn_like(children["position"]) * children["log_scale"].exp() / 2
    children["log_scale"] -= 0.3
    return {name: torch.cat([g[name].detach()[~chosen], children[name]]) for name in g}


def train(rounds: int = 6, densify: bool = True) -> tuple[int, float]:
    """The final number of Gaussians, and the PSNR."""
    torch.manual_seed(0)
    g, times = scatter(40), np.linspace(0, 1, FRAMES).tolist()
    for remaining in reversed(range(rounds)):
        groups = [{"params": [g[name].requires_grad_()], "lr": RATES.get(name, 0.03)} for name in g]
        optimizer, vad = torch.optim.Adam(groups, eps=1e-15), tgs.VAD(len(g["position"]))
        for step in range(DENSIFY_EVERY):
            time = times[3 * step % FRAMES]
            optimizer.zero_grad()
            (draw(g, time, vad) - footage(time)).abs().mean().backward()
            optimizer.step()
        if densify and remaining:
            g = split(g, vad.scores() > THRESHOLD)
    error = torch.stack([draw(g, time).detach() - footage(time) for time in times]).square().mean()
    return len(g["position"]), float(-10 * error.log10())


if __name__ == "__main__":
    for label, densify in (("Without densification", False), ("With VAD", True)):
        count, psnr = train(densify=densify)
        print(f"{label}: {count} Gaussians, {psnr:.1f} dB")
