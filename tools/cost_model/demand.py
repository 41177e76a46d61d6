"""What each kernel does with a frame's work: its threads, its loops' passes and its bytes.

This is the one file that must follow a change in how a kernel is laid out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tgs.kernels.core.conventions import TILE
from tgs.kernels.core.simt import WARP
from tgs.kernels.raster import bin_gpu, cull
from tgs.kernels.raster.composite_gpu import AHEAD
from tgs.kernels.raster.splat import NORMAL, SUMS, Channels
from tgs.kernels.raster.tiles import MAX_CUTS, SHORT_LIST
from tools.cost_model import h100
from tools.cost_model.h100 import Cost
from tools.cost_model.sass import Loop
from tools.cost_model.trace import Launched
from tools.cost_model.work import GroupWork, Work

FLOAT = 4
RECORD, GRADS = FLOAT * NORMAL, FLOAT * SUMS  # bytes a splat
BUCKET = 8  # entries, in a list that is not too long
Passes = Callable[[Loop, int], Any]
"""For a loop at a depth: how often a warp passes it in all, in every block or in each."""


def by_depth(*passes: Any) -> Passes:
    """Loops deeper than those given are passed once."""
    return lambda _, depth: passes[depth] if depth < len(passes) else 1


@dataclass(frozen=True)
class Demand:
    threads: float
    bytes: float
    passes: Passes = by_depth()  # noqa: RUF009


def flattened(loop: Loop, depth: int = -1) -> Iterator[tuple[Loop, int]]:
    yield loop, depth
    for inner in loop.loops:
        yield from flattened(inner, depth + 1)


def cost_of(kernel: Launched, demand: Demand) -> Cost:
    compiled, warps = kernel.compiled, kernel.threads // WARP
    blocks = max(int(-(-demand.threads // kernel.threads)), 1)
    instructions, cycles = np.zeros(blocks), np.zeros(blocks)
    for outer in compiled.code.loops:
        for loop, depth in flattened(outer):
            passes = demand.passes(loop, depth) if depth >= 0 else 1
            instructions += passes * len(loop.instructions)
            cycles += passes * loop.cycles
    issued = warps * (instructions.sum() + kernel.blocks * len(compiled.code.instructions))
    resident = h100.resident_blocks(kernel.threads, compiled.registers, compiled.shared_bytes)
    timing = h100.schedule(cycles, kernel.blocks, resident * h100.SMS)
    shape = (compiled.registers, resident * warps)
    return Cost(kernel.stage, kernel.name, *shape, float(issued), demand.bytes, *timing)


def costs_of(kernels: list[Launched], demands: list[Demand]) -> list[Cost]:
    """`demands` are those of the kernels with more than one thread."""
    parallel = zip((each for each in kernels if each.threads > 1), demands, strict=True)
    alone = [Cost(each.stage, each.name, 0, 0, 0, 0, 0, 0) for each in kernels if each.threads == 1]
    return [cost_of(*each) for each in parallel] + alone


def per_gaussian(kernels: list[Launched], group: GroupWork, total_bytes: float) -> list[Demand]:
    """A kernel that has a thread for each live Gaussian takes its share of the stage's bytes."""
    loops = [list(flattened(each.compiled.code)) for each in kernels if each.threads > 1]
    accesses = [sum(loop.accesses for loop, _ in each) for each in loops]
    demands = []
    if group.fades and kernels[0].stage == "project":  # the first culls by time
        culled = 2 * FLOAT * group.count + FLOAT * group.live
        demands, accesses = (
            [Demand(group.count / cull.RUN, culled, by_depth(cull.RUN))],
            accesses[1:],
        )
    return demands + [Demand(group.live, total_bytes * each / sum(accesses)) for each in accesses]


def project_bytes(group: GroupWork, row_bytes: float) -> float:
    return group.fetched * row_bytes + group.live * RECORD


def update_bytes(group: GroupWork, state_bytes: float) -> float:
    """`state_bytes` are a Gaussian's parameters, moments and statistics, all read and written."""
    return 2 * group.updated * state_bytes + group.live * (RECORD + GRADS)


def sort(work: Work) -> list[Demand]:
    lengths, placed = work.lengths, int(work.lengths.sum())
    buckets = np.minimum(np.ceil(lengths / BUCKET), bin_gpu.THREADS)

    def split(loop: Loop, _: int) -> Any:
        """The loops over all the buckets are unrolled, and only a warp for each 32 runs them."""
        if loop.accesses:
            return np.ceil(lengths / bin_gpu.THREADS)
        reads = loop.instructions.count("LDS")
        return buckets * 2 / reads * buckets / bin_gpu.THREADS if reads >= 8 else 1

    # A warp waits for its largest bucket, of about three times the mean. A pass compares five.
    ranks = 3 / 5 * np.average(lengths / np.maximum(buckets, 1), weights=lengths)
    return [
        Demand(work.live, work.live * RECORD + work.pairs * 2 * FLOAT, by_depth(4, 4)),
        Demand(work.pairs, work.live * RECORD + work.pairs * 5 * FLOAT),
        Demand(len(lengths), 0),
        Demand(work.pairs, work.live * RECORD + work.pairs * 5 * FLOAT),
        Demand(len(lengths) * bin_gpu.THREADS, placed * 10 * FLOAT, split),
        Demand(placed, placed * 5 * FLOAT, by_depth(ranks)),
    ]


def segments_of(work: Work) -> np.ndarray:
    longest = max(work.pairs // min(len(work.lengths), MAX_CUTS), SHORT_LIST)
    return work.lengths // (longest + 1) + 1


def _walk(work: Work, tiles: np.ndarray, shares: np.ndarray, planes: int) -> Demand:
    """A block for each patch of each of `tiles`, which does that share of the patch's work."""
    segments = np.broadcast_to(segments_of(work)[:, None], work.visits.shape)
    segments, entries, visits, rounds = (
        (each[tiles] * shares[:, None]).ravel()
        for each in (segments, work.entries, work.visits, work.rounds)
    )
    batches = np.where(entries > 0, visits / WARP + segments / 2, 0)

    def passes(loop: Loop, _: int) -> Any:
        if loop.loops:
            return segments if any(inner.loops for inner in loop.loops) else batches
        if "ATOM" in loop.instructions:
            return visits * Channels().sums / WARP
        if "VOTE" in loop.instructions:
            return np.where(entries > 0, entries / (AHEAD * WARP) + segments / 2, 0)
        return rounds

    size = len(tiles) * TILE * TILE * planes * FLOAT + work.live * RECORD
    return Demand(len(rounds) * WARP, size, passes)


def composite(work: Work) -> list[Demand]:
    order = np.argsort(segments_of(work) == 1, kind="stable")
    return [_walk(work, order, np.ones(len(order)), 4)]


def composite_backward(work: Work) -> list[Demand]:
    segments, drawn = segments_of(work), np.flatnonzero(work.lengths)
    tiles = np.concatenate([np.repeat(np.arange(len(segments)), segments - 1), drawn])
    return [Demand(work.live * SUMS, work.live * GRADS), _walk(work, tiles, 1 / segments[tiles], 8)]


def loss(tiles: int) -> list[Demand]:
    """Its loops read a larger target, or find each pixel's error. Only the first kind runs."""

    def passes(loop: Loop, depth: int) -> int:
        return int(depth == 0 and not loop.loops)

    pixel_bytes = 3 * (2 * FLOAT + 1)
    return [Demand(tiles * 3 * 256, tiles * TILE * TILE * pixel_bytes, passes), FINISH]


FINISH = Demand(3, 0, by_depth(8))
