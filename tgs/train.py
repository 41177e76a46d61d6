"""`tgs train`: fit a dynamic scene to multi-view video."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from tgs import cli
from tgs.console import say
from tgs.data.load import detect_layout, is_demo
from tgs.data.options import DataOptions
from tgs.errors import TgsError
from tgs.models.options import SECTIONS, Method
from tgs.ranges import Whole
from tgs.training.config import checked, find_config, read_table, resolve
from tgs.training.options import Budget, TrainConfig
from tgs.training.run_folder import RunFolder
from tgs.training.team import Team
from tgs.viewer.options import Address, require_viser

PAPER: Method = "tad"  # whose recipe `--config paper` is, if no method is given


Flag = Annotated[bool, tyro.conf.FlagCreatePairsOff]


@dataclass(frozen=True, kw_only=True)
class _Run:
    """The flags that `--help` shows first. `TrainConfig` defines those with no default here."""

    data: str
    out: Path | None = None
    """The run's folder. Default: runs/SCENE."""
    method: Method
    config: str | None = None
    """A TOML file of settings; `paper`, the method's published recipe (TAD's if none is given); or
    `fast`, the default method's optimizer and schedule."""
    steps: int
    resume: Flag = False
    """Go on from the run's checkpoint, if it has one, with the settings that it began with."""
    overwrite: Flag = False
    """Replace a run that the folder already holds."""
    view: Flag = False
    """Show the scene in a browser as it trains."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(TrainConfig, _Run):
    """Fit a dynamic scene to multi-view video, and leave a model, its scores and a preview.

    Only --data is needed, as in `tgs train --data demo`. The groups after the first are for tuning.
    """

    steps: Whole = 0
    """How long to train. 0: from 5,000 to 30,000, by the number of images, and fewer on a CPU."""
    max_gaussians: Budget | None = None  # type: ignore[assignment]
    """A hard budget. Default: 2,000,000, or fewer on a machine or CUDA card of under 8 GB."""
    viewer: Address = field(default_factory=Address)


@dataclass(frozen=True)
class _Selectors:
    """The flags that choose the presets, which the other flags then override."""

    data: str | None = None
    method: Method | None = None
    layout: str | None = None
    config: str | None = None
    out: Path | None = None
    resume: Flag = False


def parse(args: Sequence[str]) -> TrainOptions:
    wants_help = bool({"-h", "--help"} & set(args))
    given, _ = tyro.cli(
        _Selectors, prog="tgs train", args=args, return_unknown_args=True, add_help=False
    )
    config = given.config or _resumed_config(given)
    usual = PAPER if config == "paper" else TrainConfig.method
    saved = read_table(find_config(config, given.method or usual)) if config else {}
    data, method = given.data or saved.get("data"), given.method or saved.get("method", usual)
    if not data and not wants_help:
        raise TgsError("give a dataset with --data DIR, or try --data demo")
    chosen = DataOptions(str(data), layout=given.layout or saved.get("layout"))
    presets = resolve(TrainOptions, method, detect_layout(chosen) if data else "", config)
    options = cli.parse(TrainOptions, "train", args, presets)
    options = checked(TrainOptions, asdict(options), "a flag is out of range")
    for owner, section in SECTIONS.items():
        if owner != method and getattr(options, section) != getattr(presets, section):
            raise TgsError(f"the --{section}.* flags do nothing without --method {owner}")
    if options.images_per_step > 1 and options.optimizer == "fused":
        raise TgsError("--images-per-step above 1 needs --optimizer torch")
    if is_demo(options):
        return options
    return replace(options, data=str(Path(options.data).expanduser().absolute()))


def _resumed_config(given: _Selectors) -> str | None:
    folder = _folder_of(given.out, given.data or "")
    if not (given.resume and folder.has_unfinished_config):
        return None
    is_same = given.method in (None, read_table(folder.config).get("method"))
    return str(folder.config) if is_same else None


def _folder_of(out: Path | None, data: str) -> RunFolder:
    scene = "demo" if is_demo(DataOptions(data)) else Path(data).expanduser().resolve().name
    return RunFolder((out or Path("runs") / scene).expanduser())


def train(options: TrainOptions) -> dict[str, Any] | None:
    """Returns the content of the run's metrics.json. Under torchrun, only rank 0 does."""
    team = Team.of_environment()
    team.take_card()
    folder = _folder_of(options.out, options.data)
    folder.check_free(options.resume, options.overwrite)

    from tgs.training.run import run_training

    with ExitStack() as stack:
        observers = []
        if options.view and team.leads:
            require_viser()
            from tgs.viewer.watcher import watching

            observers.append(stack.enter_context(watching(options.viewer, folder.path)))
        record = run_training(options, folder, options.resume, observers, team, options.overwrite)
    if record is None:
        return None
    names = {"psnr": "PSNR", "ssim": "SSIM", "masked_psnr": "PSNR where it moves"}
    scores = [f"{label} {record[name]:.4g}" for name, label in names.items() if record[name]]
    size = f"{record['gaussians']:,} Gaussians in {record['train_seconds']:.0f} s"
    say(f"{', '.join([*scores, size])}. Saved in {folder.path}")
    say(f'To play it: tgs render --model "{folder.path}" --out spiral.mp4')
    return record


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        train(parse(sys.argv[1:] if args is None else args))


if __name__ == "__main__":
    main()
