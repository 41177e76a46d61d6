"""What a method adds to the kernels: the slice of one Gaussian, and its derivative."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tgs.kernels.core.runtime import Array, Float, Int, Mat3, Static, Value, Vec3, ti
from tgs.kernels.core.table import field_sizes, load, unflatten

# A Gaussian at one time, from one camera. Its covariance is axes·axesᵀ.
Slice: Any = ti.types.struct(
    mean=Vec3,
    axes=Mat3,
    opacity=Float,  # after any fade
    visibility=Float,  # the fade alone: σ(t)
    width=Float,  # of the fade, in the method's unit of time; 0 if there is none
)
SliceGradient: Any = ti.types.struct(mean=Vec3, axes=Mat3, opacity=Float)

RGB = -1  # in place of a degree of harmonics: colours that are used as they are


@dataclass(frozen=True, eq=False)
class Refinement:
    """Networks that correct a live Gaussian's row before it is sliced. network.py runs them."""

    inputs: int
    heads: tuple[int, ...]
    """The number of outputs of each network."""
    describe: Callable[..., Any]
    """(row, constants) -> the inputs. No gradient flows back through it."""
    clock: Callable[..., Any]
    """(constants, seconds) -> the time that the networks read"""
    correct: Callable[..., Any]
    """(row, constants, outputs) -> the corrected row, which `Motion.lifespan` must allow for"""
    correct_backward: Callable[..., Any]
    """(row, constants, outputs, the corrected row's gradient) -> the row's, and the outputs'"""


@dataclass(frozen=True, eq=False)
class Motion:
    """A table's row holds the fields of `row`, then the colour coefficients."""

    row: Any
    """A struct of one Gaussian's scalars and vectors."""
    slice: Callable[..., Any]
    """(row, constants, view) -> Slice. Of the camera's pose, it may read only the position."""
    backward: Callable[..., Any]
    """(row, constants, view, SliceGradient) -> the gradient, as a `row`"""
    lifespan: Callable[..., Any] | None = None
    """(row, constants) -> times outside which it is fainter than MIN_ALPHA. None: always live."""
    constants: Any = None
    """A struct of the settings that all the Gaussians share."""
    lifespan_loss_backward: Callable[..., Any] | None = None
    """(row, constants) -> the gradient of a loss on short lives, as a `row`"""
    refinement: Refinement | None = None
    is_vectorized: bool = False
    """Whether the CPU runs it on 16 Gaussians at once, within the limits of core/vectorize.py."""

    @property
    def fields(self) -> dict[str, int]:
        return field_sizes(self.row)

    @property
    def columns(self) -> int:
        return sum(self.fields.values())

    @property
    def constant_names(self) -> list[str]:
        return list(self.constants.members) if self.constants else []

    @property
    def fades(self) -> bool:
        return self.lifespan is not None

    @property
    def is_refined(self) -> bool:
        return self.refinement is not None


@ti.func
def read_row(motion: Static, parameters: Array, gaussian: Int) -> Value:
    return unflatten(motion.row, load(parameters, gaussian, 0, motion.columns))


@ti.func
def read_constants(motion: Static, constants: Array) -> Value:
    if ti.static(len(motion.constant_names) == 0):
        return 0
    else:
        return motion.constants(
            *[constants[i] for i in ti.static(range(len(motion.constant_names)))]
        )
