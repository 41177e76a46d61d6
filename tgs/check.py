"""Look a dataset over in seconds, without training."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tgs import cli
from tgs.console import say
from tgs.data.options import DataOptions
from tgs.errors import TgsError


@dataclass(frozen=True)
class CheckOptions(DataOptions):
    """Report a dataset's layout, cameras, frames, disk and memory needs, and how well each
    camera's calibration agrees with its neighbours'. Exits with 1 if something is wrong."""

    data: str = ""
    """A dataset folder, or `demo` for the built-in scene."""
    picture: Path | None = None
    """Where to draw the rig, as PNG. Default: runs/SCENE-rig.png."""
    clear_cache: bool = False
    """Instead, delete all decoded frames that no running job uses."""


def main(args: Sequence[str] | None = None) -> None:
    options = cli.parse(CheckOptions, "check", args)
    with cli.command():
        if options.clear_cache:
            from tgs.data.cache import FrameCache
            from tgs.data.memory import GB

            cache = FrameCache(options.cache_dir, options.cache_gb)
            print(f"Freed {cache.clear() / GB:.2f} GB in {cache.folder}")
            return
        if not options.data:
            raise TgsError("--data names the dataset to check")
        from tgs.data.report import report

        faults = report(options, options.picture)
    for fault in faults:
        say(f"warning: {fault}")
    if faults:
        sys.exit(1)
    print("\nNo faults found.")


if __name__ == "__main__":
    main()
