"""What the GPU kernels would visit in one frame of a model, counted on the CPU."""

from dataclasses import dataclass

import numpy as np
import torch

from tgs.kernels.core.conventions import LOG_MIN_ALPHA, TILE
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import Array, Int, ti
from tgs.kernels.core.simt import WARP
from tgs.kernels.core.view import SPLATS
from tgs.kernels.raster.bin_gpu import PATCH_HEIGHT, PATCH_WIDTH, PATCHES_DOWN, touched_patches
from tgs.kernels.raster.blend import along_column, blend, light_left
from tgs.kernels.raster.composite_gpu import PATCHES
from tgs.kernels.raster.splat import DEPTH, HIDDEN, LOG_OPACITY, Shape, read_shape, tile_box
from tgs.scene.model import Model

SECTOR = 8  # floats that memory moves together
PIXELS = PATCH_WIDTH * PATCH_HEIGHT
QUARTERS = 4
# What is counted for each patch, until all its pixels have stopped. The last are for the present
# batch: each quarter's splats.
ENTRIES, VISITS, ROUNDS, IS_STOPPED, IN_BATCH = range(5)


@dataclass(frozen=True)
class GroupWork:
    kind: tuple[str, int]
    count: int
    fades: bool
    live: int
    fetched: int
    """The rows that share a memory sector with a live one."""
    updated: int
    """The same, with one that reaches a pixel."""


@dataclass(frozen=True)
class Work:
    pixels: int
    groups: list[GroupWork]
    pairs: int
    """Of a splat and a tile in its bounding box."""
    lengths: np.ndarray
    """[tiles] of their lists."""
    entries: np.ndarray
    """[tiles, patches] how many of its tile's list each patch looks at."""
    visits: np.ndarray
    """The same, of the splats among those that touch it."""
    rounds: np.ndarray
    """The same, of the passes of the loop that blends them."""

    @property
    def live(self) -> int:
        return sum(group.live for group in self.groups)


@ti.func
def visit(s: Shape, light: Array, counts: Array, patch: Int, left: Int, top: Int) -> Int:
    """Gives whether the splat reached a pixel."""
    brightest, quarters, reached = 0.0, 0, 0
    for pixel in range(PIXELS):
        x, y = pixel & (PATCH_WIDTH - 1), pixel >> 4
        _u, v, peak = along_column(s, left + x + 0.5, top + y + 0.5)
        if peak - v * v >= LOG_MIN_ALPHA:
            quarters |= 1 << (x >> 3) * 2 + (y >> 2)
            reached |= light_left(light[patch, pixel]) > 0
            light[patch, pixel] = blend(peak, v, light[patch, pixel])[2]
        brightest = ti.max(brightest, light[patch, pixel])
    counts[patch, IS_STOPPED] = ti.select(light_left(brightest) > 0, 0, 1)
    before, after = 0, 0
    for quarter in ti.static(range(QUARTERS)):
        own = ti.select(counts[patch, VISITS] % WARP == 0, 0, counts[patch, IN_BATCH + quarter])
        before, own = ti.max(before, own), own + (quarters >> quarter & 1)
        after, counts[patch, IN_BATCH + quarter] = ti.max(after, own), own
    counts[patch, ROUNDS] = counts[patch, ROUNDS] + after - before
    counts[patch, VISITS] = counts[patch, VISITS] + 1
    return reached


@ti.kernel
def walk(  # type: ignore[no-untyped-def]  # noqa: ANN201
    splats: Array, across: Int, light: Array, tiles: Array, counts: Array, reached: Array
):
    """`splats` are those drawn, from front to back. `tiles` gets each one's pairs and length."""
    ti.loop_config(serialize=True)
    for splat in range(splats.shape[0]):
        s = read_shape(splats, splat)
        left, top, width, height = tile_box(s, across, tiles.shape[0] // across)
        for y, x in ti.ndrange((top, top + height), (left, left + width)):
            tile, touched = y * across + x, touched_patches(s, x, y)
            tiles[tile, 0] = tiles[tile, 0] + 1
            tiles[tile, 1] = tiles[tile, 1] + ti.min(touched, 1)
            for i in range(PATCHES):
                patch = tile * PATCHES + i
                if not counts[patch, IS_STOPPED]:
                    counts[patch, ENTRIES] = tiles[tile, 1]
                    if touched >> i & 1:
                        column, row = i // PATCHES_DOWN, i % PATCHES_DOWN
                        corner = (x * TILE + column * PATCH_WIDTH, y * TILE + row * PATCH_HEIGHT)
                        reached[splat] = reached[splat] | visit(s, light, counts, patch, *corner)


def count_work(model: Model) -> Work:
    """Of the middle frame. The CPU backend must be running."""
    camera, pipeline = model.cameras["camera"], model.player().pipeline
    pipeline.project(model.view(camera, model.frame_count // 2))
    slots = pipeline.read_counters()[SPLATS]
    work, is_reached = walk_lists(pipeline.splats.read()[:slots], camera.width, camera.height)
    for group, on_device in zip(model.groups, pipeline.device_groups, strict=True):
        rows, first = torch.arange(len(group)), pipeline.first_slot(on_device)
        if group.motion.fades:
            rows = pipeline.gaussian_from_splat.read()[first:slots]
        reached = rows[is_reached[first : first + len(rows)]]
        sectors = (SECTOR * len((each // SECTOR).unique()) for each in (rows, reached))
        kind = (group.name, group.degree)
        work.groups.append(GroupWork(kind, len(group), group.motion.fades, len(rows), *sectors))
    return work


def walk_lists(splats: torch.Tensor, width: int, height: int) -> tuple[Work, torch.Tensor]:
    """The work, as yet with no groups, and whether each splat reaches a pixel."""
    across, down = -(-width // TILE), -(-height // TILE)
    drawn = (splats[:, LOG_OPACITY] > HIDDEN).nonzero()[:, 0]
    drawn = drawn[splats[drawn, DEPTH].argsort()]
    light = torch.ones(across * down * PATCHES, PIXELS)
    tiles, counts, reached = (
        torch.zeros(shape, dtype=torch.int32)
        for shape in ((across * down, 2), (len(light), IN_BATCH + QUARTERS), drawn.shape)
    )
    Launch(walk, splats[drawn], across, light, tiles, counts, reached)()
    by_patch = counts.view(len(tiles), PATCHES, -1).permute(2, 0, 1).long().numpy()
    pairs, lengths = tiles.long().numpy().T
    is_reached = torch.zeros(len(splats), dtype=torch.bool).index_fill_(0, drawn[reached > 0], True)
    return Work(width * height, [], int(pairs.sum()), lengths, *by_patch[:IS_STOPPED]), is_reached
