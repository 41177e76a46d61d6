"""A COLMAP model beside videos, a folder of frames for each camera, or single images."""

import copy
import re
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from natsort import natsorted

from tgs.data.dataset import Dataset, Feed, Points, Protocol, make_camera
from tgs.data.extras import import_pycolmap
from tgs.data.footage import Footage
from tgs.data.lens import Distortion
from tgs.data.listing import find, videos_in
from tgs.data.options import DataOptions
from tgs.data.sources import find_footage, name_key, unmatched_notes
from tgs.data.split import default_test_cameras
from tgs.data.stills import Stills
from tgs.data.text import parsing, read_text
from tgs.errors import TgsError
from tgs.limits import MAX_CAMERAS, MAX_FRAMES, MAX_GAUSSIANS, check_count

_VRU_CAMERAS, _VRU_TEST_CAMERA = 34, 17
_STILL_RADIANS = np.radians(2)
"""Several registered pictures of a fixed camera differ by less."""
_TEXT_FILES = "cameras.txt", "images.txt", "points3D.txt", "rigs.txt", "frames.txt"
_TRIAL = """
import faulthandler, sys, pycolmap
faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
pycolmap.Reconstruction(sys.argv[2])
"""


def read(folder: Path, calibration: Path, options: DataOptions) -> Dataset:
    place = calibration.parent
    model = _model(place)
    images = natsorted((i for i in model.images.values() if i.has_pose), key=lambda i: i.name)
    if not images:
        raise TgsError(f"{calibration} places no image")
    by_camera = _by_camera(images)
    footage, uncalibrated = find_footage(folder, by_camera)
    if footage:
        feeds = [_feed(n, own, by_camera[name_key(n)][0], place) for n, own in footage.items()]
        filmed = {image.name for name in footage for image in by_camera[name_key(name)]}
        unfilmed = [image.name for image in images if image.name not in filmed]
        notes = unmatched_notes(uncalibrated, unfilmed, place)
    else:
        feeds, notes = _single_images(folder, images, place), []
        if videos_in(folder):
            notes.append(f"No video is named after an image in {place}: reading its images alone.")
    names = [feed.name for feed in feeds]
    test = default_test_cameras(names, _VRU_TEST_CAMERA if len(names) == _VRU_CAMERAS else None)
    points = Points(lambda: _points(model), names) if model.num_points3D() else None
    return Dataset(feeds, Protocol(test, frames=300), points, notes=notes)


def _model(place: Path) -> Any:
    limits = {"cameras": MAX_CAMERAS, "images": MAX_FRAMES, "points3D": MAX_GAUSSIANS}
    for what, limit in limits.items():
        path = place / f"{what}.bin"
        if path.is_file():  # Each starts with its count.
            check_count(sum(np.fromfile(path, "<u8", 1).tolist()), limit, "entries", path)
    pycolmap = import_pycolmap(f"Reading {place}")
    with parsing(place, "a whole COLMAP model", RuntimeError, MemoryError):
        if (place / "images.bin").is_file():
            _try_reading(place)
            return pycolmap.Reconstruction(place)
        with tempfile.TemporaryDirectory() as plain:  # COLMAP trips over a byte order mark.
            for name in _TEXT_FILES:
                if text := find([place], name.lower()):
                    # An image without points ends in an empty line, which editors drop.
                    Path(plain, name).write_text(read_text(text) + "\n\n", "utf-8")
            return pycolmap.Reconstruction(plain)


def _try_reading(place: Path) -> None:
    """COLMAP can read a cut binary file for ever, so a process with a time limit goes first."""
    seconds = 3 + sum(path.stat().st_size for path in place.glob("*.bin")) / 20e6
    command = [sys.executable, "-P", "-c", _TRIAL, str(seconds), str(place)]
    if subprocess.run(command, capture_output=True).returncode:
        raise TgsError(f"{place} is not a whole COLMAP model: a file is missing or truncated")


def _path(image: Any) -> PurePosixPath:
    return PurePosixPath(image.name.replace("\\", "/"))


def _by_camera(images: list[Any]) -> dict[str, list[Any]]:
    """The images of each fixed camera that a name could mean: `cam1.jpg`, `cam1/0.jpg` and
    `cam1_0.jpg` all mean cam1."""
    exact = {name_key(_path(image).stem): [image] for image in images}
    grouped: dict[str, list[Any]] = {}
    for image in images:
        path = _path(image)
        for name in {path.parent.name, re.sub(r"[_-](frame)?_?\d+$", "", path.stem)} - {""}:
            grouped.setdefault(name_key(name), []).append(image)
    folders = {name_key(_path(image).parent.name) for image in images}

    def is_still(group: list[Any]) -> bool:
        first, *others = (image.cam_from_world().rotation for image in group)
        return all(first.angle_to(other) < _STILL_RADIANS for other in others)

    still = {key: group for key, group in grouped.items() if is_still(group)}
    # In `1/0.jpg`, the folder names the camera and the stem only counts frames.
    return still | exact | {key: group for key, group in still.items() if key in folders}


def _single_images(folder: Path, images: list[Any], place: Path) -> list[Feed]:
    """Each image as a camera of its own, at one moment."""
    homes = [*filter(None, (find([folder], name) for name in ("images", "input"))), folder]
    home = next((home for home in homes if any((home / _path(i)).is_file() for i in images)), None)
    if home is None:
        raise TgsError(
            f"{place} places {len(images)} images ({', '.join(i.name for i in images[:3])}, ...), "
            f"but {folder} has no image, video or folder of frames with one of their names"
        )
    paths = [_path(image) for image in images]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = ["_".join(path.with_suffix("").parts) for path in paths]
    return [
        _feed(name, Stills([home / path]), image, place)
        for name, path, image in zip(names, paths, images, strict=True)
    ]


def _feed(name: str, footage: Footage, image: Any, place: Path) -> Feed:
    optics = copy.copy(image.camera)  # The original is freed with the model.
    source = f"{place}: {image.name}"
    if optics.model.name == "EQUIRECTANGULAR":
        raise TgsError(f"{source} is a panorama: only perspective and fisheye lenses are read")
    if not np.isfinite(optics.params).all():
        raise TgsError(f"{source} has NaN or infinity in its lens")
    focal = optics.focal_length_x, optics.focal_length_y
    centre = optics.principal_point_x, optics.principal_point_y
    size, pose = (optics.width, optics.height), image.cam_from_world().matrix()
    camera = make_camera(source, size, (*focal, *centre), pose)

    def bend(points: np.ndarray) -> np.ndarray:
        pixels = optics.img_from_cam(np.column_stack([points, np.ones(len(points))]))
        return (pixels - centre) / focal

    probes = np.array([[0.3, 0.1], [-0.5, 0.6]])
    is_ideal = np.abs(bend(probes) - probes).max() < 1e-9
    description = f"{optics.model.name} {optics.params.tolist()}"
    return Feed(name, footage, [camera], None if is_ideal else Distortion(description, bend))


def _points(model: Any) -> np.ndarray:
    return np.array([[*point.xyz, *point.color / 255] for point in model.points3D.values()])
