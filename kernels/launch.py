"""A kernel bound to its arguments.

Taichi inspects every argument at every call, which takes longer than most of these kernels run on
a fast GPU. A `Launch` inspects them once.
"""

import warnings
from typing import Any

import torch

from tgs.kernels import runtime
from tgs.kernels.runtime import ti

Setter = tuple[str, tuple[Any, ...]]  # a method of Taichi's launch context, and its arguments


def simd(kernel: Any) -> Any:
    """Mark a CPU kernel whose vectors compile to SIMD registers instead of to scalars.

    Such vectors allow + - * /, min, max, sqrt and select. Negation, `-=`, abs, exp and casts abort.
    """
    kernel.simd = True
    return kernel


class Launch:
    """`Launch(kernel, a, b)(c)` runs `kernel(a, b, c)`. Late arguments keep their types."""

    def __init__(self, kernel: Any, *bound: Any) -> None:
        self._kernel, self._bound = kernel, bound
        self._program: Any = None

    def __call__(self, *late: Any) -> None:
        self._run(late)

    def integers(self, count: int) -> list[int]:
        """Run a kernel that returns a vector of integers, and wait for it."""
        context = self._run(())
        return [context.get_struct_ret_int((0, i)) for i in range(count)]

    def _run(self, late: tuple[Any, ...]) -> Any:
        if self._program is None:
            self._compile(late)
        elif self._program is not runtime.program():
            raise RuntimeError("tgs.init() changed the backend after these buffers were made")
        context = self._traced.make_launch_context()
        for method, arguments in self._bound_setters + self._setters(late, len(self._bound)):
            getattr(context, method)(*arguments)
        self._program.launch_kernel(self._compiled, context)
        return context

    def _compile(self, late: tuple[Any, ...]) -> None:
        primal, program = self._kernel._primal, runtime.program()
        types = [argument.annotation for argument in primal.arguments]
        passed = [i for i, kind in enumerate(types) if not isinstance(kind, ti.template)]
        self._slots = {position: (slot, types[position]) for slot, position in enumerate(passed)}
        ti.cfg.real_matrix_scalarize = not getattr(self._kernel, "simd", False)
        try:
            # Taichi warns of long vectors and of plain Python helpers. Both are meant.
            with warnings.catch_warnings(action="ignore"):
                self._traced = primal.compiled_kernels[primal.ensure_compiled(*self._bound, *late)]
            capabilities = program.get_device_caps()
            self._compiled = program.compile_kernel(program.config(), capabilities, self._traced)
        finally:
            ti.cfg.real_matrix_scalarize = True
        self._bound_setters = self._setters(self._bound, 0)
        self._program = program

    def _setters(self, values: tuple[Any, ...], first: int) -> list[Setter]:
        setters: list[Setter] = []
        for position, value in enumerate(values, first):
            if position in self._slots:
                setters += _setters_of(value, *self._slots[position])
        return setters


def _setters_of(value: Any, slot: int, kind: Any) -> list[Setter]:
    if isinstance(value, torch.Tensor):
        shape = value.shape[:-1] if kind is runtime.LanesArray else value.shape
        arguments = ((slot,), value.data_ptr(), value.nbytes, shape, 0)
        return [("set_arg_external_array_with_shape", arguments)]
    if isinstance(value, list):
        return [("set_struct_arg_float", ((slot, i), entry)) for i, entry in enumerate(value)]
    if kind is ti.i32:
        return [("set_arg_int", ((slot,), value))]
    if kind is ti.f32:
        return [("set_arg_float", ((slot,), value))]
    return [("set_arg_ndarray", ((slot,), value.arr))]
