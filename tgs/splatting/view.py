"""One image to draw."""

from dataclasses import dataclass
from functools import lru_cache

from tgs.camera import Camera

Color = tuple[float, float, float]
BLACK: Color = (0.0, 0.0, 0.0)
NEAR = 0.01


@dataclass(frozen=True)
class View:
    camera: Camera
    time: float = 0.0
    """In seconds."""
    background: Color = BLACK
    near: float = NEAR
    degree: int = 3
    """Bands of harmonics above this are left out."""

    def floats(self) -> list[float]:
        """In the order of the kernels' `View`."""
        return [*_camera_floats(self.camera), self.near, self.time, self.degree, *self.background]


@lru_cache(maxsize=4096)
def _camera_floats(camera: Camera) -> tuple[float, ...]:
    pose = camera.world_to_camera
    lens = (camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
    return tuple(map(float, (*pose[:3, :3].flat, *pose[:3, 3], *camera.position, *lens)))
