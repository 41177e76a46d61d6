"""Calculate what a frame and a step would take on an H100: `python -m tools.cost_model`.

It needs no GPU: only Linux, a C compiler and the triton package. See docs/cost-model.md.
"""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import tgs
from tgs import cli
from tgs.benchmark.options import WORKLOADS
from tgs.benchmark.workloads import make_model
from tgs.config.methods import DEFAULT_METHOD, MethodName
from tgs.config.presets import resolve
from tgs.config.schema import Recipe, TrainConfig
from tgs.errors import TgsError
from tgs.kernels.core.conventions import TILE
from tgs.methods.gaussians import Gaussians
from tgs.ranges import Degree
from tgs.scene.model import Model
from tgs.training.optimizer import GroupState
from tools.cost_model import demand, h100, release
from tools.cost_model.h100 import Cost
from tools.cost_model.trace import Group, Launched, trace
from tools.cost_model.work import Work, count_work

STAGES = ("project", "sort", "composite", "loss", "composite_backward", "update")
FRAME = STAGES[:3]
BACKGROUND_BYTES = 20  # a pixel, of a cached background


@dataclass(frozen=True)
class Options:
    """Calculate the time of a frame and of a step on an H100."""

    workloads: tuple[str, ...] = ("n3dv", "even", "uneven")
    method: MethodName = DEFAULT_METHOD
    degrees: tuple[Degree, ...] = ()
    """Of the moving Gaussians' harmonics, each for a further row beside the default's."""
    kernels: cli.Flag = False
    """Print a row for each kernel too."""
    keep: Path | None = None
    """A new folder, in which to leave the kernels' PTX and SASS."""
    check: cli.Flag = False
    """Instead, compare the model with the H100's measurements of version 0.1.0."""


def step_costs(
    model: Model, recipe: Recipe, work: Work, steps: dict[Group, list[Launched]], drawn_only: bool
) -> list[Cost]:
    def of(kind: Group, stage: str) -> list[Launched]:
        return [each for each in steps[kind] if each.stage == stage]

    costs = []
    for group, own in zip(model.groups, work.groups, strict=True):
        project, update = of(own.kind, "project"), of(own.kind, "update")
        if group is not model.groups[0]:
            project = project[1:]  # the view is set once
        row_bytes, state_bytes = _bytes_a_gaussian(group, recipe)
        for kernels, size in (
            (project, demand.project_bytes(own, row_bytes)),
            (update, demand.update_bytes(own, state_bytes)),
        ):
            costs += demand.costs_of(kernels, demand.per_gaussian(kernels, own, size))
    tiles = int((work.lengths > 0).sum()) if drawn_only else len(work.lengths)
    for stage, demands in {
        "sort": demand.sort(work),
        "composite": demand.composite(work),
        "loss": demand.loss(tiles),
        "composite_backward": demand.composite_backward(work),
    }.items():
        costs += demand.costs_of(of(own.kind, stage), demands)
    if drawn_only:
        size = BACKGROUND_BYTES * tiles * TILE * TILE
        costs.append(Cost("composite", "cached background", 0, h100.MAX_WARPS, 0, size, 0, 0))
    return sorted(costs, key=lambda cost: STAGES.index(cost.stage))


def _bytes_a_gaussian(group: Gaussians, recipe: Recipe) -> tuple[int, int]:
    """Of its parameters, and of all that training keeps for it."""
    state = GroupState.of(group.take(torch.arange(1)), recipe)
    tables = (state.group.rows, state.exp_avg, state.exp_avg_sq, state.stats_table)
    return tables[0].nbytes, sum(table.nbytes for table in tables)


def total_ms(costs: Iterable[Cost], *stages: str) -> float:
    return sum(cost.ms for cost in costs if cost.stage in stages)


def print_row(label: str, cells: Iterable[str]) -> None:
    print(f"{label:32}" + "".join(f"{cell:>10}" for cell in cells))


def print_kernels(costs: list[Cost]) -> None:
    print_row("", ["registers", "warps", "issue, µs", "memory", "latency", "tail", "in all"])
    for cost in (each for each in costs if each.warps):
        times = [*cost.bounds_ms.values(), 1e3 * cost.tail / h100.HERTZ, cost.ms]
        cells = [str(cost.registers), str(cost.warps), *(f"{1e3 * ms:.1f}" for ms in times)]
        print_row(f"    {cost.name}", cells)
    print(f"    and {sum(not cost.warps for cost in costs)} kernels of one thread")


def report(options: Options, folder: Path) -> None:
    default = resolve(TrainConfig, options.method, "")
    recipes: list[Recipe] = [default]
    recipes += [replace(default, start=replace(default.start, degree=d)) for d in options.degrees]
    steps = trace(recipes, any(WORKLOADS[name].static for name in options.workloads), folder)
    tgs.init("cpu")
    print_row("Calculated, in ms", [*(s.split("_")[-1] for s in STAGES), "step", "frame", "waited"])
    for name in options.workloads:
        model = make_model(WORKLOADS[name], default)
        for drawn_only in (False, True)[: len(model.groups)]:
            model = replace(model, groups=model.groups[drawn_only:])
            work = count_work(model)
            print(
                f"{name}{', only what moves' * drawn_only}: {work.live:,} live, "
                f"{work.visits.sum():,} visits, {(work.lengths > 0).mean():.0%} of tiles drawn, "
                f"longest list {work.lengths.max() / work.lengths.mean():.1f} times the mean"
            )
            for recipe in recipes:
                moving = make_model(WORKLOADS["tiny"], recipe).groups[-1]
                kind = (moving.name, moving.degree)
                groups = [*work.groups[:-1], replace(work.groups[-1], kind=kind)]
                costs = step_costs(
                    replace(model, groups=[*model.groups[:-1], moving]),
                    *(recipe, replace(work, groups=groups), steps, drawn_only),
                )
                frame = total_ms(costs, *FRAME)
                times = [*(total_ms(costs, stage) for stage in STAGES), total_ms(costs, *STAGES)]
                times += [] if drawn_only else [frame, frame + h100.WAIT_MS]
                label = f"  degree {moving.degree}{', the default' * (recipe is default)}"
                print_row(label, (f"{ms:.3f}" for ms in times))
                if options.kernels:
                    print_kernels(costs)


def check() -> None:
    print_row("Version 0.1.0 with tad, in ms", ["measured", "model", "error"])
    for name, costs in release.costs().items():
        calculated = {stage: total_ms(costs, stage) for stage in STAGES}
        calculated |= {"step": total_ms(costs, *STAGES)}
        calculated |= {"frame": total_ms(costs, *FRAME) + h100.WAIT_MS}
        for what, measured in release.MEASURED[name].items():
            ms = calculated[what]
            print_row(
                f"{name} {what}", [f"{measured:.3f}", f"{ms:.3f}", f"{ms / measured - 1:+.0%}"]
            )


def main() -> None:
    options = cli.parse(Options, "cost_model", None)
    if unknown := set(options.workloads) - set(WORKLOADS):
        raise TgsError(f"no workload is called {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    if options.check:
        check()
    elif options.keep:
        options.keep.mkdir(parents=True)
        report(options, options.keep.resolve())
    else:
        with tempfile.TemporaryDirectory() as folder:
            report(options, Path(folder))


if __name__ == "__main__":
    with cli.command():
        main()
