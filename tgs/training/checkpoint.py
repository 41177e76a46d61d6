"""Saving and restoring a run: a model file, with the optimizer's tables beside the Gaussians."""

from pathlib import Path
from typing import Any

from tgs.config import Table, as_table
from tgs.data.capture import Capture
from tgs.errors import TgsError
from tgs.models import file
from tgs.splatting.table import laid_out
from tgs.training.learner import Learner
from tgs.training.options import TrainConfig
from tgs.training.trainer import Trainer

VERSION = 1
_TABLES = ("means", "squares", "statistics")
_NETWORK = "network_moments"
_FREE_TO_CHANGE = {"backend", "cache_dir", "cache_gb", "data", "schedule.checkpoint_seconds"}


def save_checkpoint(trainer: Trainer, config: TrainConfig, capture: Capture, path: Path) -> None:
    model = trainer.model
    tensors = {
        f"{learner.group.name}/{name}": getattr(learner, name)
        for learner in trainer.stepper.learners
        for name in (*_TABLES, _NETWORK)
        if getattr(learner, name) is not None
    }
    notes = {
        "version": VERSION,
        "step": trainer.step,
        "seconds": trainer.seconds,
        "identity": _identity(config, capture),
    }
    file.save(model, path, tensors | {"exposure": trainer.stepper.loss.exposure.read()}, notes)


def load_checkpoint(path: Path, config: TrainConfig, capture: Capture) -> Trainer:
    model, tensors, notes = file.read(path)
    if not notes or notes["version"] > VERSION:
        raise TgsError(f"{path} is not a checkpoint that this version of tgs can resume")
    now = _identity(config, capture)
    for name, then in notes["identity"].items():
        if now.get(name, then) != then:
            raise TgsError(f"cannot resume {path}: {name} was {then}, and is now {now[name]}")
    learners = [
        Learner(group, *(laid_out(tensors[f"{group.name}/{name}"]) for name in _TABLES))
        for group in model.groups
    ]
    for learner in learners:
        learner.network_moments = tensors.get(f"{learner.group.name}/{_NETWORK}")
    trainer = Trainer(model, capture, config, learners)
    trainer.step, trainer.seconds = notes["step"], notes["seconds"]
    trainer.stepper.loss.exposure.write(tensors["exposure"])
    return trainer


def _identity(config: TrainConfig, capture: Capture) -> dict[str, Any]:
    """What must not change within a run. The dataset may move, so it is known by its content."""
    settings = {k: v for k, v in _flat(as_table(config)).items() if k not in _FREE_TO_CHANGE}
    first = capture.train[0]
    return settings | {
        "the list of training cameras": [track.name for track in capture.train],
        "the range of frames": [capture.first_frame, capture.first_frame + capture.frame_count],
        "the size of the frames": [first.cameras[0].width, first.cameras[0].height],
        "the rig's extent": float(f"{capture.extent:.5g}"),
    }


def _flat(table: Table, prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
