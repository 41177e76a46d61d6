"""`tgs train`: fit a dynamic scene to multi-view video."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import tyro

from tgs import cli
from tgs.api import fit
from tgs.config.schema import RunOptions
from tgs.config.tables import flat, nested, plain_table
from tgs.console import say
from tgs.errors import TgsError
from tgs.ranges import Backend, Flag
from tgs.runs.folder import RunFolder
from tgs.runs.options import configure, default_folder
from tgs.runs.ranks import Ranks
from tgs.text import read_json
from tgs.viewer.options import Address, require_viser

HELP = """\
usage: tgs train --data DIR [FLAGS]

Fit a dynamic scene to multi-view video, and leave a model and its scores.

  --data DIR              A dataset folder, or `demo` for the built-in scene
  --out RUN               The run's folder. Default: runs/SCENE
  --method NAME           arc (the default), tad, sharptime, 7dgs or stg
  --config FILE.toml      Settings; or `paper` for the method's published recipe
  --steps N               Default: 5,000 to 30,000, by the number of images
  --max-gaussians N       Default: 2,000,000, or what fits in memory
  --frames START STOP     Use only these frames, STOP excluded
  --downscale X           Divide the frames' size by this
  --test-cameras NAME ... Hold these out and score them. Default: the dataset's
  --init MODEL            Go on from a run, or take a .ply as the background
  --resume                Go on with the unfinished run in --out
  --overwrite             Replace the run in --out
  --view                  Show the scene in a browser as it trains
  --backend NAME          auto (the default), cuda, vulkan, metal or cpu
  --plugin FILE.py        First run this file, which may define your own method
  --help-all              List every flag, with the tuning groups and defaults"""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions):
    """Fit a dynamic scene to multi-view video, and leave a model, its scores and a preview.

    Only --data is needed, as in `tgs train --data demo`. The groups after the first are for tuning.
    """

    view: Flag = False
    """Show the scene in a browser as it trains."""
    viewer: Address = field(default_factory=Address)


@dataclass(frozen=True)
class _Selectors:
    """The flags that decide the other flags' defaults, and which rates there are."""

    data: str | None = None
    method: str | None = None
    layout: str | None = None
    config: str | None = None
    out: str | None = None
    init: str | None = None
    backend: Backend | None = None
    resume: Flag = False
    overwrite: Flag = False


def parse(args: Sequence[str]) -> TrainOptions:
    if {"-h", "--help"} & set(args):
        print(HELP)
        sys.exit(0)
    args = ["--help" if arg == "--help-all" else arg for arg in cli.load_plugins(args)]
    selectors, _ = tyro.cli(
        _Selectors,
        prog="tgs train",
        args=args,
        return_unknown_args=True,
        add_help=False,
        registry=cli.FLAG_RULES,
    )
    given = {name: value for name, value in asdict(selectors).items() if value}
    defaults = configure(TrainOptions, given, "a flag")
    switches: dict[str, Any] = {name: False for name in given if given[name] is True}
    # tyro would offer only --no-resume for a default of True.
    defaults = replace(defaults, **switches)
    parsed = cli.parse(TrainOptions, "train", args, defaults)
    # Only the flags that were written override the other sources, even with the same value.
    words = (arg[2:].partition("=")[0].replace("-", "_") for arg in args if arg.startswith("--"))
    written = {word.removeprefix("no_") for word in words}
    flags = {k: v for k, v in flat(plain_table(asdict(parsed))).items() if k in written}
    options = configure(TrainOptions, nested(flags), "a flag")
    if not options.data:
        lacking = f"{options.out} holds no run to resume: " * bool(options.resume and options.out)
        raise TgsError(f"{lacking}give a dataset with --data DIR, or try --data demo")
    return options


def train(options: TrainOptions) -> dict[str, Any] | None:
    """Returns the content of metrics.json, if it trained. Under torchrun, only rank 0 does."""
    ranks = Ranks.of_environment()
    folder = RunFolder(options.out or default_folder(options.data))
    is_done = folder.needs_no_training(options)
    with ExitStack() as stack:
        callbacks = []
        if options.view and ranks.is_main and not is_done:
            require_viser()
            folder.check_free(options.resume, options.overwrite)
            from tgs.viewer.training import open_training_viewer

            callbacks.append(stack.enter_context(open_training_viewer(options.viewer, folder.path)))
        fit(
            options.data,
            callbacks=callbacks,
            out=folder.path,
            config=options,
            resume=options.resume,
            overwrite=options.overwrite,
            ranks=ranks,
        )
    if ranks.is_main and is_done:
        say(f"The run in {folder.path} is finished, so there is nothing to resume")
    if is_done or not ranks.is_main:
        return None
    record = read_json(folder.metrics)
    names = {"psnr": "PSNR", "ssim": "SSIM", "masked_psnr": "PSNR where it moves"}
    scores = [f"{label} {record[name]:.4g}" for name, label in names.items() if record[name]]
    size = f"{record['gaussians']:,} Gaussians in {record['train_seconds']:.0f} s"
    say(f"{', '.join([*scores, size])}. Saved in {folder.path}")
    say(f'To play it: tgs render --model "{folder.path}" --out spiral.mp4')
    return record


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        Ranks.of_environment()  # before an initial model is read, which starts the backend
        train(parse(sys.argv[1:] if args is None else args))


if __name__ == "__main__":
    main()
    cli.exit_quickly()
