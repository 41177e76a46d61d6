"""The pipeline as differentiable torch functions.

Each image has a workspace of its own, so any number of them may wait for their backward pass.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from tgs.backend.buffer import shares_memory, torch_device
from tgs.backend.table import laid_out
from tgs.kernels.core import runtime
from tgs.kernels.raster.splat import DEPTH, FEATURES, HIDDEN, LOG_OPACITY, MOMENTS, Channels
from tgs.kernels.slices.plain import PLAIN
from tgs.splatting.canvas import Image
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.features import screen_view
from tgs.splatting.view import View
from tgs.splatting.workspace import Workspace, take

Listener = Callable[[torch.Tensor], None]
"""Takes the [N, COLUMNS] statistics of the first group."""


class Group(Protocol):
    """The part of `Gaussians` that drawing needs."""

    rows: torch.Tensor
    weights: torch.Tensor | None
    degree: int

    @property
    def constants(self) -> Mapping[str, float]: ...

    def to_device(self) -> DeviceGaussians: ...

    def parameters(self) -> list[torch.Tensor]: ...


def draw_groups(groups: Sequence[Group], view: View, channels: Channels) -> Image:
    """With gradients to the groups' parameters, and to the camera's pose."""
    tensors = [each for group in groups for each in group.parameters()]
    if not groups:
        return _draw(None, tensors, view, channels)
    kind, count = tuple(map(_identity, groups)), sum(len(group.rows) for group in groups)
    workspace = take(kind, count, view.camera, channels, lambda _: [g.to_device() for g in groups])
    if workspace.filled:
        for group, kept in zip(groups, workspace.pipeline.device_groups, strict=True):
            kept.parameters.write(group.rows)
            if kept.weights and group.weights is not None:
                kept.weights.write(group.weights)
            kept.refresh()
    workspace.filled = count
    workspace.ends_with([group.rows for group in groups])
    return _draw(workspace, tensors, view, channels)


def _identity(group: Group) -> Hashable:
    """What `to_device` depends on, apart from values. It may use the rows' memory in place."""
    memory = (group.rows.data_ptr(), group.rows.shape, group.rows.stride(), group.rows.dtype)
    return type(group), group.degree, *group.constants.items(), group.weights is None, memory


def draw_plain(
    inputs: Sequence[torch.Tensor],
    degree: int,
    view: View,
    channels: Channels,
    listener: Listener | None,
    features: torch.Tensor | None,
) -> Image:
    """`rasterize`'s five tensors and any [N, D] features, with gradients to all and to the pose."""
    if not (count := len(inputs[0])):
        return _draw(None, inputs, view, channels, None, features)
    parts = [each.detach().reshape(count, -1).to(torch_device(), torch.float32) for each in inputs]
    if features is not None:
        parts[3] = parts[3].where(features.isfinite().all(1, keepdim=True), 0.0)

    def groups_for(slots: int) -> list[DeviceGaussians]:
        rows = laid_out(parts[0].new_zeros(slots, sum(part.shape[1] for part in parts)))
        return [DeviceGaussians(PLAIN, degree, rows, {})]

    workspace = take((PLAIN, degree), count, view.camera, channels, groups_for)
    table = workspace.pipeline.device_groups[0].parameters
    if count < workspace.filled:
        table.buffer.clear()  # a row of zeros has no opacity
    table.pack(parts)
    workspace.filled = count
    return _draw(workspace, inputs, view, channels, listener, features)


def _draw(
    workspace: Workspace | None,
    tensors: Sequence[torch.Tensor],
    view: View,
    channels: Channels,
    listener: Listener | None = None,
    features: torch.Tensor | None = None,
) -> Image:
    pose = None if view.camera.pose is None else _pose_floats(view.camera.pose)
    if workspace:
        planes, drawn = _Draw.apply(workspace, view, listener, pose, features, *tensors)
    else:
        size = (view.camera.height, view.camera.width)
        planes = _blank(channels.features + 1, size, [pose, *tensors])
        planes[:3] += planes.new_tensor(view.background)[:, None, None]
        drawn = None if features is None else _blank(features.shape[1], size, [features])
    image = Image.of(planes, channels)
    return image if drawn is None else replace(image, features=drawn.permute(1, 2, 0))


def composite(
    shapes: torch.Tensor,
    depths: torch.Tensor,
    features: torch.Tensor,
    width: int,
    height: int,
    absolute: torch.Tensor | None = None,
    rows: Any = ...,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Sort and blend splats that are already projected, into [D, H, W] and [1, H, W] alpha.

    `shapes` is [N, 6], finite and in the order of the kernels' `Shape`. [N] `depths` are positive,
    and only give the order. The backward pass sets `absolute[rows]` to Σ|∂L/∂centre| over pixels.
    """
    if not len(shapes):
        planes = _blank(features.shape[1] + 1, (height, width), [shapes, features])
        return planes[:-1], planes[-1:]
    view = screen_view(width, height)
    return _Composite.apply(shapes, features, depths.detach(), view, absolute, rows)


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        workspace: Workspace,
        view: View,
        listener: Listener | None,
        pose: torch.Tensor | None,
        features: torch.Tensor | None,
        *tensors: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        ctx.workspace, ctx.listener = workspace, listener
        workspace.sort(view)
        # After the wait, so that it runs while the caller goes on.
        workspace.pipeline.composite(workspace.canvas)
        planes, drawn = _own(workspace.canvas.planes()), None
        if features is not None:
            drawn, _ = workspace.passes(features.shape[1]).draw(features)
        # Saved so that torch objects if any is changed in place.
        ctx.save_for_backward(drawn, pose, features, *tensors)
        workspace.release_after(ctx)
        return planes, drawn

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_planes: torch.Tensor, d_drawn: torch.Tensor) -> tuple[Any, ...]:
        drawn, pose, features, *tensors = ctx.saved_tensors
        workspace = _still_usable(ctx.workspace)
        pipeline, count = workspace.pipeline, workspace.filled
        d_pose = d_features = None
        with workspace.lock:
            workspace.canvas.set_gradient(d_planes)
            pipeline.composite_backward(workspace.canvas)
            if features is not None:
                passes = workspace.passes(features.shape[1])
                moments, d_features, _ = passes.backward(features, drawn, d_drawn)
                d_features, grads = d_features.to(features), pipeline.splat_grads.read()
                grads[:count, :MOMENTS] += moments
                pipeline.splat_grads.write(grads)
            if pose is not None:
                d_pose = workspace.pose_gradient().to(pose)
            if not (ctx.listener or any(each.requires_grad for each in tensors)):
                return None, None, None, d_pose, d_features, *[None] * len(tensors)
            updates = workspace.backward_to_groups()
            if pipeline.device_groups[0].motion is PLAIN:
                found = updates[0].gradient.unpack(count, [t.numel() // count for t in tensors])
            else:
                found = [_own(gradient) for update in updates for gradient in update.gradients()]
            stats = ctx.listener and _own(updates[0].stats.read()[:count])
        if ctx.listener:
            ctx.listener(stats)
        d_tensors = (g.view_as(t).to(t) for g, t in zip(found, tensors, strict=True))
        return None, None, None, d_pose, d_features, *d_tensors


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        shapes: torch.Tensor,
        features: torch.Tensor,
        depths: torch.Tensor,
        view: View,
        absolute: torch.Tensor | None,
        rows: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        count = len(shapes)
        workspace = take(None, count, view.camera, Channels(), lambda _: [])
        records = shapes.new_zeros(workspace.slots, DEPTH + 1, dtype=torch.float32)
        records[:count, :FEATURES], records[:count, DEPTH] = shapes, depths
        records[count:, LOG_OPACITY] = HIDDEN
        workspace.pipeline.splats.write(records)
        workspace.sort(view)
        ctx.workspace, ctx.absolute, ctx.rows = workspace, absolute, rows
        ctx.passes = workspace.passes(features.shape[1], absolute is not None)
        image, alpha = ctx.passes.draw(features)
        ctx.save_for_backward(image, shapes, features)
        workspace.release_after(ctx)
        return image, alpha

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_image: torch.Tensor, d_alpha: torch.Tensor) -> tuple[Any, ...]:
        image, shapes, features = ctx.saved_tensors
        with _still_usable(ctx.workspace).lock:
            moments, d_features, absolute = ctx.passes.backward(features, image, d_image, d_alpha)
        if ctx.absolute is not None:
            ctx.absolute[ctx.rows] = absolute.to(ctx.absolute)
        d_shapes = _shape_gradient(shapes, moments.to(shapes))
        return d_shapes, d_features.to(features), None, None, None, None


def _still_usable(workspace: Workspace) -> Workspace:
    if workspace.generation != runtime.generation:
        raise runtime.BackendChanged
    return workspace


def _own(read: torch.Tensor) -> torch.Tensor:
    """What was read from a buffer, in memory that the next image will not overwrite."""
    return read.clone() if shares_memory() else read


def _blank(planes: int, size: tuple[int, int], inputs: Sequence[Any]) -> torch.Tensor:
    """Zeros, through which the inputs get gradients of zero."""
    zeros = torch.zeros(planes, *size, device=torch_device(), requires_grad=True)
    return zeros + sum(each[:0].sum().to(zeros) for each in inputs if each is not None)


def _pose_floats(pose: torch.Tensor) -> torch.Tensor:
    """The start of the kernels' `View`, as a function of a 4x4 world-to-camera matrix."""
    pose = pose.cpu().double()
    rotation, translation = pose[:3, :3], pose[:3, 3]
    return torch.cat([rotation.flatten(), translation, -rotation.inverse() @ translation])


def _shape_gradient(shapes: torch.Tensor, moments: torch.Tensor) -> torch.Tensor:
    """Of log α = log_opacity − u² − v², with u = r·dx and v = p·dx + q·dy."""
    (p, q, r), (s, su, sv, suu, suv, svv) = shapes[:, 2:5].unbind(1), moments.unbind(1)
    halves = [r * su + p * sv, q * sv, -suv / r, (p * suv / r - svv) / q, -suu / r, s / 2]
    return 2 * torch.stack(halves, 1)
