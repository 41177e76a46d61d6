"""Whether the calibration agrees with the pictures.

Features are matched between neighbouring cameras, and those that fit one epipolar geometry are
kept, all without the calibration. The calibration's rays through each match should then meet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tgs.camera import Camera
from tgs.data.capture import Track
from tgs.data.footage import resize
from tgs.data.parallel import map_parallel

TOLERANCE = np.radians(1.0)
"""Rays that miss each other by more belong to a wrong calibration, not just a rough one."""
_MIN_MATCHES, _MAX_MATCHES = 17, 50
"""Only the most distinctive are tried, so that chance makes fewer than the minimum fit."""
_MOVING_PAIRS = 6
_OPENGL = np.diag([1.0, -1, -1, 1])

Reading = Callable[[np.ndarray], np.ndarray]
"""Gives the true camera-to-world matrix from the one that was read."""
_MISREADINGS: dict[str, Reading] = {
    "their y and z axes are reversed (OpenGL's axes for OpenCV's)": lambda pose: pose @ _OPENGL,
    "they are inverted (camera-to-world for world-to-camera)": np.linalg.inv,
    "they are inverted, and in OpenGL's axes": lambda pose: np.linalg.inv(pose) @ _OPENGL,
    "they are inverted, and in OpenCV's axes": lambda pose: np.linalg.inv(pose @ _OPENGL),
    "they are inverted within OpenGL's axes": lambda pose: np.linalg.inv(pose @ _OPENGL) @ _OPENGL,
}


@dataclass(frozen=True)
class Effort:
    side: int
    """Pixels, of the longer side."""
    features: int
    neighbours: int


QUICK, THOROUGH = Effort(480, 600, 3), Effort(1024, 2000, 6)


@dataclass(frozen=True, eq=False)
class Pair:
    names: tuple[str, str]
    cameras: tuple[Camera, Camera]
    rays: np.ndarray
    """[2, n, 3] unit directions of the matches, in each camera's own axes."""

    def miss(self, reading: Reading = np.asarray) -> float:
        """The median angle by which matched rays fail to meet in front of both cameras."""
        poses = [reading(camera.camera_to_world) for camera in self.cameras]
        first, second = (rays @ pose[:3, :3].T for rays, pose in zip(self.rays, poses, strict=True))
        baseline = poses[1][:3, 3] - poses[0][:3, 3]
        baseline /= max(np.linalg.norm(baseline), 1e-12)
        # Rays meet if they share a half-plane about the baseline, and the second leans back more.
        leans = [np.arccos(np.clip(rays @ baseline, -1, 1)) for rays in (first, second)]
        sides = [np.cross(rays, baseline) for rays in (first, second)]
        twist = np.arctan2(np.cross(sides[0], sides[1]) @ baseline, (sides[0] * sides[1]).sum(1))
        across = twist * np.sqrt(np.sin(leans[0]) * np.sin(leans[1]))
        return float(np.median(np.hypot(across, np.maximum(leans[0] - leans[1], 0))))


@dataclass(frozen=True, eq=False)
class _Features:
    name: str
    camera: Camera
    pixels: np.ndarray
    descriptors: np.ndarray


def match_neighbours(tracks: Sequence[Track], effort: Effort) -> list[Pair]:
    """Pairs with enough matches: nearby cameras, and a moving camera's successive images."""
    views = [(track, 0) for track in tracks]
    poses = np.array([track.cameras[0].camera_to_world for track in tracks])
    links = _nearest(poses[:, :3, 3], effort.neighbours)
    for track in tracks:
        if not track.is_fixed:
            for index in range(0, len(track) - 1, max(len(track) // _MOVING_PAIRS, 1)):
                links.add((len(views), len(views) + 1))
                views += [(track, index), (track, index + 1)]
    features = map_parallel(lambda view: _features(*view, effort), views)

    def matched(links: set[tuple[int, int]]) -> list[Pair]:
        pairs = map_parallel(lambda ij: _match(features[ij[0]], features[ij[1]]), sorted(links))
        return [pair for pair in pairs if pair]

    pairs = matched(links)
    if 2 * _agreeing(pairs) <= len(pairs):
        # Misread poses scramble the positions, but keep the angles between cameras.
        pairs += matched(_nearest(poses[:, :3, :3].reshape(-1, 9), effort.neighbours) - links)
    return pairs


def disagreeing(pairs: Sequence[Pair], names: Sequence[str]) -> list[str]:
    """The cameras that agree with none of their neighbours. One pair cannot tell which of its
    cameras is wrong, so it takes two, unless the rig has no more."""
    misses: dict[str, list[float]] = {name: [] for name in names}
    for pair in pairs:
        for name in set(pair.names):
            misses[name].append(pair.miss())
    needed = 1 if len(names) == 2 else 2
    return [name for name, own in misses.items() if len(own) >= needed and min(own) > TOLERANCE]


def wrong_convention(pairs: Sequence[Pair]) -> str | None:
    """How the poses are misread, if most pairs disagree and would agree once that is undone."""
    counts = {fault: _agreeing(pairs, reading) for fault, reading in _MISREADINGS.items()}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > max(len(pairs) / 2, 4 * _agreeing(pairs)) else None


def _agreeing(pairs: Sequence[Pair], reading: Reading = np.asarray) -> int:
    return sum(pair.miss(reading) <= TOLERANCE for pair in pairs)


def _nearest(points: np.ndarray, count: int) -> set[tuple[int, int]]:
    """Each point with its `count` nearest, apart from those that coincide with it."""
    links = set()
    for own, point in enumerate(points):
        distances = np.linalg.norm(points - point, axis=1)
        order = np.argsort(distances)
        for other in order[distances[order] > 1e-9][:count].tolist():
            links.add((min(own, other), max(own, other)))
    return links


def _features(track: Track, index: int, effort: Effort) -> _Features:
    camera = track.cameras[index]
    scale = min(1, effort.side / max(camera.width, camera.height))
    size = max(1, round(camera.width * scale)), max(1, round(camera.height * scale))
    image = track.image(index)
    grey = resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size)
    mask = resize(np.ascontiguousarray(image[..., 3]), size) if image.shape[2] == 4 else None
    sift = cv2.SIFT.create(effort.features, contrastThreshold=0.005, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(grey, mask)
    pixels = np.array([point.pt for point in points]).reshape(-1, 2) + 0.5
    return _Features(track.name, camera.resized(*size), pixels, descriptors)


def _match(first: _Features, second: _Features) -> Pair | None:
    if min(len(first.pixels), len(second.pixels)) < _MIN_MATCHES:
        return None
    nearest = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
    ranked = sorted(
        (a.distance / b.distance, a.queryIdx, a.trainIdx)
        for a, b in nearest
        if a.distance < 0.8 * b.distance
    )
    distinct = {theirs: ours for _, ours, theirs in ranked[:_MAX_MATCHES]}
    if len(distinct) < _MIN_MATCHES:
        return None
    pixels = np.array([first.pixels[list(distinct.values())], second.pixels[list(distinct)]])
    matrix, fits = cv2.findFundamentalMat(pixels[0], pixels[1], cv2.FM_RANSAC, 1.0, 0.99, 2000)
    if matrix is None or fits.sum() < _MIN_MATCHES:
        return None
    cameras = first.camera, second.camera
    homogeneous = np.dstack([pixels, np.ones(pixels.shape[:2])])[:, fits.ravel() > 0]
    rays = homogeneous @ np.linalg.inv([camera.intrinsics.T for camera in cameras])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    return Pair((first.name, second.name), cameras, rays)
