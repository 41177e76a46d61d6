"""A little more training for a finished model, so that it makes up for Gaussians that it lost."""

from dataclasses import replace

from tgs.config.schema import LossOptions, Recipe, RigOptions, ScheduleOptions
from tgs.console import say
from tgs.data.capture import Capture
from tgs.methods.gaussians import Gaussians
from tgs.runs.callbacks import progress_bar
from tgs.scene.model import Model
from tgs.training.schedule import NOMINAL_STEPS
from tgs.training.trainer import Trainer

SHARE, SPATIAL_SHARE = 0.3, 0.03  # of the run's first rates; of those of position and motion
DECAY = 10.0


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
            opacity=0,
            color_correction=recipe.loss.color_correction,
            random_background=recipe.loss.random_background,
        ),
        rig=RigOptions(refine=False),
        schedule=ScheduleOptions(
            decay=DECAY, final_decay=DECAY, band_every=0, half_size_until=0, settle_steps=0
        ),
    )
    trainer = Trainer(model, capture, brief)
    say("Fine-tuning what pruning left")
    with progress_bar(trainer) as show:
        return trainer.run([show])


def _gentler(rates: dict[str, float], group: Gaussians) -> dict[str, float]:
    slowed = (*group.spatial, "network")
    return {
        name: rate * (SPATIAL_SHARE if name in slowed else SHARE) for name, rate in rates.items()
    }
