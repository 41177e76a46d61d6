"""Finding each camera's footage and masks by its name."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tgs.data.dataset import Feed
from tgs.data.footage import Footage
from tgs.data.listing import entries, find, images_in, videos_in
from tgs.data.stills import Stills
from tgs.data.video import Video
from tgs.errors import TgsError

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_NOT_CAMERAS = {"images", "input", "masks", "sparse"}


def name_key(name: str) -> str:
    """Equal for spellings of one name, such as `Cam01` and `cam1`."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Videos or folders of frames, by their camera's name. Two of one camera are refused."""
    names = {path: path.name if path.is_dir() else path.stem for path in paths}
    first: dict[str, Path] = {}
    for path, name in names.items():
        if (other := first.setdefault(name_key(name), path)) != path:
            raise TgsError(f"{other} and {path} name the same camera: rename or remove one")
    return {name: path for path, name in names.items()}


def find_footage(folder: Path, wanted: Collection[str]) -> tuple[dict[str, Footage], list[str]]:
    """The video or folder of frames of each camera whose `name_key` is wanted, and those that are
    not. Of the usual places, the first with a wanted camera counts."""
    places = [find([folder], name) for name in ("videos", "images", "frames")]
    for place in [*filter(None, places), folder]:
        videos = videos_in(place)
        if known := by_name([path for path in videos if name_key(path.stem) in wanted]):
            unknown = [path.stem for path in videos if path.stem not in known]
            return {name: Video(path) for name, path in known.items()}, unknown
        frames = {p: images_in(p) for p in entries(place) if p.name.lower() not in _NOT_CAMERAS}
        folders = [path for path, images in frames.items() if images]
        if known := by_name([path for path in folders if name_key(path.name) in wanted]):
            unknown = [path.name for path in folders if path.name not in known]
            return dict(sequences({name: frames[path] for name, path in known.items()})), unknown
    return {}, []


def unmatched_notes(uncalibrated: Sequence[str], unfilmed: Sequence[str], path: Path) -> list[str]:
    notes = []
    if uncalibrated:
        notes.append(f"Left out, as {path} does not place them: {', '.join(uncalibrated)}.")
    if unfilmed:
        notes.append(f"In {path}, but with no video or frames: {', '.join(unfilmed)}.")
    return notes


def sequences(
    images: Mapping[str, list[Path]], number: re.Pattern[str] = _LAST_NUMBER
) -> dict[str, Stills]:
    """Each camera's image files, timed by the numbers in their names so that gaps show."""
    numbered = {
        name: {int(found[0]): path for path in paths if (found := number.search(path.stem))}
        for name, paths in images.items()
    }
    in_order = {name: Stills(paths) for name, paths in images.items()}
    if any(len(numbered[name]) < len(paths) for name, paths in images.items()):
        return in_order
    step = math.gcd(*(n - first for own in numbered.values() for first in [min(own)] for n in own))
    spans = {name: range(min(own), max(own) + 1, step or 1) for name, own in numbered.items()}
    if any(span.stop - span.start > 4 * span.step * len(images[n]) for n, span in spans.items()):
        return in_order  # Not a count of frames: a time of day, say.
    # Cameras with equally long runs may each count from their own start.
    is_shared = len({len(span) for span in spans.values()}) > 1
    origin = min(span.start for span in spans.values())
    footage = {}
    for name, span in spans.items():
        paths = [numbered[name].get(n) or _renumbered(images[name][0], n, number) for n in span]
        frames = [(n - origin) / span.step for n in span] if is_shared else None
        footage[name] = Stills(paths, frames)
    return footage


def _renumbered(sibling: Path, value: int, number: re.Pattern[str]) -> Path:
    return sibling.with_stem(number.sub(lambda old: str(value).zfill(len(old[0])), sibling.stem))


def with_masks(feeds: Sequence[Feed], folder: Path) -> list[Feed]:
    """Add `masks/NAME.png`, for all of a camera's pictures, or `masks/NAME/`, with one for each."""
    place = find([folder], "masks")
    if place is None:
        return list(feeds)
    single = {name_key(_bare_stem(path)): path for path in images_in(place)}
    folders = {name_key(path.name): path for path in entries(place) if path.is_dir()}

    def masks_of(feed: Feed) -> Sequence[Path] | None:
        key = name_key(feed.name)
        if key in folders:
            return _masks_in(folders[key], feed.footage)
        return [single[key]] if key in single else None

    return [replace(feed, masks=feed.masks or masks_of(feed)) for feed in feeds]


def _masks_in(folder: Path, footage: Footage) -> list[Path]:
    masks, count = images_in(folder), len(footage.frames(1))
    if len(masks) in (1, count):
        return masks
    if isinstance(footage, Stills):
        by_stem = {_bare_stem(mask): mask for mask in masks}
        return [by_stem.get(path.stem, folder / f"{path.stem}.png") for path in footage.paths]
    raise TgsError(f"{folder} has {len(masks)} masks, but {footage.path} has {count} frames")


def _bare_stem(mask: Path) -> str:
    """COLMAP names the mask of `a.jpg` `a.jpg.png`."""
    return re.sub(r"\.(jpe?g|png)$", "", mask.stem, flags=re.IGNORECASE)
