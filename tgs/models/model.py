"""A dynamic scene: all that rendering needs."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from tgs.camera import Camera
from tgs.kernels.splat import Channels
from tgs.models.gaussians import Gaussians
from tgs.splatting import autograd
from tgs.splatting.backend import init
from tgs.splatting.canvas import Image
from tgs.splatting.cloud import Cloud
from tgs.splatting.player import Player
from tgs.splatting.snapshot import Snapshot, take_snapshot
from tgs.splatting.view import BLACK, NEAR, Color, View


@dataclass(eq=False)
class Model:
    method: str
    groups: list[Gaussians]
    """None is empty. Any static ones come first."""
    cameras: dict[str, Camera]
    """The dataset's, by name. A moving camera has its first pose."""
    frame_count: int
    fps: float
    held_out: tuple[str, ...] = ()
    background: Color = BLACK
    near: float = NEAR

    @property
    def count(self) -> int:
        return sum(len(group) for group in self.groups)

    def parameters(self) -> Iterator[torch.Tensor]:
        """Each group's table and any weights. From now on, `render` tracks their gradients."""
        return iter([each.requires_grad_() for group in self.groups for each in group.parameters()])

    def render(
        self, camera: Camera, frame: float = 0.0, *, depth: bool = False, normals: bool = False
    ) -> Image:
        """An image that torch can differentiate by `parameters()`. For many, `player` is faster."""
        tensors = [each for group in self.groups for each in group.parameters()]
        return autograd.draw(
            self.clouds(), tensors, self.view(camera, frame), Channels(depth, normals)
        )

    def player(self, depth: bool = False) -> Player:
        """Draws the model as it is now, without gradients."""
        return Player(self.clouds(), self.view, depth)

    def snapshot(self, frame: float, camera: Camera | None = None) -> Snapshot:
        """All the Gaussians at one time. The camera matters only to methods that slice by view."""
        view = self.view(camera or next(iter(self.cameras.values())), frame)
        parts = [take_snapshot(cloud, view) for cloud in self.clouds()]
        return Snapshot(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    def view(self, camera: Camera, frame: float) -> View:
        """Frames count from the first trained one, and may be fractional."""
        return View(camera, float(frame) / self.fps, self.background, self.near)

    def clouds(self) -> list[Cloud]:
        init()
        return [group.cloud() for group in self.groups]
