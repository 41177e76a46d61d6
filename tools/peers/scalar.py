"""The CPU baseline: Taichi compositing one pixel at a time, torch's SSIM and torch's dense Adam.

As in 3DGS, each 16 × 16 square has its own list of splats, and a pixel skips those that are too
faint and stops when it is opaque. Projection and sorting are tgs's own.
"""

from typing import Any

import torch

from tgs.kernels.core.conventions import LOG_MIN_ALPHA, TILE
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import Array, Int, Static, Vec3, ti
from tgs.kernels.raster.bin_cpu import KEYS, SPLAT_OF_PAIR
from tgs.kernels.raster.blend import along_column, blend, blend_backward, light_left
from tgs.kernels.raster.splat import half_extent, read_features, read_shape
from tgs.kernels.raster.tiles import LENGTH, LISTS, START
from tgs.splatting.canvas import Canvas
from tgs.splatting.pipeline import Pipeline

SQUARE = 16
SHORT_LISTS = KEYS  # a row of the array of pairs that sorting has left free
Sums: Any = ti.types.vector(9, ti.f32)


@ti.func
def list_square(splats: Array, pairs: Array, start: Int, stop: Int, left: Int, top: Int) -> Int:
    end = start
    for at in range(start, stop):
        s = read_shape(splats, pairs[SPLAT_OF_PAIR, pairs[LISTS, at]])
        half_x, half_y = half_extent(s)
        dx, dy = ti.abs(s.x - left - SQUARE / 2), ti.abs(s.y - top - SQUARE / 2)
        if dx < half_x + SQUARE / 2 and dy < half_y + SQUARE / 2:
            pairs[SHORT_LISTS, end] = pairs[LISTS, at]
            end += 1
    return end


@ti.func
def walk(backward: Static, arrays: Static, start: Int, stop: Int, x: Int, y: Int) -> None:
    splats, pairs, image, gradient, pair_sums = ti.static(arrays)
    color, d_color, behind, transmittance = Vec3(0.0), Vec3(0.0), 0.0, 1.0
    if ti.static(backward):
        for c in ti.static(range(3)):
            d_color[c] = gradient[c, y, x]
            behind += image[c, y, x] * d_color[c]
    for at in range(start, stop):
        pair = pairs[SHORT_LISTS, at]
        splat = pairs[SPLAT_OF_PAIR, pair]
        u, v, peak = along_column(read_shape(splats, splat), x + 0.5, y + 0.5)
        if peak - v * v >= LOG_MIN_ALPHA:
            alpha, weight, transmittance = blend(peak, v, transmittance)
            values = read_features(splats, splat, 3)
            color += weight * values
            if ti.static(backward):
                s, behind = blend_backward(
                    alpha, weight, transmittance, values.dot(d_color), behind
                )
                terms = Sums(s, s * u, s * v, s * u * u, s * u * v, s * v * v, weight * d_color)
                for i in ti.static(range(9)):
                    pair_sums[pair, i] = pair_sums[pair, i] + terms[i]
            if light_left(transmittance) == 0:
                break
    if ti.static(not backward):
        for c in ti.static(range(3)):
            image[c, y, x] = color[c]


@ti.kernel
def composite(  # type: ignore[no-untyped-def]  # noqa: ANN201
    backward: Static,
    splats: Array,
    pairs: Array,
    tiles: Array,
    across: Int,
    image: Array,
    gradient: Array,
    pair_sums: Array,
):
    arrays = ti.static((splats, pairs, image, gradient, pair_sums))
    ti.loop_config(block_dim=1)
    for tile in range(tiles.shape[0]):
        start = tiles[tile, START]
        for square in range(4):
            left = tile % across * TILE + square % 2 * SQUARE
            top = tile // across * TILE + square // 2 * SQUARE
            stop = list_square(splats, pairs, start, start + tiles[tile, LENGTH], left, top)
            for pixel in range(SQUARE * SQUARE):
                walk(backward, arrays, start, stop, left + pixel % SQUARE, top + pixel // SQUARE)


def composite_forward(pipeline: Pipeline, canvas: Canvas) -> None:
    _launch(False, pipeline, canvas, torch.zeros(1, 9))


def composite_backward(pipeline: Pipeline, canvas: Canvas) -> None:
    count = int(canvas.tiles.read()[:, LENGTH].sum())
    pair_sums, sums = torch.zeros(count, 9), pipeline.splat_grads.read().zero_()
    _launch(True, pipeline, canvas, pair_sums)
    sums[:, :9].index_add_(0, pipeline.pairs.read()[SPLAT_OF_PAIR, :count], pair_sums)


def _launch(backward: bool, pipeline: Pipeline, canvas: Canvas, pair_sums: torch.Tensor) -> None:
    lists = (pipeline.splats.array, pipeline.pairs.array, canvas.tiles.array, canvas.across)
    Launch(composite, backward, *lists, canvas.image.array, canvas.gradient.array, pair_sums)()
