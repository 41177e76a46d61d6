"""The demo's ray tracer in float64 and world axes, with one ray through each pixel's centre."""

import numpy as np
from scipy.ndimage import map_coordinates

from tgs.data.demo import scene
from tgs.kernels.raytrace import AMBIENT, SHININESS


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def entry_depth(solid, eye, rays):
    if solid.is_box:
        with np.errstate(divide="ignore"):
            planes = np.stack([(-1 - eye) / rays, (1 - eye) / rays])
        enter, leave = planes.min(0).max(-1), planes.max(0).min(-1)
        return np.where((enter > 0) & (enter < leave), enter, np.inf)
    a, b, c = (rays**2).sum(-1), rays @ eye, eye @ eye - 1
    square = b * b - a * c
    return np.where((square > 0) & (b < 0), (-b - np.sqrt(abs(square))) / a, np.inf)


def albedo_and_outward(solid, texture, points):
    x, y, z = points.T
    if solid.is_box:
        face = abs(points).argmax(-1)
        outward, u, v = (
            np.eye(3)[face] * points,
            np.where(face == 0, z, x),
            np.where(face == 1, z, y),
        )
    else:
        outward, u, v = points, np.arctan2(x, -z) / np.pi, y
    at = (np.stack([v, u]) + 1) / 2 * (np.array(texture.shape)[:, None] - 1)
    channels = [(texture >> shift & 255).astype(float) for shift in (0, 8, 16)]
    return np.stack(
        [map_coordinates(c, at, order=1, mode="nearest") for c in channels], -1
    ), outward


def trace(solids, textures, camera):
    """Colours in [0, 255], depths, and the index of the solid at each pixel."""
    y, x = np.mgrid[: camera.height, : camera.width] + 0.5
    rays = np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, x * 0 + 1], -1)
    rays = rays @ camera.camera_to_world[:3, :3].T
    color, depth, seen = np.zeros(rays.shape), np.full(x.shape, np.inf), np.full(x.shape, -1)
    for index, (solid, texture) in enumerate(zip(solids, textures, strict=True)):
        to_local = np.linalg.inv(solid.axes)
        entry = entry_depth(solid, to_local @ (camera.position - solid.center), rays @ to_local.T)
        hit = entry < depth
        points = camera.position + entry[hit, None] * rays[hit]
        albedo, outward = albedo_and_outward(solid, texture, (points - solid.center) @ to_local.T)
        normal, to_light = unit(outward @ to_local), unit(scene.LIGHT - points)
        diffuse = AMBIENT + 0.5 * (normal * to_light).sum(-1, keepdims=True)
        facing = (normal * unit(to_light - unit(rays[hit]))).sum(-1, keepdims=True)
        highlight = 255 * solid.gloss * facing.clip(0) ** SHININESS
        color[hit], depth[hit], seen[hit] = (
            (albedo * diffuse + highlight).clip(0, 255),
            entry[hit],
            index,
        )
    return color, depth, seen
