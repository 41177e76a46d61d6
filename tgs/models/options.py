"""Each method's own settings. Light to import, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import Literal

from tgs.ranges import Amount, Count, Degree, Positive, Probability, Switch


@dataclass(frozen=True)
class StartOptions:
    """How seeds become Gaussians."""

    static: Switch = True
    """Seed the background once, as Gaussians that neither move nor fade."""
    centre_every: Count = 20
    """Frames between the temporal centres at which moving things are seeded."""
    opacity: Probability = 0.1
    scale: Positive = 1.0
    """Times the distance to the neighbouring seeds."""
    degree: Degree = 3
    """Of the spherical harmonics: 0 to 3."""


@dataclass(frozen=True)
class TadOptions:
    tow: Switch = True
    """Temporal offset warping: spend most of a Gaussian's motion near its centre."""
    tow_share: Probability = 0.75
    """ρ: the share of a period of warped time that the window gets."""
    tow_frames: Positive = 50.0
    """The window's length."""
    period_frames: Amount = 0.0
    """The Fourier period. 0: the clip's length."""
    width_frames: Amount = 0.0
    """The fade's first width. 0: the published one, which follows the clip's length."""
    max_width: Positive = 1.1
    """In warped periods."""


Method = Literal["tad"]


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    start: StartOptions = field(default_factory=StartOptions)
    tad: TadOptions = field(default_factory=TadOptions)
