"""gsplat 1.5.3's `rasterization` for pinhole cameras, on any of tgs's backends.

Projection and shading are a stage of their own, so that `info` holds tensors of the graph, as
gsplat's strategies need. In the usual case that stage is a kernel. Otherwise it is plain torch on
the inputs' device. tgs's kernels sort and composite.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tgs.camera import Camera
from tgs.errors import TgsError
from tgs.kernels.core.conventions import FRUSTUM_MARGIN, LOG_MIN_ALPHA
from tgs.kernels.raster.harmonics import C0, MAX_DEGREE, band_functions
from tgs.kernels.raster.project_tensors import MAX_RADIUS, MAX_SIGMAS
from tgs.splatting.autograd import composite
from tgs.splatting.features import MAX_PASS
from tgs.splatting.project_tensors import project_tensors, reads_in_place
from tgs.splatting.startup import init
from tgs.splatting.view import View

__all__ = ["rasterization"]

RenderMode = Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"]
RasterizeMode = Literal["classic", "antialiased"]
MAX_SH_DEGREE = 4


def rasterization(
    means: Tensor,  # [..., N, 3]
    quats: Tensor | None,  # [..., N, 4]
    scales: Tensor | None,  # [..., N, 3]
    opacities: Tensor,  # [..., N]
    colors: Tensor,  # [..., (C,) N, D], or with `sh_degree` [..., (C,) N, K, 3]
    viewmats: Tensor,  # [..., C, 4, 4]
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,  # [..., C, D]
    render_mode: RenderMode = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: RasterizeMode = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: str = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,  # [..., N, 3, 3]
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: Any = None,
    rolling_shutter: Any = None,
    viewmats_rs: Tensor | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """[..., C, H, W, D] colours, [..., C, H, W, 1] alphas, and `info`. See docs/gsplat.md.

    `tile_size`, `channel_chunk` and `segmented` tune gsplat's kernels, and change no image.
    """
    unsupported = {
        f"camera_model={camera_model!r}": camera_model != "pinhole",
        "distributed": distributed,
        "with_ut": with_ut,
        "with_eval3d": with_eval3d,
        "radial_coeffs": radial_coeffs is not None,
        "tangential_coeffs": tangential_coeffs is not None,
        "thin_prism_coeffs": thin_prism_coeffs is not None,
        "ftheta_coeffs": ftheta_coeffs is not None,
        "rolling_shutter": getattr(rolling_shutter, "name", rolling_shutter)
        not in (None, "GLOBAL"),
        "viewmats_rs": viewmats_rs is not None,
    }
    for name, is_used in unsupported.items():
        _require(not is_used, f"tgs.gsplat draws plain pinhole cameras in one process: no {name}")
    _require_choice("render_mode", render_mode, get_args(RenderMode))
    _require_choice("rasterize_mode", rasterize_mode, get_args(RasterizeMode))
    _require_choice("sh_degree", sh_degree, (None, *range(MAX_SH_DEGREE + 1)))
    _require(min(width, height, tile_size) >= 1, "width, height and tile_size must be positive")
    _require(near_plane >= 0 and eps2d >= 0, "near_plane and eps2d must not be negative")
    _require(means.ndim >= 2, f"means must be [..., N, 3], not {list(means.shape)}")
    _require(viewmats.ndim >= 3, f"viewmats must be [..., C, 4, 4], not {list(viewmats.shape)}")
    batch, count, cameras = means.shape[:-2], means.shape[-2], viewmats.shape[-3]
    _require(math.prod(batch) * cameras > 0, "there must be at least one camera")
    _require(not sparse_grad or (packed and not batch), "sparse_grad needs packed=True, unbatched")

    def flat(name: str, tensor: Tensor | None, *shape: int) -> Tensor:
        """With the batch's dimensions merged into the first of `shape`."""
        given = None if tensor is None else list(tensor.shape)
        _require(given == [*batch, *shape], f"{name} must be {[*batch, *shape]}, not {given}")
        assert tensor is not None
        _require(tensor.device == means.device, f"{name} and means are on different devices")
        return tensor.flatten(0, len(batch)).to(means.dtype)

    if covars is None:
        extents = [flat("quats", quats, count, 4), flat("scales", scales, count, 3)]
    else:
        extents = [flat("covars", covars, count, 3, 3).flatten(1)]
    geometry = [flat("means", means, count, 3), *extents]
    opacities = flat("opacities", opacities, count)
    viewmats, Ks = flat("viewmats", viewmats, cameras, 4, 4), flat("Ks", Ks, cameras, 3, 3)
    _require(bool(viewmats.isfinite().all() & Ks.isfinite().all()), "viewmats or Ks is not finite")
    color_shape = colors.shape[-1:] if sh_degree is None else (*colors.shape[-2:-1], 3)
    per_camera = [cameras] if colors.ndim > len(batch) + 1 + len(color_shape) else []
    colors = flat("colors", colors, *per_camera, count, *color_shape).flatten(0, len(per_camera))
    needed = 1 if sh_degree is None else (sh_degree + 1) ** 2
    _require(colors.shape[1] >= needed, f"colors must have at least {needed} for each Gaussian")
    has_color, has_depth = "RGB" in render_mode, render_mode != "RGB"
    channels = colors.shape[-1] * has_color + has_depth
    _require(not absgrad or channels <= MAX_PASS, f"absgrad allows at most {MAX_PASS} channels")
    if backgrounds is not None and has_color:
        backgrounds = flat("backgrounds", backgrounds, cameras, colors.shape[-1])

    init()
    lens = _Lens(width, height, near_plane, far_plane, radius_clip, eps2d, rasterize_mode)
    is_in_kernels = (
        reads_in_place(means)
        and count > 0
        and covars is None
        and not (sparse_grad or (sh_degree or 0) > MAX_DEGREE)
        and not (torch.is_grad_enabled() and (viewmats.requires_grad or Ks.requires_grad))
        and _are_cameras(viewmats, Ks)
    )
    splats_of = lens.in_kernels if is_in_kernels else partial(lens.in_torch, sparse=sparse_grad)
    ids, parts, features = [], [], []
    scenes = [_pieces(each, math.prod(batch)) for each in (*geometry, opacities)]
    palettes = _pieces(colors, len(viewmats) if per_camera else math.prod(batch))
    for image, (viewmat, intrinsics) in enumerate(zip(viewmats, Ks, strict=True)):
        palette = palettes[image if per_camera else image // cameras] if has_color else None
        own = [each[image // cameras] for each in scenes]
        seen, splats, color = splats_of(viewmat, intrinsics, own, palette, sh_degree)
        ids.append(image * count + seen)
        parts.append(splats)
        features.append([] if color is None else [color])

    index, sizes = torch.cat(ids), [len(each) for each in ids]
    shown = _Splats(*map(torch.cat, zip(*parts, strict=True)))
    splats = shown
    if not packed:  # the image is drawn from these, so that they get its gradient
        shown = _Splats(*(_scatter(each, index, (*batch, cameras, count)) for each in splats))
        splats = _Splats(*(_take(each.flatten(0, len(batch) + 1), index) for each in shown))
    absolute = None
    if absgrad:
        absolute = torch.zeros_like(shown.means2d, memory_format=torch.contiguous_format)
        shown.means2d.absgrad, absolute = absolute, absolute.view(-1, 2)  # type: ignore[attr-defined]

    shapes = torch.cat([splats.means2d, splats.factors, splats.opacities.log()[:, None]], 1)
    places = torch.arange(len(index), device=index.device) if packed else index
    images = []
    pieces = (each.split(sizes) for each in (shapes, splats.depths, places))
    for drawn, own_shapes, depths, rows in zip(features, *pieces, strict=True):
        values = torch.cat(drawn + [depths[:, None]] * has_depth, 1)
        planes = composite(own_shapes, depths, values, width, height, absolute, rows)
        images.append([each.permute(1, 2, 0) for each in planes])
    renders, alphas = (torch.stack(each).to(means) for each in zip(*images, strict=True))

    if backgrounds is not None and has_color:
        renders = (
            renders + (1 - alphas) * functional.pad(backgrounds, (0, has_depth))[:, None, None]
        )
    if render_mode.endswith("ED"):
        renders = torch.cat([renders[..., :-1], renders[..., -1:] / alphas.clamp(min=1e-10)], -1)
    p, q, r = shown.factors.unbind(-1)
    image_ids, gaussian_ids = index // max(count, 1), index % max(count, 1)
    info = _Info(
        batch_ids=image_ids // cameras if packed else None,
        camera_ids=image_ids % cameras if packed else None,
        gaussian_ids=gaussian_ids if packed else None,
        radii=shown.radii,
        means2d=shown.means2d,
        depths=shown.depths,
        conics=2 * torch.stack([r * r + p * p, p * q, q * q], -1),
        opacities=shown.opacities,
        width=width,
        height=height,
        tile_size=tile_size,
        tile_width=math.ceil(width / tile_size),
        tile_height=math.ceil(height / tile_size),
        n_batches=math.prod(batch),
        n_cameras=cameras,
    )
    return renders.unflatten(0, (*batch, cameras)), alphas.unflatten(0, (*batch, cameras)), info


class _Info(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(f"tgs.gsplat's info has no {key!r}, only {', '.join(self)}")


class _Splats(NamedTuple):
    means2d: Tensor  # [N, 2]
    factors: Tensor  # [N, 3]: p, q and r, as in kernels/raster/splat.py
    opacities: Tensor  # [N], after any compensation
    depths: Tensor  # [N]
    radii: Tensor  # [N, 2] in whole pixels, and 0 for one that is culled


class _Lens(NamedTuple):
    """What all the cameras of a call share."""

    width: int
    height: int
    near: float
    far: float
    radius_clip: float
    blur: float
    mode: RasterizeMode

    def in_kernels(
        self,
        viewmat: Tensor,
        intrinsics: Tensor,
        gaussians: list[Tensor],
        colors: Tensor | None,
        sh_degree: int | None,
    ) -> tuple[Tensor, _Splats, Tensor | None]:
        """The rows that are seen, with their splats and colours. Opacity is the last tensor."""
        (fx, _, cx), (_, fy, cy), _ = intrinsics.tolist()
        camera = Camera(self.width, self.height, fx, fy, cx, cy, np.array(viewmat.tolist()))
        degree, harmonics = -1, gaussians[0].detach()  # which the kernels then do not read
        if colors is not None and sh_degree is not None:
            degree, harmonics = sh_degree, colors.flatten(1)
        is_filtered = self.mode == "antialiased"
        view = View(camera, near=self.near, degree=degree, antialias=is_filtered, blur=self.blur)
        limits = self.far, self.radius_clip
        seen, records, radii = project_tensors(view, *limits, *gaussians, harmonics)
        means2d, factors, opacities, shaded, depths = records.split([2, 3, 1, 3, 1], 1)
        splats = _Splats(means2d, factors, opacities.squeeze(1), depths.squeeze(1), radii)
        if colors is None:
            return seen, splats, None
        return seen, splats, _take(colors, seen) if sh_degree is None else shaded

    def in_torch(
        self,
        viewmat: Tensor,
        intrinsics: Tensor,
        gaussians: list[Tensor],
        colors: Tensor | None,
        sh_degree: int | None,
        sparse: bool,
    ) -> tuple[Tensor, _Splats, Tensor | None]:
        """The same. Only the visible enter the graph: others cost no more, and spread no NaN."""
        *geometry, opacities = gaussians
        with torch.no_grad():
            radii = self.project(viewmat, intrinsics, opacities, *geometry).radii
        (seen,) = radii[:, 0].nonzero(as_tuple=True)
        means, *extents = (_take(each, seen, sparse) for each in geometry)
        splats = self.project(viewmat, intrinsics, _take(opacities, seen), means, *extents)
        color = None if colors is None else _take(colors, seen)
        if color is not None and sh_degree is not None:
            color = _shade(sh_degree, color, means - viewmat.inverse()[:3, 3])
        return seen, splats, color

    def project(
        self,
        viewmat: Tensor,
        intrinsics: Tensor,
        opacities: Tensor,
        means: Tensor,
        *extents: Tensor,
    ) -> _Splats:
        """The 2D covariance is J·W·Σ·Wᵀ·Jᵀ + blur·I. `extents` are quats and scales, or Σ."""
        rotation, focal, principal = viewmat[:3, :3], intrinsics.diagonal()[:2], intrinsics[:2, 2]
        size = means.new_tensor([self.width, self.height])
        points = means @ rotation.T + viewmat[:3, 3]
        depths, slopes = points[:, 2], points[:, :2] / points[:, 2:]
        means2d, margin = focal * slopes + principal, FRUSTUM_MARGIN * size / 2
        slopes = slopes.clamp((-principal - margin) / focal, (size - principal + margin) / focal)
        jacobian = (focal / points[:, 2:])[..., None] * (
            rotation[:2] - slopes[..., None] * rotation[2]
        )
        xx, xy, yy, sharp_det = _covariance_2d(jacobian, *extents)
        det = sharp_det + self.blur * (xx + yy + self.blur)
        variances = torch.stack([xx, yy], 1) + self.blur
        q = (variances[:, 0] / (2 * det)).sqrt()
        factors = torch.stack([-q * xy / variances[:, 0], q, (2 * variances[:, 0]).rsqrt()], 1)
        if self.mode == "antialiased":
            opacities = opacities * (sharp_det / det).sqrt()

        with torch.no_grad():
            sigmas = (2 * (opacities.log() - LOG_MIN_ALPHA)).sqrt().clamp(max=MAX_SIGMAS)
            radii = (sigmas[:, None] * variances.sqrt()).ceil()
            is_seen = (depths > 0) & (depths >= self.near) & (depths <= self.far)
            is_seen &= (radii.amax(1) > max(self.radius_clip, 0)) & (q > 0)
            is_seen &= ((means2d + radii > 0) & (means2d - radii < size)).all(1)
            is_seen &= (factors.sum(1) + means2d.sum(1) + opacities).isfinite()
            radii = torch.where(is_seen[:, None], radii.clamp(max=MAX_RADIUS), 0).int()
        return _Splats(means2d, factors, opacities, depths, radii)


def _covariance_2d(jacobian: Tensor, *extents: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The entries xx, xy and yy of J·Σ·Jᵀ, and its determinant."""
    if len(extents) == 1:
        upper = extents[0].unflatten(1, (3, 3)).triu()  # gsplat reads no more
        xx, xy, _, yy = (jacobian @ (upper + upper.triu(1).mT) @ jacobian.mT).flatten(1).unbind(1)
        return xx, xy, yy, (xx * yy - xy * xy).clamp(min=0)
    quats, scales = extents
    w, v = functional.normalize(quats, dim=1)[:, None].split([1, 3], 2)
    # The rows of J·R are those of J, turned by the conjugate quaternion.
    turned = jacobian + 2 * torch.linalg.cross(v, torch.linalg.cross(v, jacobian) - w * jacobian)
    x, y = (turned * scales[:, None]).unbind(1)
    det = torch.linalg.cross(x, y).square().sum(1)  # no terms cancel for a long thin splat
    return (x * x).sum(1), (x * y).sum(1), (y * y).sum(1), det


def _shade(degree: int, coefficients: Tensor, rays: Tensor) -> Tensor:
    """max(0, 0.5 + Σ Yₖ(direction)·cₖ)"""
    x, y, z = functional.normalize(rays, dim=1).unbind(1)
    bands = (each for band in range(1, degree + 1) for each in band_functions(band, x, y, z))
    basis = torch.stack([torch.full_like(x, C0), *bands], 1)
    return (0.5 + (basis[..., None] * coefficients[:, : basis.shape[1]]).sum(1)).clamp(min=0)


def _are_cameras(viewmats: Tensor, Ks: Tensor) -> bool:
    """A `Camera` has positive focal lengths, and a pose with an inverse."""
    focals, poses = np.array(Ks.tolist())[:, [0, 1], [0, 1]], np.array(viewmats.tolist())
    return bool((focals > 0).all() and np.linalg.det(poses).all())


def _pieces(tensor: Tensor, count: int) -> Sequence[Tensor]:
    """So many equal runs of its rows. A single one is the tensor, whose gradient may be sparse."""
    if count == 1:
        return [tensor]
    return tensor.unflatten(0, (count, len(tensor) // count)).unbind()


def _take(tensor: Tensor, rows: Tensor, sparse: bool = False) -> Tensor:
    """tensor[rows], with a sparse gradient on request."""
    return (
        functional.embedding(rows, tensor, sparse=True) if sparse else tensor.index_select(0, rows)
    )


def _scatter(values: Tensor, index: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Zeros of [*shape, ...], with `values` at the flat `index`."""
    zeros = values.new_zeros(math.prod(shape), *values.shape[1:])
    return zeros.index_copy(0, index, values).unflatten(0, shape)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise TgsError(message)


def _require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    _require(value in choices, f"{name} must be one of {list(choices)}, not {value!r}")
