"""Running the mathematics of one Gaussian on 16 at once, in a CPU kernel marked `simd`.

A batch is a list of `Lanes`, one for each column, with a Gaussian in each lane. `vectorized` runs a
`ti.func`, and all that it calls, as plain Python on `Wide` values, so the CPU and the GPUs share
one source. Such a function may not branch on a value, but for `is_needed`, nor use integers, nor
change a vector or a struct that it still reads under another name.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tgs.kernels.core import table, wide
from tgs.kernels.core.runtime import (
    Array,
    Int,
    Lanes,
    Static,
    element,
    entries,
    tensor,
    ti,
    variable,
)
from tgs.kernels.core.wide import Graph, Wide


def empty_batch(columns: int) -> list[Any]:
    """Assign it to a variable, which copies each column."""
    return [variable(Lanes(0.0))] * columns


@ti.func
def gather(batch: Static, lane: Int, rows: Array, row: Int, first: Static, count: Static) -> None:
    """Copy some columns of a table's row to the same columns of a lane."""
    values = table.load(rows, row, first, count)
    for i in ti.static(range(count)):
        batch[first + i][lane] = values[i]


def get_lane(batch: list[Any], lane: Any) -> Any:
    return tensor([element(column, lane) for column in batch])


def is_needed(condition: Any) -> Any:
    """For an `if` that only saves work: vectorized, it is always taken."""
    return condition


def vectorized(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """`function`'s results, each as a batch, or as `Lanes` if it is a scalar.

    A batch arrives as a vector, which also serves as a table of one row, and `Lanes` as a scalar.
    A kernel's scalars and its arrays of one dimension are the same for all lanes.
    """
    graph = Graph()
    results = [wide.wide(each) for each in _lifted(function)(*map(_argument, arguments))]
    values = graph.emit([number for each in results for number in each.numbers.ravel().tolist()])
    return [
        [values[number] for number in each.numbers]
        if each.numbers.ndim
        else values[each.numbers.item()]
        for each in results
    ]


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return wide.wide([_argument(column) for column in value])
    if isinstance(value, ti.lang.any_array.AnyArray):
        return _SharedArray(value)
    if isinstance(value, ti.lang.expr.Expr):
        lanes = value if value.is_tensor() else Lanes(variable(ti.cast(value, ti.f32)))
        return Wide(Graph.current.leaf(object(), lambda: lanes))
    return _lifted(value)


class _SharedArray:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, index: int) -> Wide:
        key = (self, index)
        return Wide(Graph.current.leaf(key, lambda: Lanes(variable(element(self._array, index)))))


def _matrix(kind: Any, *parts: Any) -> Wide:
    numbers = np.concatenate([wide.wide(part).numbers.ravel() for part in parts])
    shape = kind.get_shape()
    return Wide(np.full(shape, numbers[0]) if len(numbers) == 1 else numbers.reshape(shape))


class _StructType:
    def __init__(self, members: dict[str, Any]) -> None:
        self.members = members

    def __call__(self, *ordered: Any, **named: Any) -> SimpleNamespace:
        given, struct = dict(zip(self.members, ordered, strict=False)) | named, SimpleNamespace()
        for name, kind in self.members.items():
            value = given.get(name, 0.0)
            setattr(struct, name, _matrix(kind, value) if hasattr(kind, "n") else wide.wide(value))
        return struct


_TAICHI = SimpleNamespace(
    static=lambda value: value,
    Vector=wide.wide,
    Matrix=SimpleNamespace(rows=wide.wide),
    math=SimpleNamespace(clamp=wide.clamp),
    rsqrt=lambda x: 1 / wide.sqrt(x),
    abs=wide.absolute,
    min=wide.minimum,
    max=wide.maximum,
    **{name: vars(wide)[name] for name in ("select", "sqrt", "floor", "exp", "log", "sin", "cos")},
)
_REPLACED: dict[int, Any] = {
    id(ti): _TAICHI,
    id(entries): list,
    id(tensor): wide.wide,
    id(is_needed): lambda _: True,
    id(table.load): lambda batch, _row, first, count: batch[first : first + count],
}


def _lifted(value: Any) -> Any:
    """What stands for a function, a type or a module of the kernels among `Wide` values."""
    if id(value) in _REPLACED:
        return _REPLACED[id(value)]
    if isinstance(value, ti.lang.matrix.MatrixType):
        return partial(_matrix, value)
    if isinstance(value, ti.lang.struct.StructType):
        return _StructType(value.members)
    if isinstance(value, ModuleType) and value.__name__.startswith("tgs."):
        return SimpleNamespace(**{name: _lifted(each) for name, each in vars(value).items()})
    if isinstance(value, FunctionType):
        return partial(_call, getattr(value, "__wrapped__", value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _lifted(getattr(value, f.name)) for f in fields(value)})
    return value


def _call(function: FunctionType, *arguments: Any) -> Any:
    """As in Taichi, a function gets its own copy of each argument."""
    own = (Wide(each.numbers) if isinstance(each, Wide) else copy(each) for each in arguments)
    return _with_lifted_globals(function)(*own)


@cache
def _with_lifted_globals(function: FunctionType) -> FunctionType:
    names = {name: _lifted(value) for name, value in function.__globals__.items()}
    return FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
