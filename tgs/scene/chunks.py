"""A long clip's moving Gaussians, a chunk for each window of time. See docs/scaling.md."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tgs.camera import Camera
from tgs.methods.gaussians import Gaussians
from tgs.splatting.canvas import Canvas
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.player import Player
from tgs.splatting.view import View


@dataclass(frozen=True)
class Window:
    """Frames `first` to `last`, both included. It fades in during its first `rise` frames, and
    fades out during its last `fall`."""

    first: int
    last: int
    rise: int = 0
    fall: int = 0

    @property
    def frame_count(self) -> int:
        return self.last - self.first + 1

    def weight(self, frame: float) -> float:
        """In the image. All the windows' weights add up to 1, even outside the clip."""
        rising = (frame - self.first) / self.rise if self.rise else 1.0
        falling = (self.last - frame) / self.fall if self.fall else 1.0
        return max(min(rising, falling, 1.0), 0.0)

    def own_frames(self, frames: range) -> range:
        """Those of the clip's `frames` in which it has a weight, counted from its first."""
        start, stop = self.first + bool(self.rise), self.last + 1 - bool(self.fall)
        return range(max(frames.start, start) - self.first, min(frames.stop, stop) - self.first)


@dataclass(frozen=True, eq=False)
class Chunk:
    window: Window
    count: int
    load: Callable[[], list[Gaussians]]
    """Gives the window's own Gaussians, whose time starts at its first frame."""
    source: Path | None = None
    """The model file that `load` reads, if it reads one."""

    @staticmethod
    def holding(window: Window, groups: list[Gaussians]) -> "Chunk":
        """One that stays in memory."""
        return Chunk(window, sum(map(len, groups)), lambda: groups)


def chunks_at(chunks: Sequence[Chunk], frame: float) -> list[tuple[Chunk, float]]:
    """The one or two chunks that show in this frame, the earlier first, with their weights."""
    stop = bisect_right(chunks, frame, lo=1, key=lambda chunk: chunk.window.first)
    weighted = ((chunk, chunk.window.weight(frame)) for chunk in chunks[max(stop - 2, 0) : stop])
    return [(chunk, weight) for chunk, weight in weighted if weight > 0]


class ChunkPlayer(Player):
    """Holds two chunks at most. While one plays, another thread reads the next."""

    def __init__(
        self,
        shared: Sequence[DeviceGaussians],
        chunks: Sequence[Chunk],
        view_of: Callable[[Camera, float], View],
        depth: bool,
    ) -> None:
        super().__init__(shared, view_of, depth)
        self._shared, self._chunks = shared, chunks
        self._next = dict(pairwise(chunks))
        self._pipelines: dict[Chunk, Pipeline] = {}
        self._prefetched: dict[Chunk, Future[list[Gaussians]]] = {}
        self._reader = ThreadPoolExecutor(1)

    def _draw(self, camera: Camera, frame: float) -> Canvas:
        weights = dict(chunks_at(self._chunks, frame))
        is_playing = not self._pipelines.keys().isdisjoint(weights)
        self._pipelines = {c: kept for c, kept in self._pipelines.items() if c in weights}
        canvas, *others = [self._draw_chunk(chunk, camera, frame) for chunk in weights]
        last, weight = weights.popitem()
        if others:
            canvas.image.write(canvas.image.read().lerp_(others[0].image.read(), weight))
        elif is_playing and (ahead := self._next.get(last)) and ahead not in self._prefetched:
            self._prefetched = {ahead: self._reader.submit(ahead.load)}
        return canvas

    def _draw_chunk(self, chunk: Chunk, camera: Camera, frame: float) -> Canvas:
        if chunk not in self._pipelines:
            future, self._prefetched = self._prefetched.get(chunk), {}
            own = [group.to_device() for group in (future.result() if future else chunk.load())]
            channels, capacity = self.pipeline.channels, self.pipeline.capacity
            self._pipelines[chunk] = Pipeline([*self._shared, *own], channels, capacity)
        self.pipeline = self._pipelines[chunk]
        return self._render(self.pipeline, self.view_of(camera, frame - chunk.window.first))
