from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.methods import checks
from tgs.config.presets import resolve
from tgs.config.schema import DensifyOptions, Recipe, ScheduleOptions, TrainConfig
from tgs.methods.gaussians import Clip
from tgs.methods.static import StaticGaussians
from tgs.methods.tad import TadGaussians
from tgs.training import scores
from tgs.training.densify import Densifier, reset_opacity
from tgs.training.optimizer import GroupState
from tgs.training.schedule import SYNC_EVERY, Schedule

PLAIN = DensifyOptions(tat=False, reference_side=None, threshold=2e-4, clone_size=0.01)
RESETTING = DensifyOptions(reset_every=3000)


def state_of(kind, gradients, size=0.001):
    """Each Gaussian's number is in its red coefficient."""
    state = GroupState.of(checks.random_group(kind, len(gradients)), Recipe(betas=(0.9, 0.999)))
    state.group["color"][:, 0] = torch.arange(len(gradients))
    state.group["log_scale"].fill_(torch.tensor(size).log())
    state.stats["gradient"].copy_(2 * torch.as_tensor(gradients))
    state.stats["weight"].fill_(2)
    state.stats["steps"].fill_(7)
    state.exp_avg.fill_(1)
    return state


def densify(*states, options=PLAIN, budget=1000, side=500):
    Densifier(options, checks.CLIP, budget).densify(
        list(states), side, torch.Generator().manual_seed(0)
    )


def numbers(state):
    return sorted(state.group["color"][:, 0].int().tolist())


def test_a_small_gaussian_is_cloned_and_only_the_copy_is_new_to_adam(cpu):
    state = state_of(TadGaussians, [1e-4, 3e-4, 0])
    parent = state.group.rows[1].clone()
    densify(state)
    twins = state.group["color"][:, 0] == 1
    assert numbers(state) == [0, 1, 1, 2]
    assert (state.group.rows[twins] == parent).all()
    assert state.stats["steps"][twins].tolist() == [7, 0] == (7 * state.exp_avg[twins, 0]).tolist()
    assert not state.stats["gradient"].any()
    assert not state.stats["weight"].any()


def test_a_large_gaussian_splits_into_samples_of_itself(cpu):
    state = state_of(TadGaussians, [1.0] * 400, size=0.5)
    parents = state.group.take(torch.arange(400))
    densify(state)
    parents = parents.take(state.group["color"][:, 0].long())
    assert len(state.group) == 800
    assert torch.allclose(state.group.sizes(), torch.tensor(0.5 / 1.6))
    assert (state.group["position"] - parents["position"]).std() == pytest.approx(0.5, rel=0.05)
    assert torch.equal(state.group["centre"], parents["centre"])
    assert (state.group.time_centres().diff() > -1 / 6).all()


def test_faint_and_broken_gaussians_are_pruned(cpu):
    state = state_of(StaticGaussians, [1.0, 1.0, 1.0, 0.0])
    state.group["opacity_logit"][0] = -5.4
    state.group["quat"][1, 2] = float("nan")
    state.group["log_scale"][2, 0] = 100.0
    densify(state)
    assert numbers(state) == [3]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(12)), st.integers(12, 30))
def test_the_budget_is_hard_and_goes_to_the_most_urgent(cpu, ranks, budget):
    gradients = [1e-3 * (1 + rank) for rank in ranks]
    still, moving = (
        state_of(StaticGaussians, gradients[:5]),
        state_of(TadGaussians, gradients[5:]),
    )
    densify(still, moving, budget=budget)
    copies = [
        numbers(each).count(i) for each, count in ((still, 5), (moving, 7)) for i in range(count)
    ]
    assert copies == [1 + (rank >= 24 - budget) for rank in ranks]


def test_replacement_keeps_the_count_and_copies_those_with_the_most_error(cpu):
    state = state_of(StaticGaussians, [0.0] * 6)
    state.group["opacity_logit"][:, 0] = torch.tensor([-9.0, 0, 0, -9, 0, 0])
    state.stats["error"].copy_(torch.tensor([9.0, 1, 5, 9, 2, 4]))
    Densifier(PLAIN, checks.CLIP, 1000).replace([state], torch.Generator())
    assert numbers(state) == [1, 2, 2, 4, 5, 5]


def test_thresholds_rise_for_small_images(cpu):
    state = state_of(StaticGaussians, [7e-4, 9e-4])
    densify(state, options=replace(PLAIN, reference_side=1200), side=300)
    assert numbers(state) == [0, 1, 1]


@pytest.mark.parametrize(
    ("form", "factor"), [("bounded", 1 / (1 + 0.3 * (1 - 0.1756))), ("power", 0.925)]
)
def test_tat_gives_the_published_factors(cpu, form, factor):
    state = state_of(TadGaussians, [0.0, 0.0])
    state.group.constants["period"] = 10.0
    for name, value in {"counted": 3, "width": 3 * 0.1756, "sharpness": 3 / 0.1756**2}.items():
        state.stats[name][0] = value
    factors = scores.threshold_factor(
        state, DensifyOptions(tat_form=form, tat_alpha=1), Clip(300, 30, 1)
    )
    assert factors.tolist() == pytest.approx([factor, 1.0], abs=1e-3)


def test_a_reset_caps_opacity_and_clears_its_moments(cpu):
    state = state_of(StaticGaussians, [0.0, 0.0])
    state.group["opacity_logit"][:, 0] = torch.tensor([0.9, 0.007]).logit()
    reset_opacity(state)
    assert state.group.opacities().tolist() == pytest.approx([0.01, 0.007])
    assert state.exp_avg.sum(1).tolist() == [state.exp_avg.shape[1] - 1] * 2


@given(st.integers(1, 100_000))
def test_schedules_scale_with_the_steps_but_keep_their_distance(steps):
    schedule = Schedule(Recipe(steps=steps, densify=RESETTING), checks.CLIP)
    for happens, least in ((schedule.densifies, 100), (schedule.resets_opacity, 1500)):
        events = torch.tensor([step for step in range(0, steps + 1, SYNC_EVERY) if happens(step)])
        assert (events.diff() >= least).all()
        assert (events < steps * 17 / 30 + 1).all()


def test_every_rate_cools_in_a_straight_line_at_the_end(cpu):
    options = ScheduleOptions(decay=1, final_decay=10, settle_steps=0)
    recipe = Recipe(steps=1000, schedule=options, static_rates={"position": 1.0, "color": 3.0})
    group, schedule = checks.random_group(StaticGaussians, 1), Schedule(recipe, checks.CLIP)
    for step, share in {0: 1, 700: 1, 850: 0.55, 1000: 0.1}.items():
        rates = schedule.rates(group, step)
        assert rates[group.columns["position"]] == pytest.approx(share * checks.CLIP.extent)
        assert rates[group.columns["color"]] == pytest.approx(share * 3)


def test_the_published_schedule():
    schedule = Schedule(resolve(TrainConfig, "tad", "", "paper"), checks.CLIP)
    assert list(filter(schedule.densifies, range(30_001))) == list(range(600, 17_000, 200))
    assert list(filter(schedule.resets_opacity, range(30_001))) == list(range(3000, 17_000, 3000))
    assert [schedule.degree(step) for step in (0, 999, 1000, 2999, 3000, 9000)] == [
        0,
        0,
        1,
        2,
        3,
        3,
    ]


def test_pruning_drops_what_the_images_depend_on_least_for_the_shortest_time(cpu):
    state = state_of(TadGaussians, [0.0] * 5)
    state.group.rows[:, : state.group.columns["color"].start] = state.group.rows[0, :49].clone()
    state.group["centre"].fill_(2.0)
    state.group["log_widths"].fill_(-3.0)
    state.group["log_widths"][4] = -6.0  # a brief life
    state.stats["steps"][3] = 1  # Adam's average is still far too low
    squares = torch.tensor([1.0, 0.2, 2.0, 0.1, 3.0])
    state.exp_avg_sq[:, state.group.columns["log_scale"]] = squares[:, None]
    options = DensifyOptions(prune_share=0.4, static_prune_share=0.0)
    background = state_of(StaticGaussians, [0.0] * 5)
    for each in (state, background):
        Densifier(options, checks.CLIP, 1000).prune_unimportant(each, 0.95)
    assert numbers(state) == [0, 2, 3]
    assert len(background.group) == 5


def test_gaussians_of_other_groups_count_towards_the_budget(cpu):
    state = state_of(TadGaussians, [1e-3] * 4)
    Densifier(PLAIN, checks.CLIP, 10).densify([state], 500, torch.Generator(), others=5)
    assert len(state.group) == 5
