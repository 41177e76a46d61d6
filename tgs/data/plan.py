"""Everything that can be decided, and found wrong, before frames are decoded."""

import statistics
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from tgs.config.data import DataOptions, chosen_downscale
from tgs.data.capture import Alpha, CameraFrames, Capture
from tgs.data.dataset import Dataset, Recording
from tgs.data.decoding.encodings import choose_encoding
from tgs.data.decoding.frame_source import NEARLY_OPAQUE, turned
from tgs.data.decoding.parallel import map_parallel
from tgs.data.decoding.selection import FrameSelection, calibrated_turns
from tgs.data.decoding.timeline import SYNC_FILE, Timeline, make_timeline
from tgs.data.layouts import choose_layout
from tgs.data.listing import find
from tgs.data.mask_files import check_unused_masks, with_masks
from tgs.data.split import Split, split_cameras
from tgs.errors import TgsError
from tgs.limits import MAX_CAMERAS, check_count

# A matte leaves more of an image empty than a blank border or a painted-out spot does.
_MATTE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class LoadPlan:
    name: str
    layout: str
    dataset: Dataset
    split: Split
    timeline: Timeline
    alpha: Alpha
    selections: dict[str, FrameSelection]
    """For each camera that is not excluded."""
    notes: list[str]
    """What the user should know about the choices made."""

    def capture(self, readers: Mapping[str, Callable[[int], np.ndarray]]) -> Capture:
        """The capture of the cameras in `readers`, without starting points."""

        def sequences(names: list[str]) -> list[CameraFrames]:
            chosen = {name: self.selections[name] for name in names if name in readers}
            return [
                CameraFrames(n, s.cameras, s.frames, readers[n], s.recording.depth_range)
                for n, s in chosen.items()
            ]

        train, val, test = map(sequences, astuple(self.split))
        span = self.timeline.frame_count, self.timeline.fps, self.timeline.first_frame
        return Capture(self.name, self.layout, *span, train, val, test, self.alpha)


def make_plan(options: DataOptions) -> LoadPlan:
    folder = Path(options.data).expanduser()
    layout, notes = choose_layout(options)
    dataset = layout.read(folder, options)
    protocol = dataset.protocol.name or "the defaults, as no published one is recognized"
    notes += [f"Protocol: {protocol}.", *dataset.notes]
    split, recordings = _chosen_recordings(dataset, folder, options)
    uses_masks = dataset.uses_masks if options.alpha == "auto" else options.alpha != "none"
    if uses_masks and (masks := find([folder], "masks")):
        recordings = with_masks(recordings, masks)
        notes += check_unused_masks(recordings, dataset, masks)
    sync = dataset.sync or find([folder], SYNC_FILE)
    timeline = make_timeline(dataset, recordings, sync, options)
    notes += timeline.notes
    alpha, selections = _selections(recordings, split, dataset, timeline, options, notes)
    split = Split(*([name for name in part if name in selections] for part in astuple(split)))
    if not split.train:
        raise TgsError(f"no training camera of {folder} has a picture in the chosen --frames")
    selections = {n: _encoded(s, n in split.train, options) for n, s in selections.items()}
    return LoadPlan(
        folder.resolve().name, layout.name, dataset, split, timeline, alpha, selections, notes
    )


def _chosen_recordings(
    dataset: Dataset, folder: Path, options: DataOptions
) -> tuple[Split, list[Recording]]:
    """The split, and the cameras that it does not exclude, with their headers read."""
    names = [recording.name for recording in dataset.recordings]
    check_count(len(names), MAX_CAMERAS, "cameras", folder)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise TgsError(f"{folder} has more than one camera named {twice[0]}")
    split = split_cameras(names, options, dataset.protocol.test, dataset.protocol.exclude)
    used = {*split.train, *split.val, *split.test}
    recordings = [recording for recording in dataset.recordings if recording.name in used]
    map_parallel(calibrated_turns, recordings)  # Refuses a damaged header, and a wrong shape.
    return split, recordings


def _selections(
    recordings: Sequence[Recording],
    split: Split,
    dataset: Dataset,
    timeline: Timeline,
    options: DataOptions,
    notes: list[str],
) -> tuple[Alpha, dict[str, FrameSelection]]:
    widest = max(turned(r.source.header.size, calibrated_turns(r))[0] for r in recordings)
    downscale = chosen_downscale(options, widest, dataset.protocol.downscale)
    selections = {}
    for recording in recordings:
        name = recording.name
        if indices := _present(recording, timeline.used(name).tolist(), options, notes):
            frames = timeline.frames[name][indices]
            selections[name] = FrameSelection(recording, indices, frames, downscale)
        else:
            notes.append(f"Camera {name} has no picture in these frames, and is left out.")
    alpha = _infer_alpha(selections, split.train) if options.alpha == "auto" else options.alpha
    if options.alpha == "auto" and alpha == "ignore":
        notes.append("Pixels that are masked or transparent are ignored: --alpha changes that.")
    uses_masks = alpha != "none"
    if alpha == "none" and any(selection.has_blanks for selection in selections.values()):
        alpha = "ignore"
    return alpha, {n: replace(s, alpha=alpha, uses_masks=uses_masks) for n, s in selections.items()}


def _encoded(selection: FrameSelection, is_trained: bool, options: DataOptions) -> FrameSelection:
    """Scores need exact images. Training needs them at once, which rules out `lossless`."""
    if is_trained and options.exact_frames:
        return selection
    is_fixed = len(set(selection.cameras)) == 1
    return replace(selection, encoding=choose_encoding(selection.shape, is_fixed, not is_trained))


def _present(
    recording: Recording, indices: list[int], options: DataOptions, notes: list[str]
) -> list[int]:
    """Those of `indices` whose files exist."""
    missing = [path for path in recording.source.files(indices) if not path.is_file()]
    if not missing:
        return indices
    others = f", and {len(missing) - 1} more of camera {recording.name}" if len(missing) > 1 else ""
    if not options.allow_missing_frames:
        raise TgsError(f"{missing[0]} is missing{others}. --allow-missing-frames goes on without")
    notes.append(f"Going on without {missing[0]}{others}.")
    return [index for index in indices if recording.source.files([index])[0].is_file()]


def _infer_alpha(selections: Mapping[str, FrameSelection], train: Collection[str]) -> Alpha:
    """Mask files hide pixels. Alpha is the scene's own opacity if every training camera has a
    channel and most see empty space. Any other transparency hides pixels too."""
    if any(selection.recording.masks for selection in selections.values()):
        return "ignore"
    fractions = map_parallel(_transparent_fractions, list(selections.values()))
    training = [own for name, own in zip(selections, fractions, strict=True) if name in train]
    if training and all(training):
        usual = statistics.median_low(map(statistics.median_high, training))
        if usual > _MATTE_FRACTION:
            return "matte"
    return "ignore" if any(map(any, fractions)) else "none"


def _transparent_fractions(selection: FrameSelection) -> list[float]:
    """Of the first, middle and last image. Empty if there is no alpha channel."""
    source, indices = selection.source, selection.indices
    if not source.header.has_alpha:
        return []
    chosen = sorted({indices[0], indices[len(indices) // 2], indices[-1]})
    images = (next(source.read([index], source.header.size)) for index in chosen)
    return [float((p[..., 3] < NEARLY_OPAQUE).mean()) if p.shape[2] == 4 else 0 for p in images]
