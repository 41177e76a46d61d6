"""From options to a capture. Codecs load only when a dataset needs them."""

from typing import TYPE_CHECKING

import numpy as np

from tgs.console import say
from tgs.data.capture import Capture, Track
from tgs.data.layouts import choose_layout
from tgs.data.options import DataOptions
from tgs.limits import MAX_GAUSSIANS, check_count

if TYPE_CHECKING:
    from tgs.data.plan import Plan


def is_demo(options: DataOptions) -> bool:
    return options.data == "demo" or options.data.startswith("demo:")


def detect_layout(options: DataOptions) -> str:
    """The layout's name, from file names alone."""
    return "demo" if is_demo(options) else choose_layout(options)[0].name


def load_capture(options: DataOptions, held_out_only: bool = False) -> Capture:
    """Check a dataset and decode it into the cache. With `held_out_only`, `train` may be empty."""
    if is_demo(options):
        from tgs.data.demo import load_demo

        return load_demo(options)

    from tgs.data.cache import FrameCache
    from tgs.data.plan import make_plan

    plan = make_plan(options)
    for note in plan.notes:
        say(note)
    parts = [[] if held_out_only else plan.split.train, plan.split.val, plan.split.test]
    shots = [plan.shots[name] for part in parts for name in part]
    points = None if held_out_only else _starting_points(plan, options)
    readers = FrameCache(options.cache_dir, options.cache_gb).open(shots)
    tracks = {
        shot.feed.name: Track(
            shot.feed.name, shot.cameras, shot.frames, image, shot.feed.depth_range
        )
        for shot, image in zip(shots, readers, strict=True)
    }
    train, val, test = ([tracks[name] for name in part] for part in parts)
    timeline = plan.timeline
    return Capture(
        name=plan.name,
        layout=plan.layout,
        frame_count=timeline.frame_count,
        fps=timeline.fps,
        first_frame=timeline.first_frame,
        train=train,
        val=val,
        test=test,
        alpha=plan.alpha,
        points=points,
    )


def _starting_points(plan: "Plan", options: DataOptions) -> np.ndarray | None:
    """The dataset's points, unless they could carry a held-out view into training."""
    source = plan.dataset.points
    if source is None:
        return None
    leaks = [name for name in plan.split.val + plan.split.test if name in source.seen_by]
    if leaks and not options.dataset_points:
        say(
            f"The dataset's points are not used, as held-out camera {leaks[0]} may have shaped "
            "them. --dataset-points uses them."
        )
        return None
    points = source.read()
    check_count(len(points), MAX_GAUSSIANS, "points", options.data)
    points = points[np.isfinite(points).all(1)].astype(np.float32)
    return points if len(points) else None
