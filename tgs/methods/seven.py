"""7DGS's Gaussians. kernels/slices/seven.py says how their covariance is stored."""

import math

import torch

from tgs.config.methods import MethodOptions
from tgs.kernels.slices.network import HIDDEN, layout_of
from tgs.kernels.slices.seven import SEVEN
from tgs.kernels.slices.seven_refined import SEVEN_REFINED
from tgs.methods.gaussians import (
    Clip,
    Gaussians,
    Limits,
    column,
    logit,
    rotate,
    spread_over,
    starting_fields,
)
from tgs.seeding.points import Points, Seeds, join

PUBLISHED_WIDTH = math.sqrt(0.1)  # clips
SPLIT_MOTION, SPLIT_WIDTH = 0.05, 0.25  # of the extent, and of the clip
CHILD_SCALE = 0.8
LOG_SCALES = (-9.0, 9.0)  # of time and direction
TRAINS_FROM = {"lambda_logits": 0.5, "network": 0.1}  # shares of the run


class SevenDGaussians(Gaussians):
    name = "7dgs"
    motion = SEVEN
    refined_motion = SEVEN_REFINED
    spatial = ("position", "velocity", "parallax")
    centre_is_in_periods = True

    @classmethod
    def seeded(cls, points: Points, clip: Clip, options: MethodOptions) -> Gaussians:
        own, degree = options.seven, options.start.degree
        period_frames = own.period_frames or clip.frame_count
        period = period_frames / clip.fps
        width_frames = own.width_frames or PUBLISHED_WIDTH * clip.frame_count
        directions = torch.randn(len(points), 3, generator=torch.Generator().manual_seed(0))
        fields = starting_fields(points, options.start, degree) | {
            "centre": column(points.frames) / period_frames,
            "direction": torch.nn.functional.normalize(directions),
            "log_width": torch.tensor(width_frames / period_frames).log(),
            "velocity": torch.from_numpy(points.velocities) * period,
            "lambda_logits": torch.tensor([logit(own.time_lambda), logit(own.direction_lambda)]),
        }
        group = cls.of_fields(fields, degree, {"period": period, **_bounds(fields["position"])})
        if own.refinement:
            group.weights = _first_weights().to(group.rows)
        return group

    @classmethod
    def seeded_with_background(cls, seeds: Seeds, clip: Clip, options: MethodOptions) -> Gaussians:
        return cls.seeded(join([spread_over(seeds.static, clip), seeds.moving]), clip, options)

    def axes(self) -> torch.Tensor:
        """[N, 3, 3] L_pp: the slice's covariance is axes·axesᵀ."""
        lower = torch.eye(3, device=self.rows.device).repeat(len(self), 1, 1)
        lower[:, [1, 2, 2], [0, 0, 1]] = self["shear"]
        return lower * self["log_scale"].exp()[:, None]

    def sizes(self) -> torch.Tensor:
        return self.axes().norm(dim=1).amax(1)

    def live_for(self, seconds: float) -> None:
        reach = self.fade_reach() * (2 / self["lambda_logits"][:, :1].sigmoid()).sqrt()
        self["log_width"].copy_((seconds / self.period / reach).log())
        self["log_direction_scale"].fill_(LOG_SCALES[1])  # or it fades with direction too

    def vary_shapes(self, generator: torch.Generator) -> None:
        """To the same shapes as other kinds."""
        stretch = torch.diag_embed((0.3 * self.noise(3, generator)).exp())
        quats = self.noise(4, generator)
        axes = torch.stack([rotate(quats, axis) for axis in stretch.unbind(2)], 2)
        lower = torch.linalg.cholesky(axes @ axes.mT)
        scales = lower.diagonal(dim1=1, dim2=2)
        self["log_scale"].add_(scales.log())
        self["shear"].copy_((lower / scales[:, None])[:, [1, 2, 2], [0, 0, 1]])

    def must_split(self, clip: Clip) -> torch.Tensor:
        """The temporal split: ‖Σ_pt‖ and √Σₜ are both large, with time measured in clips."""
        width = self["log_width"][:, 0].exp()
        share = width * self.period / clip.seconds
        covariance = self["velocity"].norm(dim=1) * width * share
        return (covariance > SPLIT_MOTION * clip.extent) & (share > SPLIT_WIDTH)

    def split_(self, clip: Clip, generator: torch.Generator) -> None:
        """Drawn from the slice. The twins of a temporal split also part along their motion."""
        sides = torch.arange(len(self), device=self.rows.device) % 2 * 2 - 1
        apart = math.sqrt(1 - CHILD_SCALE**2)  # so that together they keep Σₜ
        offset = (apart * sides * self.must_split(clip))[:, None] * self["log_width"].exp()
        self["centre"].add_(offset)
        self["direction"].add_(offset * self["turn"])
        self["position"].add_(offset * self["velocity"])
        self["position"].add_((self.axes() * self.noise(3, generator)[:, None]).sum(2))
        for name in ("log_width", "log_direction_scale", "log_scale"):
            self[name].add_(math.log(CHILD_SCALE))

    def limits(self, options: MethodOptions) -> Limits:
        return dict.fromkeys(("log_width", "log_direction_scale"), LOG_SCALES)

    def rate_factor(self, name: str, progress: float) -> float:
        return float(progress >= TRAINS_FROM.get(name, 0.0))


def _first_weights() -> torch.Tensor:
    """The last layers are zero, so that refinement starts by changing nothing."""
    net, generator = layout_of(SEVEN_REFINED), torch.Generator().manual_seed(0)
    layers = 0.5 * torch.randn(net.heads, net.layer_rows, HIDDEN, generator=generator)
    layers[:, 4 : net.inputs] = 0  # μ_d starts as noise
    return torch.cat([layers.flatten(), torch.zeros(net.outputs * HIDDEN)])


def _bounds(positions: torch.Tensor) -> dict[str, float]:
    """The middle of the points, and their typical distance from it."""
    origin = positions.nanmedian(0).values if len(positions) else torch.zeros(3)
    radius = float((positions - origin).norm(dim=1).median().nan_to_num()) or 1.0
    x, y, z = origin.tolist()
    return {"origin_x": x, "origin_y": y, "origin_z": z, "radius": radius}
