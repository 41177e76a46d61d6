"""Putting fields back within their limits where the table lies: a thread for each Gaussian."""

from tgs.kernels.core.runtime import Array, Float, Int, ti
from tgs.kernels.core.table import cell, row_count


@ti.kernel
def clamp_columns(table: Array, first: Int, stop: Int, low: Float, high: Float):
    """The limits are finite. A NaN stays, for pruning to find."""
    for row in range(row_count(table)):
        for column in range(first, stop):
            value = table[cell(row, column)]
            if not ti.math.isnan(value):
                table[cell(row, column)] = ti.math.clamp(value, low, high)
