"""Scalars, vectors and matrices whose every entry is a SIMD vector, with a Gaussian in each lane.

Taichi has no such types, so arithmetic on them is recorded in a graph, which then becomes
operations on `Lanes`. Repeated and unused results drop out on the way. A truth value is 1 or 0.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from tgs.kernels.core.runtime import Lanes, ti, variable

Node = tuple[Any, ...]  # an operation and its operands' numbers; or None, and a leaf's number
_LEAF = None


class Graph:
    """One is recorded at a time: `runtime.lock` is held while a kernel is traced."""

    current: "Graph"

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}
        self._leaves: dict[Any, Callable[[], Any]] = {}
        Graph.current = self

    def add(self, *node: Any) -> int:
        return self._numbers.setdefault(node, len(self._numbers))

    def leaf(self, key: Any, make: Callable[[], Any]) -> int:
        self._leaves[key] = make
        return self.add(_LEAF, key)

    def emit(self, results: list[int]) -> dict[int, Any]:
        """Write what the results need into the kernel. Gives the `Lanes` of each, by its number."""
        uses = Counter(2 * results)
        for (operation, *operands), number in reversed(self._numbers.items()):
            if uses[number] and operation is not _LEAF:
                uses.update(operands)
        values: dict[int, Any] = {}
        for (operation, *operands), number in self._numbers.items():
            if uses[number]:
                if operation is _LEAF:
                    value = self._leaves[operands[0]]()
                else:
                    value = operation(*(values[operand] for operand in operands))
                values[number] = variable(value) if uses[number] > 1 else value
        return values


def _elementwise(operation: Callable[..., Any], *operands: Any) -> "Wide":
    add = np.frompyfunc(partial(Graph.current.add, operation), len(operands), 1)
    return Wide(add(*(wide(operand).numbers for operand in operands)))


def _operator(operation: Callable[..., Any], reflected: bool = False) -> Any:
    if reflected:
        return lambda a, b: _elementwise(operation, b, a)
    return lambda a, b: _elementwise(operation, a, b)


def _choose(is_true: Callable[..., Any], a: Any, b: Any, yes: Any, no: Any) -> Any:
    return ti.select(is_true(a, b), yes, no)


_IF_LESS, _IF_AT_MOST = partial(_choose, operator.lt), partial(_choose, operator.le)
_IF_EQUAL = partial(_choose, operator.eq)


def _entry(index: Any) -> Any:
    return property(lambda self: self[index], lambda self, value: self.__setitem__(index, value))


class Wide:
    """As much of Taichi's scalars, vectors and matrices as the kernels' mathematics uses."""

    def __init__(self, numbers: Any) -> None:
        self.numbers = np.array(numbers, dtype=int)

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = __and__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __truediv__ = _operator(operator.truediv)
    __rtruediv__ = _operator(operator.truediv, reflected=True)
    x, y, z, xy = _entry(0), _entry(1), _entry(2), _entry(slice(2))

    def __or__(self, other: Any) -> "Wide":
        return maximum(self, other)

    def __neg__(self) -> "Wide":
        return 0 - self

    def __pow__(self, power: int) -> "Wide":
        return reduce(operator.mul, [self] * power)

    def __lt__(self, other: Any) -> "Wide":
        return _elementwise(_IF_LESS, self, other, 1, 0)

    def __gt__(self, other: Any) -> "Wide":
        return _elementwise(_IF_LESS, other, self, 1, 0)

    def __le__(self, other: Any) -> "Wide":
        return _elementwise(_IF_AT_MOST, self, other, 1, 0)

    def __ge__(self, other: Any) -> "Wide":
        return _elementwise(_IF_AT_MOST, other, self, 1, 0)

    def __eq__(self, other: Any) -> Any:
        return _elementwise(_IF_EQUAL, self, other, 1, 0)

    def __ne__(self, other: Any) -> Any:
        return _elementwise(_IF_EQUAL, self, other, 0, 1)

    def __bool__(self) -> bool:
        raise TypeError("the lanes of a vector cannot branch apart: use ti.select")

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.numbers[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.numbers[index] = wide(value).numbers

    def __iter__(self) -> Iterator["Wide"]:
        return map(Wide, self.numbers)

    def __matmul__(self, other: "Wide") -> "Wide":
        terms = zip(self.transpose(), other, strict=True)
        return reduce(operator.add, (column.outer_product(row) for column, row in terms))

    dot = __matmul__

    @property
    def n(self) -> int:
        return len(self.numbers)

    def outer_product(self, other: "Wide") -> "Wide":
        return self[(..., *[None] * other.numbers.ndim)] * other

    def transpose(self) -> "Wide":
        return Wide(self.numbers.T)

    def sum(self) -> "Wide":
        return reduce(operator.add, Wide(self.numbers.ravel()))

    def all(self) -> "Wide":
        return reduce(operator.and_, self)

    def trace(self) -> "Wide":
        return Wide(self.numbers.diagonal()).sum()

    def norm_sqr(self) -> "Wide":
        return (self * self).sum()

    def norm(self) -> "Wide":
        return sqrt(self.norm_sqr())

    def cross(self, other: "Wide") -> "Wide":
        return self[[1, 2, 0]] * other[[2, 0, 1]] - self[[2, 0, 1]] * other[[1, 2, 0]]

    def inverse(self) -> "Wide":
        """Of a 3 × 3 matrix."""
        a, b, c = self
        return wide([b.cross(c), c.cross(a), a.cross(b)]).transpose() * (1 / a.dot(b.cross(c)))


def wide(value: Any) -> Wide:
    """Of a number, which every lane gets, or of nested lists."""
    if isinstance(value, Wide):
        return value
    if isinstance(value, list | tuple):
        return Wide([wide(each).numbers for each in value])
    return Wide(Graph.current.leaf(float(value), lambda: Lanes(float(value))))


sqrt, floor = partial(_elementwise, ti.sqrt), partial(_elementwise, ti.floor)


def minimum(a: Any, b: Any) -> Wide:
    """One instruction on x86, where `ti.min` takes three."""
    return _elementwise(_IF_LESS, a, b, a, b)


def maximum(a: Any, b: Any) -> Wide:
    return _elementwise(_IF_LESS, b, a, a, b)


def select(condition: Any, yes: Any, no: Any) -> Wide:
    return _elementwise(_IF_EQUAL, condition, 0, no, yes)


def absolute(x: Wide) -> Wide:
    return maximum(x, -x)


def clamp(x: Any, low: Any, high: Any) -> Wide:
    return minimum(maximum(x, low), high)


# Taichi can neither call these on SIMD vectors nor reach a vector's bits.


def _polynomial(x: Wide, coefficients: list[float]) -> Wide:
    """Lowest power first."""
    return reduce(
        lambda total, each: total * x + each, coefficients[-2::-1], wide(coefficients[-1])
    )


def exp(x: Wide) -> Wide:
    """By doubling the argument of exp(|x|) − 1, which loses no precision as squaring would."""
    small = minimum(absolute(x), 87.0) * 2.0**-8
    y = small * _polynomial(small, [1 / math.factorial(k) for k in range(1, 8)])
    for _ in range(8):
        y = y * (y + 2)
    return select(x < 0, 1 / (y + 1), y + 1)


def log(x: Wide) -> Wide:
    """Powers of two bring x or its inverse within √2 of 1, where a short series suffices."""
    large, exponent = select(x < 1, 1 / maximum(x, 2.0**-126), x), wide(0)
    for bit in (64, 32, 16, 8, 4, 2, 1):
        fits = large >= 2.0 ** (bit - 0.5)
        large = select(fits, large * 2.0**-bit, large)
        exponent = select(fits, exponent + bit, exponent)
    s = (large - 1) / (large + 1)
    size = math.log(2) * exponent + s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7)])
    return select(x < 1, -size, size)


def cos(x: Wide) -> Wide:
    """As the sine of π/2 − |x|, with x within π of 0."""
    angle = math.pi / 2 - absolute(x - math.tau * floor(x * (1 / math.tau) + 0.5))
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
    return angle * _polynomial(angle * angle, series)


def sin(x: Wide) -> Wide:
    return cos(x - math.pi / 2)
