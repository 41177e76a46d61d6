"""`tgs render`: play a trained scene from a camera or along a path."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tgs
from tgs import cli, outputs
from tgs.backend import vulkan
from tgs.console import say, track
from tgs.data.listing import IMAGE_SUFFIXES
from tgs.files import atomic_sequence
from tgs.marks import Purpose
from tgs.memory import require_memory
from tgs.playback.options import PlaybackOptions
from tgs.ranges import Backend

if TYPE_CHECKING:
    import numpy as np

    from tgs.playback.trajectory import Trajectory

# Among such files, new frames would spoil a dataset even if they replaced none.
_NUMBERED_IMAGE = rf"\d+\.({'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})"


@dataclass(frozen=True, kw_only=True)
class _Files:
    model: Path
    """A run folder, a model file, a compact file or a 3DGS .ply."""
    out: Path
    """FILE.mp4, or a folder for one PNG a frame."""


@dataclass(frozen=True, kw_only=True)
class RenderOptions(PlaybackOptions, _Files):
    """Play a trained scene from a dataset camera or along a path, to a video or to images."""

    overwrite: cli.Flag = False
    """Replace files that tgs render did not write, and delete the end of a longer render."""
    backend: Backend = "auto"


def render(options: RenderOptions) -> None:
    if options.backend == "auto":
        vulkan.list_ahead()  # while torch loads
    from tgs.data import writing
    from tgs.playback.trajectory import color_images, depth_images, plan_trajectory
    from tgs.scene.file import FILE_NAME

    out, to_video = options.out, writing.is_video(options.out)
    inputs = [options.model / FILE_NAME if options.model.is_dir() else options.model]
    inputs += [Path(options.path)] if options.path and Path(options.path).is_file() else []
    if to_video:
        outputs.check([out], Purpose.RENDERED_VIDEO, options.overwrite, inputs)
    backend = tgs.init(options.backend)
    model = tgs.load(options.model)
    trajectory = plan_trajectory(model, options)
    _check_size(trajectory, options, to_video)

    def images() -> Iterable["np.ndarray"]:
        draw = depth_images if options.depth else color_images
        return track(draw(model, trajectory), "Rendering", trajectory.length)

    if to_video:
        writing.write_video(out, images(), model.fps, purpose=Purpose.RENDERED_VIDEO)
    else:
        paths = [out / writing.png_name(index) for index in range(trajectory.length)]
        earlier = outputs.check_sequence(
            paths, _NUMBERED_IMAGE, Purpose.RENDERED_FRAME, options.overwrite, inputs
        )
        with atomic_sequence(out, earlier) as folder:
            writing.write_pngs(folder, images())
    place = out if to_video else f"the folder {out}, as PNGs"
    say(f"Rendered {trajectory.length:,} frames on {backend} to {place}")


def _check_size(trajectory: "Trajectory", options: RenderOptions, to_video: bool) -> None:
    from tgs.data.writing import check_video_size, pngs_memory, video_memory
    from tgs.playback.trajectory import drawing_memory

    width, height = trajectory.camera(0).width, trajectory.camera(0).height
    needed = drawing_memory(width, height, options.depth)
    needed += (video_memory if to_video else pngs_memory)(width, height, trajectory.length)
    require_memory(needed, f"rendering at {width}x{height}", "Give a smaller --size")
    if to_video:
        check_video_size(options.out, width, height)


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        render(cli.parse(RenderOptions, "render", args))


if __name__ == "__main__":
    cli.skip_meta_tensors()
    main()
    cli.exit_quickly()
