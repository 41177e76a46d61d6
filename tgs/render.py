"""`tgs render`: play a trained scene from a camera or along a path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tgs
from tgs import cli
from tgs.console import say, track
from tgs.playback.options import FilmOptions
from tgs.ranges import Backend


@dataclass(frozen=True, kw_only=True)
class _Files:
    model: Path
    """A run folder, a model file, a compact file or a 3DGS .ply."""
    out: Path
    """FILE.mp4, or a folder for one PNG a frame."""


@dataclass(frozen=True, kw_only=True)
class RenderOptions(FilmOptions, _Files):
    """Play a trained scene from a dataset camera or along a path, to a video or to images."""

    backend: Backend = "auto"


def render(options: RenderOptions) -> None:
    from tgs.data.writing import write_frames
    from tgs.playback.film import color_images, depth_images, plan_film

    backend = tgs.init(options.backend)
    model = tgs.load(options.model)
    film = plan_film(model, options)
    images = (depth_images if options.depth else color_images)(model, film)
    write_frames(options.out, track(images, "Rendering", film.length), film.length, model.fps)
    place = f"the folder {options.out}, as PNGs" if options.out.is_dir() else options.out
    say(f"Rendered {film.length:,} frames on {backend} to {place}")


def main(args: Sequence[str] | None = None) -> None:
    with cli.command():
        render(cli.parse(RenderOptions, "render", args))


if __name__ == "__main__":
    main()
