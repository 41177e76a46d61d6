"""Tables with a row for each Gaussian.

The CPU stores a row together, for its caches. GPUs store a column together, so that neighbouring
threads read neighbouring words.
"""

from typing import Any

from tgs.kernels.core.runtime import (
    Array,
    Int,
    Static,
    Value,
    backend,
    entries,
    tensor,
    ti,
    variable,
)


def cell(row: Any, column: Any) -> tuple[Any, Any]:
    """The index of an entry: `table[cell(row, column)]`."""
    return (row, column) if backend().row_major else (column, row)


def row_count(table: Any) -> Any:
    return table.shape[0 if backend().row_major else 1]


def _cells(table: Any, row: Any, first: Any, count: int) -> list[tuple[Any, Any]]:
    if not backend().row_major:
        return [(first + i, row) for i in range(count)]
    # Shown that the sums cannot overflow, LLVM folds them into the loads' and stores' addresses.
    start = variable(ti.min(ti.max(row * table.shape[1] + first, 0), 2**31 - 2**12))
    return [(0, start + i) for i in range(count)]


@ti.func
def load(table: Array, row: Int, first: Value, count: Static) -> Value:
    return ti.Vector([table[at] for at in ti.static(_cells(table, row, first, count))])


@ti.func
def store(table: Array, row: Int, first: Value, values: Value) -> None:
    for i, at in ti.static(enumerate(_cells(table, row, first, values.n))):
        table[at] = values[i]


def field_sizes(struct: Any) -> dict[str, int]:
    """The columns that each field of a struct of scalars and vectors takes, in order."""
    return {name: getattr(kind, "n", 1) for name, kind in struct.members.items()}


def unflatten(struct: Any, vector: Any) -> Any:
    values, fields = iter(entries(vector)), {}
    for name, size in field_sizes(struct).items():
        fields[name] = next(values) if size == 1 else tensor([next(values) for _ in range(size)])
    return struct(**fields)


def flatten(struct: Any, value: Any) -> Any:
    fields = [(getattr(value, name), size) for name, size in field_sizes(struct).items()]
    return tensor([x for field, size in fields for x in (entries(field) if size > 1 else [field])])
