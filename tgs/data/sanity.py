"""Faults that would let training run, and give nothing worth seeing."""

from collections.abc import Sequence

import numpy as np

from tgs.camera import Camera
from tgs.data.agreement import Pair, disagreeing, wrong_convention
from tgs.data.capture import Track
from tgs.errors import TgsError

_CAMERAS_A_MOVING_TRACK = 16


def find_faults(tracks: Sequence[Track], pairs: Sequence[Pair], source: str) -> list[str]:
    """A line for each kind of doubtful camera. A fault that is certain and total is an error."""
    if fault := wrong_convention(pairs):
        raise TgsError(
            f"the poses of {source} are in the wrong convention: they disagree with the pictures, "
            f"and would agree if it were not that {fault}"
        )
    names = [track.name for track in tracks]
    suspects = {
        "show a blank picture": [track.name for track in tracks if _is_blank(track)],
        "see nothing that another camera sees": _isolated(tracks),
        "have a calibration that disagrees with their neighbours'": disagreeing(pairs, names),
    }
    return [
        f"Cameras that {fault}: {', '.join(cameras)}. --exclude-cameras leaves them out."
        for fault, cameras in suspects.items()
        if cameras
    ]


def _is_blank(track: Track) -> bool:
    for index in (0, len(track) // 2):
        image = track.image(index)[::3, ::3]
        visible = image[image[..., 3] > 0] if image.shape[2] == 4 else image.reshape(-1, 3)
        if len(visible) and np.ptp(visible, axis=0).max() > 4:
            return False
    return True


def _isolated(tracks: Sequence[Track]) -> list[str]:
    """Tracks whose view, at every depth, is outside all other views."""
    views = [
        (track, camera)
        for track in tracks
        for camera in dict.fromkeys(track.cameras[:: 1 + len(track) // _CAMERAS_A_MOVING_TRACK])
    ]
    positions = np.array([camera.position for _, camera in views])
    depths = np.linalg.norm(np.ptp(positions, axis=0)) * np.geomspace(0.1, 100, 16)
    linked = set()
    for track, camera in views:
        points = _points_in_view(camera, depths)
        if any(_sees(other, points) for _, other in views if other is not camera):
            linked.add(track.name)
    return [track.name for track in tracks if track.name not in linked and depths.any()]


def _points_in_view(camera: Camera, depths: np.ndarray) -> np.ndarray:
    """[n, 4] homogeneous world points on a grid of rays."""
    shares = np.linspace(0.05, 0.95, 7)
    x, y, z = np.meshgrid(shares * camera.width, shares * camera.height, depths)
    local = [(x - camera.cx) / camera.fx * z, (y - camera.cy) / camera.fy * z, z, np.ones_like(z)]
    return np.stack(local, -1).reshape(-1, 4) @ camera.camera_to_world.T


def _sees(camera: Camera, points: np.ndarray) -> bool:
    x, y, z = camera.intrinsics @ camera.world_to_camera[:3] @ points.T
    return bool(((x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z)).any())
