"""A dynamic scene: all that rendering needs.

A long clip is a subclass, in long_model.py. Code that must work on both uses `windows`,
`scenes_at` and `groups_in`, which for a plain scene give the scene itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tgs.backend.buffer import torch_device
from tgs.camera import Camera
from tgs.kernels.raster.splat import Channels
from tgs.methods.gaussians import Gaussians
from tgs.methods.torch_method import TorchGaussians
from tgs.scene.chunks import Window
from tgs.scene.color_correction import ColorCorrection
from tgs.splatting import autograd
from tgs.splatting.canvas import Image
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.player import Player
from tgs.splatting.snapshot import Snapshot, as_harmonics, slice_geometry
from tgs.splatting.startup import init
from tgs.splatting.view import BLACK, NEAR, Color, View, constant


class WeightedScene(NamedTuple):
    scene: "Model"
    """A plain scene, all in memory."""
    frame: float
    """In the scene's own time."""
    weight: float


class TimedGroup(NamedTuple):
    group: Gaussians
    first: int
    """The clip's frame at which the group's time starts."""
    frames: range
    """In which it shows, counted from `first`."""
    alone: Callable[[Gaussians], "Model"]
    """Makes the clip with nothing in it but the given rows of the group."""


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
    """The cameras that training never saw: any for validation, then those for testing."""
    background: Color = BLACK
    near: float = NEAR
    antialias: bool = False
    """Whether it was trained, and so is drawn, with Mip-Splatting's 2D filter."""
    extent: float = 1.0
    """The length that scaled the rates and thresholds of its training."""
    time_offsets: dict[str, float] = field(default_factory=dict)
    """For each camera that training refined: the frames to add to its images' times."""
    color_corrections: dict[str, ColorCorrection] = field(default_factory=dict)
    """For each training camera that learned one. Drawing never applies them."""
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    unit: float = 1.0
    """A position in the model, or of its cameras, is (the dataset's − origin) / unit."""
    protocol: dict[str, Any] = field(default_factory=dict)
    """What it was trained on and how, as JSON values. Empty if that is unknown."""

    @property
    def count(self) -> int:
        return sum(len(group) for group in self.groups)

    @property
    def windows(self) -> list[Window]:
        """The stretches of the clip that have Gaussians of their own."""
        return [Window(0, self.frame_count - 1)]

    def parameters(self) -> Iterator[torch.Tensor]:
        """Each group's table and any weights. From now on, they require gradients."""
        return iter([each.requires_grad_() for group in self.groups for each in group.parameters()])

    def render(
        self, camera: Camera, frame: float = 0.0, *, depth: bool = False, normals: bool = False
    ) -> Image:
        """An image that torch can differentiate by `parameters()`. For many, `player` is faster."""
        init()
        return autograd.draw_groups(self.groups, self.view(camera, frame), Channels(depth, normals))

    def player(self, depth: bool = False) -> Player:
        """Draws the model as it is now, without gradients."""
        return Player(self.device_groups(), self.view, depth)

    def snapshot(self, frame: float, camera: Camera | None = None) -> Snapshot:
        """All the Gaussians at one time, differentiable by `parameters()`.

        The camera matters only to methods that slice by view.
        """
        parts = self._snapshots(frame, camera or next(iter(self.cameras.values())))
        return Snapshot(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    def _snapshots(self, frame: float, camera: Camera) -> Iterator[Snapshot]:
        return (snapshot_of(group, self.view(camera, frame)) for group in self.groups)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a model file for `tgs.load`. Only with `overwrite` may it replace other files."""
        from tgs.scene.file import save_output  # which imports this module

        save_output(self, Path(path), overwrite)

    def scenes_at(self, frame: float) -> list[WeightedScene]:
        """The frame's image is the weighted sum of these scenes' images."""
        return [WeightedScene(self, frame, 1.0)]

    def scene_at(self, frame: float) -> tuple["Model", float]:
        """The scene with the largest weight, and the frame in its own time."""
        return max(self.scenes_at(frame), key=lambda each: each.weight)[:2]

    def groups_in(self, frames: range) -> Iterator[TimedGroup]:
        """Each group that shows in these frames, once."""
        for group in self.groups:
            yield TimedGroup(group, 0, frames, lambda rows: replace(self, groups=[rows]))

    def live_at(self, frame: float) -> "Model":
        """The same at this frame, without most of the Gaussians that belong to other times."""
        return replace(self, groups=[live_rows(group, frame, self.fps) for group in self.groups])

    def training_cameras(self, limit: int) -> dict[str, Camera]:
        """An even choice of at most `limit`. If all were held out, it is among those."""
        names = [name for name in self.cameras if name not in self.held_out] or list(self.cameras)
        return {name: self.cameras[name] for name in names[:: -(-len(names) // limit)]}

    def view(self, camera: Camera, frame: float) -> View:
        """Frames count from the first trained one, and may be fractional."""
        return View(
            camera,
            constant(frame, "frame") / self.fps,
            self.background,
            self.near,
            antialias=self.antialias,
        )

    def device_groups(self) -> list[DeviceGaussians]:
        init()
        return [group.to_device() for group in self.groups]


def snapshot_of(group: Gaussians, view: View) -> Snapshot:
    """One group at the view's time, with gradients to its parameters."""
    init()
    if isinstance(group, TorchGaussians):
        means, quats, scales, peaks, fades, _ = group.slice_at(group.rows, group.weights, view.time)
        quats, opacities = torch.nn.functional.normalize(quats), (peaks * fades)[:, 0]
    else:
        to_device = replace(group).to_device  # of a copy, in case its tensors are replaced
        means, quats, scales, opacities = slice_geometry(to_device, view, *group.parameters())
    colors = group.rows[:, group.columns["color"].start :].to(torch_device(), torch.float32)
    return Snapshot(means, quats, scales, opacities, as_harmonics(colors, group.degree))


def lifespans(group: Gaussians, fps: float) -> tuple[torch.Tensor, ...]:
    """Of a group that fades: [N] the frames at which each appears, and at which it vanishes."""
    return (group.to_device().spans.read() * fps).unbind(1)


def live_rows(group: Gaussians, frame: float, fps: float) -> Gaussians:
    if not group.motion.fades:
        return group
    births, deaths = lifespans(group, fps)
    keep = (births <= frame) & (frame <= deaths)
    keep[0] = True  # a group may not be empty
    return group.take(keep.nonzero()[:, 0])
