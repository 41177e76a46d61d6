"""Writing a model in each format. Each writer returns a way to draw what a reader will get."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from tgs.camera import Camera
from tgs.console import say, track
from tgs.errors import TgsError
from tgs.formats.compact import encoded, read_compact, write_compact
from tgs.formats.load import format_of
from tgs.formats.ply import read_ply, write_ply
from tgs.formats.shrink import Grids, Photos, shrink
from tgs.formats.spacetime import fit_spacetime, time_of
from tgs.formats.splatv import as_records, from_records, write_splatv
from tgs.formats.touch_up import touched_up
from tgs.metrics.evaluate import Draw, drawing
from tgs.models.model import Model
from tgs.splatting.rasterize import rasterize


def check_out(out: Path, kind: str, source: Path) -> None:
    """An export replaces nothing but an earlier one of its kind."""
    if out.exists() and out.samefile(source):
        raise TgsError(f"{out} is the model being exported: give another --out")
    if out.suffix.lower() in set(_SUFFIXES.values()) - {_SUFFIXES[kind]}:
        raise TgsError(f"{out} would hold {kind} data under another format's name")
    if out.is_dir() and kind != "ply":
        example = out / f"scene{_SUFFIXES[kind]}"
        raise TgsError(f"{out} is a folder: give a file's name, such as {example}")
    if out.is_file() and out.stat().st_size and format_of(out) != kind:
        raise TgsError(f"{out} exists and is not a {kind} file: give another --out")


_SUFFIXES = {"ply": ".ply", "splatv": ".splatv", "compact": ".tgs"}


def ply_paths(out: Path, frames: range) -> dict[int, Path]:
    """One file for each frame in a folder, or FILE.ply for a single frame."""
    if out.is_file() or (out.suffix.lower() == ".ply" and not out.is_dir()):
        if len(frames) > 1:
            raise TgsError(
                f"{out} can hold one frame: give a folder for all {len(frames):,}, "
                f"or --frames {frames[0]} {frames[0] + 1}"
            )
        return {frames[0]: out}
    paths = {frame: out / f"frame_{frame:06}.ply" for frame in frames}
    if others := set(out.glob("frame_*.ply")) - set(paths.values()):
        raise TgsError(f"{min(others)} would join the sequence: give another --out")
    return paths


def export_ply(model: Model, paths: dict[int, Path]) -> Draw:
    for index, (frame, path) in enumerate(track(paths.items(), "Writing")):
        write_ply(model, frame, path)
        if index == 0:
            _check_room(path, sum(not later.exists() for later in paths.values()))

    def draw(camera: Camera, frame: float) -> torch.Tensor:
        nearest = min(max(round(frame), min(paths)), max(paths))
        return read_ply(paths[nearest]).render(camera).color

    return draw


def _check_room(first: Path, more: int) -> None:
    needed, free = more * first.stat().st_size, shutil.disk_usage(first.parent).free
    if needed > free:
        raise TgsError(
            f"{first.parent}: the sequence needs about {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB are free. Choose fewer --frames, or another format"
        )


def export_splatv(model: Model, frames: range, out: Path) -> Draw:
    records = as_records(touched_up(fit_spacetime(model, frames), model, frames))
    write_splatv(records, model, out)
    stored = from_records(records)

    def draw(camera: Camera, frame: float) -> torch.Tensor:
        gaussians = stored.at(time_of(frame, frames))
        return rasterize(*gaussians, camera, background=model.background, near=model.near).color

    return draw


def export_compact(model: Model, loss: float, photos: Photos | None, out: Path) -> Draw:
    if model.pages:
        small, grids, pages = _shrink_by_page(model, loss)
    else:
        (small, grids), pages = shrink(model, loss, photos), []
    write_compact(small, grids, out, pages)
    say(f"Kept {small.count:,} of {model.count:,} Gaussians")
    return drawing(read_compact(out))


def _shrink_by_page(model: Model, loss: float) -> tuple[Model, Grids, list[bytes]]:
    """The background and each window on their own, with half the loss each and no photos."""

    def shrunk(part: Model) -> tuple[Model, Grids]:
        return shrink(part, loss / 2, None) if part.groups else (part, [])

    pages, contents = [], []
    for page in track(model.pages, "Shrinking"):
        small, grids = shrunk(replace(model, groups=[]).part(page))
        contents.append(encoded(small, grids))
        pages.append(replace(page, count=small.count))
    background, grids = shrunk(replace(model, frame_count=1, pages=()))
    return replace(model, groups=background.groups, pages=pages), grids, contents
