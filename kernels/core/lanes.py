"""Moving values between the lanes of SIMD vectors. LLVM turns each pattern into one shuffle."""

from collections.abc import Callable, Sequence
from typing import Any

from tgs.kernels.core.runtime import LANES, Lanes, Static, Value, backend, entries, tensor, ti

BLOCK = 4  # compositing holds a square of BLOCK × BLOCK pixels in a vector


@ti.func
def least(a: Value, b: Value) -> Value:
    """`ti.min`, which on x86 takes two more instructions in case `b` is not a number."""
    if ti.static(backend().simd):
        return ti.select(a < b, a, b)
    else:
        return ti.min(a, b)


def pick(vectors: Sequence[Any], lanes: Sequence[int]) -> Any:
    """A vector of the given lanes of `vectors` laid end to end."""
    values = [value for vector in vectors for value in entries(vector)]
    return tensor([values[lane] for lane in lanes])


def window(left: Any, middle: Any, right: Any, shift: int) -> Any:
    """`middle` as it would be read `shift` lanes further along a row of three vectors."""
    if shift < 0:
        return pick([left, middle], range(LANES + shift, 2 * LANES + shift))
    return pick([middle, right], range(shift, LANES + shift))


def transposed(vectors: Sequence[Any], index: int) -> Any:
    """Row `index` of four blocks side by side, or block `index` of four rows."""
    return pick(
        vectors, [LANES * i + BLOCK * index + j for i in range(BLOCK) for j in range(BLOCK)]
    )


def fold(values: Sequence[Any], fold_pair: Callable[..., Any], *context: Any) -> Any:
    """Sum up to 16 values over 16 lanes at once, leaving the i-th sum in lane i.

    `fold_pair(a, b, stride)` adds lanes `stride` apart: a's in the lower lane and b's in the upper.
    Each round halves the list, so nine values take 11 exchanges instead of 36.
    """
    for stride in (1, 2, 4, 8):
        pairs = [values[i : i + 2] for i in range(0, len(values), 2)]
        values = [fold_pair(pair[0], pair[-1], stride, *context) for pair in pairs]
    return values[0]


def _sources(stride: int, flip: int) -> list[int]:
    return [(lane ^ flip) + (LANES if lane & stride else 0) for lane in range(LANES)]


@ti.func
def fold_lanes(a: Lanes, b: Lanes, stride: Static) -> Lanes:
    return pick([a, b], _sources(stride, 0)) + pick([a, b], _sources(stride, stride))
