"""One camera's images as training sees them."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from tgs.camera import Camera
from tgs.data.capture import Alpha
from tgs.data.dataset import Recording
from tgs.data.decoding.distortion import Distortion, Undistorter, leaves_blanks, zoomed_past_blanks
from tgs.data.decoding.encodings import ENCODING_VERSION, Encoding, Shape
from tgs.data.decoding.frame_source import (
    NEARLY_OPAQUE,
    FrameSource,
    Size,
    resize,
    same_aspect,
    turned,
)
from tgs.data.decoding.image_files import read_mask
from tgs.errors import TgsError

RECIPE_VERSION = 2  # Part of every cache key. Raise it when the same files would give other pixels.


@dataclass(frozen=True, eq=False)
class FrameSelection:
    """The chosen images of a recording: rotated, downscaled, masked and undistorted."""

    recording: Recording
    indices: list[int]
    frames: np.ndarray
    downscale: float
    alpha: Alpha = "none"
    uses_masks: bool = False
    """Whether mask files and the images' own alpha count."""
    encoding: Encoding = "raw"
    """In the cache."""

    @property
    def source(self) -> FrameSource:
        return self.recording.source

    @cached_property
    def turns(self) -> int:
        return calibrated_turns(self.recording)

    @property
    def size(self) -> Size:
        width, height = turned(self.source.header.size, self.turns)
        return max(1, int(width / self.downscale)), max(1, int(height / self.downscale))

    @property
    def shape(self) -> Shape:
        return len(self.indices), self.size[1], self.size[0], 3 if self.alpha == "none" else 4

    @cached_property
    def cameras(self) -> list[Camera]:
        """The pinhole camera of each image."""
        ideal = {lens: self._ideal(*lens) for lens in set(self._lenses)}
        return [ideal[lens] for lens in self._lenses]

    @property
    def has_blanks(self) -> bool:
        return any(
            distortion and leaves_blanks(taken, distortion, ideal)
            for (taken, distortion), ideal in set(zip(self._lenses, self.cameras, strict=True))
        )

    @property
    def mask_files(self) -> list[Path]:
        """None, one for all images, or one for each."""
        masks = list(self.recording.masks or []) if self.uses_masks else []
        return masks if len(masks) <= 1 else [masks[index] for index in self.indices]

    @cached_property
    def key(self) -> str:
        """A name that changes whenever the images would."""
        recipe: list[object] = [RECIPE_VERSION, self.indices, self.shape, self.turns]
        recipe += [
            self.alpha,
            self.uses_masks,
            self._undistortions,
            self.encoding,
            ENCODING_VERSION,
        ]
        for path in self.source.files(self.indices) + self.mask_files:
            stat = path.stat()
            recipe.append([str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ino])
        return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]

    def subset(self, positions: Iterable[int]) -> "FrameSelection":
        return replace(self, indices=[self.indices[position] for position in positions])

    def images(self, threads: int = 1) -> Iterator[np.ndarray]:
        masks, undistort, mapped = self.mask_files, None, ""
        pictures = self.source.read(self.indices, turned(self.size, self.turns), threads)
        mask = None
        for number, picture in enumerate(pictures):
            image = np.rot90(picture, self.turns)
            if image.shape[2] == 4 and not self.uses_masks:
                image = image[..., :3]
            if image.shape[2] < self.shape[3]:
                image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
            elif image.shape[2] == 4 and self.alpha == "ignore":
                counts = image[..., 3] >= NEARLY_OPAQUE
                image = np.dstack([image[..., :3], counts * np.uint8(255)])
            if number < len(masks):
                mask = self._mask(masks[number])
            if mask is not None:
                image = np.dstack([image[..., :3], np.minimum(image[..., 3], mask)])
            if mapped != self._undistortions[number]:
                (taken, distortion), mapped = self._lenses[number], self._undistortions[number]
                undistort = distortion and Undistorter(taken, distortion, self.cameras[number])
            if undistort:
                image = undistort(image)
                if self.alpha != "none":
                    image[..., 3] *= undistort.valid
            if self.alpha == "ignore":  # A partly masked pixel holds some of the masked colour.
                image = np.dstack([image[..., :3], (image[..., 3] > 250) * np.uint8(255)])
            yield np.ascontiguousarray(image)

    @cached_property
    def _lenses(self) -> list[tuple[Camera, Distortion | None]]:
        """Of each image, at its size. A fixed camera repeats one object."""
        given = [self.recording.lens(index) for index in self.indices]
        resized = {camera: camera.resized(*self.size) for camera, _ in set(given)}
        return [(resized[camera], distortion) for camera, distortion in given]

    @cached_property
    def _undistortions(self) -> list[str]:
        """Equal for images that one map undistorts, and empty for those that need none."""
        return [
            f"{distortion.description} {taken.intrinsics.tolist()}" if distortion else ""
            for taken, distortion in self._lenses
        ]

    def _ideal(self, taken: Camera, distortion: Distortion | None) -> Camera:
        # A matte has no way to say "blank".
        if distortion and self.alpha == "matte":
            return zoomed_past_blanks(taken, distortion)
        return taken

    def _mask(self, path: Path) -> np.ndarray:
        mask = read_mask(path)
        height, width = mask.shape
        if not same_aspect((width, height), turned(self.source.header.size, self.turns)):
            raise TgsError(f"{path} is {width}x{height}, which is not the shape of its frames")
        return resize(mask, self.size)


def calibrated_turns(recording: Recording) -> int:
    """Follow a rotation tag, or do not: whichever gives the shape that was calibrated."""
    header, camera = recording.source.header, recording.cameras[0]
    for turns in header.turns:
        if same_aspect(turned(header.size, turns), (camera.width, camera.height)):
            return turns
    width, height = turned(header.size, header.turns[0])
    raise TgsError(
        f"{recording.source.path} is {width}x{height}, but camera {recording.name} was "
        f"calibrated at {camera.width}x{camera.height}, another shape. "
        "Were the frames cropped or rotated?"
    )
