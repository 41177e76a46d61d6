"""What `tgs check` prints about a dataset, and its plot of the cameras."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import median_low

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tgs import outputs
from tgs.config.data import DataOptions
from tgs.console import say
from tgs.data.capture import Capture
from tgs.data.checks.epipolar import (
    THOROUGH,
    CameraPair,
    disagreeing,
    match_neighbours,
    rounding_distance,
    strongest_first,
)
from tgs.data.checks.faults import Findings, find_faults
from tgs.data.checks.sampling import FrameSample, sample_files, sample_sequences
from tgs.data.checks.thumbnail import SIDE
from tgs.data.decoding.cache import FrameCache, byte_count, decoding_memory
from tgs.data.decoding.selection import FrameSelection
from tgs.data.load import is_demo
from tgs.data.memory import BYTES_A_GAUSSIAN, GB, free_memory, shortage, training_memory
from tgs.data.plan import LoadPlan, make_plan
from tgs.files import atomic
from tgs.marks import Purpose, png_text

_PAIRS_SHOWN = 4
# A larger fraction of the clip that is passed over in one piece counts as not checked.
_LONGEST_GAP = 0.25
_ALPHA_MEANS = {
    "none": "every pixel counts",
    "matte": "the scene's own opacity",
    "ignore": "masked pixels, and any borders that undistortion leaves, do not count",
}
_COLORS = {"train": "tab:blue", "val": "tab:orange", "test": "tab:green", "doubtful": "tab:red"}
_MAX_LABELS = 64
# Steep, because cameras mostly stand in level rows.
_LABEL_STYLE = {"fontsize": 8, "rotation": -65, "rotation_mode": "anchor", "va": "center"}


def report(
    options: DataOptions, picture: Path | None, overwrite: bool, every_frame: bool
) -> Findings:
    """Print the report and draw the rig, from a sample of each camera's frames."""
    costs: list[str] = []
    faults: list[str] = []
    if is_demo(options):
        from tgs.data.demo import load_demo  # It needs torch and Taichi.

        capture = detailed = load_demo(options, lazy=True)
        samples, inputs = sample_sequences(capture.sequences, every_frame), []
    else:
        plan = make_plan(options)
        for note in plan.notes:
            say(note)
        capture, detailed = _undecoded(plan), _undecoded(_resized(plan, THOROUGH.side))
        small = _resized(plan, SIDE)
        samples = sample_files(small.selections, _undecoded(small).sequences, every_frame)
        costs, faults = _costs(plan, options)
        inputs = [Path(options.data).expanduser()]
    picture = picture or Path("runs") / f"{capture.name}-rig.png"
    outputs.check([picture], Purpose.RIG_PICTURE, overwrite, inputs)

    memory = training_memory(sequence.size for sequence in capture.sequences)
    faults += filter(None, [shortage(memory)])
    print(*_summary(capture), *costs, _memory_line(memory), _sample_line(samples), sep="\n")
    pairs = match_neighbours(detailed.sequences, THOROUGH)
    _draw_rig(capture, disagreeing(pairs, [t.name for t in capture.sequences]), picture)
    print(f"rig      {picture}\n", *_camera_table(capture, pairs), sep="\n")
    found = find_faults(samples, pairs, options.data, capture.first_frame)
    return Findings(faults + found.faults, found.unchecked + _gap_lines(samples, capture))


def _resized(plan: LoadPlan, side: int) -> LoadPlan:
    """With images of `side` pixels, or their full size, so that --downscale changes no verdict."""

    def resized(selection: FrameSelection) -> FrameSelection:
        return replace(selection, downscale=max(1, max(selection.source.header.size) / side))

    return replace(plan, selections={name: resized(s) for name, s in plan.selections.items()})


def _undecoded(plan: LoadPlan) -> Capture:
    return plan.capture({name: _uncached(selection) for name, selection in plan.selections.items()})


def _uncached(selection: FrameSelection) -> Callable[[int], np.ndarray]:
    return lru_cache(1)(lambda index: next(selection.subset([index]).images()))


def _summary(capture: Capture) -> Iterator[str]:
    yield f"layout   {capture.layout}"
    yield f"cameras  {len(capture.train)} train, {len(capture.val)} val, {len(capture.test)} test"
    first, count = capture.first_frame, capture.frame_count
    yield f"frames   {count} ({first} to {first + count}) at {capture.fps:.5g} FPS"
    yield f"alpha    {capture.alpha}: {_ALPHA_MEANS[capture.alpha]}"


def _costs(plan: LoadPlan, options: DataOptions) -> tuple[list[str], list[str]]:
    """The report's lines on disk and memory, and a fault if the disk is too full."""
    frames = FrameCache(options.cache_dir, options.cache_gb)
    selections = list(plan.selections.values())
    needed, room = byte_count(frames.missing(selections)), frames.room(selections)
    lines = [
        f"disk     about {byte_count(selections) / GB:.2f} GB of frames in {frames.folder}: "
        f"{needed / GB:.2f} GB still to decode, {room / GB:.1f} GB available",
        f"decoding about {decoding_memory(selections) / GB:.2f} GB of memory",
    ]
    return lines, [f"The frames do not fit in {frames.folder}."] if needed > room else []


def _memory_line(needed: int) -> str:
    return (
        f"training about {needed / GB:.1f} GB of memory, of {free_memory() / GB:.1f} GB free, and "
        f"up to {BYTES_A_GAUSSIAN * 10**6 / GB:g} GB for a million Gaussians (on a GPU, its own)"
    )


def _sample_line(samples: Sequence[FrameSample]) -> str:
    seen, total = sum(len(s.indices) for s in samples), sum(len(s.sequence) for s in samples)
    more = "" if seen == total else ": --every-frame finds faults that last only a few frames"
    return f"sample   {seen:,} of {total:,} images{more}"


def _gap_lines(samples: Sequence[FrameSample], capture: Capture) -> list[str]:
    gaps = [s for s in samples if len(s.longest_gap) > _LONGEST_GAP * len(s.sequence)]
    if not gaps:
        return []
    sample = max(gaps, key=lambda s: len(s.longest_gap))
    times = sample.sequence.frames[sample.longest_gap]
    first, last = (capture.first_frame + round(times[i]) for i in (0, -1))
    others = f", and long stretches of {len(gaps) - 1} more" if len(gaps) > 1 else ""
    return [
        f"Frames {first} to {last} of {sample.sequence.name}{others}: they are slow to decode. "
        "--every-frame looks at them."
    ]


def _camera_table(capture: Capture, pairs: Sequence[CameraPair]) -> Iterator[str]:
    ranked = strongest_first(pairs)
    width = max(6, *(len(sequence.name) for sequence in capture.sequences))
    heads = "use    pose    size         images  matches  error against neighbours"
    yield f"{'camera':<{width}}  {heads}"
    for part, sequences in capture.parts.items():
        for sequence in sequences:
            camera, own = sequence.cameras[0], ranked[sequence.name][:_PAIRS_SHOWN]
            # The lower median, so that a bad neighbour does not count against a good camera.
            errors = [pair.ray_error() * camera.fx for pair in own]
            error = f"{median_low(errors):.2f} px" if own else "too few matches to tell"
            size, matches = f"{camera.width}x{camera.height}", sum(pair.matches for pair in own)
            pose = "fixed" if sequence.is_fixed else "moving"
            cells = f"{part:<5}  {pose:<6}  {size:<11}  {len(sequence):>6}  {matches:>7}  {error}"
            yield f"{sequence.name:<{width}}  {cells}"


def _draw_rig(capture: Capture, suspect: Collection[str], path: Path) -> None:
    """Each camera as a dot, with a line along its view, from above and from behind."""
    sequences = [(part, sequence) for part, own in capture.parts.items() for sequence in own]
    poses = {
        t.name: np.array([c.camera_to_world for c in dict.fromkeys(t.cameras)])
        for t in capture.sequences
    }
    every = np.concatenate(list(poses.values()))
    axes = _level_axes(every[:, :3, :3])
    positions = every[:, :3, 3]
    span = np.linalg.norm(np.ptp(positions, axis=0))
    reach = 0.08 * (span if span > rounding_distance(positions) else 1)
    for own in poses.values():  # Map coordinates would fill the axes' labels.
        own[:, :3, 3] -= positions.mean(0)

    figure = Figure((12, 6), layout="constrained")
    for plot, title, upward in zip(figure.subplots(1, 2), ("above", "behind"), (2, 1), strict=True):
        plot.set(title=f"From {title}")
        plot.set_aspect("equal", adjustable="datalim")
        plot.margins(0.12)
        plane = axes[:, [0, upward]]
        for part, sequence in sequences:
            color = _COLORS["doubtful" if sequence.name in suspect else part]
            at, ahead = (poses[sequence.name][:, :3, column] @ plane for column in (3, 2))
            plot.plot(*np.stack([at, at + reach * ahead]).transpose(2, 0, 1), color=color, lw=1)
            plot.plot(*at.T, "o", color=color, markersize=4)
            if len(sequences) <= _MAX_LABELS:
                plot.text(*at[0], f"  {sequence.name}", _LABEL_STYLE, parse_math=False)
    legend = [Patch(color=color, label=part) for part, color in _COLORS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend))
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110, metadata=png_text(Purpose.RIG_PICTURE))


def _level_axes(rotations: np.ndarray) -> np.ndarray:
    """The rig's right, up and forward, as columns. Cameras tilt often and roll rarely, so up is
    perpendicular to their right axes and, where that leaves a choice, to their forward ones."""
    rights, downs, forwards = rotations.transpose(2, 0, 1)
    level = np.vstack([rights, 0.1 * forwards])
    directions = np.linalg.eigh(level.T @ level).eigenvectors
    up = directions[:, 0] * np.copysign(1, -downs.sum(0) @ directions[:, 0])
    right = directions[:, 2] * np.copysign(1, rights.sum(0) @ directions[:, 2])
    return np.column_stack([right, up, np.cross(up, right)])
