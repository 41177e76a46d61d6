"""Multi-view stereo: a plane sweep, then semi-global matching along rows and columns.

Depth is estimated for cells of CELL×CELL pixels. Only listed cells are worked on, so the cost
follows the area that is wanted. A view's planes are parallel to its image, and evenly spaced in
inverse depth. Costs lie in [0, 1].

A thread matches one cell at a run of planes: one plane on a GPU, and a SIMD vector's worth on the
CPU. The loops over a run have no branches and write only to locals, so that LLVM vectorizes them.
"""

from tgs.kernels.core.runtime import LANES, Array, Float, Int, Static, Value, backend, ti

CELL = 3
GREY = 0.3, 0.5, 0.2
RADIUS = 2  # of the patch compared, in pixels
TAPS = -RADIUS, 0, RADIUS  # its rows and columns that are read; more match no better
MAX_STRETCH = 2.5  # of a patch, from one view to another
BORDER = 11  # pixels around the grey images, so that no patch reaches outside
SOURCES = 3  # views compared with each patch; the best two count, so one may be blocked
MIN_COSINE = 0.6  # between two rays to a point; past that, patches do not look alike
NOISE = 4e-6  # the variance of grey values that counts as no texture
COLOR_WEIGHT = 0.3
UNSEEN_COST = 0.6  # in place of a source that is lacking
VIOLATION_COST = 0.06  # for each view that sees through the point

# The vectors of a pair of views. Pixel (u, v) of the first, at some depth, lies at the homogeneous
# pixel ORIGIN + depth · (u · RIGHT + v · DOWN + CORNER) of the second. APART is in the world.
RIGHT, DOWN, CORNER, ORIGIN, APART = range(5)


@ti.func
def _grey(colors: Value, view: Value, row: Value, column: Value) -> Value:
    """In [0, 1], of a pixel of the bordered image."""
    i = ti.min(ti.max(row - BORDER, 0), colors.shape[1] - 1)
    word = colors[view, i, ti.min(ti.max(column - BORDER, 0), colors.shape[2] - 1)]
    return (ti.Vector([word, word >> 8, word >> 16]) & 255).dot(ti.Vector(GREY) / 255)


@ti.kernel
def prepare_images(images: Array, grey: Array, colors: Array):
    """From uint8 [views, H, W, 3], the two forms that `match_patches` reads."""
    for view, row in ti.ndrange(colors.shape[0], colors.shape[1]):
        for column in range(colors.shape[2]):
            word = 0
            for c in ti.static(range(3)):
                word |= ti.cast(images[view, row, column, c], ti.i32) << (8 * c)
            colors[view, row, column] = word
    for view, row in ti.ndrange(colors.shape[0], colors.shape[1] + 2 * BORDER):
        here, below = _grey(colors, view, row, 0), _grey(colors, view, row + 1, 0)
        for column in range(colors.shape[2] + 2 * BORDER):
            right = _grey(colors, view, row, column + 1)
            across = _grey(colors, view, row + 1, column + 1)
            grey[view, 2 * row, 2 * column] = here
            grey[view, 2 * row, 2 * column + 1] = (here + right) / 2
            grey[view, 2 * row + 1, 2 * column] = (here + below) / 2
            grey[view, 2 * row + 1, 2 * column + 1] = (here + right + below + across) / 4
            here, below = right, across


@ti.func
def _vector(table: Value, row: Value, which: Static) -> Value:
    return ti.Vector([table[row, 3 * which], table[row, 3 * which + 1], table[row, 3 * which + 2]])


@ti.func
def _ray(table: Value, row: Value, pixel: Value) -> Value:
    """Through the pixel's centre, and one unit deep."""
    right, down = _vector(table, row, RIGHT), _vector(table, row, DOWN)
    return (pixel.x + 0.5) * right + (pixel.y + 0.5) * down + _vector(table, row, CORNER)


@ti.func
def _in_frame(image: Value, seen: Value) -> Value:
    """Whether the homogeneous pixel `seen` lies in front of the camera and on the image."""
    width, height = image.shape[2] * seen.z, image.shape[1] * seen.z
    return (seen.x > 0) & (seen.y > 0) & (seen.x < width) & (seen.y < height)


@ti.func
def _texture_cost(
    grey: Value, view: Value, pixel: Value, source: Value, at: Value, dx: Value, dy: Value
) -> Value:
    """1 − (2·cov + c)/(var₁ + var₂ + c), capped at 1: blank matches blank, and nothing else."""
    row, column = 2 * (pixel.y + BORDER), 2 * (pixel.x + BORDER)
    centre = 2 * (at + BORDER) - 0.5  # so that truncating finds the nearest half pixel
    # Taking the centres' values off keeps the sums small.
    base, source_base = grey[view, row, column], grey[source, int(centre.y), int(centre.x)]
    sum_a, sum_b, squares, products = 0.0, 0.0, 0.0, 0.0
    for i in ti.static(TAPS):
        for j in ti.static(TAPS):
            there = ti.cast(centre + (2 * i) * dy + (2 * j) * dx, ti.i32)
            a = grey[view, row + 2 * i, column + 2 * j] - base
            b = grey[source, there.y, there.x] - source_base
            sum_a, sum_b = sum_a + a, sum_b + b
            squares, products = squares + a * a + b * b, products + a * b
    count = ti.static(len(TAPS) ** 2)
    covariance = products - sum_a * sum_b / count
    variances = squares - (sum_a * sum_a + sum_b * sum_b) / count
    return ti.min((variances - 2 * covariance) / (variances + count * NOISE), 1.0)


@ti.func
def _color_cost(colors: Value, view: Value, pixel: Value, source: Value, at: Value) -> Value:
    """3·Σ|a − b| / (Σ(a + b) + 0.3), capped at 1."""
    i, j = ti.min(int(at.y), colors.shape[1] - 1), ti.min(int(at.x), colors.shape[2] - 1)
    own, other = colors[view, pixel.y, pixel.x], colors[source, i, j]
    difference, level = 0, 0
    for shift in ti.static((0, 8, 16)):
        a, b = (own >> shift) & 255, (other >> shift) & 255
        difference, level = difference + ti.abs(a - b), level + a + b
    return ti.min(3 * difference / (level + 0.3 * 255), 1.0)


@ti.func
def _match_costs(tables: Static, view: Value, pixel: Value, depths: Value, is_open: Value) -> Value:
    """At each open depth, the mean of the two lowest costs among the nearest SOURCES views."""
    to_world, pairs, neighbours, grey, colors = ti.static(tables)
    ray = _ray(to_world, view, pixel)
    axis, length = ray.normalized(), ray.norm()
    best, second, lacking = depths * 0 + 1, depths * 0 + 1, is_open * SOURCES
    rank, unfinished = 0, 1
    while unfinished > 0 and rank < neighbours.shape[1]:
        source = neighbours[view, rank]
        pair = view * neighbours.shape[1] + source
        origin, step = _vector(pairs, pair, ORIGIN), _ray(pairs, pair, pixel)
        apart = _vector(pairs, pair, APART)
        ahead = apart.dot(axis)
        # How far along the ray, from the source's foot on it, the rays begin to be alike.
        alike = ti.sqrt(ti.max(apart.norm_sqr() - ahead**2, 0) / (MIN_COSINE**-2 - 1))
        sees, seeing = ti.Vector.zero(ti.i32, depths.n), 0
        for k in range(depths.n):
            is_wanted = (source != view) & (lacking[k] > 0) & (ahead + depths[k] * length > alike)
            sees[k] = ti.select(is_wanted & _in_frame(colors, origin + depths[k] * step), 1, 0)
            seeing += sees[k]
        if seeing > 0:
            right, down = _vector(pairs, pair, RIGHT), _vector(pairs, pair, DOWN)
            unfinished = 0
            for k in range(depths.n):
                seen = ti.select(sees[k], origin + depths[k] * step, ti.Vector([0.0, 0.0, 1.0]))
                at, scale = seen.xy * (1 / seen.z), depths[k] * (1 / seen.z)
                # Where a step of one pixel on the plane lands in the source, to first order.
                dx = ti.math.clamp(scale * (right.xy - at * right.z), -MAX_STRETCH, MAX_STRETCH)
                dy = ti.math.clamp(scale * (down.xy - at * down.z), -MAX_STRETCH, MAX_STRETCH)
                cost = (1 - COLOR_WEIGHT) * _texture_cost(grey, view, pixel, source, at, dx, dy)
                cost += COLOR_WEIGHT * _color_cost(colors, view, pixel, source, at)
                cost = ti.select(sees[k], cost, 1.0)
                second[k] = ti.min(second[k], ti.max(best[k], cost))
                best[k] = ti.min(best[k], cost)
                lacking[k] -= sees[k]
                unfinished += lacking[k]
        rank += 1
    for k in range(depths.n):
        best[k] = ti.select(lacking[k] < SOURCES, best[k], UNSEEN_COST)
        best[k] = 0.5 * (best[k] + ti.select(lacking[k] < SOURCES - 1, second[k], UNSEEN_COST))
    return best


@ti.func
def _spend_violations(
    tables: Static, view: Value, pixel: Value, depths: Value, allowed: Value
) -> Value:
    """`allowed`, less the views that see through each depth. It stops once all are negative."""
    pairs, neighbours, colors, free_depth = ti.static(tables)
    height, width = colors.shape[1], colors.shape[2]
    left, rank, most = allowed, neighbours.shape[1], 0
    while rank > 0 and most >= 0:
        rank -= 1  # near views see much the same, so they rule out least
        other = neighbours[view, rank]
        pair = view * neighbours.shape[1] + other
        origin, step = _vector(pairs, pair, ORIGIN), _ray(pairs, pair, pixel)
        places, z = ti.Vector.zero(ti.i32, depths.n), ti.Vector.zero(ti.f32, depths.n)
        for k in range(depths.n):
            seen = origin + depths[k] * step
            is_inside = _in_frame(colors, seen)
            at = ti.cast(ti.select(is_inside, seen.xy * (1 / ti.max(seen.z, 1e-12)), 0.0), ti.i32)
            places[k] = (other * height + ti.min(at.y, height - 1)) * width + ti.min(
                at.x, width - 1
            )
            z[k] = ti.select(is_inside, seen.z, 1e30)
        most = -1
        for k in range(depths.n):
            left[k] -= ti.select(z[k] < free_depth[places[k]], 1, 0)
            most = ti.max(most, left[k])
    return left


@ti.kernel
def match_patches(
    cells: Array,  # [n, 3] view, row, column
    limits: Array,  # [n, 2] the nearest and farthest depth worth trying
    planes: Array,  # [views, planes] inverse depths, rising evenly
    to_world: Array,  # [views, 12] RIGHT, DOWN, CORNER and ORIGIN in the world
    pairs: Array,  # [views · views, 15]
    neighbours: Array,  # [views, views] nearest first; a view skips itself
    grey: Array,  # with a BORDER, and sampled every half pixel, which saves interpolating
    colors: Array,  # [views, H, W] a byte for each colour
    free_depth: Array,  # [views · H · W] the depth up to which each ray is known to be empty
    max_violations: Int,  # 0: do not read `free_depth`
    costs: Array,  # [n, planes] out, given as ones, which stay where a plane is ruled out
):
    run = ti.static(LANES if backend().simd else 1)
    ti.loop_config(block_dim=128)
    for cell, part in ti.ndrange(cells.shape[0], (costs.shape[1] + run - 1) // run):
        view, last = cells[cell, 0], costs.shape[1] - 1
        # Runs start at the far limit, so that few lanes are idle.
        skipped = (1 / limits[cell, 1] - planes[view, 0]) / (planes[view, 1] - planes[view, 0])
        first = int(ti.math.clamp(skipped, 0, last)) + part * run
        if (first <= last) & (planes[view, ti.min(first, last)] * limits[cell, 0] <= 1):
            pixel = ti.Vector([cells[cell, 2], cells[cell, 1]]) * CELL + CELL // 2
            depths, allowed = ti.Vector.zero(ti.f32, run), ti.Vector.zero(ti.i32, run)
            for k in range(run):
                depths[k] = 1 / planes[view, ti.min(first + k, last)]
                is_within = (depths[k] >= limits[cell, 0]) & (depths[k] <= limits[cell, 1])
                allowed[k] = ti.select(is_within & (first + k <= last), max_violations, -1)
            if max_violations > 0:
                carving = ti.static((pairs, neighbours, colors, free_depth))
                allowed = _spend_violations(carving, view, pixel, depths, allowed)
            is_open = ti.select(allowed >= 0, 1, 0)
            if is_open.sum() > 0:
                matching = ti.static((to_world, pairs, neighbours, grey, colors))
                matched = _match_costs(matching, view, pixel, depths, is_open)
                for k in range(run):
                    if is_open[k]:
                        penalty = VIOLATION_COST * (max_violations - allowed[k])
                        costs[cell, first + k] = ti.min(matched[k] + penalty, 1.0)


@ti.kernel
def add_paths(
    index: Array,  # [views, rows, columns] each cell's row of `costs`, or -1
    costs: Array,  # [n, planes]
    vertical: Int,
    backward: Int,
    step_cost: Float,  # of moving to the next plane
    jump_cost: Float,  # of moving to any other
    paths: Array,  # [views, lines, 2, 1 + planes + 1] scratch for a cell and the one before it
    totals: Array,  # [n, planes] added to
):
    """Add the cheapest way to reach each cell and plane from one side of the image."""
    ti.loop_config(block_dim=16)
    for view, line in ti.ndrange(
        index.shape[0], ti.select(vertical, index.shape[2], index.shape[1])
    ):
        length, count = ti.select(vertical, index.shape[1], index.shape[2]), costs.shape[1]
        for side in range(2):
            paths[view, line, side, 0], paths[view, line, side, count + 1] = 1e30, 1e30
        previous, floor = -1, 0.0
        for step in range(length):
            along = ti.select(backward, length - 1 - step, step)
            cell = index[view, ti.select(vertical, along, line), ti.select(vertical, line, along)]
            if cell >= 0:
                now, before, lowest = step & 1, 1 - (step & 1), 1e30
                for plane in range(count):
                    farther = paths[view, line, before, plane]
                    nearer = paths[view, line, before, plane + 2]
                    moved = ti.min(ti.min(farther, nearer) + step_cost, floor + jump_cost)
                    way = ti.min(paths[view, line, before, plane + 1], moved) - floor
                    path = costs[cell, plane] + ti.select(previous >= 0, way, 0.0)
                    paths[view, line, now, plane + 1] = path
                    totals[cell, plane] = totals[cell, plane] + path
                    lowest = ti.min(lowest, path)
                floor = lowest
            previous = cell


@ti.kernel
def choose_planes(
    costs: Array,  # [n, planes]
    totals: Array,  # [n, planes]
    chosen: Array,  # [n, 3] out: the plane, its cost, and the mean cost of those not ruled out
):
    """The plane of the lowest total, moved to the lowest point of a parabola through it."""
    ti.loop_config(block_dim=128)
    for cell in range(costs.shape[0]):
        last, lowest, total, count = costs.shape[1] - 1, 1e30, 0.0, 0
        for plane in range(last + 1):
            lowest = ti.min(lowest, totals[cell, plane])
            total += ti.select(costs[cell, plane] < 1, costs[cell, plane], 0.0)
            count += ti.select(costs[cell, plane] < 1, 1, 0)
        best = last
        for plane in range(last + 1):
            best = ti.min(best, ti.select(totals[cell, plane] <= lowest, plane, last))
        offset = 0.0
        if (best > 0) & (best < last):
            before, after = totals[cell, best - 1] - lowest, totals[cell, best + 1] - lowest
            offset = 0.5 * (before - after) / (before + after + 1e-6)
        chosen[cell, 0], chosen[cell, 1] = best + offset, costs[cell, best]
        chosen[cell, 2] = total / ti.max(count, 1)
