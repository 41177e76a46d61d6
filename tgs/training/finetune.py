"""A little more training for a finished model, so that it makes up for Gaussians that it lost."""

from dataclasses import replace

import torch

from tgs.console import say
from tgs.data.capture import Capture
from tgs.kernels import exposure
from tgs.metrics.evaluate import Pair, clamped
from tgs.models.gaussians import Gaussians
from tgs.models.model import Model
from tgs.training.observers import progress_bar
from tgs.training.options import LossOptions, Recipe, RigOptions, ScheduleOptions
from tgs.training.schedule import NOMINAL_STEPS
from tgs.training.trainer import Trainer

SHARE, SPATIAL_SHARE = 0.3, 0.03  # of the run's first rates; of those of position and motion
DECAY = 10.0
_LEAST_VARIANCE = 1e-4  # a plain image says nothing of the gain


def fine_tune(model: Model, capture: Capture, recipe: Recipe, steps: int) -> Model:
    """On the training cameras, with no densification and no penalties. It takes over the model."""
    never = NOMINAL_STEPS
    brief = replace(
        recipe,
        steps=steps,
        rates=_gentler(recipe.rates, model.groups[-1]),
        static_rates=_gentler(recipe.static_rates, model.groups[0]),
        densify=replace(recipe.densify, start=never, stop=0, reset_every=0, replace_until=0),
        loss=LossOptions(
            ssim=recipe.loss.ssim,
            color_correction=recipe.loss.color_correction,
            random_background=recipe.loss.random_background,
        ),
        rig=RigOptions(refine=False),
        schedule=ScheduleOptions(decay=DECAY, final_decay=DECAY, band_every=0),
    )
    corrections = color_corrections(model, capture) if recipe.loss.color_correction else None
    trainer = Trainer(model, capture, brief)
    if corrections is not None:
        table = trainer.stepper.loss.exposure.read()
        table[..., : exposure.MEANS] = corrections
        trainer.stepper.loss.exposure.write(table)
    say("Fine-tuning what pruning left")
    with progress_bar(trainer) as show:
        return trainer.run([show])


def color_corrections(model: Model, capture: Capture) -> torch.Tensor:
    """[cameras, 3, 2] each training camera's gains and offsets, by least squares.

    The model file has none. Starting again from zero, the scene would learn the cameras' tints.
    """
    player, fits = model.player(), []
    for track in capture.train:
        index = len(track) // 2
        render = clamped(player.render(track.cameras[index], track.frames[index]).color)
        pair = Pair(render, track.image(index), capture.alpha, model.background)
        x, y = (torch.as_tensor(image).flatten(0, 1) for image in (pair.scored, pair.truth))
        gain = ((x - x.mean(0)) * (y - x)).mean(0) / (x.var(0) + _LEAST_VARIANCE)
        fits.append(torch.stack([gain, (y - x - gain * x).mean(0)], 1))
    return torch.stack(fits).clamp(-exposure.LIMIT, exposure.LIMIT)


def _gentler(rates: dict[str, float], group: Gaussians) -> dict[str, float]:
    slowed = (*group.spatial, "network")
    return {
        name: rate * (SPATIAL_SHARE if name in slowed else SHARE) for name, rate in rates.items()
    }
