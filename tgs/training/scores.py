"""Scores for densifying and pruning, from the statistics that the backward kernel adds up."""

import torch

from tgs.config.schema import DensifyOptions
from tgs.methods.gaussians import Clip
from tgs.scene.model import lifespans
from tgs.training.optimizer import GroupState

LOWEST_POWER_FACTOR = 0.25


def mean_gradient(stats: dict[str, torch.Tensor], name: str = "gradient") -> torch.Tensor:
    """VAD: Σσ(t)·g / Σσ(t). The baseline: Σg / steps in the frustum. 0/0 is 0."""
    return torch.where(stats["weight"] > 0, stats[name] / stats["weight"], 0.0)


def bounded_factor(mean_width: torch.Tensor, alpha: float, beta: float) -> torch.Tensor:
    """TAT: (1 + β(1 − L))^−α, where L is the mean width as a share of the clip, up to 1."""
    return (1 + beta * (1 - mean_width.clamp(0, 1))) ** -alpha


def power_factor(mean_sharpness: torch.Tensor, alpha: float, beta: float) -> torch.Tensor:
    """TAT: (β/ψ̄)^α within [0.25, 1], where ψ̄ is the mean of 1/width², in seconds."""
    return ((beta / mean_sharpness) ** alpha).clamp(LOWEST_POWER_FACTOR, 1)


def threshold_factor(state: GroupState, options: DensifyOptions, clip: Clip) -> torch.Tensor:
    """[N] what TAT multiplies the threshold by."""
    stats, unit = state.stats, state.group.period
    if not (options.tat and state.group.motion.fades):
        return torch.ones_like(stats["counted"])
    alpha, beta = options.tat_alpha, options.tat_beta
    if options.tat_form == "power":
        factor = power_factor(stats["sharpness"] / stats["counted"] / unit**2, alpha, beta)
    else:
        factor = bounded_factor(
            stats["width"] / stats["counted"] * unit / clip.seconds, alpha, beta
        )
    return torch.where(stats["counted"] > 0, factor, 1.0)


def densify_score(
    state: GroupState, is_large: torch.Tensor, options: DensifyOptions, clip: Clip
) -> torch.Tensor:
    """[N] the mean gradient over its threshold. Gaussians at 1 or more densify."""
    ratio = mean_gradient(state.stats) / options.threshold
    if options.absolute_threshold:
        absolute = mean_gradient(state.stats, "absolute") / options.absolute_threshold
        ratio = torch.where(is_large, absolute, ratio)
    return ratio / threshold_factor(state, options, clip)


def replacement_scores(states: list[GroupState]) -> list[torch.Tensor]:
    """SharpTimeGS: error + opacity + motion, each scaled to reach 1 over the whole model."""
    errors = [state.stats["error"] for state in states]
    largest = max(float(error.max()) for error in errors) or 1.0
    return [
        error / largest + state.group.opacities() + state.group.motion_score()
        for error, state in zip(errors, states, strict=True)
    ]


def importance(state: GroupState, beta: float, clip: Clip) -> torch.Tensor:
    """[N] how much the images depend on each Gaussian, up to a factor.

    Adam's mean square of the gradient by its size is about the change in an image if it shrank
    away, as in Speedy-Splat's score. That counts once for each frame of its life.
    """
    group = state.group
    squares = state.exp_avg_sq[:, group.columns["log_scale"]].sum(1)
    score = squares / (1 - beta ** state.stats["steps"].clamp(min=1))
    if group.motion.fades:
        births, deaths = (each.clamp(-1, clip.frame_count) for each in lifespans(group, clip.fps))
        score *= (deaths - births).clamp(min=0)
    return score.nan_to_num(0)
