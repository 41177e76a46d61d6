"""What the H100 measured of version 0.1.0, and what its kernels asked of the card."""

import csv
from pathlib import Path

from tools.cost_model.h100 import Cost

_STAGES = {
    "project": 0.19,
    "sort": 0.15,
    "composite": 0.21,
    "loss": 0.26,
    "composite_backward": 0.38,
    "update": 0.57,
}
_STEP = 1.42
_WAIT = (sum(_STAGES.values()) - _STEP) / len(_STAGES)  # each was timed with a wait of its own
MEASURED = {
    "n3dv": {stage: ms - _WAIT for stage, ms in _STAGES.items()} | {"step": _STEP, "frame": 0.467},
    "all-live": {"step": 2.58, "frame": 1.109},
    "4k": {"step": 3.54, "frame": 0.991},
}
"""In ms, from docs/performance.md."""


def costs() -> dict[str, list[Cost]]:
    """Counted as the present kernels' are, but with that version's kernels and workloads."""
    found: dict[str, list[Cost]] = {}
    _, *rows = csv.reader(Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines())
    for workload, stage, name, *cells in rows:
        registers, warps, *amounts = map(int, cells)
        found.setdefault(workload, []).append(Cost(stage, name, registers, warps, *amounts))
    return found
