"""Where a run keeps its files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
        self.checkpoint = path / "checkpoint"
        """A folder. Without its `plan`, nothing in it counts."""
        self.plan = self.checkpoint / "plan.json"

    def unfinished(self, stage: str) -> Path:
        return self.checkpoint / f"{stage}.unfinished.safetensors"

    def finished(self, stage: str) -> Path:
        return self.checkpoint / f"{stage}.finished.safetensors"

    @property
    def can_resume(self) -> bool:
        return self.plan.exists() and bool(self._saved_stages())

    @property
    def is_finished(self) -> bool:
        """The checkpoint goes last, once the model has been scored."""
        return self.model.exists() and not self.can_resume

    @property
    def has_unfinished_config(self) -> bool:
        """Beside a model, `config` is that model's, even while another run replaces it."""
        return self.can_resume and self.config.is_file() and not self.model.exists()

    def check_free(self, resume: bool, overwrite: bool) -> None:
        if overwrite:
            return
        if self.is_finished:
            raise TgsError(
                f"{self.path} holds a finished run, which cannot be trained further: give another "
                "--out, or --overwrite"
            )
        if self.can_resume and not resume:
            raise TgsError(f"{self.path} holds an unfinished run: give --resume, or --overwrite")

    def refresh(self) -> None:
        """Notice what other machines wrote: NFS remembers a missing file until it is listed."""
        list(self.path.glob("*/*"))

    def clear_checkpoint(self) -> None:
        """Only the files that a run wrote go."""
        for path in (self.plan, *self._saved_stages()):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.checkpoint.rmdir()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system lets go of the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise TgsError(f"another run is using {self.path}: give another --out") from error
        with lock:
            for folder in (self.path, self.checkpoint):
                for leftover in folder.glob(".*.partial.*"):
                    leftover.unlink()
            yield

    def _saved_stages(self) -> list[Path]:
        patterns = (self.unfinished("*").name, self.finished("*").name)
        return [path for pattern in patterns for path in self.checkpoint.glob(pattern)]
