"""A whole run: from a dataset to a folder with a model, its scores and a preview."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from tgs.config import save_config
from tgs.console import say
from tgs.data.capture import Capture
from tgs.data.load import load_capture
from tgs.metrics.evaluate import evaluate
from tgs.metrics.record import build_record, scored_tracks, write_record
from tgs.models import file
from tgs.models.model import Model
from tgs.models.start import closest_depth, starting_groups
from tgs.seeding.seed import seed_capture
from tgs.splatting.backend import init
from tgs.splatting.view import NEAR
from tgs.training.checkpoint import load_checkpoint, save_checkpoint
from tgs.training.observers import checkpoints, progress_bar
from tgs.training.options import Recipe, TrainConfig
from tgs.training.run_folder import RunFolder
from tgs.training.trainer import Observer, Trainer, clip_of

SEEDS_SHARE = 0.7  # of the budget, which leaves densification some room


def run_training(
    config: TrainConfig, folder: RunFolder, resume: bool = False, observers: Sequence[Observer] = ()
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    init(config.backend)
    capture = load_capture(config)
    _describe(capture)
    with folder.claimed():
        if resume and folder.checkpoint.exists():
            trainer = load_checkpoint(folder.checkpoint, config, capture)
            say(f"Resuming at step {trainer.step:,}")
        else:
            started = perf_counter()
            trainer = Trainer(starting_model(capture, config), capture, config)
            trainer.seconds = perf_counter() - started
            say(f"Seeded {trainer.count:,} Gaussians in {trainer.seconds:.1f} s")
        if not folder.model.exists():  # an old run's files stay together until the new one ends
            save_config(config, folder.config)

        save = partial(save_checkpoint, config=config, capture=capture, path=folder.checkpoint)
        with (
            progress_bar(trainer) as show,
            checkpoints(save, config.schedule.checkpoint_seconds) as maybe_save,
        ):
            model = trainer.run([show, *observers, maybe_save])
        return _finish(model, trainer.seconds, capture, config, folder)


def starting_model(capture: Capture, recipe: Recipe) -> Model:
    most = min(recipe.seeding.max_points, max(int(SEEDS_SHARE * recipe.max_gaussians), 100))
    centres = clip_of(capture, NEAR).centres(recipe.start.centre_every)
    seeds = seed_capture(capture, centres, replace(recipe.seeding, max_points=most), recipe.seed)
    near = recipe.scene.clearance * closest_depth(seeds, capture) or NEAR
    held_out = capture.val + capture.test
    return Model(
        method=recipe.method,
        groups=starting_groups(seeds, recipe.method, clip_of(capture, near), recipe),
        cameras={track.name: track.cameras[0] for track in capture.train + held_out},
        frame_count=capture.frame_count,
        fps=capture.fps,
        held_out=tuple(track.name for track in scored_tracks(capture)),
        background=recipe.scene.background,
        near=near,
    )


def _describe(capture: Capture) -> None:
    camera = capture.train[0].cameras[0]
    images = sum(len(track) for track in capture.train)
    say(
        f"{capture.name} ({capture.layout}): {images:,} training images of "
        f"{camera.width}x{camera.height} over {capture.frame_count:,} frames"
    )


def _finish(
    model: Model, seconds: float, capture: Capture, config: TrainConfig, folder: RunFolder
) -> dict[str, Any]:
    folder.metrics.unlink(missing_ok=True)
    folder.preview.unlink(missing_ok=True)
    file.save(model, folder.model)
    save_config(config, folder.config)
    player = model.player()
    scores = evaluate(
        lambda camera, frame: player.render(camera, frame).color,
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
    write_record(folder.metrics, record)
    folder.checkpoint.unlink(missing_ok=True)
    return record
