"""The settings of training, with their defaults. Light to import, so that `--help` is quick.

These are the values that the default method trains with. Presets in configs/ hold what differs for
another method or a layout. None, written `auto` in flags and files, leaves a setting to the data.
Numbers of steps are those of a 30,000-step run, and scale with `--steps`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tgs.config.data import DataOptions
from tgs.config.methods import DEFAULT_METHOD, MethodOptions
from tgs.config.seeding import SeedOptions
from tgs.limits import MAX_GAUSSIANS
from tgs.ranges import (
    AutoFloat,
    AutoInt,
    Backend,
    Flag,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Probability,
    Switch,
    or_auto,
)

Budget = Annotated[int, Meta(ge=100, le=MAX_GAUSSIANS)]
Decay = Annotated[float, Meta(ge=0, lt=1)]

RATES = {
    "position": 2.6e-4,
    "velocity": 1.6e-4,
    "bend": 7e-5,
    "quat": 2.4e-2,
    "spin": 7e-3,
    "log_scale": 4e-2,
    "growth": 6e-3,
    "opacity_logit": 0.1,
    "log_widths": 1e-2,
    "radius": 5e-3,
    "color": 2e-2,
    "harmonics": 6e-4,
}
"""Of the default method's fields. Another method has other fields, and takes none of these."""
STATIC_RATES = {
    "position": 1.2e-3,
    "quat": 1.2e-2,
    "log_scale": 3e-2,
    "opacity_logit": 0.07,
    "color": 6e-3,
    "harmonics": 4e-4,
}


@dataclass(frozen=True)
class DensifyOptions:
    """Where Gaussians are added and removed."""

    vad: Switch = True
    """Visibility-aware densification: weigh each step's gradient by the fade."""
    tat: Switch = True
    """Temporally adaptive thresholds: lower ones for short-lived Gaussians."""
    tat_form: Literal["bounded", "power"] = "bounded"
    tat_alpha: NonNegativeFloat = 1.0
    tat_beta: PositiveFloat = 0.3
    threshold: PositiveFloat = 2e-4
    """τ, on the mean gradient of a Gaussian's centre, in half-images."""
    reference_side: AutoFloat = 1200.0
    """Thresholds hold for images of this side squared, and rise for smaller ones. auto: for the
    training images' own size."""
    absolute_threshold: NonNegativeFloat = 0.0
    """If not 0, large Gaussians split on their pixels' absolute gradients instead (AbsGS)."""
    start: NonNegativeInt = 500
    stop: NonNegativeInt = 17_000
    every: PositiveInt = 1_000
    """Never less than 100 steps."""
    clone_size: NonNegativeFloat = 0.002
    """Gaussians up to this share of the scene's extent are cloned, and larger ones split."""
    share_opacity: Switch = False
    """Give both copies of a clone the opacity 1 − √(1 − opacity)."""
    min_opacity: Fraction = 0.005
    prune_share: Decay = 0.1
    """Each pruning drops this share of the moving Gaussians: those the images depend on least."""
    static_prune_share: Decay = 0.08
    """The same, of the static ones."""
    prune_every: PositiveInt = 3_000
    """From `start` to `stop`. Never less than 200 steps."""
    reset_every: NonNegativeInt = 0
    """Cap opacity at 0.01 this often while densifying: never less than 1,500 steps. 0: never."""
    replace_until: NonNegativeInt = 0
    """From `stop` to here, replace faint Gaussians by copies of those with the most error."""


@dataclass(frozen=True)
class LossOptions:
    ssim: Fraction = 0.2
    """The rest of the image loss is L1."""
    opacity: NonNegativeFloat = 0.01
    """The weight of the mean opacity of the Gaussians in view."""
    opacity_start: NonNegativeInt = 0
    flatness: NonNegativeFloat = 0.0
    """The weight of their mean smallest scale, as a share of the scene's extent."""
    lifespan: NonNegativeFloat = 0.0
    """The weight of their mean 1/lifespan, in seconds, where the method defines one (sharptime)."""
    lpips: NonNegativeFloat = 0.0
    """The weight of LPIPS. It is slow, and downloads VGG's weights the first time."""
    lpips_every: PositiveInt = 4
    """It is computed on one image in this many."""
    lpips_crop: Annotated[int, Meta(ge=16)] = 512
    """The side of the random square that it is computed on."""
    normals: NonNegativeFloat = 0.0
    """The weight of the L1 distance between rendered normals and those of the rendered depth."""
    normals_start: NonNegativeInt = 7_500
    color_correction: NonNegativeFloat = 8e-4
    """The rate at which each training camera learns a gain and an offset. 0: none."""
    random_background: Switch = True
    """Behind images with a matte, so that dark surfaces do not turn transparent."""


@dataclass(frozen=True)
class ScheduleOptions:
    decay: PositiveFloat = 5.0
    """The rates of positions and motion fall by this factor over the run."""
    final_decay: PositiveFloat = 100.0
    """All rates also fall by this factor, in a straight line, over the last 30% of the run."""
    band_every: NonNegativeInt = 3_000
    """Steps before each further band of harmonics joins in."""
    half_size_until: NonNegativeInt = 15_000
    """Train on images of half the size until this step."""
    min_half_side: PositiveInt = 160
    """Images are not halved if their shorter side would then have fewer pixels than this."""
    full_share: Fraction = 0.2
    """The share of steps that train everything. The rest train what moves, over a kept picture of
    the background. 1: all are full steps."""
    min_full_steps: NonNegativeInt = 3_000
    """At least so many are full steps. Unlike the others, this does not scale with --steps."""
    settle_steps: NonNegativeInt = 4_500
    """With fewer full steps, the background's rates rise to make up. It does not scale."""
    checkpoint_seconds: NonNegativeFloat = 120.0


@dataclass(frozen=True)
class RigOptions:
    refine: Switch = False
    """Let each training camera learn a small change of pose, and a time offset."""
    pose_rate: NonNegativeFloat = 0.05
    """In pixels, for each of a camera's images. 0: keep the poses."""
    time_rate: NonNegativeFloat = 0.05
    """In frames, likewise. 0: keep the times."""
    start: NonNegativeInt = 500


@dataclass(frozen=True)
class WindowOptions:
    """A long clip, or one on several GPUs, trains its background and then each window of time."""

    frames: Annotated[int, Meta(ge=20)] = 300
    """The longest window. --steps and --max-gaussians are for a clip of up to this length."""
    background: Probability = 0.25
    """The background's steps, as a share of all the windows'. It takes --steps at most."""


@dataclass(frozen=True)
class SceneOptions:
    background: tuple[Fraction, Fraction, Fraction] = (0.0, 0.0, 0.0)
    antialias: Switch = True
    """Train and draw with Mip-Splatting's 2D filter, so that the model looks alike at any size."""
    min_pixels: NonNegativeFloat = 0.45
    """No image shrinks a Gaussian's standard deviation below so many of its pixels."""
    clearance: Fraction = 0.5
    """The near plane, as a share of the nearest seeds' depth. It hides floaters."""
    clear_lenses: Switch = True
    """Keep Gaussians out of the space before the near plane, where other viewers draw fog."""
    extent_pixels: AutoFloat = 700.0
    """The extent, which scales rates and sizes, in pixels at the seeds' depth. auto: the rig's."""


@dataclass(frozen=True, kw_only=True)
class Recipe(MethodOptions):
    """All that decides how a capture is trained."""

    method: str = DEFAULT_METHOD
    """arc combines what measures best. tad, sharptime, 7dgs and stg are each one paper's. Any other
    is the name of your own tgs.Method."""
    steps: PositiveInt = 30_000
    max_gaussians: Budget = 2_000_000
    """A run chooses this and `steps`, up to these values: see `RunOptions`."""
    seed: NonNegativeInt = 0
    """Of all random choices. On the CPU, the same seed gives the same model."""
    optimizer: Literal["fused", "torch"] = "fused"
    """Adam inside the backward kernel on the visible Gaussians, or torch's on all of them."""
    betas: tuple[Decay, Decay] = (0.0, 0.95)
    """Adam's. With the first at 0, the fused optimizer stores one moment instead of two."""
    images_per_step: PositiveInt = 1
    """More than one needs `--optimizer torch`."""
    densify: DensifyOptions = field(default_factory=DensifyOptions)
    loss: LossOptions = field(default_factory=LossOptions)
    schedule: ScheduleOptions = field(default_factory=ScheduleOptions)
    rig: RigOptions = field(default_factory=RigOptions)
    windows: WindowOptions = field(default_factory=WindowOptions)
    scene: SceneOptions = field(default_factory=SceneOptions)
    seeding: SeedOptions = field(default_factory=SeedOptions)
    rates: dict[str, NonNegativeFloat] = field(default_factory=RATES.copy)
    """Adam's rate for each field. Those of positions and motion are shares of the extent."""
    static_rates: dict[str, NonNegativeFloat] = field(default_factory=STATIC_RATES.copy)
    """The same, for the static Gaussians."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Recipe, DataOptions):
    """The settings that a run trains with, and saves."""

    init: str | None = None
    """A run folder, model file or compact file to go on from, with its settings unless others are
    given. Or a static .ply to take as the background, so that only what moves is seeded."""
    backend: Backend = "auto"
    """auto: the fastest that works here."""


@dataclass(frozen=True, kw_only=True)
class RunOptions(TrainConfig):
    """The settings that a run is asked for. tgs/training/sizing.py resolves the first two."""

    steps: AutoInt = None  # type: ignore[assignment]
    """How long to train. auto: 5,000 to 30,000, by the number of images, and fewer on a CPU."""
    max_gaussians: Annotated[Budget | None, or_auto(int)] = None  # type: ignore[assignment]
    """A hard budget. auto: 2,000,000, or fewer on a machine or CUDA card of under 8 GB."""
    config: str | None = None
    """A TOML file of settings; `paper`, the method's published recipe (TAD's if none is given); or
    `fast`, the default method's optimizer and schedule."""
    out: Path | None = None
    """The run's folder. Default: runs/SCENE."""
    resume: Flag = False
    """Go on with the folder's run, with the settings that it began with. A finished one is left."""
    overwrite: Flag = False
    """Replace a run that the folder already holds, or other files that have a run's names."""
