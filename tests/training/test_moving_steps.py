"""Steps that train only what moves, over a kept picture of the background."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tgs
from tests.methods import checks
from tests.reference.loss import image_loss
from tests.reference.tad import static_slice, tad_slice
from tests.scenes import assert_same_gradient, assert_same_image
from tests.training.steps import CAMERA, PIXELS, gradients_of, image_of, state_of
from tests.training.test_step import recipe_of, visible_groups
from tgs.config.schema import Recipe, ScheduleOptions
from tgs.data.capture import CameraFrames
from tgs.kernels.raster.splat import Channels
from tgs.methods.static import StaticGaussians
from tgs.runs.checkpoint import load_checkpoint, save_checkpoint
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.static_layer import StaticLayer
from tgs.training.schedule import SYNC_EVERY, Schedule
from tgs.training.start import starting_model
from tgs.training.state import TrainState
from tgs.training.trainer import Trainer

FRAME, MOVING_STEP = 60, 15_000
SEQUENCES = [CameraFrames("cam", [CAMERA] * 2, np.arange(2.0), lambda _: PIXELS.numpy())]


def wall(depth):
    """Static Gaussians of many colours that fill the view."""
    x, y = np.meshgrid(np.arange(-8, 70, 5), np.arange(-8, 52, 5))
    rays = np.stack([x.ravel(), y.ravel(), np.ones(x.size)]).T @ np.linalg.inv(CAMERA.intrinsics).T
    pose = CAMERA.camera_to_world
    group = checks.random_group(StaticGaussians, x.size)
    depths = depth * np.linspace(1, 1.01, x.size)[:, None]
    group["position"].copy_(torch.from_numpy(depths * rays @ pose[:3, :3].T + pose[:3, 3]))
    group["log_scale"].fill_(np.log(3.5 * depth / CAMERA.fx))
    group["opacity_logit"].fill_(6.0)
    return group


def exact_image(static, moving, background=(0.0, 0.0, 0.0)):
    image = checks.draw_exactly([static, moving], [static_slice, tad_slice], FRAME, CAMERA)
    return image.color + (1 - image.alpha[..., None]) * torch.tensor(background)


def test_before_a_wall_a_moving_step_has_the_whole_scenes_gradient(backend):
    static, moving = wall(8.0), visible_groups()[1]
    moving["position"].mul_(2)  # into every tile, so that the loss sees the whole image
    exact = checks.exact_copy(moving)
    image_loss(exact_image(checks.exact_copy(static), exact), PIXELS.double() / 255).backward()

    state = state_of([static, moving], recipe_of("torch"), cameras=SEQUENCES)
    recipe = replace(state.recipe, schedule=replace(state.recipe.schedule, full_share=0.2))
    state.schedule = Schedule(recipe, checks.CLIP, has_moving_steps=True)
    state.follow_schedule(MOVING_STEP)
    assert state.pipeline.device_groups[0].count == len(moving)
    (gradient,) = gradients_of(state, [image_of(FRAME)], MOVING_STEP)
    assert_same_gradient(gradient, exact.rows.grad, tolerance=5e-3)


@pytest.mark.parametrize("depth, hides", [(8.0, False), (1.0, True)])
def test_the_background_hides_what_is_behind_it(backend, depth, hides):
    static, moving = wall(depth), visible_groups()[1]
    model = checks.model_of(static, moving)
    model.background = (0.2, 0.9, 0.4)
    view, (behind, in_front) = model.view(CAMERA, FRAME), model.device_groups()
    pipeline = Pipeline([behind], Channels(), 10_000)
    layer = StaticLayer(pipeline, view)
    pipeline.set_groups([in_front])
    color, alpha = layer.draw(view).planes().permute(1, 2, 0).split(3, 2)
    assert alpha.any() != hides
    exact = exact_image(checks.exact_copy(static), checks.exact_copy(moving), model.background)
    assert_same_image(color, exact * alpha.cpu(), 1e-3)


@given(st.integers(1, 40_000), st.floats(0, 1), st.integers(0, 5_000), st.booleans())
def test_moving_steps_are_whole_blocks_that_leave_enough_full_ones(steps, share, least, frozen):
    options = ScheduleOptions(full_share=share, min_full_steps=least)
    schedule = Schedule(Recipe(steps=steps, schedule=options), checks.CLIP, True, frozen)
    moving = schedule.moving_steps
    assert moving.start % SYNC_EVERY == len(moving) % SYNC_EVERY == 0
    assert steps - 1 not in moving
    assert frozen or steps - len(moving) >= min(max(share * steps, least), steps) - 1e-6
    assert schedule.degree(moving.start) == schedule.degree(moving.stop - 1) or not moving or frozen


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": "matte"},
        {"with_depth": True},
        {"cameras": [replace(SEQUENCES[0], cameras=[CAMERA.resized(3840, 2160)] * 2)] * 20},
        {"cameras": [replace(SEQUENCES[0], cameras=[CAMERA, CAMERA.resized(61, 43)])]},
    ],
)
def test_all_steps_are_full_where_no_picture_can_be_kept(cpu, change):
    def schedule(**options):
        return TrainState(checks.model_of(*visible_groups()), Recipe(), **options).schedule

    assert schedule(cameras=SEQUENCES).moving_steps
    assert not schedule(**{"cameras": SEQUENCES} | change).moving_steps


def test_a_run_resumes_exactly_from_its_moving_steps_which_leave_the_background(cpu, tmp_path):
    capture = tgs.load_dataset("demo:cameras=4,frames=6,size=48x36")
    recipe = Recipe(steps=600, schedule=ScheduleOptions(min_full_steps=150))
    trainer, seen = Trainer(starting_model(capture, recipe), capture, recipe), {}

    def note(trainer):
        seen[trainer.step] = [group.rows.clone() for group in trainer.model.groups]
        if trainer.step == 250:
            save_checkpoint(trainer, tmp_path / "checkpoint")

    whole = trainer.run([note])
    assert trainer.state.schedule.moving_steps == range(100, 550)
    assert torch.equal(seen[100][0], seen[550][0])
    assert not torch.equal(seen[550][0], seen[600][0])
    assert not torch.equal(seen[500][1], seen[550][1])
    resumed = load_checkpoint(tmp_path / "checkpoint", capture, recipe).run()
    for ours, theirs in zip(resumed.groups, whole.groups, strict=True):
        assert torch.equal(ours.rows, theirs.rows)
