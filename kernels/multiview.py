"""Points against the depth maps of all views: a thread for each point.

Depth maps are [views, rows, columns] over cells of CELL×CELL pixels, and 0 where unknown.
`to_pixel` is [views, 4, 3]: (x, y, z, 1) · this = depth · (u, v, 1). `to_world` is its inverse.
"""

from tgs.kernels.core.runtime import Array, Float, Value, Values, Vec3, ti
from tgs.kernels.stereo import CELL

RIDGE = 0.01  # holds still the directions that no view measures
OUTLIER_PIXELS = 1.0
ROUNDS = 4  # of reweighting


@ti.func
def _row(table: Value, view: Value, row: Value) -> Value:
    return Vec3(table[view, row, 0], table[view, row, 1], table[view, row, 2])


@ti.func
def _transformed(table: Value, view: Value, point: Value) -> Value:
    first, second, third = _row(table, view, 0), _row(table, view, 1), _row(table, view, 2)
    return point.x * first + point.y * second + point.z * third + _row(table, view, 3)


@ti.func
def _look_up(to_pixel: Value, depth: Value, view: Value, point: Value) -> Values:
    """The point's u, v and depth; its cell's column and row; and the map's depth there, or 0."""
    seen = _transformed(to_pixel, view, point)
    pixel = seen.xy / ti.max(seen.z, 1e-12)
    size = ti.Vector([depth.shape[2], depth.shape[1]])
    is_inside = (seen.z > 0) & (pixel.min() >= 0) & ((CELL * size - pixel).min() > 0)
    cell = ti.min(ti.cast(ti.select(is_inside, pixel * (1 / CELL), 0.0), ti.i32), size - 1)
    return Vec3(pixel, seen.z), cell, ti.select(is_inside, depth[view, cell.y, cell.x], 0.0)


@ti.kernel
def count_views(points: Array, to_pixel: Array, depth: Array, slack: Float, counts: Array):
    """`counts` [2, n]: how many maps have a surface at each point, and how many see through."""
    ti.loop_config(block_dim=128)
    for i in range(points.shape[0]):
        point, agree, through = Vec3(points[i, 0], points[i, 1], points[i, 2]), 0, 0
        for view in range(depth.shape[0]):
            seen, _, surface = _look_up(to_pixel, depth, view, point)
            agree += ti.select(ti.abs(seen.z - surface) < slack * surface, 1, 0)
            through += ti.select((surface > 0) & (seen.z < (1 - 3 * slack) * surface), 1, 0)
        counts[0, i], counts[1, i] = agree, through


@ti.kernel
def best_views(
    points: Array,  # [n, 4] each with its slack
    to_pixel: Array,
    depth: Array,
    pixel_size: Array,  # shaped as `depth`: of a pixel one unit deep, with any penalty
    best: Array,  # [n] out
):
    """Of the views that have a surface at each point, the one whose pixels are smallest there."""
    ti.loop_config(block_dim=128)
    for i in range(points.shape[0]):
        point, chosen, smallest = Vec3(points[i, 0], points[i, 1], points[i, 2]), 0, 1e30
        for view in range(depth.shape[0]):
            seen, cell, surface = _look_up(to_pixel, depth, view, point)
            size = seen.z * pixel_size[view, cell.y, cell.x]
            is_better = (ti.abs(seen.z - surface) < points[i, 3] * surface) & (size < smallest)
            chosen, smallest = (
                ti.select(is_better, view, chosen),
                ti.select(is_better, size, smallest),
            )
        best[i] = chosen


@ti.kernel
def lift_flow(
    points: Array,
    to_pixel: Array,
    to_world: Array,
    depth: Array,
    flow: Array,  # [views, rows, columns, 2] pixels
    scales: Array,  # [views, 2] the seconds that the flow took, and the focal length
    slack: Float,
    velocities: Array,  # [n, 3] out
):
    """Put each point on its moved pixel's ray in every view that sees it, by reweighted least
    squares."""
    ti.loop_config(block_dim=128)
    for i in range(points.shape[0]):
        point, velocity = Vec3(points[i, 0], points[i, 1], points[i, 2]), Vec3(0.0)
        for turn in range(ROUNDS):
            normal, target = RIDGE * ti.Matrix.identity(ti.f32, 3), Vec3(0.0)
            for view in range(depth.shape[0]):
                seen, cell, surface = _look_up(to_pixel, depth, view, point)
                seconds = scales[view, 0]
                if (ti.abs(seen.z - surface) < slack * surface) & (seconds != 0):
                    step = Vec3(flow[view, cell.y, cell.x, 0], flow[view, cell.y, cell.x, 1], 0)
                    moved = _transformed(to_world, view, seen.z * (Vec3(seen.xy, 1) + step))
                    measured = (moved - point) / seconds
                    ray = (moved - _row(to_world, view, 3)).normalized()
                    # A view says nothing along its ray.
                    across = ti.Matrix.identity(ti.f32, 3) - ray.outer_product(ray)
                    error = across @ (velocity - measured) * (scales[view, 1] * seconds / seen.z)
                    outlying = ti.select(turn > 0, error.norm_sqr() / OUTLIER_PIXELS**2, 0.0)
                    normal += across / (1 + outlying)
                    target += across @ measured / (1 + outlying)
            velocity = normal.inverse() @ target
        for axis in ti.static(range(3)):
            velocities[i, axis] = velocity[axis]
