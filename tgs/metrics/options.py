"""Which scores to compute. Light to import, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    lpips: tuple[Literal["alex", "vgg"], ...] | None = None
    """Compute LPIPS with these networks, and download their weights if need be. Default: with
    --json, those whose weights are already here."""
    masks: str = "auto"
    """Where moving pixels come from: auto (exact if known, else opencv), opencv, raft (downloads
    its weights), none, or a folder of masks."""
