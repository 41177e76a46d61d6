"""A trained model with what its run folder knows, and the way back to its held-out images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tgs.data.capture import Capture, Track
from tgs.data.load import load_capture
from tgs.data.options import DataOptions
from tgs.data.text import parsing, read_json
from tgs.errors import TgsError
from tgs.formats.load import load
from tgs.metrics.record import scored_tracks
from tgs.training.config import load_config
from tgs.training.rig import refined_track
from tgs.training.run_folder import RunFolder


class FinishedRun:
    def __init__(self, path: Path) -> None:
        """`path` is a run folder, or a model file that may lie in one."""
        self.folder = RunFolder(path if path.is_dir() else path.parent)
        self.file = self.folder.model if path.is_dir() else path
        self.model = load(path)
        self.config = load_config(self.folder.config) if self.folder.config.is_file() else None

    @property
    def train_seconds(self) -> float | None:
        if not self.folder.metrics.is_file():
            return None
        with parsing(self.folder.metrics, "a run's scores"):
            return read_json(self.folder.metrics).get("train_seconds")

    def held_out_capture(self, data: str | None, test: bool = False) -> Capture:
        """The dataset as the run saw it. With `test`, it has no validation cameras."""
        options = self._data_options(data)
        capture = load_capture(options, held_out_only=True)
        if test:
            capture = replace(capture, val=[])
        if not scored_tracks(capture):
            raise TgsError(f"{self.file} has no camera to score: train with --test-cameras NAME")
        self._check(capture, scored_tracks(capture), options.data)
        return capture

    def whole_capture(self, data: str | None) -> Capture:
        """With the training cameras. Only the run's settings say which those were."""
        if self.config is None:
            raise TgsError(f"there is no config.toml beside {self.file} to say how it was trained")
        options = self._data_options(data)
        capture = load_capture(options)
        capture = replace(capture, train=[refined_track(t, self.model) for t in capture.train])
        self._check(capture, capture.train + scored_tracks(capture), options.data)
        return capture

    def _check(self, capture: Capture, tracks: list[Track], data: str) -> None:
        if capture.frame_count != self.model.frame_count:
            raise TgsError(
                f"{data} gives {capture.frame_count} frames, but {self.file} was trained "
                f"on {self.model.frame_count}. Keep the run's config.toml beside the model"
            )
        for track in tracks:
            if self.config and not self._knows(track):
                raise TgsError(
                    f"{self.file} was not trained on {data}: camera {track.name} differs"
                )

    def _data_options(self, data: str | None) -> DataOptions:
        if self.config:
            return replace(self.config, data=data or self.config.data)
        if data is None:
            raise TgsError(f"there is no config.toml beside {self.file}: give --data")
        return DataOptions(data, test_cameras=self.model.held_out or None)

    def _knows(self, track: Track) -> bool:
        known = self.model.cameras.get(track.name)
        pose = track.cameras[0].world_to_camera
        return known is not None and np.allclose(known.world_to_camera, pose, atol=1e-4)
