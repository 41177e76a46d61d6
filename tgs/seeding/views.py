"""Cameras on one common grid of pixels, as tensors, and the geometry between them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tgs.backend.buffer import torch_device
from tgs.camera import Camera
from tgs.kernels.stereo import CELL

MIN_CELLS = 11  # across; optical flow refuses smaller images


def tensor(array: np.ndarray) -> Tensor:
    """`array` as float32 on the device."""
    return on_device(array).float()


def on_device(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(torch_device())


def grid_size(width: int, height: int, pixels: float) -> tuple[int, int]:
    """A size in whole cells, with about that many pixels at most."""
    scale = min(1.0, (pixels / (width * height)) ** 0.5) / CELL
    return CELL * max(MIN_CELLS, round(width * scale)), CELL * max(MIN_CELLS, round(height * scale))


class Views:
    def __init__(self, cameras: Sequence[Camera], width: int, height: int) -> None:
        self.cameras = [camera.resized(width, height) for camera in cameras]
        self.width, self.height = self.size = width, height
        forward = np.tile(np.eye(4), (len(cameras), 1, 1))
        forward[:, :3] = [camera.intrinsics @ camera.world_to_camera[:3] for camera in self.cameras]
        # [views, 4, 3]: (x, y, z, 1) · to_pixel = depth · (u, v, 1), and to_world undoes it.
        self.to_pixel = tensor(forward[:, :3]).mT.contiguous()
        self.to_world = tensor(np.linalg.inv(forward)[:, :3]).mT.contiguous()
        self.positions = self.to_world[:, 3]
        self.focal = tensor(np.sqrt([camera.fx * camera.fy for camera in self.cameras]))
        self.distances = (self.positions[:, None] - self.positions).norm(dim=2)
        apart = self.distances.where(self.distances > 1e-4 * self.distances.max(), torch.inf)
        # The usual distance to the next camera, or 0 if all are in one place.
        self.baseline = float(apart.amin(1).median().nan_to_num(posinf=0))
        # From this depth on, neighbours see a point less than a pixel apart.
        self.horizon = self.baseline * float(self.focal.median())

    def __len__(self) -> int:
        return len(self.cameras)

    def lift(self, view: Tensor, pixels: Tensor, depth: Tensor) -> Tensor:
        """[n, 3] points, from [n] views, [n, 2] pixel positions and [n] depths."""
        right, down, corner, position = self.to_world[view].unbind(1)
        return position + depth[:, None] * (pixels[:, :1] * right + pixels[:, 1:] * down + corner)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u, v and depth of [n, 3] points, each [views, n]. The depth is NaN out of frame."""
        seen = self.to_pixel[:, :3].mT @ points.T + self.to_pixel[:, 3, :, None]
        depth = seen[:, 2]
        u, v = (seen[:, :2] / depth.clamp(min=1e-12)[:, None]).unbind(1)
        inside = (depth > 0) & (u >= 0) & (u < self.width) & (v >= 0) & (v < self.height)
        return u, v, depth.where(inside, torch.nan)

    def project_into(self, view: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """[n, 2] pixel positions and [n] depths of points, each in its own one of [n] views."""
        matrices = self.to_pixel[view]
        seen = (points[:, :, None] * matrices[:, :3]).sum(1) + matrices[:, 3]
        return seen[:, :2] / seen[:, 2:], seen[:, 2]

    def index(self, u: Tensor, v: Tensor, maps: Tensor) -> Tensor:
        """Where projections fall in `maps.flatten(0, 2)`, for maps of any resolution."""
        count, rows, columns = maps.shape[:3]
        row = (v * (rows / self.height)).clamp(0, rows - 1).int()
        column = (u * (columns / self.width)).clamp(0, columns - 1).int()
        first = torch.arange(count, device=u.device)[:, None] * (rows * columns)
        return first + (row * columns + column)

    def depth_of(self, points: Tensor, like: Tensor) -> Tensor:
        """Maps shaped `like` that, of the nearest point's depth. NaN where no point falls."""
        u, v, z = self.project(points)
        depth = z.new_full((like.numel(),), torch.inf)
        index, depths = self.index(u, v, like).flatten(), z.nan_to_num(torch.inf).flatten()
        depth.scatter_reduce_(0, index, depths, "amin")
        return depth.where(depth.isfinite(), torch.nan).view(like.shape)
