"""One step: the fused optimizer against torch's, and the statistics against the reference."""

from dataclasses import replace

import pytest
import torch

from tests.methods import checks
from tests.reference.loss import image_loss
from tests.reference.tad import static_slice, tad_slice
from tests.scenes import assert_same_gradient
from tests.training.steps import CAMERA, PIXELS, gradients_of, image_of, state_of, train
from tgs.backend import buffer
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.view import STEPS
from tgs.methods.static import StaticGaussians
from tgs.methods.tad import TadGaussians
from tgs.training.step import train_step


def recipe_of(optimizer="fused", **densify):
    recipe = resolve(TrainConfig, "tad", "")
    loss = replace(recipe.loss, opacity=0.0, color_correction=0.0)
    recipe = replace(recipe, scene=replace(recipe.scene, min_pixels=0.0))
    recipe = replace(recipe, schedule=replace(recipe.schedule, band_every=0))
    return replace(
        recipe, optimizer=optimizer, loss=loss, densify=replace(recipe.densify, **densify)
    )


def visible_groups(width_frames=60):
    """Translucent and in the middle of the view, so that every one reaches a pixel."""
    options = checks.wide(tad={"width_frames": width_frames})
    groups = [
        checks.random_group(StaticGaussians, 20),
        checks.random_group(TadGaussians, 40, 1, options),
    ]
    for group in groups:
        group["position"].mul_(0.3)
        group["opacity_logit"].sub_(1.5)
    for name in ("cosines", "sines"):
        groups[1][name].mul_(0.2)
    return groups


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.0, 0.95)])
def test_the_fused_optimizer_equals_torchs_when_every_gaussian_is_visible(backend, betas):
    frames, start = [50, 70, 60, 55, 65], visible_groups()
    fused, dense = (
        train(state_of(visible_groups(), replace(recipe_of(name), betas=betas)), frames)
        for name in ("fused", "torch")
    )
    for before, ours, theirs in zip(start, fused, dense, strict=True):
        assert (ours.stats["steps"] == len(frames)).all()
        for name in before.columns:
            assert_same_gradient(
                ours.group[name] - before[name], theirs.group[name] - before[name], name, 2e-3
            )
        assert_same_gradient(ours.exp_avg_sq, theirs.exp_avg_sq)
        if betas[0]:
            assert_same_gradient(ours.exp_avg, theirs.exp_avg)
        else:
            assert ours.exp_avg.numel() == 0
        assert (ours.group["position"] != before["position"]).all()


def test_the_fused_optimizer_leaves_dead_gaussians_alone(backend):
    before = visible_groups(2)[1]
    (after,) = train(state_of(visible_groups(2)[1:], recipe_of()), [60, 61])
    is_dead = (before["centre"][:, 0] - 2).abs() > 0.5
    changed = (after.group.rows != before.rows).any(1)
    assert is_dead.sum() > 10
    assert not changed[is_dead].any()
    assert changed.any()


@pytest.mark.parametrize("vad", [True, False])
def test_statistics_match_the_reference(backend, vad):
    frames, half_image = [20, 60, 100], torch.tensor([61 / 2, 43 / 2])
    recipe = recipe_of(vad=vad, absolute_threshold=1.0, replace_until=30_000)
    groups = visible_groups(8)
    exact = [checks.exact_copy(group) for group in groups]
    seen = train(state_of(groups, replace(recipe, rates={}, static_rates={})), frames)[1].stats

    per_step = []
    for frame in frames:
        drawing = checks.draw_exactly(exact, [static_slice, tad_slice], frame, CAMERA)
        (pushes,) = torch.autograd.grad(
            image_loss(drawing.color, PIXELS / 255.0 + 0 * drawing.color.detach()), drawing.offsets
        )
        errors = (drawing.weights * (drawing.color - PIXELS / 255).abs().mean(-1)).sum((1, 2))
        norms = [(each.sum((1, 2)) * half_image).norm(dim=1) for each in (pushes, pushes.abs())]
        fade = tad_slice(exact[1], frame / 30, CAMERA)[2] / exact[1].opacities()
        per_step.append(torch.stack([*(each[20:] for each in (*norms, errors)), fade]).detach())
    gradient, absolute, error, fade = torch.stack(per_step, 1)
    # The baseline counts every step in the frustum, even those in which a Gaussian is dead.
    weight = fade * (fade > 0.05) if vad else torch.ones_like(fade)
    assert (fade < 1e-3).any()
    assert_same_gradient(seen["weight"], weight.sum(0))
    assert_same_gradient(seen["gradient"], (weight * gradient).sum(0))
    assert_same_gradient(seen["absolute"], (weight * absolute).sum(0))
    assert_same_gradient(seen["error"], error.amax(0))
    assert_same_gradient(seen["counted"], (fade > 0.05).sum(0).double())


def test_steps_that_overflow_change_nothing_and_can_be_repeated(backend):
    cramped, before = state_of(visible_groups(), recipe_of(), room=False), visible_groups()
    for trained, group in zip(train(cramped, [50, 70]), before, strict=True):
        assert torch.equal(trained.group.rows, group.rows)
        assert not trained.stats_table.any()
    counters = cramped.pipeline.read_counters()
    assert counters[STEPS] == 0
    assert cramped.pipeline.make_room(counters)
    roomy = train(state_of(before, recipe_of()), [50])
    for ours, theirs in zip(train(cramped, [50]), roomy, strict=True):
        assert_same_gradient(ours.exp_avg, theirs.exp_avg)


def test_an_ordinary_step_is_a_few_launches_and_moves_only_the_target(backend, monkeypatch):
    state = state_of(visible_groups(), recipe_of())
    train(state, [50])
    launches, run = [], Launch._run
    monkeypatch.setattr(
        Launch, "_run", lambda self, late: launches.append((self, late)) or run(self, late)
    )
    for name in ("__init__", "read", "write", "clear"):
        monkeypatch.setattr(
            buffer.Buffer, name, lambda *_, name=name: pytest.fail(f"Buffer.{name}")
        )
    monkeypatch.setattr(Launch, "integers", lambda *_: pytest.fail("a wait"))
    image = image_of(60)
    target = image.pixels
    train_step(state, 1, [image])

    assert len(launches) == 10
    passed = [
        (*launch._bound, *late) if not buffer.shares_memory() else late for launch, late in launches
    ]
    tensors = [value for values in passed for value in values if isinstance(value, torch.Tensor)]
    assert [id(tensor) for tensor in tensors] == [id(target)]


def test_parameters_are_shared_with_the_kernels(backend):
    group = visible_groups()[1]
    table = group.to_device().parameters.read()
    assert (table.data_ptr() == group.rows.data_ptr()) == (backend in ("cpu", "cuda"))


@pytest.mark.parametrize("min_pixels", [0.0, 1.5])
def test_no_view_shrinks_an_axis_that_it_cannot_resolve(backend, min_pixels):
    recipe = recipe_of("torch")
    recipe = replace(recipe, scene=replace(recipe.scene, min_pixels=min_pixels))
    group = visible_groups()[0]
    exact, state = checks.exact_copy(group), state_of([group], recipe)
    dark = PIXELS // 4  # so that some Gaussians should shrink
    gradient = gradients_of(state, [image_of(0, pixels=dark)])[0][:, group.columns["log_scale"]]

    image = checks.draw_exactly([exact], [static_slice], 0, CAMERA).color
    image_loss(image, dark.double() / 255).backward()
    expected = exact.rows.grad[:, group.columns["log_scale"]]
    depths = exact["position"] @ torch.tensor(CAMERA.world_to_camera[2, :3]) + 3.0
    is_small = exact["log_scale"].exp() * CAMERA.fx / depths[:, None] < 1.5
    assert (expected[is_small] > 0).any() and (expected[~is_small] > 0).any()
    if min_pixels:
        assert not gradient[is_small & (expected > 1e-3 * expected.max())].any()
        expected = expected.where(~is_small, expected.clamp(max=0))
    assert_same_gradient(gradient, expected)


def with_loss(recipe, **weights):
    return replace(recipe, loss=replace(recipe.loss, **weights))


def test_the_penalties_on_opacity_and_flatness_have_their_gradients(backend):
    def gradients(**weights):
        state = state_of(visible_groups(), with_loss(recipe_of("torch"), **weights))
        return gradients_of(state, [image_of(70)])

    plain, opaque, flat = gradients(), gradients(opacity=0.3), gradients(flatness=0.2)
    for index, (group, slice_) in enumerate(
        zip(visible_groups(), (static_slice, tad_slice), strict=True)
    ):
        exact = checks.exact_copy(group)
        _, axes, faded = slice_(exact, 70 / 30, CAMERA)
        opacity = exact.opacities() * (faded / exact.opacities()).detach()
        smallest = axes.norm(dim=1).amin(1) / checks.CLIP.extent
        for found, penalty in ((opaque, 0.3 * opacity), (flat, 0.2 * smallest)):
            (expected,) = torch.autograd.grad(penalty.sum() / 60, exact.rows, retain_graph=True)
            assert expected.norm() > 0
            assert_same_gradient(found[index] - plain[index], expected, tolerance=3e-3)


def test_the_images_of_one_step_add_their_gradients(backend):
    def gradients(*frames):
        images = [image_of(frame) for frame in frames]
        return gradients_of(state_of(visible_groups(), recipe_of("torch")), images)

    for both, first, second in zip(gradients(50, 70), gradients(50), gradients(70), strict=True):
        assert not torch.equal(first, second)
        assert_same_gradient(both, first + second)


def test_a_state_dict_restores_a_state(backend):
    whole, first = state_of(visible_groups(), recipe_of()), state_of(visible_groups(), recipe_of())
    train(whole, [50, 70, 60])
    train(first, [50, 70])
    second = state_of(first.model.groups, recipe_of())
    second.load_state_dict(first.state_dict())
    train_step(second, 2, [image_of(60)])
    for ours, theirs in zip(second.groups, whole.groups, strict=True):
        assert_same_gradient(ours.group.rows, theirs.group.rows, tolerance=1e-5)
        assert_same_gradient(ours.exp_avg_sq, theirs.exp_avg_sq)
