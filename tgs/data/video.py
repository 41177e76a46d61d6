"""A video file as footage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from tgs.data.footage import Footage, Header, Size, resize
from tgs.errors import TgsError
from tgs.limits import MAX_FRAMES, check_count, check_image_size

_EXACT_AREA = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True, eq=False)
class _Index:
    header: Header
    stamps: np.ndarray
    """[n] rising presentation times, in ticks."""
    tick: float
    """Seconds."""
    fps: float


class Video(Footage):
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def header(self) -> Header:
        return self._index.header

    @property
    def fps(self) -> float:
        return self._index.fps

    def frames(self, fps: float) -> np.ndarray:
        index = self._index
        return (index.stamps - index.stamps[0]) * index.tick * fps

    def files(self, indices: Sequence[int]) -> list[Path]:
        return [self.path]

    def read(self, indices: Sequence[int], size: Size, threads: int = 1) -> Iterator[np.ndarray]:
        stamps = self._index.stamps
        converter = VideoReformatter()
        with self._open() as (container, stream):
            stream.thread_type, stream.thread_count = "AUTO", threads
            if indices[0] > 0:
                container.seek(int(stamps[indices[0]]), stream=stream)
            decoded = container.decode(stream)
            for index in indices:
                frame = next((f for f in decoded if (f.pts or 0) >= stamps[index]), None)
                if frame is None or frame.is_corrupt or (frame.pts or 0) > stamps[index]:
                    raise self._damaged(f"frame {index} cannot be decoded")
                yield _to_rgb(frame, size, converter)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with self.path.open("rb") as file, av.open(file, "r") as container:
                if not container.streams.video:
                    raise TgsError(f"{self.path} holds no video")
                yield container, container.streams.video[0]
        except av.FFmpegError as error:
            raise self._damaged(str(error.strerror).lower()) from error

    def _damaged(self, sign: str) -> TgsError:
        return TgsError(f"{self.path} is truncated or damaged ({sign}). Copy or download it again")

    @cached_property
    def _index(self) -> _Index:
        with self._open() as (container, stream):
            check_count(stream.frames, MAX_FRAMES, "frames", self.path)
            check_image_size(stream.width, stream.height, self.path)
            stamps = self._stamps(container, stream)
            tick, rate = float(stream.time_base or 1), float(stream.guessed_rate or 30)
        with self._open() as (container, stream):
            stream.thread_count = 1
            first = next(container.decode(stream), None)
        if first is None:
            raise self._damaged("it has no frame")
        has_alpha = any(component.is_alpha for component in first.format.components)
        header = Header((first.width, first.height), (round(first.rotation / 90) % 4, 0), has_alpha)
        return _Index(header, stamps, tick, rate)

    def _stamps(self, container: InputContainer, stream: av.VideoStream) -> np.ndarray:
        packets = [
            (packet.pts, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and not packet.is_corrupt
        ]
        if len(packets) < stream.frames:
            raise self._damaged(f"it holds {len(packets)} of its {stream.frames} frames")
        return np.unique([pts for pts, discard in packets if not discard])


def _to_rgb(frame: av.VideoFrame, size: Size, converter: VideoReformatter) -> np.ndarray:
    """Convert by the frame's own matrix and range: BT.601 and limited where it states none."""
    has_alpha = any(component.is_alpha for component in frame.format.components)
    width, height = (frame.width, frame.height) if has_alpha else size
    converted = converter.reformat(
        frame,
        width,
        height,
        "rgba" if has_alpha else "rgb24",
        interpolation=_EXACT_AREA,
        src_color_range=frame.color_range,
        threads=1,
    )
    return resize(converted.to_ndarray(), size)
