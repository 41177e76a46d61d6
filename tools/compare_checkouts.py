"""Run one training command in several checkouts of tgs, in turn, and print their table.

    git worktree add ../old COMMIT
    python -m tools.compare_checkouts --checkouts ../old . --out runs/compared --data DIR [flags]

Times are of the whole command, by the clock, with compiled kernels and no decoded frames.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import tyro

from tgs.runs.folder import RunFolder
from tools.runs import Record, print_table

WARM_UP = ["--data", "demo:cameras=4,frames=4,size=48x36", "--steps", "3200"]  # both kinds of step


@dataclass(frozen=True)
class Options:
    checkouts: tuple[Path, ...]
    out: Path
    """A new folder for the runs."""
    data: str
    warm_up: bool = True
    """Compile each checkout's kernels first."""


def timed(checkout: Path, out: Path, flags: list[str]) -> Record:
    with tempfile.TemporaryDirectory() as cache:
        places = ["--out", str(out.resolve()), "--cache-dir", cache]
        started = perf_counter()
        command = [sys.executable, "-m", "tgs.train", *flags, *places]
        subprocess.run(command, cwd=checkout, check=True, stdout=sys.stderr)
        seconds = perf_counter() - started
    return json.loads(RunFolder(out).metrics.read_bytes()) | {"train_seconds": seconds}


def main() -> None:
    options, flags = tyro.cli(Options, description=__doc__, return_unknown_args=True)
    data = str(Path(options.data).resolve()) if Path(options.data).exists() else options.data
    for checkout in options.checkouts if options.warm_up else ():
        with tempfile.TemporaryDirectory() as scratch:
            timed(checkout, Path(scratch) / "run", WARM_UP)
    print_table(
        {
            str(checkout): [timed(checkout, options.out / str(number), ["--data", data, *flags])]
            for number, checkout in enumerate(options.checkouts)
        }
    )


if __name__ == "__main__":
    main()
