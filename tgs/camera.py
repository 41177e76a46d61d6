"""A pinhole camera in OpenCV axes: x right, y down, z forward."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tgs.errors import TgsError


@dataclass(frozen=True, eq=False)
class Camera:
    """A point lands at (fx·x/z + cx, fy·y/z + cy). A pixel's centre is its index + 0.5."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_to_camera: np.ndarray
    """[4, 4]. A tensor or nested lists are converted."""

    def __post_init__(self) -> None:
        given: Any = self.world_to_camera
        pose = np.array(given.tolist() if hasattr(given, "tolist") else given, np.float64)
        if pose.shape != (4, 4):
            raise TgsError(f"world_to_camera must be 4x4, not of shape {pose.shape}")
        if not np.isfinite([*pose.flat, self.fx, self.fy, self.cx, self.cy]).all():
            raise TgsError("a camera's pose and intrinsics must be finite")
        if min(self.width, self.height) < 1 or min(self.fx, self.fy) <= 0:
            raise TgsError("a camera's size and focal lengths must be positive")
        object.__setattr__(self, "world_to_camera", pose)

    @property
    def camera_to_world(self) -> np.ndarray:
        return np.linalg.inv(self.world_to_camera)

    @property
    def position(self) -> np.ndarray:
        return self.camera_to_world[:3, 3]

    @property
    def intrinsics(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid of pixels."""
        x, y = width / self.width, height / self.height
        fx, fy, cx, cy = self.fx * x, self.fy * y, self.cx * x, self.cy * y
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. `Camera(**values)` is the inverse."""
        sizes = {"width": int(self.width), "height": int(self.height)}
        lens = {name: float(getattr(self, name)) for name in ("fx", "fy", "cx", "cy")}
        return sizes | lens | {"world_to_camera": self.world_to_camera.tolist()}
