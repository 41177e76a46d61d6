"""Between a caller's tensors, stored by rows, and a GPU's table, stored by columns.

A block passes 32 rows through shared memory, so that both sides move neighbouring words. torch's
own transposing copy fetches a whole memory sector for each word.
"""

from tgs.kernels.core.runtime import Array, Int, Static, ti
from tgs.kernels.core.simt import WARP, block

THREADS = 128
WIDEST = 64  # columns
PITCH = WARP + 1


@ti.func
def move(to_shared: Static, shared: Static, at: Int, array: Array, row: Int, column: Int) -> None:
    if ti.static(to_shared):
        shared[at] = array[row, column]
    else:
        array[row, column] = shared[at]


@ti.func
def move_parts(
    to_shared: Static, shared: Static, parts: Static, top: Int, rows: Int, lane: Int
) -> None:
    first = 0
    for part in ti.static(parts):
        width, word = part.shape[1], lane
        while word < rows * width:
            row, column = ti.raw_div(word, width), ti.raw_mod(word, width)
            move(to_shared, shared, (first + column) * PITCH + row, part, top + row, column)
            word += THREADS
        first += width


@ti.func
def move_table(
    to_shared: Static, shared: Static, table: Array, top: Int, rows: Int, lane: Int
) -> None:
    row, column = lane & (WARP - 1), lane >> 5
    while row < rows and column < table.shape[0]:
        move(to_shared, shared, column * PITCH + row, table, column, top + row)
        column += THREADS // WARP


@ti.kernel
def transpose(to_table: Static, table: Array, a: Array, b: Array, c: Array, d: Array, e: Array):
    """The table's first N rows have the columns of the five [N, k] parts, in order."""
    parts = ti.static((a, b, c, d, e))
    threads = ((a.shape[0] + WARP - 1) >> 5) * THREADS
    ti.loop_config(block_dim=THREADS)
    for thread in range(threads):
        shared = block.SharedArray((WIDEST * PITCH,), ti.f32)
        top, lane = (thread >> 7) * WARP, thread & (THREADS - 1)
        rows = ti.min(a.shape[0] - top, WARP)
        if ti.static(to_table):
            move_parts(True, shared, parts, top, rows, lane)
            block.sync()
            move_table(False, shared, table, top, rows, lane)
        else:
            move_table(True, shared, table, top, rows, lane)
            block.sync()
            move_parts(False, shared, parts, top, rows, lane)
        block.sync()
