"""A whole run: from a dataset to a folder with a model, its scores and a preview."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tgs.console import say
from tgs.data.capture import Capture
from tgs.data.load import load_capture
from tgs.errors import TgsError
from tgs.files import write_json
from tgs.metrics.evaluate import drawing, evaluate
from tgs.metrics.record import build_record, scored_tracks
from tgs.models import file
from tgs.models.gaussians import Gaussians
from tgs.models.model import Model
from tgs.models.pages import Page, Window
from tgs.splatting.backend import init
from tgs.training.config import save_config
from tgs.training.memory import give_back
from tgs.training.options import TrainConfig
from tgs.training.plan import Plan
from tgs.training.rig import largest_changes
from tgs.training.run_folder import RunFolder
from tgs.training.sizing import sized
from tgs.training.stages import BACKGROUND, Stage, background_stage, window_name, window_stage
from tgs.training.start import starting_model
from tgs.training.team import Team
from tgs.training.trainer import Observer
from tgs.training.windows import cut
from tgs.training.worker import Worker

CLIP = "clip"  # the only stage of a run with one window
ALONE = Team()


def run_training(
    config: TrainConfig,
    folder: RunFolder,
    resume: bool = False,
    observers: Sequence[Observer] = (),
    team: Team = ALONE,
    overwrite: bool = False,
) -> dict[str, Any] | None:
    """Returns the content of metrics.json, to the rank that leads."""
    backend = init(config.backend)
    capture = load_capture(config)
    config = sized(config, capture)
    with folder.claimed() if team.leads else nullcontext():
        if team.leads:  # another run may have finished there while this one was decoding
            folder.check_free(resume, overwrite)
        with team.joined(backend == "cuda"):
            plan = _agreed_plan(config, capture, folder, resume, team)
            windows = cut(capture.frame_count, plan.windows)
            worker = Worker(folder, team, observers)
            if len(windows) > 1:
                _train_windows(config, capture, windows, worker)
            elif team.leads and not folder.finished(CLIP).exists():
                worker.finish(Stage(CLIP, capture, config, partial(starting_model, capture)))
            team.meet()
        folder.refresh()
        return _finish(config, capture, windows, folder) if team.leads else None


def _agreed_plan(
    config: TrainConfig, capture: Capture, folder: RunFolder, resume: bool, team: Team
) -> Plan:
    """The saved plan, or a new one. Every rank checks it against its own settings and data."""
    own = Plan.of(config, capture, team.size)
    if team.leads and not (resume and folder.can_resume):
        folder.clear_checkpoint()
        own.write(folder.plan)
    token = team.meet(Plan.read(folder.plan).token if team.leads else 0)
    folder.refresh()
    if not folder.plan.exists() or (plan := Plan.read(folder.plan)).token != token:
        raise TgsError(
            f"rank {team.rank} does not see rank 0's {folder.path}: "
            "give an --out that all the machines share"
        )
    if difference := plan.difference(own):
        raise TgsError(f"cannot go on with the run in {folder.path}: {difference}")
    if team.leads:
        _describe(capture, plan.windows, team.size)
        if not folder.model.exists():  # an old run's files stay together until the new one ends
            save_config(config, folder.config)
    return plan


def _describe(capture: Capture, windows: int, ranks: int) -> None:
    camera = capture.train[0].cameras[0]
    images = sum(len(track) for track in capture.train)
    say(
        f"{capture.name}: {images:,} training images of {camera.width}x{camera.height}"
        + (f" over {capture.frame_count:,} frames" if capture.frame_count > 1 else "")
        + (f", in {windows:,} windows" if windows > 1 else "")
    )
    if ranks > windows:
        say(f"warning: this run has work for only {windows} of the {ranks} ranks")


def _train_windows(
    config: TrainConfig, capture: Capture, windows: list[Window], worker: Worker
) -> None:
    folder, team = worker.folder, worker.team
    left = [n for n in range(len(windows)) if not folder.finished(window_name(n)).exists()]
    if team.leads and not folder.finished(BACKGROUND).exists():
        worker.finish(background_stage(capture, config))
    team.meet()  # no window has begun, so all the ranks have the same list
    folder.refresh()
    background, tensors, _ = file.read(folder.finished(BACKGROUND))
    names = [track.name for track in capture.train]
    exposures = dict(zip(names, tensors["exposure"], strict=True))
    for number in left[team.rank :: team.size]:
        give_back()
        worker.finish(window_stage(capture, config, windows, number, background, exposures))


def _assembled(folder: RunFolder, windows: list[Window]) -> tuple[Model, float]:
    """The model, and the seconds of its first stage plus those of the busiest rank's windows."""
    if len(windows) == 1:
        model, _, notes = file.read(folder.finished(CLIP))
        return model, notes["seconds"]
    pages, busy = [], defaultdict[int, float](float)
    for number, window in enumerate(windows):
        path = folder.finished(window_name(number))
        part, _, notes = file.read(path)
        pages.append(Page(window, part.count, partial(_groups_in, path)))
        busy[notes["rank"]] += notes["seconds"]
    background, _, notes = file.read(folder.finished(BACKGROUND))
    return replace(background, pages=pages), notes["seconds"] + max(busy.values())


def _groups_in(path: Path) -> list[Gaussians]:
    return file.read(path)[0].groups


def _finish(
    config: TrainConfig, capture: Capture, windows: list[Window], folder: RunFolder
) -> dict[str, Any]:
    give_back()
    model, seconds = _assembled(folder, windows)
    file.save(model, folder.model)
    folder.metrics.unlink(missing_ok=True)
    folder.preview.unlink(missing_ok=True)
    save_config(config, folder.config)
    if config.rig.refine:
        say(largest_changes(capture.train, model))
    scores = evaluate(
        drawing(model),
        scored_tracks(capture),
        capture.alpha,
        model.background,
        preview=folder.preview,
        fps=model.fps,
    )
    record = build_record(
        scores,
        capture,
        gaussians=model.count,
        model_bytes=folder.model.stat().st_size,
        train_seconds=round(seconds, 2),
        seed=config.seed,
        backend=init(),
    )
    write_json(folder.metrics, record)
    folder.clear_checkpoint()
    return record
