"""A file of records: their bytes, then the offsets at which they start and end, then a trailer."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tgs.errors import TgsError

_TRAILER = struct.Struct("<qq")  # where the offsets start, and the file's size


def write_records(path: Path, records: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        offsets = np.cumsum([0, *map(file.write, records)], dtype="<i8")
        file.write(offsets.data)
        file.write(_TRAILER.pack(offsets[-1], file.tell() + _TRAILER.size))


def read_offsets(path: Path) -> list[int] | None:
    """None if the file is missing, or is not whole."""
    if not path.is_file() or (size := path.stat().st_size) < _TRAILER.size:
        return None
    with path.open("rb") as file:
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        start, stated = _TRAILER.unpack(file.read())
        if stated != size or not 0 <= start < end:
            return None
        file.seek(start)
        return np.frombuffer(file.read(end - start), "<i8").tolist()


def read_record(path: Path, offsets: list[int], number: int) -> np.ndarray:
    record = np.empty(offsets[number + 1] - offsets[number], np.uint8)
    with path.open("rb") as file:
        file.seek(offsets[number])
        if file.readinto(record.data) != len(record):
            raise TgsError(f"{path} was cut short while in use. Run again")
    return record
