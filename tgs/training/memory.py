"""Running out of memory, which each allocator reports in its own way."""

import gc
import re

import torch

from tgs.kernels import runtime

_SIGNS = re.compile(r"out.of.memory|allocate.memory|not enough memory|bad_alloc", re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(_SIGNS.search(str(error)))
    )


def give_back() -> None:
    """Free what an earlier trainer held, so that the next one finds it free."""
    gc.collect()
    if runtime.on_cuda():
        torch.cuda.empty_cache()
