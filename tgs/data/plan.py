"""Everything that can be decided, and found wrong, before frames are decoded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tgs.data.dataset import Dataset, Feed
from tgs.data.layouts import choose_layout
from tgs.data.listing import find
from tgs.data.options import DataOptions
from tgs.data.parallel import map_parallel
from tgs.data.shot import Shot
from tgs.data.split import Split, split_cameras
from tgs.data.timeline import SYNC_FILE, Timeline, make_timeline
from tgs.errors import TgsError
from tgs.limits import MAX_CAMERAS, check_count

Alpha = Literal["none", "matte", "ignore"]
_HALVE_ABOVE = 1600


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    layout: str
    dataset: Dataset
    split: Split
    timeline: Timeline
    alpha: Alpha
    shots: dict[str, Shot]
    """For each camera that is not excluded."""
    notes: list[str]
    """What the user should know about the choices made."""


def make_plan(options: DataOptions) -> Plan:
    if options.downscale is not None and not 1 <= options.downscale < np.inf:
        raise TgsError(f"--downscale must be 1 or more, not {options.downscale}")
    folder = Path(options.data).expanduser()
    layout, notes = choose_layout(options)
    dataset = layout.read(folder, options)
    names = [feed.name for feed in dataset.feeds]
    check_count(len(names), MAX_CAMERAS, "cameras", folder)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise TgsError(f"{folder} has more than one camera named {twice[0]}")
    split = split_cameras(names, options, dataset.protocol.test, dataset.protocol.exclude)
    used = {*split.train, *split.val, *split.test}
    feeds = [feed for feed in dataset.feeds if feed.name in used]
    notes += dataset.notes

    widest = max(map_parallel(lambda feed: feed.footage.header.size[0], feeds))
    default_downscale = dataset.protocol.downscale or (2 if widest > _HALVE_ABOVE else 1)
    timeline = make_timeline(dataset, feeds, dataset.sync or find([folder], SYNC_FILE), options)
    notes += timeline.notes
    alpha = _alpha(dataset, feeds, options)
    shots = {}
    for feed in feeds:
        indices = _present(feed, timeline.used(feed.name).tolist(), options, notes)
        if indices:
            frames = timeline.frames[feed.name][indices]
            downscale = options.downscale or default_downscale
            shots[feed.name] = Shot(feed, indices, frames, downscale, alpha, alpha != "none")
        else:
            notes.append(f"Camera {feed.name} has no picture in these frames, and is left out.")
    split = Split(*([n for n in part if n in shots] for part in vars(split).values()))
    if not split.train:
        raise TgsError(f"no training camera of {folder} has a picture in the chosen --frames")
    if alpha == "none" and any(shot.has_blanks for shot in shots.values()):
        alpha = "ignore"
        shots = {name: replace(shot, alpha=alpha) for name, shot in shots.items()}
    for shot in shots.values():
        shot.cameras  # noqa: B018 - refuses frames of another shape than was calibrated.
    return Plan(folder.resolve().name, layout.name, dataset, split, timeline, alpha, shots, notes)


def _alpha(dataset: Dataset, feeds: Sequence[Feed], options: DataOptions) -> Alpha:
    """What the dataset's masks or alpha channels mean."""
    has_masks = any(feed.masks for feed in feeds)
    has_alpha = any(feed.footage.header.has_alpha for feed in feeds)
    if options.alpha != "auto":
        return options.alpha
    if has_masks and dataset.masks_mean != "none":
        return dataset.masks_mean
    return "matte" if has_alpha else "none"


def _present(feed: Feed, indices: list[int], options: DataOptions, notes: list[str]) -> list[int]:
    """Those of `indices` whose files exist."""
    missing = [path for path in feed.footage.files(indices) if not path.is_file()]
    if not missing:
        return indices
    others = f", and {len(missing) - 1} more of camera {feed.name}" if len(missing) > 1 else ""
    if not options.allow_missing_frames:
        raise TgsError(f"{missing[0]} is missing{others}. --allow-missing-frames goes on without")
    notes.append(f"Going on without {missing[0]}{others}.")
    return [index for index in indices if feed.footage.files([index])[0].is_file()]
