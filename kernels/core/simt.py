"""What threads do together. This is all that differs between CUDA and Vulkan or Metal.

Nothing here assumes a size of subgroup. Every thread of a block must reach each call.
"""

from typing import Any

from tgs.kernels.core.lanes import fold
from tgs.kernels.core.runtime import Array, Float, Int, Static, Value, backend, entries, ti

WARP = 32
warp, subgroup, block = ti.simt.warp, ti.simt.subgroup, ti.simt.block


@ti.func
def _full_mask() -> Value:
    return ti.u32(0xFFFFFFFF)


@ti.func
def whole_blocks(threads: Int, block_size: Static) -> Int:
    """Round a loop's length up, so that no thread is missing from a barrier or a sum."""
    return (threads + (block_size - 1)) & -block_size


@ti.func
def reserve(counters: Array, index: Static, amount: Int, thread: Int) -> Int:
    """An atomic add that returns the old value, made once for a whole warp or subgroup."""
    first = 0
    if ti.static(backend().simd):  # from a serial loop
        first = counters[index]
        counters[index] = first + amount
    elif ti.static(backend().has_warps):
        lane, running = thread & (WARP - 1), amount
        for step in ti.static([1, 2, 4, 8, 16]):
            before = warp.shfl_up_i32(_full_mask(), running, step)
            running += ti.select(lane >= step, before, 0)
        if lane == WARP - 1 and running > 0:
            first = ti.atomic_add(counters[index], running)
        first = warp.shfl_sync_i32(_full_mask(), first, WARP - 1) + running - amount
    else:
        running, total = subgroup.inclusive_add(amount), subgroup.reduce_add(amount)
        if subgroup.invocation_id() == 0 and total > 0:
            first = ti.atomic_add(counters[index], total)
        first = subgroup.reduce_add(first) + running - amount
    return first


def ballot_scratch() -> Any:
    """The shared word that `ballot` needs where a subgroup may be narrower than a warp."""
    return 0 if backend().has_warps else block.SharedArray((1,), ti.i32)


@ti.func
def ballot(scratch: Static, vote: Int, lane: Int) -> Int:
    """In a block of WARP threads: a bit for each lane that votes."""
    votes = 0
    if ti.static(backend().has_warps):
        votes = warp.ballot(vote)
    else:
        votes = subgroup.reduce_add(vote << lane)
        if subgroup.group_size() < WARP:
            if lane == 0:
                scratch[0] = 0
            block.sync()
            if subgroup.invocation_id() == 0:
                ti.atomic_add(scratch[0], votes)
            block.sync()
            votes = scratch[0]
            block.sync()
    return votes


@ti.func
def _exchange(value: Float, stride: Static) -> Float:
    bits = warp.shfl_xor_i32(_full_mask(), ti.bit_cast(value, ti.i32), stride)
    return ti.bit_cast(bits, ti.f32)


@ti.func
def _fold_across_warp(a: Float, b: Float, stride: Static, lane: Int) -> Float:
    upper = (lane & stride) != 0
    return ti.select(upper, b, a) + _exchange(ti.select(upper, a, b), stride)


@ti.func
def add_sums(sums: Array, row: Int, values: Value, thread: Int) -> None:
    """sums[row, i] += Σ values[i] over the threads of a warp or subgroup, for up to 16 values."""
    if ti.static(backend().has_warps):
        lane = thread & (WARP - 1)
        half = fold(entries(values), _fold_across_warp, lane)
        total = half + _exchange(half, 16)
        if lane < ti.static(values.n):
            sums[row, lane] += total
    else:
        totals = ti.Vector([subgroup.reduce_add(values[i]) for i in ti.static(range(values.n))])
        column = subgroup.invocation_id()
        while column < ti.static(values.n):
            own = totals[0]
            for i in ti.static(range(1, values.n)):
                own = ti.select(column == i, totals[i], own)
            sums[row, column] += own
            column += subgroup.group_size()
