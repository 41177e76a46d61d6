"""TAD written with torch and gsplat, as fast as that goes without custom kernels.

Dead Gaussians are dropped before anything else, and get no gradient, not even one of zeros. The
slice and the loss are compiled, gsplat runs unpacked, and Adam is gsplat's `SelectiveAdam` on the
live rows. It keeps no densification statistics, which tgs's step does.
"""

import math
from collections.abc import Callable, Mapping

import torch
from gsplat import SelectiveAdam, rasterization

from tgs.backend.buffer import torch_device
from tgs.camera import Camera
from tgs.kernels.core.conventions import MIN_ALPHA
from tgs.kernels.optim.adam import BETAS, EPSILON
from tgs.kernels.slices.tad import TERMS
from tgs.methods.gaussians import Gaussians
from tgs.scene.model import Model

Fields = dict[str, torch.Tensor]


class GsplatCamera:
    def __init__(self, camera: Camera) -> None:
        matrices = (camera.world_to_camera, camera.intrinsics)
        self._matrices = [torch.tensor(each).float().to(torch_device())[None] for each in matrices]
        self._size = camera.width, camera.height

    def draw(self, *gaussians: torch.Tensor) -> torch.Tensor:
        """[H, W, 3] from means, quats, scales, opacities and harmonics."""
        view = (*self._matrices, *self._size)
        return rasterization(*gaussians, *view, sh_degree=3, packed=False)[0][0]


def fields_of(group: Gaussians) -> Fields:
    fields = {
        name: group[name].clone(memory_format=torch.contiguous_format) for name in group.columns
    }
    colors = torch.cat([fields.pop("color"), fields.pop("harmonics")], 1)
    return fields | {"colors": colors.view(-1, 16, 3)}


def fade(
    fields: Fields, k: Mapping[str, float], time: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """[N, 1] warped offsets in time, and [N] opacities."""
    offset = (time - fields["centre"]) / k["period"]
    near = offset.clamp(-k["window"] / 2, k["window"] / 2)
    d = k["near_slope"] * near + k["far_slope"] * (offset - near)
    before, after = fields["log_widths"].split(1, 1)
    widths = torch.where(d < 0, before, after).exp()
    return d, (fields["opacity_logit"].sigmoid() * (-((d / widths) ** 2)).exp())[:, 0]


def is_live(fields: Fields, k: Mapping[str, float], time: torch.Tensor) -> torch.Tensor:
    return fade(fields, k, time)[1] >= MIN_ALPHA


def take(fields: Fields, rows: torch.Tensor) -> Fields:
    return {name: field[rows] for name, field in fields.items()}


def sliced(
    live: Fields, static: Fields, k: Mapping[str, float], time: torch.Tensor
) -> list[torch.Tensor]:
    """`GsplatCamera.draw`'s arguments, but for the colours."""
    d, opacities = fade(live, k, time)
    frequencies = math.tau * torch.arange(1, TERMS + 1, device=d.device)
    angles = (frequencies * d + live["phases"])[..., None]
    waves = live["cosines"].view(-1, TERMS, 3) * angles.cos()
    waves = waves + live["sines"].view(-1, TERMS, 3) * angles.sin()
    scales = (live["log_scale"] + d * live["growth"]).exp()
    moving = [live["position"] + waves.sum(1), live["quat"] + d * live["spin"], scales, opacities]
    if not static:
        return moving
    still = [static["position"], static["quat"], static["log_scale"].exp()]
    still.append(static["opacity_logit"][:, 0].sigmoid())
    return [torch.cat(both) for both in zip(still, moving, strict=True)]


def adam_on(fields: Fields) -> SelectiveAdam:
    return SelectiveAdam(
        [{"params": [each], "lr": 0.0} for each in fields.values()], EPSILON, BETAS
    )


class GsplatTad:
    def __init__(self, model: Model, camera: Camera) -> None:
        *static, group = model.groups
        self.moving, self.static = fields_of(group), fields_of(static[0]) if static else {}
        self._constants, self._camera = group.constants, GsplatCamera(camera)
        self._is_live = torch.compile(is_live, fullgraph=True)
        self._take = torch.compile(take, fullgraph=True)
        self._sliced = torch.compile(sliced, fullgraph=True)
        self._time = group.rows.new_zeros(())  # as a number, it would be compiled in
        self._trained = {name: each for name, each in self.moving.items() if name != "centre"}
        for field in self._trained.values():
            field.grad = torch.zeros_like(field)  # of which Adam reads only the live rows
        self._adam = adam_on(self._trained)
        if static:
            self._static_adam = adam_on({n: f.requires_grad_() for n, f in self.static.items()})
            self._all_static = torch.ones_like(static[0].opacities(), dtype=torch.bool)

    def render(self, time: float) -> torch.Tensor:
        return self._draw(self._live_at(time)[2])

    def step(self, time: float, loss: Callable[[torch.Tensor], torch.Tensor]) -> None:
        mask, rows, live = self._live_at(time)
        leaves = [live[name].requires_grad_() for name in self._trained]
        loss(self._draw(live)).backward()
        for field, leaf in zip(self._trained.values(), leaves, strict=True):
            assert field.grad is not None and leaf.grad is not None
            field.grad.index_copy_(0, rows, leaf.grad)
        self._adam.step(mask)
        if self.static:
            self._static_adam.step(self._all_static)
            self._static_adam.zero_grad()

    def _live_at(self, time: float) -> tuple[torch.Tensor, torch.Tensor, Fields]:
        mask = self._is_live(self.moving, self._constants, self._time.fill_(time))
        rows = mask.nonzero()[:, 0]
        return mask, rows, self._take(self.moving, rows)

    def _draw(self, live: Fields) -> torch.Tensor:
        colors = (
            torch.cat([self.static["colors"], live["colors"]]) if self.static else live["colors"]
        )
        return self._camera.draw(
            *self._sliced(live, self.static, self._constants, self._time), colors
        )
