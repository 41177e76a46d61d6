"""Decoded frames on disk, shared by all runs.

An entry is one camera's images, as the records of `encodings.py` in `KEY.frames`; the key covers
the encoding and its version. It is written under another name and renamed, so an entry that exists
is whole. Images are read with plain reads, not mapped, so the system's file cache holds them and
the process stays small.

A run lists the keys that it needs in `ID.lease` and holds `ID.lock` while it lives. The system
drops that lock however the run ends. Files that no live lease names may be deleted.
"""

import math
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from tgs.console import say, track
from tgs.data.decoding.encodings import USUAL_SHARE, StoredImages, encode, encoding_memory
from tgs.data.decoding.parallel import core_count, worker_count
from tgs.data.decoding.records import read_offsets, read_record, write_records
from tgs.data.decoding.selection import FrameSelection
from tgs.data.memory import GB
from tgs.errors import TgsError

_SPARE_BYTES = GB // 10  # Left free on the disk.
_DECODING_BUDGET = 4 * GB
# A video decoder keeps several frames, and their motion vectors. Measured on H.264.
_DECODER_BYTES_A_PIXEL = 16
_ADVICE = "Use fewer --frames, a larger --downscale or another --cache-dir"


class _Stopped(Exception):
    """Another writer failed, or the user interrupted."""


class FrameCache:
    def __init__(self, root: Path | None, cap_gb: float) -> None:
        self.folder = (root or platformdirs.user_cache_path("tgs")).expanduser().absolute()
        self.folder /= "tgs-frames"
        self._cap = cap_gb * GB
        self._leases: list[FileLock] = []

    def open(self, selections: Sequence[FrameSelection]) -> list[StoredImages]:
        """Decode what is missing, and return a reader for each. They keep their entries alive."""
        with self._directory_lock():
            self._lease(selections)
            missing = self.missing(selections)
            self._sweep()
            if missing:
                self._make_room(byte_count(missing))
        if missing:
            self._fill(missing)
            with self._directory_lock():
                self._evict(0)  # They may have taken more than was expected.
        for selection in selections:
            self._entry(selection).touch()
        return [self._reader(selection) for selection in selections]

    def missing(self, selections: Sequence[FrameSelection]) -> list[FrameSelection]:
        return [each for each in selections if read_offsets(self._entry(each)) is None]

    def room(self, selections: Sequence[FrameSelection]) -> int:
        """The bytes that would be free if all other idle entries were deleted."""
        keys = {selection.key for selection in selections}
        with self._directory_lock():
            idle = _size(entry for entry in self._sweep() if entry.stem not in keys)
        return max(self._free_bytes() + idle, 0)

    def clear(self) -> int:
        """Delete every entry that no running job needs. Returns the bytes freed."""
        with self._directory_lock():
            idle = self._sweep()
            freed = _size(idle)
            for entry in idle:
                entry.unlink()
        return freed

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free - _SPARE_BYTES

    def _entry(self, selection: FrameSelection) -> Path:
        return self.folder / f"{selection.key}.frames"

    def _directory_lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "directory.mutex")

    def _lease(self, selections: Sequence[FrameSelection]) -> None:
        name = uuid.uuid4().hex
        self._leases.append(FileLock(self.folder / f"{name}.lock", thread_local=False))
        self._leases[-1].acquire()
        (self.folder / f"{name}.lease").write_text("\n".join(s.key for s in selections), "utf-8")

    def _sweep(self) -> list[Path]:
        """Delete what ended runs left behind. Returns the idle entries, longest unused first."""
        needed: set[str] = set()
        for lease in self.folder.glob("*.lease"):
            try:
                with FileLock(lease.with_suffix(".lock"), blocking=False):
                    lease.unlink()
            except Timeout:
                needed |= {lease.stem, *lease.read_text("utf-8").split()}
        idle = [path for path in self.folder.iterdir() if path.stem not in needed]
        for path in idle:
            if path.suffix in (".partial", ".lock"):
                path.unlink(missing_ok=True)
        entries = [path for path in idle if path.suffix == ".frames"]
        return sorted(entries, key=lambda path: path.stat().st_mtime_ns)

    def _make_room(self, needed: int) -> None:
        if needed > (room := self._free_bytes() + _size(self._sweep())):
            raise TgsError(
                f"the decoded frames need about {needed / GB:.1f} GB in {self.folder}, which has "
                f"{max(room, 0) / GB:.1f} GB to spare. {_ADVICE}"
            )
        self._evict(needed)

    def _evict(self, needed: int) -> None:
        """Delete idle entries until that many more bytes fit the disk and the cap."""
        held = _size(self.folder.glob("*.frames"))
        excess = max(needed - self._free_bytes(), held + needed - self._cap)
        for entry in self._sweep():
            if excess > 0:
                excess -= entry.stat().st_size
                entry.unlink()

    def _with_room(self, records: Iterable[bytes]) -> Iterator[bytes]:
        """How small frames pack is known only now."""
        for record in records:
            if len(record) > self._free_bytes():
                with self._directory_lock():
                    self._evict(len(record))
                if self._free_bytes() < len(record) - _SPARE_BYTES // 2:  # Others write meanwhile.
                    raise TgsError(f"the decoded frames have filled {self.folder}. {_ADVICE}")
            yield record

    def _fill(self, selections: Sequence[FrameSelection]) -> None:
        images, workers = sum(len(s.indices) for s in selections), _decoder_count(selections)
        size = f"about {byte_count(selections) / GB:.2f} GB"
        say(f"Decoding {images:,} images ({size}) into {self.folder}")
        threads = math.ceil(core_count() / workers)
        written, stop = threading.Semaphore(0), threading.Event()
        with ThreadPoolExecutor(workers) as pool:
            jobs = [pool.submit(self._write, s, threads, written, stop) for s in selections]
            try:
                for _ in track(range(images), "Decoding"):
                    while not (stop.is_set() or written.acquire(timeout=0.1)):
                        pass
                wait(jobs)
            finally:
                stop.set()
        for job in jobs:
            job.result()

    def _write(
        self,
        selection: FrameSelection,
        threads: int,
        written: threading.Semaphore,
        stop: threading.Event,
    ) -> None:
        """Write one entry, counting each image in `written`. A failure stops the other writers."""

        def images() -> Iterator[np.ndarray]:
            for image in selection.images(threads):
                if stop.is_set():
                    raise _Stopped
                written.release()
                yield image

        entry = self._entry(selection)
        scratch = entry.with_suffix(".partial")
        try:
            with FileLock(entry.with_suffix(".lock")):
                if stop.is_set() or not self.missing([selection]):  # Another run wrote it.
                    written.release(len(selection.indices))
                    return
                try:
                    records = encode(selection.encoding, selection.shape, images())
                    write_records(scratch, self._with_room(records))
                    scratch.replace(entry)
                finally:
                    scratch.unlink(missing_ok=True)
        except _Stopped:
            return
        except BaseException:
            stop.set()
            raise

    def _reader(self, selection: FrameSelection) -> StoredImages:
        if (offsets := read_offsets(self._entry(selection))) is None:
            raise TgsError(f"{self._entry(selection)} was cut short while in use. Run again")

        def read(number: int) -> np.ndarray:  # It refers to this cache, and so to its lease.
            return read_record(self._entry(selection), offsets, number)

        return StoredImages(selection.encoding, selection.shape, read, range(selection.shape[0]))


def decoding_memory(selections: Sequence[FrameSelection]) -> int:
    """Roughly the most memory that decoding takes, in bytes."""
    return _decoder_count(selections) * _decoder_bytes(selections)


def _decoder_bytes(selections: Sequence[FrameSelection]) -> int:
    return max(
        _DECODER_BYTES_A_PIXEL * math.prod(each.source.header.size)
        + encoding_memory(each.encoding, each.shape)
        for each in selections
    )


def _decoder_count(selections: Sequence[FrameSelection]) -> int:
    return worker_count(len(selections), max(1, _DECODING_BUDGET // _decoder_bytes(selections)))


def byte_count(selections: Sequence[FrameSelection]) -> int:
    """What their entries are expected to take."""
    return int(sum(USUAL_SHARE[each.encoding] * math.prod(each.shape) for each in selections))


def _size(entries: Iterable[Path]) -> int:
    return sum(entry.stat().st_size for entry in entries)
