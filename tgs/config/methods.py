"""Each method's own settings. Light to import, so that `--help` is quick."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Final, Literal

from tgs.ranges import AutoFloat, Degree, PositiveFloat, PositiveInt, Probability, Switch


@dataclass(frozen=True)
class StartOptions:
    """How seeds become Gaussians."""

    static: Switch = True
    """Seed the background once, as Gaussians that neither move nor fade."""
    centre_every: PositiveInt = 5
    """Frames between the temporal centres at which moving things are seeded."""
    opacity: Probability = 0.5
    scale: PositiveFloat = 0.6
    """Times the distance to the neighbouring seeds."""
    degree: Degree = 3
    """Of the spherical harmonics: 0 to 3."""
    moving_degree: Degree = 1
    """The most that what moves gets, beside a static background. Each is seen in few images."""


@dataclass(frozen=True)
class ArcOptions:
    """The default method."""

    width_frames: PositiveFloat = 3.0
    """The fade's first width. It is also the period: the unit of time, of rates too."""
    scale: PositiveFloat = 0.7
    """Multiplies --start.scale for what moves. Several centres are live at once, and overlap."""


@dataclass(frozen=True)
class TadOptions:
    tow: Switch = True
    """Temporal offset warping: spend most of a Gaussian's motion near its centre."""
    tow_share: Probability = 0.75
    """ρ: the share of a period of warped time that the window gets."""
    tow_frames: PositiveFloat = 50.0
    """The window's length."""
    period_frames: AutoFloat = 300.0
    """The Fourier period. auto: the clip's length."""
    width_frames: AutoFloat = 3.0
    """The fade's first width. auto: the published one, which follows the clip's length."""
    max_width: PositiveFloat = 1.1
    """In warped periods."""


@dataclass(frozen=True)
class SharpTimeOptions:
    """SharpTimeGS. Each switch is an arm of its ablation."""

    representation: Switch = True
    """A long life slows the motion, and the fade has a flat top. False: FreeTimeGS's Gaussians."""
    radius: Switch = True
    """The flat top."""
    densification: Switch = True
    """AbsGS, then replacement at a fixed count. False: plain cloning and splitting."""
    initialization: Switch = True
    """Measured velocities, and a long-lived background. False: all start still and alike."""
    width_frames: PositiveFloat = 3.0
    """σₜ: the first width of the fade of what moves."""


IMPLIED: dict[str, dict[str, float]] = {
    "sharptime.densification": {
        "densify.absolute_threshold": 0.0,
        "densify.share_opacity": False,
        "densify.stop": 15_000,
        "densify.replace_until": 0,
    },
}
"""What a method's switch stands for when it is off. Settings given with it or after it win."""


@dataclass(frozen=True)
class SevenOptions:
    """7DGS."""

    refinement: Switch = True
    """Small networks correct each Gaussian at each time."""
    period_frames: AutoFloat = 100.0
    """The unit of time, of rates too. auto: the clip's length."""
    width_frames: AutoFloat = 1.5
    """√Σₜ at first. auto: the published 0.316 of the clip."""
    time_lambda: Probability = 0.5
    """λₜ at first: how strongly a Gaussian fades away from its time."""
    direction_lambda: Probability = 0.1
    """λ_d at first: the same, away from its direction."""


@dataclass(frozen=True)
class StgOptions:
    """Spacetime Gaussians."""

    period_frames: AutoFloat = 15.0
    """The unit of time, of rates too. auto: the clip's length."""
    width_frames: PositiveFloat = 3.0
    """The fade's first width."""


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """A built-in method is registered by its field here. Its Gaussians are in methods/FIELD.py."""

    start: StartOptions = field(default_factory=StartOptions)
    arc: ArcOptions = field(default_factory=ArcOptions, metadata={"method": "arc"})
    tad: TadOptions = field(default_factory=TadOptions, metadata={"method": "tad"})
    sharptime: SharpTimeOptions = field(
        default_factory=SharpTimeOptions, metadata={"method": "sharptime"}
    )
    seven: SevenOptions = field(default_factory=SevenOptions, metadata={"method": "7dgs"})
    stg: StgOptions = field(default_factory=StgOptions, metadata={"method": "stg"})


DEFAULT_METHOD: Final = "arc"
SECTIONS = {each.metadata["method"]: each.name for each in fields(MethodOptions) if each.metadata}
"""The field of `MethodOptions` for each built-in method."""
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[tuple(SECTIONS)]
