"""update.py's kernel for the CPU.

The splats that were drawn are gathered 16 at a time, one in each lane of a SIMD vector, and taken
backward together. Adam then steps each in turn, with neighbouring columns of its row in the lanes.
"""

from typing import Any

from tgs.kernels.core.geometry import is_finite, unit
from tgs.kernels.core.lanes import pick
from tgs.kernels.core.launch import simd
from tgs.kernels.core.runtime import (
    LANES,
    Array,
    Int,
    Static,
    Value,
    Values,
    ti,
)
from tgs.kernels.core.table import flatten, store
from tgs.kernels.core.vectorize import empty_batch, gather, get_lane, vectorized
from tgs.kernels.core.view import DEGREE, OVERFLOW, read_view
from tgs.kernels.optim.adam import apply, bias_corrections
from tgs.kernels.optim.penalties import penalize_row
from tgs.kernels.optim.statistics import COLUMNS, Statistics, accumulate, read_statistics
from tgs.kernels.optim.update import gradient_size, slice_gradient
from tgs.kernels.raster.cull import gaussian_in, slot_stop
from tgs.kernels.raster.harmonics import (
    band_columns,
    band_functions,
    clamped_backward,
    color_columns,
    constant_gradient,
    ray_gradient,
)
from tgs.kernels.raster.project_cpu import gather_bands
from tgs.kernels.raster.projection import ray_to
from tgs.kernels.raster.splat import DEPTH, FEATURES, HIDDEN, LOG_OPACITY, MOMENTS, Shape
from tgs.kernels.slices.motion import read_constants, read_row

CHUNK = 1024  # slots that a thread takes at a time


@ti.func
def backward(
    motion: Static,
    degree: Static,
    channels: Static,
    betas: Static,
    rows: Value,
    records: Value,
    grads: Value,
    statistics: Value,
    constants: Array,
    view_floats: Array,
    penalties: Array,
    weighted: Int,
) -> Values:
    view, settings = read_view(view_floats), read_constants(motion, constants)
    row, shape = read_row(motion, rows, 0), Shape(*records[:FEATURES])
    g, size, total = motion.slice(row, settings, view), gradient_size(grads), ti.abs(grads).sum()
    stats = accumulate(channels, weighted, read_statistics(statistics, 0), view, g, shape, grads)
    stats.steps += size > 0

    d_color = clamped_backward(degree, records[FEATURES:DEPTH], grads[MOMENTS : MOMENTS + 3])
    ray = ray_to(view, shape, records[DEPTH])
    d_ray = ray_gradient(rows, 0, motion.columns, degree, degree, ray, d_color)
    d_slice, is_free = slice_gradient(channels, view, g, shape, grads, d_ray, penalties)
    d_row = motion.backward(row, settings, view, d_slice)
    gradient = penalize_row(motion, penalties, row, settings, g, d_row, is_free)
    functions = [y for band in range(1, degree + 1) for y in band_functions(band, *unit(ray))]
    return (
        total,
        size,
        gradient.sum(),
        flatten(Statistics, stats),
        [*gradient, *constant_gradient(degree, d_color)],
        [1, *functions],
        d_color,
        bias_corrections(betas, stats.steps),
    )


@ti.func
def lifespans(motion: Static, rows: Value, constants: Array) -> Values:
    return (motion.lifespan(read_row(motion, rows, 0), read_constants(motion, constants)),)


def band_gradient(band: int, functions: list[Any], d_color: list[Any], lane: Any) -> Any:
    """`harmonics.outer` of one lane, as a product of two shuffled vectors."""
    own, columns = functions[band**2 : (band + 1) ** 2], range(band_columns(band)[1])
    repeated = pick([get_lane(own, lane)], [column // 3 for column in columns])
    return repeated * pick([get_lane(d_color, lane)], [column % 3 for column in columns])


@simd
@ti.kernel
def update_gaussians(
    motion: Static,
    degree: Static,
    channels: Static,
    betas: Static,
    parameters: Array,
    constants: Array,
    spans: Array,
    scratch: Array,
    first: Int,
    view_floats: Array,
    counters: Array,
    gaussian_from_splat: Array,
    splats: Array,
    splat_grads: Array,
    statistics: Array,
    weighted: Int,
    exp_avg: Array,
    exp_avg_sq: Array,
    rates: Array,
    penalties: Array,
):
    tables = ti.static((parameters, exp_avg, exp_avg_sq, rates))
    stop = ti.select(counters[OVERFLOW] > 0, first, slot_stop(motion, parameters, counters, first))
    ti.loop_config(block_dim=1)
    for chunk in range((stop - first + CHUNK - 1) // CHUNK):
        splat, used = first + chunk * CHUNK, view_floats[DEGREE]
        end = ti.min(splat + CHUNK, stop)
        while splat < end:
            slots, count = ti.Vector([0] * LANES), 0
            while splat < end and count < LANES:
                slots[count] = splat
                count += ti.select(splats[splat, LOG_OPACITY] > HIDDEN, 1, 0)
                splat += 1

            rows = empty_batch(motion.columns + color_columns(degree))
            records, grads = empty_batch(DEPTH + 1), empty_batch(channels.sums)
            stats = empty_batch(COLUMNS)
            for lane in range(count):
                gaussian = gaussian_in(motion, gaussian_from_splat, slots[lane], first)
                gather(records, lane, splats, slots[lane], 0, DEPTH + 1)
                gather(grads, lane, splat_grads, slots[lane], 0, channels.sums)
                gather(stats, lane, statistics, gaussian, 0, COLUMNS)
                gather(rows, lane, parameters, gaussian, 0, motion.columns)
                gather_bands(rows, lane, parameters, gaussian, motion.columns, degree, used)
            total, size, row_total, new_stats, gradient, functions, d_color, corrections = (
                vectorized(
                    backward,
                    motion,
                    degree,
                    channels,
                    betas,
                    rows,
                    records,
                    grads,
                    stats,
                    constants,
                    view_floats,
                    penalties,
                    weighted,
                )
            )

            for lane in range(count):
                gaussian = gaussian_in(motion, gaussian_from_splat, slots[lane], first)
                if is_finite(total[lane]):
                    store(statistics, gaussian, 0, get_lane(new_stats, lane))
                    if size[lane] > 0 and is_finite(row_total[lane]):
                        own = get_lane(corrections, lane)
                        apply(betas, tables, gaussian, 0, get_lane(gradient, lane), own)
                        for band in ti.static(range(1, degree + 1)):
                            if band <= used:
                                column = motion.columns + band_columns(band)[0]
                                d_band = band_gradient(band, functions, d_color, lane)
                                apply(betas, tables, gaussian, column, d_band, own)

            if ti.static(betas and motion.fades):
                stepped = empty_batch(motion.columns)
                for lane in range(count):
                    gaussian = gaussian_from_splat[slots[lane]]
                    gather(stepped, lane, parameters, gaussian, 0, motion.columns)
                times = vectorized(lifespans, motion, stepped, constants)[0]
                for lane in range(count):
                    store(spans, gaussian_from_splat[slots[lane]], 0, get_lane(times, lane))
