"""Choosing a backend."""

import torch

from tgs.kernels import runtime


def init(backend: str = "auto") -> str:
    if backend == "auto":
        backend = runtime.backend() or ("cuda" if torch.cuda.is_available() else "cpu")
    if backend != runtime.backend():
        runtime.start(backend, torch.get_num_threads())
    return backend
