"""How long a kernel takes on an H100, from what it asks of the card."""

import heapq
from dataclasses import dataclass

import numpy as np

from tgs.kernels.core.simt import WARP

SMS, SCHEDULERS, HERTZ = 132, 4, 1.98e9
# Of each multiprocessor.
REGISTERS, SHARED_BYTES, MAX_WARPS, MAX_BLOCKS = 1 << 16, 228 << 10, 64, 32
SHARED_RESERVED = 1 << 10  # for each block

# These are fitted to the measurements of version 0.1.0 on the n3dv workload.
ISSUE_SHARE = 0.9  # of cycles, at the most
MEMORY_RATE, CACHE_RATE = 2.0e12, 5.5e12  # bytes a second
CACHED_BYTES = 30e6  # a kernel that moves no more finds them in the second cache
SHARPNESS = 3  # issuing and waiting overlap: if equal, they take 2^(1/3) times as long as one
LAUNCH_MS, ONE_THREAD_MS = 0.004, 0.002  # between two kernels in a queue
WAIT_MS = 0.091  # more for a frame that is waited for


@dataclass(frozen=True)
class Cost:
    """Of one CUDA kernel."""

    stage: str
    name: str
    registers: int
    warps: int
    """That a multiprocessor holds. 0 for a kernel of one thread."""
    instructions: float
    """Issued, each for a whole warp."""
    bytes: float
    cycles: float
    """If no warp ever waited for another, and all ended together."""
    tail: float
    """The cycles by which the last block would end later than that."""

    @property
    def bounds_ms(self) -> dict[str, float]:
        return {
            "issue": 1e3 * self.instructions / (SMS * SCHEDULERS * HERTZ * ISSUE_SHARE),
            "memory": 1e3 * self.bytes / (MEMORY_RATE if self.bytes > CACHED_BYTES else CACHE_RATE),
            "latency": 1e3 * self.cycles / HERTZ,
        }

    @property
    def ms(self) -> float:
        if not self.warps:
            return ONE_THREAD_MS
        issue, memory, latency = self.bounds_ms.values()
        full = np.linalg.norm([issue, memory + latency], SHARPNESS)
        return LAUNCH_MS + float(full) + 1e3 * self.tail / HERTZ


def resident_blocks(threads: int, registers: int, shared_bytes: int) -> int:
    """On one multiprocessor. Each scheduler has its own registers, and gives them out in eights."""
    warps = REGISTERS // SCHEDULERS // (-(-registers // 8) * 8 * WARP) * SCHEDULERS
    by_shared = SHARED_BYTES // (shared_bytes + SHARED_RESERVED)
    return min(min(warps, MAX_WARPS) * WARP // threads, by_shared, MAX_BLOCKS)


def schedule(cycles: np.ndarray, grid: int, slots: int) -> tuple[float, float]:
    """`Cost.cycles` and `Cost.tail`, from the cycles of each block's worth of a loop.

    A grid of blocks strides over the loop, and each starts when one of the card's slots is free.
    """
    blocks = np.bincount(np.arange(len(cycles)) % grid, cycles)
    ends = list(blocks[:slots])
    heapq.heapify(ends)
    for block in blocks[slots:]:
        heapq.heapreplace(ends, ends[0] + block)
    even = float(blocks.sum()) / slots
    return even, float(max(ends)) - even
