"""Differentiable images reuse their buffers, and no caller can tell."""

import weakref

import pytest
import torch

import tgs
from tests.playback.puppet import puppet
from tests.scenes import camera_of, random_gaussians
from tgs.backend.buffer import Buffer, bytes_in_use
from tgs.gsplat import rasterization
from tgs.kernels.core import runtime
from tgs.kernels.core.launch import Launch
from tgs.splatting import workspace

CAMERA = camera_of()


def rasterized(count, seed, size=0.08, camera=CAMERA):
    tensors = [each.requires_grad_() for each in random_gaussians(count, seed, size).values()]
    tensors.append(tensors[0].detach().repeat(1, 3).requires_grad_())
    heard = []
    image = tgs.rasterize(
        *tensors[:5], camera, features=tensors[5], listener=lambda *stats: heard.extend(stats)
    )
    return [image.color, image.features], tensors, heard


def as_gsplat(count, seed, size=0.08, camera=CAMERA):
    tensors = [each.requires_grad_() for each in random_gaussians(count, seed, size).values()]
    matrices = (torch.tensor(x).float()[None] for x in (camera.world_to_camera, camera.intrinsics))
    *images, _ = rasterization(*tensors, *matrices, camera.width, camera.height, sh_degree=3)
    return images, tensors, []


def finished(images, tensors, heard):
    gradients = torch.autograd.grad(sum(image.square().sum() for image in images), tensors)
    return [*(image.detach() for image in images), *gradients, *heard]


def forbid_new_buffers(monkeypatch):
    for kind in (Buffer, Launch):
        monkeypatch.setattr(kind, "__init__", lambda *_, kind=kind: pytest.fail(f"a new {kind}"))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("draw", [rasterized, as_gsplat])
def test_a_repeated_call_makes_no_buffer_and_binds_no_kernel(backend, monkeypatch, draw):
    workspace.drop_idle()
    first = finished(*draw(100, 0))
    forbid_new_buffers(monkeypatch)
    finished(*draw(80, 1, 0.05))
    assert_close(finished(*draw(100, 0)), first)


@pytest.mark.parametrize("draw", [rasterized, as_gsplat])
def test_results_are_those_of_new_buffers_and_stay_so(backend, draw):
    small = camera_of(40, 33)
    calls = [(100, 0), (90, 1), (100, 2, 0.6), (105, 3), (110, 4), (1, 2, 0.4), (99, 5, 0.1, small)]
    expected = []
    for call in calls:
        workspace.drop_idle()
        expected.append(finished(*draw(*call)))
    assert_close([finished(*draw(*call)) for call in calls], expected)
    waiting = [draw(*call) for call in calls]
    assert_close([finished(*each) for each in waiting], expected)


def test_a_retained_image_keeps_its_buffers(cpu):
    (image, _), tensors, _ = rasterized(100, 0)
    first = torch.autograd.grad(image.sum(), tensors[:5], retain_graph=True)
    finished(*rasterized(100, 1))
    assert_close(torch.autograd.grad(image.sum(), tensors[:5]), first)


def test_a_model_is_drawn_as_it_is_now_on_the_same_buffers(backend, monkeypatch):
    def step(model):
        image = model.render(model.cameras["cam00"], 4).color
        return finished([image], list(model.parameters()), [])

    def change(model):
        with torch.no_grad():
            model.groups[1]["centre"].add_(0.1)
            model.groups[0]["color"].add_(0.5)
        return model

    model, changed = puppet(), change(puppet())
    for each in (model, changed):
        each.parameters()
    before, expected = step(model), step(changed)
    forbid_new_buffers(monkeypatch)
    assert_close(step(change(model)), expected)
    assert not torch.allclose(before[0], expected[0], atol=0.01)


def test_drawing_a_model_again_does_not_spoil_an_image_that_waits(cpu):
    model = puppet()
    parameters, camera = list(model.parameters()), model.cameras["cam00"]
    waiting = model.render(camera, 4).color
    for _ in range(2):
        model.render(camera, 1)
    assert_close(*(finished([x], parameters, []) for x in (waiting, model.render(camera, 4).color)))


def test_the_pool_lets_a_model_go(cpu):
    model = puppet()
    model.render(model.cameras["cam00"], 4)
    memory = weakref.ref(model.groups[0].rows.untyped_storage())
    del model
    assert memory() is None


def test_the_pool_is_bounded(cpu, monkeypatch):
    def kept_after(sizes):
        workspace.drop_idle()
        before = bytes_in_use()
        for size in sizes:
            tgs.rasterize(**random_gaussians(9), camera=camera_of(size, 32))
        return bytes_in_use() - before

    one = kept_after([64])
    assert 10 * one < kept_after(range(33, 65)) < (workspace.MAX_IDLE + 1) * one
    monkeypatch.setattr(workspace, "MAX_IDLE_BYTES", 1)
    assert 0 < kept_after(range(33, 65)) < 1.5 * one


def test_inference_mode_leaves_nothing_that_training_cannot_use(cpu):
    workspace.drop_idle()
    with torch.inference_mode():
        tgs.rasterize(**random_gaussians(100), camera=CAMERA)
    assert finished(*rasterized(100, 0))[2].any()


def test_a_change_of_backend_ends_waiting_images_and_idle_buffers(cpu, monkeypatch):
    waiting, expected = rasterized(100, 0), finished(*rasterized(100, 0))
    monkeypatch.setattr(runtime, "generation", runtime.generation + 1)
    with pytest.raises(tgs.TgsError, match="changed the backend"):
        finished(*waiting)
    del waiting
    assert_close(finished(*rasterized(100, 0)), expected)
