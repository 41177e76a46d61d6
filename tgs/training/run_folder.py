"""Where a run keeps its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tgs.errors import TgsError


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.safetensors"
        self.config = path / "config.toml"
        self.metrics = path / "metrics.json"
        self.preview = path / "preview.mp4"
        self.checkpoint = path / "checkpoint.safetensors"

    @property
    def is_finished(self) -> bool:
        """The checkpoint goes last, once the model has been scored."""
        return self.model.exists() and not self.checkpoint.exists()

    def check_free(self, resume: bool, overwrite: bool) -> None:
        if overwrite:
            return
        if self.is_finished:
            raise TgsError(f"{self.path} holds a finished run: give another --out, or --overwrite")
        if self.checkpoint.exists() and not resume:
            raise TgsError(f"{self.path} holds an unfinished run: give --resume, or --overwrite")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system lets go of the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise TgsError(f"another run is using {self.path}: give another --out") from error
        with lock:
            for leftover in self.path.glob(".*.partial.*"):
                leftover.unlink()
            yield
