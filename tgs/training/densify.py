"""Clone, split, prune and reset, within a budget."""

import torch

from tgs.config.schema import DensifyOptions
from tgs.methods.gaussians import Clip, Gaussians, logit
from tgs.training.optimizer import GroupState
from tgs.training.order import sort_keys
from tgs.training.scores import densify_score, importance, replacement_scores

RESET_OPACITY = 0.01


class Densifier:
    def __init__(self, options: DensifyOptions, clip: Clip, budget: int) -> None:
        self.budget, self._options, self._clip = budget, options, clip

    def densify(
        self, states: list[GroupState], side: float, generator: torch.Generator, others: int = 0
    ) -> None:
        """Double those whose gradient passes the threshold: the highest scores, if not all fit.

        A splat of so many pixels has a gradient that falls with `side`, the root of the image area.
        `others` are Gaussians of other groups that count towards the budget.
        """
        scale = side / (self._options.reference_side or side)
        keeps = [self._survivors(state.group) for state in states]
        larges = [self._is_large(state.group) for state in states]
        scores = [
            densify_score(state, large, self._options, self._clip) * scale * keep
            for state, large, keep in zip(states, larges, keeps, strict=True)
        ]
        chosen = _best(
            scores, self.budget - others - sum(int(keep.sum()) for keep in keeps), least=1.0
        )
        for state, keep, large, parents in zip(states, keeps, larges, chosen, strict=True):
            self._rebuild(state, keep, parents, large, generator)

    def replace(self, states: list[GroupState], generator: torch.Generator) -> None:
        """Keep the count: for each Gaussian that is pruned, clone one of the best."""
        keeps = [self._survivors(state.group) for state in states]
        scores = [s * keep for s, keep in zip(replacement_scores(states), keeps, strict=True)]
        chosen = _best(scores, sum(int((~keep).sum()) for keep in keeps), least=1e-9)
        for state, keep, parents in zip(states, keeps, chosen, strict=True):
            self._rebuild(state, keep, parents, torch.zeros_like(keep), generator)

    def prune_unimportant(self, state: GroupState, beta: float) -> None:
        """Drop the share that the images depend on least. `beta` is Adam's second."""
        options = self._options
        share = options.prune_share if state.group.motion.fades else options.static_prune_share
        if dropped := int(share * len(state.group)):
            order = importance(state, beta, self._clip).argsort(stable=True)
            state.keep(order[dropped:].sort().values)

    def prune(self, states: list[GroupState]) -> None:
        """Drop the faint ones, and then the faintest of any that are over the budget."""
        opacities = [
            each.group.opacities().where(self._survivors(each.group), -1) for each in states
        ]
        keeps = _best(opacities, self.budget, least=0.0) if states else []
        for state, keep in zip(states, keeps, strict=True):
            index = keep.nonzero()[:, 0]
            state.keep(index[sort_keys(state.group)[index].argsort(stable=True)])

    def _survivors(self, group: Gaussians) -> torch.Tensor:
        keep = (group.opacities() >= self._options.min_opacity) & group.rows.sum(1).isfinite()
        return keep & group.sizes().isfinite()

    def _is_large(self, group: Gaussians) -> torch.Tensor:
        is_large = group.sizes() > self._options.clone_size * self._clip.extent
        return is_large | group.must_split(self._clip)

    def _rebuild(
        self,
        state: GroupState,
        keep: torch.Tensor,
        is_parent: torch.Tensor,
        splits: torch.Tensor,
        generator: torch.Generator,
    ) -> None:
        """Each parent's row appears twice, in order, and then the twins are told apart."""
        order = sort_keys(state.group).argsort(stable=True)
        source = order.repeat_interleave((keep.long() + is_parent)[order])
        is_twin, is_child = is_parent[source], (is_parent & splits)[source]
        is_copy = is_twin & (source == source.roll(1))
        state.keep(source)

        rows = is_child.nonzero()[:, 0]
        children = state.group.take(rows)
        children.split_(self._clip, generator)
        state.group.rows[rows] = children.rows
        if self._options.share_opacity:
            logits, opacity = state.group["opacity_logit"][:, 0], state.group.opacities()
            shared = (1 - (1 - opacity).sqrt()).logit(1e-6)
            logits.copy_(torch.where(is_twin & ~is_child, shared, logits))
        state.reset((is_child | is_copy).nonzero()[:, 0])
        for name, column in state.stats.items():
            if name != "steps":
                column.zero_()


def reset_opacity(state: GroupState) -> None:
    columns = state.group.columns["opacity_logit"]
    state.group.rows[:, columns].clamp_(max=logit(RESET_OPACITY))
    state.exp_avg[:, columns] = 0
    state.exp_avg_sq[:, columns] = 0


def _best(scores: list[torch.Tensor], most: int, least: float) -> list[torch.Tensor]:
    """Masks of at most `most` of all the scores, the highest, and none below `least`."""
    joined = torch.cat(scores)
    chosen = joined >= least
    if int(chosen.sum()) > most:
        best = joined.nan_to_num(0).topk(max(most, 0), sorted=False).indices
        chosen = torch.zeros_like(chosen).index_fill_(0, best, True)
    return list(chosen.split([len(score) for score in scores]))
