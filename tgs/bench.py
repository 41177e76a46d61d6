"""`tgs bench`: time rendering and training steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import rich
from rich.table import Table
from rich.text import Text

import tgs
from tgs import cli, outputs
from tgs.benchmark.options import WORKLOADS
from tgs.config.methods import DEFAULT_METHOD, MethodName
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.errors import TgsError
from tgs.files import write_json
from tgs.marks import Purpose
from tgs.memory import require_memory
from tgs.ranges import Backend

VERSION = 1
_BYTES_A_GAUSSIAN = 1_000  # at the least: its parameters and Adam's two moments


@dataclass(frozen=True)
class BenchOptions:
    """Render a sequence and time training steps, on a trained model or on seeded workloads."""

    model: Path | None = None
    """A run folder, a model file, a compact file or a 3DGS .ply, in place of the workloads."""
    workloads: tuple[str, ...] = ()
    """Of tiny, cpu, cpu-dead, n3dv, n3dv-dead, n3dv-bright, even, uneven, all-live, 4k and long.
    Default: n3dv or cpu."""
    method: MethodName = DEFAULT_METHOD
    """Of the workloads' Gaussians."""
    optimizer: Literal["fused", "torch"] = "fused"
    frames: int = 300
    steps: int = 100
    backend: Backend = "auto"
    json: Path | None = None
    """Where to write the results."""
    overwrite: cli.Flag = False
    """Replace a file that tgs bench did not write."""


def bench(options: BenchOptions) -> dict[str, Any]:
    if unknown := set(options.workloads) - set(WORKLOADS):
        raise TgsError(f"no workload is called {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    if min(options.frames, options.steps) < 1:
        raise TgsError("--frames and --steps must be at least 1")

    from tgs.scene.file import FILE_NAME
    from tgs.splatting.startup import device_name

    if options.json:
        inputs = [options.model, options.model / FILE_NAME] if options.model else []
        outputs.check(
            [options.json], Purpose.BENCH_RESULTS, options.overwrite, filter(Path.is_file, inputs)
        )
    backend = tgs.init(options.backend)
    default = "cpu" if backend == "cpu" else "n3dv"
    names = [str(options.model)] if options.model else options.workloads or [default]
    results = {name: _measure(name, options) for name in names}
    return {"version": VERSION, "backend": backend, "device": device_name(), "results": results}


def _measure(name: str, options: BenchOptions) -> dict[str, Any]:
    from tgs.benchmark.measure import time_rendering, time_training
    from tgs.benchmark.workloads import make_model
    from tgs.kernels.core import runtime

    model = tgs.load(options.model) if options.model else None
    # A static scene has no method of its own. Any has rates for it.
    method = model.method if model and model.method in get_args(MethodName) else options.method
    recipe = replace(resolve(TrainConfig, method, ""), optimizer=options.optimizer)
    if not runtime.backend().has_device_memory:
        count = model.scene_at(0)[0].count if model else WORKLOADS[name].count
        require_memory(_BYTES_A_GAUSSIAN * count, f"timing {name}", "Choose a smaller workload")
    model = model or make_model(WORKLOADS[name], recipe)
    rendering = time_rendering(model, options.frames)
    return rendering | time_training(model.scene_at(0)[0], recipe, options.steps)


def as_table(report: dict[str, Any]) -> Table:
    columns = [_rows(result) for result in report["results"].values()]
    table = Table(title=Text(f"{report['backend']}: {report['device']}"))
    table.add_column("")
    for name in report["results"]:
        table.add_column(Text(name), justify="right")
    for label in columns[0]:
        table.add_row(label, *(column[label] for column in columns))
    return table


def _rows(result: dict[str, Any]) -> dict[str, str]:
    return {
        "Image": "x".join(map(str, result["size"])),
        "Gaussians": f"{result['gaussians']:,}",
        "  live": f"{result['live_gaussians']:,}",
        "FPS": f"{result['fps']:,.1f}",
        "  median frame, ms": f"{result['frame_ms_median']:.3f}",
        "  99th percentile, ms": f"{result['frame_ms_p99']:.3f}",
        "  FPS with one wait at the end": f"{result['fps_queued']:,.1f}",
        "Step, ms": f"{result['step_ms']:.3f}",
        **{f"  {name.replace('_', ' ')}": f"{ms:.3f}" for name, ms in result["stage_ms"].items()},
        "Peak memory, MB": f"{result['peak_bytes'] / 1e6:,.0f}",
    }


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        options = cli.parse(BenchOptions, "bench", args)
        report = bench(options)
        with outputs.printing_beside(options.json):
            rich.print(as_table(report))
        if options.json:
            write_json(options.json, report)


if __name__ == "__main__":
    main()
