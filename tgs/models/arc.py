"""The default method's Gaussians, each tied to a fixed centre. See kernels/slices/arc.py."""

import math

import torch

from tgs.kernels.slices.arc import ARC
from tgs.models.gaussians import Clip, Gaussians, column, starting_fields
from tgs.models.options import MethodOptions
from tgs.seeding.seeds import Points

PERIOD_FRAMES = 5  # the unit of time, of rates too


class ArcGaussians(Gaussians):
    name = "arc"
    motion = ARC
    spatial = ("position", "velocity", "bend")

    @classmethod
    def seeded(cls, points: Points, clip: Clip, options: MethodOptions) -> Gaussians:
        own, degree, period = options.arc, options.start.degree, PERIOD_FRAMES / clip.fps
        fields = starting_fields(points, options.start, degree) | {
            "velocity": torch.from_numpy(points.velocities) * period,
            "log_widths": torch.tensor(own.width_frames / PERIOD_FRAMES).log(),
            "centre": column(points.frames) / clip.fps,
        }
        fields["log_scale"] += math.log(own.scale)
        constants = {"period": period, "horizon": own.horizon_frames / PERIOD_FRAMES}
        return cls.of_fields(fields, degree, constants)

    def live_for(self, seconds: float) -> None:
        self["radius"].zero_()
        self["log_widths"].copy_((seconds / self.width_unit() / self.fade_reach()).log())

    def width_unit(self) -> float:
        return self.constants["period"]
