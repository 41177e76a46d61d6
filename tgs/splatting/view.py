"""One image to draw."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from tgs.camera import Camera
from tgs.errors import TgsError
from tgs.kernels.core.conventions import BLUR, MIP_BLUR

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
    antialias: bool = False
    """Mip-Splatting's 2D filter, in place of 3DGS's blur."""
    blur: float | None = None
    """Added to the 2D covariance, in square pixels. None: the filter's own."""

    def require_constant_pose(self) -> None:
        """For all that would drop the pose's gradient, which is all but autograd.py."""
        if self.camera.pose is not None and torch.is_grad_enabled():
            raise TgsError("this gives no gradient by the camera's pose: pass `camera.detach()`")

    def floats(self) -> list[float]:
        """In the order of the kernels' `View`."""
        self.require_constant_pose()
        blur = (MIP_BLUR if self.antialias else BLUR) if self.blur is None else self.blur
        scene = (self.near, self.time, self.degree, *self.background)
        return [*_camera_floats(self.camera.detach()), *scene, blur, float(self.antialias)]


def constant(value: Any, name: str) -> float:
    """A number that images have no gradient by. One that asks for a gradient is refused."""
    if getattr(value, "requires_grad", False) and torch.is_grad_enabled():
        raise TgsError(f"images are not differentiable by {name}: give it detached")
    if not math.isfinite(value):
        raise TgsError(f"{name} must be finite, not {float(value)}")
    return float(value)


@lru_cache(maxsize=4096)
def _camera_floats(camera: Camera) -> tuple[float, ...]:
    pose = camera.world_to_camera
    lens = (camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
    return tuple(map(float, (*pose[:3, :3].flat, *pose[:3, 3], *camera.position, *lens)))
