"""The plane sweep's costs and their aggregation, in float64."""

import itertools

import numpy as np
from scipy.ndimage import map_coordinates

from tgs.kernels import stereo as constants
from tgs.seeding.stereo import JUMP_COST, STEP_COST


def project(camera, point):
    """The pixel position of a point, and its depth."""
    seen = camera.intrinsics @ (camera.world_to_camera @ [*point, 1])[:3]
    return seen[:2] / seen[2], seen[2]


def lift(camera, pixel, depth):
    local = depth * np.linalg.solve(camera.intrinsics, [*pixel, 1])
    return (camera.camera_to_world @ [*local, 1])[:3]


def sees(camera, point):
    (u, v), depth = project(camera, point)
    return depth > 0 and 0 < u < camera.width and 0 < v < camera.height


def patch(image, pixels):
    """Grey values at the nearest half pixels to [n, 2] positions."""
    indices = np.floor(2 * (pixels - 0.5) + 0.5) / 2
    return map_coordinates(image @ constants.GREY, indices.T[::-1], order=1, mode="nearest")


def pair_cost(camera, image, source, source_image, pixel, depth):
    def warp(at):
        return project(source, lift(camera, at, depth))[0]

    at = warp(pixel)
    slopes = np.array(
        [(warp(pixel + step) - warp(pixel - step)) / 2e-3 for step in np.eye(2) / 1e3]
    )
    slopes = slopes.clip(-constants.MAX_STRETCH, constants.MAX_STRETCH)
    steps = np.array([*itertools.product(constants.TAPS, repeat=2)])
    a, b = patch(image, pixel + steps), patch(source_image, at + steps @ slopes)
    covariance = np.mean((a - a.mean()) * (b - b.mean()))
    texture = 1 - (2 * covariance + constants.NOISE) / (a.var() + b.var() + constants.NOISE)
    a, b = image[int(pixel[1]), int(pixel[0])], source_image[int(at[1]), int(at[0])]
    color = 3 * np.abs(a - b).sum() / ((a + b).sum() + 0.3)
    return (1 - constants.COLOR_WEIGHT) * min(texture, 1) + constants.COLOR_WEIGHT * min(color, 1)


def cost(cameras, images, free_depth, max_violations, cell, depth):
    """The cost of one cell, (view, row, column), at one depth."""
    view, row, column = cell
    camera, pixel = cameras[view], (np.array([column, row]) + 0.5) * constants.CELL
    point = lift(camera, pixel, depth)
    seeing = [index for index, other in enumerate(cameras) if sees(other, point)]

    violations = 0
    for index in seeing if max_violations else []:
        (u, v), z = project(cameras[index], point)
        violations += z < free_depth[index, int(v), int(u)]
    if violations > max_violations:
        return 1.0

    rays = np.array([point - other.position for other in cameras])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    sources = [i for i in seeing if i != view and rays[i] @ rays[view] > constants.MIN_COSINE]
    sources.sort(key=lambda i: np.linalg.norm(cameras[i].position - camera.position))
    costs = sorted(
        pair_cost(camera, images[view], cameras[i], images[i], pixel, depth)
        for i in sources[: constants.SOURCES]
    )
    best_two = [*costs, constants.UNSEEN_COST, constants.UNSEEN_COST][:2]
    return min(np.mean(best_two) + constants.VIOLATION_COST * violations, 1.0)


def aggregate(wanted, costs):
    """[n, planes] costs of the wanted cells, summed over the four paths that reach each."""
    apart = np.abs(np.subtract.outer(*[np.arange(costs.shape[1])] * 2))
    penalties = np.select([apart == 0, apart == 1], [0, STEP_COST], JUMP_COST)
    cells = [tuple(cell) for cell in np.argwhere(wanted)]
    totals = np.zeros_like(costs)
    for step in (0, 0, 1), (0, 0, -1), (0, 1, 0), (0, -1, 0):
        paths = {}
        for index in sorted(range(len(cells)), key=lambda index: np.dot(cells[index], step)):
            before = paths.get(tuple(np.subtract(cells[index], step)), np.zeros(costs.shape[1]))
            paths[cells[index]] = costs[index] + (before + penalties).min(1) - before.min()
            totals[index] += paths[cells[index]]
    return totals


def surfaces(cameras, point):
    """For each view that has the point in frame: its index, the point's depth, and its cell."""
    for view, camera in enumerate(cameras):
        if sees(camera, point):
            (u, v), z = project(camera, point)
            yield view, z, (view, int(v / constants.CELL), int(u / constants.CELL))


def count_views(cameras, depth, point, slack):
    ratios = np.array([z / depth[cell] for _, z, cell in surfaces(cameras, point)])
    return (np.abs(ratios - 1) < slack).sum(), (ratios < 1 - 3 * slack).sum()


def best_view(cameras, depth, penalty, point, slack):
    return min(
        (np.log(z / np.sqrt(cameras[view].fx * cameras[view].fy)) + penalty[cell], view)
        for view, z, cell in surfaces(cameras, point)
        if abs(z / depth[cell] - 1) < slack
    )[1]
