"""Scoring a scene against the images of held-out cameras."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch

from tgs import console
from tgs.camera import Camera
from tgs.data.capture import CameraFrames
from tgs.data.writing import write_video
from tgs.kernels.core import runtime
from tgs.marks import Purpose
from tgs.memory import free_memory, require_memory
from tgs.metrics import fidelity
from tgs.metrics.fidelity import Image
from tgs.metrics.masks import Masks, best_masks
from tgs.overlap import overlapped
from tgs.scene.model import Model
from tgs.splatting.view import Color

Draw = Callable[[Camera, float], torch.Tensor]
"""Gives float [H, W, 3] colours over the background. The next call may overwrite them."""
Metric = Callable[[torch.Tensor, torch.Tensor], Mapping[str, float]]
"""Named scores of a render against its truth, both [H, W, 3] in [0, 1]."""

_MAIN_SCORES = "psnr", "ssim", "masked_psnr", "masked_ssim"
_SSIM_NAMES = {1: "ssim", 2: "ssim_range2"}
_SCORING_BYTES = 100  # a pixel, at the least
_MAX_THREADS = 8
_MAX_PREVIEW_SIDE = 4096  # what hardware decoders accept


@dataclass(frozen=True)
class FrameScores:
    camera: str
    frame: float
    values: dict[str, float]
    """A frame with no moving pixel has no masked scores."""


@dataclass(frozen=True)
class Scores:
    frames: list[FrameScores]
    mask_source: str

    @property
    def means(self) -> dict[str, float | None]:
        """Each score's mean over the frames that have it. The main four are None if none has."""
        means: dict[str, float | None] = dict.fromkeys(_MAIN_SCORES)
        for name in dict.fromkeys(name for frame in self.frames for name in frame.values):
            means[name] = fmean(frame.values[name] for frame in self.frames if name in frame.values)
        return means


def drawing(model: Model) -> Draw:
    player = model.player().for_fixed_cameras()
    return lambda camera, frame: player.render(camera, frame).color


def evaluate(
    draw: Draw,
    sequences: Sequence[CameraFrames],
    alpha: str,
    background: Color,
    *,
    preview: Path | None = None,
    fps: float = 30.0,
    masks: Masks | None = None,
    ssim_ranges: Sequence[int] = (1,),
    metrics: Sequence[Metric] = (),
) -> Scores:
    """Score every image, and write the first camera beside its truth to the MP4 `preview`.

    `alpha` is the capture's. Only this thread draws; others read, mask and score.
    """
    masks = masks or best_masks(sequences)
    frames: list[FrameScores] = []

    def score(job: tuple[CameraFrames, int, Image]) -> tuple[FrameScores, np.ndarray | None]:
        sequence, index, render = job
        pair = ImagePair(render, sequence.image(index), alpha, background)
        values = pair.scores(masks.of(sequence, index), ssim_ranges)
        for metric in metrics if values else ():
            values |= metric(torch.as_tensor(pair.scored), torch.as_tensor(pair.truth))
        combined = pair.side_by_side() if preview and sequence is sequences[0] else None
        return FrameScores(sequence.name, float(sequence.frames[index]), values), combined

    def previews() -> Iterator[np.ndarray]:
        jobs = (
            (sequence, index, clamped(draw(camera, float(sequence.frames[index]))))
            for sequence in sequences
            for index, camera in enumerate(sequence.cameras)
        )
        scored = overlapped(score, jobs, _scoring_threads(sequences))
        for scores, combined in console.track(scored, "Scoring", sum(map(len, sequences))):
            frames.append(scores)
            if combined is not None:
                yield combined

    if preview and sequences:
        write_video(preview, previews(), fps, purpose=Purpose.RUN_PREVIEW)
    else:
        list(previews())
    return Scores(frames, masks.source)


def _scoring_threads(sequences: Sequence[CameraFrames]) -> int:
    """As many as the memory allows, since each holds an image's planes. CUDA holds its own."""
    wanted = min(torch.get_num_threads(), _MAX_THREADS)
    if runtime.backend().has_device_memory or not sequences:
        return wanted
    width, height = max(((c.width, c.height) for t in sequences for c in t.cameras), key=math.prod)
    each = _SCORING_BYTES * width * height
    require_memory(each, f"scoring at {width}x{height}", "Close other programs, or raise the limit")
    return max(1, min(wanted, free_memory() // (2 * each)))


class ImagePair:
    """A clamped render and its 8-bit truth, as floats where the render lies."""

    def __init__(self, render: Image, image: np.ndarray, alpha: str, background: Color) -> None:
        self.render = render
        given = self._float(image)
        given /= 255
        self.truth, self.scored, self.counted = given, self.render, None
        if alpha == "matte":
            opacity, behind = given[..., 3:], self._float(np.array(background))
            self.truth = given[..., :3] * opacity + behind * (1 - opacity)
        elif alpha == "ignore":
            # Both are black there, so that no window sees a difference in what does not count.
            self.counted = self._float(image[..., 3] > 0)
            self.truth = given[..., :3] * self.counted[..., None]
            self.scored = self.render * self.counted[..., None]

    def scores(self, moving: np.ndarray | None, ssim_ranges: Sequence[int]) -> dict[str, float]:
        weights = {"": self.counted}
        if moving is not None:
            weights["masked_"] = self._float(moving) * (1 if self.counted is None else self.counted)
        error = fidelity.error_map(self.scored, self.truth)
        similarities = fidelity.ssim_maps(self.scored, self.truth, ssim_ranges)
        values = {}
        for prefix, weight in weights.items():
            if (squared_error := _mean(error, weight)) is not None:
                values[f"{prefix}psnr"] = fidelity.psnr(squared_error)
            for data_range, similarity in zip(ssim_ranges, similarities, strict=True):
                if (mean := _mean(similarity, weight, crop=not prefix)) is not None:
                    values[prefix + _SSIM_NAMES[data_range]] = mean
        return values

    def side_by_side(self) -> np.ndarray:
        """uint8, with the even sides that every player accepts."""
        combined = cv2.hconcat([to_bytes(self.render), to_bytes(self.truth)])
        if (scale := _MAX_PREVIEW_SIDE / max(combined.shape)) < 1:
            combined = cv2.resize(combined, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        height, width = combined.shape[:2]
        return cv2.copyMakeBorder(combined, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)

    def _float(self, array: np.ndarray) -> Image:
        if isinstance(self.render, np.ndarray):
            return array.astype(np.float32)
        return torch.tensor(array, device=self.render.device).float()


def clamped(render: torch.Tensor) -> Image:
    """A contiguous copy in [0, 1]. On the CPU it is an array: OpenCV's filters are faster."""
    if render.is_cuda:
        return render.detach().clamp(0, 1).contiguous()
    # Not in torch, whose threads would go on spinning beside those that score.
    return cv2.merge([plane.clip(0, 1) for plane in render.detach().permute(2, 0, 1).numpy()])


def to_bytes(image: Image) -> np.ndarray:
    """Round values in [0, 1] to uint8, on the host."""
    if isinstance(image, np.ndarray):
        return cv2.convertScaleAbs(image, alpha=255)
    return (image * 255 + 0.5).to(torch.uint8).cpu().numpy()


def _mean(values: Image, weights: Image | None, crop: bool = False) -> float | None:
    if crop:
        values, weights = (x if x is None else fidelity.interior(x) for x in (values, weights))
    if weights is None:
        return float(values.mean())
    total = float(weights.sum())
    return float((values * weights).sum()) / total if total else None
