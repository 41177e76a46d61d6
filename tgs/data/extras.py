"""Packages that only some datasets need."""

from typing import Any

from tgs.errors import TgsError


def import_pycolmap(purpose: str) -> Any:
    try:
        import pycolmap
    except ImportError as error:
        raise TgsError(f"{purpose} needs pycolmap: pip install pycolmap") from error
    pycolmap.logging.minloglevel = 3  # Only what is fatal: other failures come back as values.
    return pycolmap
