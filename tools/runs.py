"""What the tools that make many runs share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tgs import train
from tgs.runs.folder import RunFolder

Record = dict[str, Any]
_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "masked_psnr": ("M-PSNR", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "masked_ssim": ("M-SSIM", ".3f"),
    "gaussians": ("Gaussians", ",.0f"),
    "model_bytes": ("Bytes", ",.0f"),
    "train_seconds": ("Seconds", ".0f"),
}


def trained(folder: Path, flags: Sequence[str]) -> Record:
    """The run's metrics. A finished run is reused and an unfinished one resumed."""
    run = RunFolder(folder)
    if not run.is_finished:
        train.train(train.parse([*flags, "--out", str(folder), "--resume"]))
    return json.loads(run.metrics.read_bytes())


def mean(records: Sequence[Record], key: str) -> float | None:
    values = [record[key] for record in records if record.get(key) is not None]
    return fmean(values) if values else None


def print_table(rows: Mapping[str, Sequence[Record]], with_range: bool = False) -> None:
    """In Markdown. Each row is the mean of its records, and may show how far PSNR ranges."""
    titles = ["", *(title for title, _ in _COLUMNS.values()), *["PSNR range"] * with_range]
    print(f"| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")
    for label, records in rows.items():
        means = ((mean(records, key), style) for key, (_, style) in _COLUMNS.items())
        cells = [label, *("" if value is None else format(value, style) for value, style in means)]
        if with_range:
            scores = [record["psnr"] or 0.0 for record in records]
            cells.append(f"{max(scores) - min(scores):.2f}")
        print(f"| {' | '.join(cells)} |")
