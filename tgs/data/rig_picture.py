"""A drawing of where the cameras stand."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tgs.data.capture import Capture
from tgs.files import atomic

_COLORS = {"train": "tab:blue", "val": "tab:orange", "test": "tab:green", "doubtful": "tab:red"}
_MOST_LABELS = 64


def draw_rig(capture: Capture, doubtful: Collection[str], path: Path) -> None:
    """Each camera as a dot, with a line along its view, from above and from behind."""
    parts = {"train": capture.train, "val": capture.val, "test": capture.test}
    tracks = [(part, track) for part, own in parts.items() for track in own]
    poses = {
        track.name: np.array([camera.camera_to_world for camera in dict.fromkeys(track.cameras)])
        for _, track in tracks
    }
    every = np.concatenate(list(poses.values()))
    # The rotation nearest to the cameras' mean one: right, down and forward for the whole rig.
    left, _, right = np.linalg.svd(every[:, :3, :3].mean(0))
    left[:, 2] *= np.linalg.det(left @ right)
    axes = left @ right * (1, -1, 1)
    reach = 0.08 * (np.linalg.norm(np.ptp(every[:, :3, 3], axis=0)) or 1)

    figure = Figure((12, 6), layout="constrained")
    for plot, (title, upward) in zip(
        figure.subplots(1, 2), [("above", 2), ("behind", 1)], strict=True
    ):
        plot.set(title=f"From {title}")
        plot.set_aspect("equal", adjustable="datalim")
        plane = axes[:, [0, upward]]
        for part, track in tracks:
            color = _COLORS["doubtful" if track.name in doubtful else part]
            at, ahead = (poses[track.name][:, :3, column] @ plane for column in (3, 2))
            plot.plot(*np.stack([at, at + reach * ahead]).transpose(2, 0, 1), color=color, lw=1)
            plot.plot(*at.T, "o", color=color, markersize=4)
            if len(tracks) <= _MOST_LABELS:
                plot.text(*at[0], f" {track.name}", fontsize=8, va="top", parse_math=False)
    legend = [Patch(color=color, label=part) for part, color in _COLORS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend))
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
