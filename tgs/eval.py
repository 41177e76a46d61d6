"""`tgs eval`: score a trained scene on its held-out cameras."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tgs
from tgs import cli, outputs
from tgs.console import say
from tgs.errors import TgsError
from tgs.files import write_json
from tgs.marks import Purpose
from tgs.ranges import Backend

COMPARISON_VERSION = 1
_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "masked_psnr": ("M-PSNR", ".2f"),
    "masked_ssim": ("M-SSIM", ".4f"),
    "lpips_alex": ("LPIPS-Alex", ".4f"),
    "lpips_vgg": ("LPIPS-VGG", ".4f"),
    "gaussians": ("Gaussians", ","),
    "model_bytes": ("Bytes", ","),
    "train_seconds": ("Seconds", ",.0f"),
}


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    model: Path
    data: str | None = None
    """The dataset. Default: the one that the run was trained on."""
    json: Path | None = None
    """Write all scores here, with those of each frame."""
    lpips: tuple[Literal["alex", "vgg"], ...] | None = None
    """Compute LPIPS with these networks, and download their weights if need be. Default: with
    --json, those whose weights are already here."""
    masks: str = "auto"
    """Where moving pixels come from: auto (exact if known, else opencv), opencv, raft (downloads
    its weights), none, or a folder of masks."""
    test: cli.Flag = False
    """Score the test cameras even if the run has validation cameras."""
    figures: Path | None = None
    """Where scores.png and sheet.png go. Default: eval/ beside the model."""
    overwrite: cli.Flag = False
    """Replace files that tgs eval did not write."""
    backend: Backend = "auto"


@dataclass(frozen=True, kw_only=True)
class _Flags(EvalOptions):
    """Score a trained scene on its held-out cameras, and draw the scores and the errors."""

    model: tuple[Path, ...]  # type: ignore[assignment]
    """A run folder, a model file, a compact file or a 3DGS .ply. Several give one table."""


def score(options: EvalOptions) -> dict[str, Any]:
    """Print the scores, write the files, and return the record."""
    from tgs.metrics import report
    from tgs.metrics.evaluate import drawing
    from tgs.runs.finished import FinishedRun

    run = FinishedRun(options.model, options.backend)
    figures = options.figures or run.file.parent / "eval"
    _check_outputs(options, report.figure_paths(figures), run.inputs(options.data))
    capture = run.held_out_capture(options.data, options.test)
    record, scores = run.score(capture, options.masks, _lpips_nets(options))
    with outputs.printing_beside(options.json):
        print(report.table(record))
    if options.json:
        write_json(options.json, record)
    report.draw_figures(figures, scores, drawing(run.model), capture, run.model.background)
    say(f"Figures are in {figures}")
    return record


def compare(runs: Sequence[EvalOptions]) -> dict[str, dict[str, Any]]:
    """Print one table of models whose other options are the same, and return their records."""
    from tgs.runs.finished import FinishedRun

    options, records = runs[0], {}
    if options.figures:
        raise TgsError("--figures needs a single --model")
    for each in runs:  # a mistake in the last is found before the first is scored
        _check_outputs(each, [], FinishedRun(each.model, each.backend).inputs(each.data))
    nets = _lpips_nets(options)
    for each in runs:
        records[str(each.model)] = tgs.evaluate(
            each.model, each.data, test=each.test, lpips=nets, masks=each.masks
        )
    with outputs.printing_beside(options.json):
        print(_comparison(records))
    if options.json:
        write_json(options.json, {"version": COMPARISON_VERSION, "scores_by_model": records})
    return records


def _lpips_nets(options: EvalOptions) -> Sequence[str]:
    from tgs.metrics.report import cached_lpips_nets

    return cached_lpips_nets() if options.lpips is None and options.json else options.lpips or ()


def _comparison(records: dict[str, dict[str, Any]]) -> str:
    """A row for each model. Each says what it was scored on, unless all were scored alike."""
    protocols = [
        "{scene}, {split} cameras {names}, frames {frames[0]} to {frames[1]}, {size[0]}x{size[1]}, "
        "{masks} masks".format(names=" ".join(each["protocol"]["cameras"]), **each["protocol"])
        for each in records.values()
    ]
    columns = [["Model", *records]]
    for key, (label, form) in _COLUMNS.items():
        values = [each[key] for each in records.values()]
        if any(value is not None for value in values):
            columns.append([label, *("-" if v is None else format(v, form) for v in values)])
    widths = [max(map(len, column)) for column in columns]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in zip(*columns, strict=True)
    ]
    if len(set(protocols)) == 1:
        return "\n".join([protocols[0], *lines])
    return "\n".join(f"{a}  {b}" for a, b in zip(lines, ["Scored on", *protocols], strict=True))


def _check_outputs(options: EvalOptions, figures: list[Path], inputs: list[Path]) -> None:
    inputs = [*inputs, Path(options.masks)]
    if options.json:
        outputs.check([options.json], Purpose.EVAL_SCORES, options.overwrite, inputs)
        scores = os.path.realpath(options.json)
        if any(Path(os.path.realpath(figure)).is_relative_to(scores) for figure in figures):
            raise TgsError(f"--json {options.json} is where the figures go: give another name")
    try:
        outputs.check(figures, Purpose.EVAL_FIGURE, options.overwrite, inputs)
    except TgsError as error:
        raise TgsError(f"{error}. --figures chooses the folder") from None


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        flags = cli.parse(_Flags, "eval", args)
        if not flags.model:
            raise TgsError("--model needs a run folder or a model file")
        each = [replace(EvalOptions(**vars(flags)), model=model) for model in flags.model]
        if len(each) == 1:
            score(each[0])
        else:
            compare(each)


if __name__ == "__main__":
    main()
    cli.exit_quickly()
