"""Quicker ways for Taichi to read source code, which is most of a start with a warm cache.

Taichi traces a kernel in every process, since the key to its cache is the traced code.
"""

import inspect
import linecache
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType, SimpleNamespace
from typing import Any


@contextmanager
def quick_frame_info() -> Iterator[None]:
    """Each of Taichi's decorators reads its caller's line, even while Taichi is being imported.

    For that, `inspect` would search all the modules that are loaded, which with torch is 1,500.
    """
    usual = inspect.getframeinfo

    def quick(frame: Any, context: int = 1) -> inspect.Traceback:
        if context != 1 or not isinstance(frame, FrameType):
            return usual(frame, context)
        file, number = frame.f_code.co_filename, frame.f_lineno
        line = linecache.getline(file, number, frame.f_globals)
        return inspect.Traceback(file, number, frame.f_code.co_name, [line], 0)

    inspect.getframeinfo = quick
    try:
        yield
    finally:
        inspect.getframeinfo = usual


def speed_up_tracing(kernel_impl: Any, context_type: Any) -> None:
    """Call this within `quick_frame_info`, whose effect Taichi then keeps."""
    kernel_impl.inspect = SimpleNamespace(**vars(inspect))
    # It finds a function's source and word-wraps it again at every call that it inlines.
    kernel_impl.getsourcefile = cache(kernel_impl.getsourcefile)
    kernel_impl.getsourcelines = cache(kernel_impl.getsourcelines)
    kernel_impl.textwrap = SimpleNamespace(dedent=textwrap.dedent, fill=_unwrapped)
    # It also word-wraps an excerpt for every expression, in case of an error.
    context_type.get_pos_info = _position


def _unwrapped(line: str, tabsize: int, width: int) -> str:
    return line.expandtabs(tabsize).rstrip()


def _position(context: Any, node: Any) -> str:
    return f'File "{context.file}", line {node.lineno + context.lineno_offset}\n'
