"""What a run was begun with, and must go on with: its settings, its data and its windows."""

import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from tgs.data.capture import Capture
from tgs.data.text import parsing, read_json
from tgs.errors import TgsError
from tgs.files import atomic
from tgs.training.config import Table, as_table
from tgs.training.options import TrainConfig
from tgs.training.windows import window_count

VERSION = 1
_FREE_TO_CHANGE = {
    "backend",
    "cache_dir",
    "cache_gb",
    "data",
    "max_gaussians",
    "schedule.checkpoint_seconds",
}
_TOLERANCE = 2  # 8-bit levels, by which another machine's decoder may differ


@dataclass(frozen=True)
class Plan:
    windows: int
    identity: dict[str, Any]
    thumbnails: dict[str, list[int]]
    """Of each training camera. The dataset may move, so it is known by its content."""
    token: int
    """Tells this run from any other."""

    @staticmethod
    def of(config: TrainConfig, capture: Capture, ranks: int) -> "Plan":
        windows = window_count(capture.frame_count, config.windows.frames, ranks)
        return Plan(windows, _identity(config, capture), _thumbnails(capture), secrets.randbits(62))

    @staticmethod
    def read(path: Path) -> "Plan":
        with parsing(path, "the plan of a run", msgspec.ValidationError):
            table = read_json(path)
            if table["version"] > VERSION:
                raise TgsError(f"{path} was written by a newer tgs: upgrade to resume")
            return msgspec.convert(table, Plan)

    def write(self, path: Path) -> None:
        with atomic(path) as scratch:
            scratch.write_text(json.dumps({"version": VERSION, **asdict(self)}) + "\n")

    def difference(self, now: "Plan") -> str | None:
        """What keeps this run from going on as that one."""
        for name, then in self.identity.items():
            if now.identity.get(name, then) != then:
                return f"{name} was {then}, and is now {now.identity[name]}"
        for name, levels in self.thumbnails.items():
            if np.abs(np.subtract(levels, now.thumbnails[name])).max() > _TOLERANCE:
                return f"the images of camera {name} have changed"
        return None


def _identity(config: TrainConfig, capture: Capture) -> dict[str, Any]:
    settings = {k: v for k, v in _flat(as_table(config)).items() if k not in _FREE_TO_CHANGE}
    first = capture.train[0]
    return settings | {
        "the list of training cameras": [track.name for track in capture.train],
        "the range of frames": [capture.first_frame, capture.first_frame + capture.frame_count],
        "the size of the frames": [first.cameras[0].width, first.cameras[0].height],
        "the rig's extent": float(f"{capture.extent:.5g}"),
    }


def _thumbnails(capture: Capture) -> dict[str, list[int]]:
    def levels(image: np.ndarray) -> list[int]:
        small = cv2.resize(image, (4, 4), interpolation=cv2.INTER_AREA)
        return [int(level) for level in small[..., :3].flat]

    return {track.name: levels(track.image(len(track) // 2)) for track in capture.train}


def _flat(table: Table, prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
