import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tgs
from tests.reference import rasterizer
from tests.scenes import assert_same_gradient, assert_same_image, camera_of, random_gaussians

BACKGROUND = (0.2, 0.5, 0.9)


def probe(image, planes):
    """A loss that weighs every pixel of every plane differently."""
    generator = torch.Generator().manual_seed(1)
    images = [getattr(image, name).cpu() for name in planes]
    return sum((each * torch.randn(each.shape, generator=generator)).sum() for each in images)


def check(gaussians, camera, antialias=False, **extras):
    planes = ["color", "alpha", *extras]
    ours = {name: value.clone().requires_grad_() for name, value in gaussians.items()}
    exact = {name: value.double().requires_grad_() for name, value in gaussians.items()}
    image = tgs.rasterize(
        **ours, camera=camera, background=BACKGROUND, antialias=antialias, **extras
    )
    axes = rasterizer.axes_of(exact["quats"], exact["scales"])
    truth = rasterizer.draw(
        exact["means"],
        axes,
        exact["opacities"],
        exact["colors"],
        camera,
        BACKGROUND,
        antialias=antialias,
    )
    for name in planes:
        assert_same_image(getattr(image, name), getattr(truth, name))
    probe(image, planes).backward()
    probe(truth, planes).backward()
    for name in gaussians:
        assert_same_gradient(ours[name].grad, exact[name].grad, name)
    return truth


@pytest.mark.parametrize("size", [(61, 43), (1, 1), (33, 7), (64, 96)])
def test_matches_the_reference(backend, size):
    assert check(random_gaussians(200), camera_of(*size)).alpha.mean() > 0.2


@pytest.mark.parametrize("size", [0.01, 0.08])
def test_antialiasing_matches_the_reference(backend, size):
    gaussians = random_gaussians(300, size=size)
    gaussians["scales"][:2] = torch.tensor([[1e12, 1e12, 1e12], [3, 5e-3, 5e-3]])
    gaussians["opacities"][:2] = 0.3
    filtered = check(gaussians, camera_of(), antialias=True)
    plain = tgs.rasterize(**gaussians, camera=camera_of())
    assert plain.alpha.mean() > filtered.alpha.mean() + 0.01


def test_antialiasing_leaves_out_a_gaussian_with_no_area(backend):
    gaussians = random_gaussians(3, seed=2, size=0.4)
    gaussians["scales"][0], gaussians["scales"][1, :2] = 0, 0
    scales = gaussians["scales"].requires_grad_()
    tgs.rasterize(**gaussians, camera=camera_of(), antialias=True).color.sum().backward()
    assert not scales.grad[:2].any() and scales.grad[2].abs().min() > 0


@pytest.mark.parametrize("name", ["background", "near"])
def test_a_setting_that_asks_for_a_gradient_is_refused(cpu, name):
    value = torch.full((3,) if name == "background" else (), 0.5, requires_grad=True)
    arguments = random_gaussians(5) | {"camera": camera_of(), name: value}
    with pytest.raises(tgs.TgsError, match=f"not differentiable by {name}"):
        tgs.rasterize(**arguments)
    with torch.no_grad():
        assert tgs.rasterize(**arguments).alpha.any()


def test_depth_and_normals(backend):
    check(random_gaussians(200, harmonics=0), camera_of(), depth=True, normals=True)


def test_one_gaussian(backend):
    assert check(random_gaussians(1, seed=2, size=0.4), camera_of()).alpha.max() > 0.05


def test_no_gaussians(backend):
    image = tgs.rasterize(**random_gaussians(0), camera=camera_of(), background=BACKGROUND)
    assert image.alpha.shape == (43, 61)
    assert not image.alpha.any()
    assert torch.allclose(image.color.cpu(), torch.tensor(BACKGROUND))
    image.color.sum().backward()


def test_opaque_gaussians_stop_pixels(backend):
    gaussians = random_gaussians(300, size=0.5)
    gaussians["opacities"][::2] = 1.0
    assert check(gaussians, camera_of()).alpha.min() > 0.9


def test_huge_thin_and_near_gaussians(backend):
    gaussians = random_gaussians(60)
    gaussians["scales"][:3] = torch.tensor([[1e3, 2e3, 1e3], [1e12, 1e12, 1e12], [30, 1e-4, 1e-4]])
    gaussians["opacities"][:5] = 0.3
    gaussians["means"][3:5] = torch.tensor(camera_of().position) + torch.tensor(
        [[0, 0, 0.05], [0, 0, -1]]
    )
    check(gaussians, camera_of())


def test_thousands_in_one_tile(backend):
    gaussians = random_gaussians(5000, size=0.1)
    gaussians["opacities"] = 0.005 + 0.03 * gaussians["opacities"]
    check(gaussians, camera_of(20, 14))


def test_a_cluster_whose_list_is_cut_into_segments(backend):
    """Some of its pixels stop in one segment, and some in another or in none."""
    gaussians = random_gaussians(1200, size=0.03, harmonics=0)
    gaussians["means"][100:, :2] *= 0.12
    gaussians["opacities"] *= 0.5
    alpha = check(gaussians, camera_of(130, 100), depth=True, normals=True).alpha
    assert 50 < (alpha > 0.9998).sum() < 1000


def test_equal_depths_blend_in_order(backend):
    gaussians = random_gaussians(700, size=0.2)
    gaussians["means"][:] = 0.0
    gaussians["opacities"] = 0.01 + 0.05 * gaussians["opacities"]
    check(gaussians, camera_of(20, 14))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), float("-inf")])
def test_gaussians_that_are_not_finite_are_left_out(backend, value):
    gaussians = random_gaussians(80, size=0.2)
    for row, tensor in enumerate(gaussians.values()):
        tensor[row : row + 1].view(-1)[-1] = value
        tensor.requires_grad_()
    image = tgs.rasterize(**gaussians, camera=camera_of())
    rest = tgs.rasterize(**{name: t[5:] for name, t in gaussians.items()}, camera=camera_of())
    assert torch.equal(image.color, rest.color)
    image.color.sum().backward()
    for tensor in gaussians.values():
        assert tensor.grad.isfinite().all()
        assert not tensor.grad[:5].any()
        assert tensor.grad[5:].any()


def test_two_images_wait_for_one_backward_pass(backend):
    gaussians, cameras = random_gaussians(50), [camera_of(), camera_of(40, 50)]
    means = gaussians["means"].requires_grad_()
    together = sum(tgs.rasterize(**gaussians, camera=camera).color.sum() for camera in cameras)
    apart = [
        torch.autograd.grad(tgs.rasterize(**gaussians, camera=camera).color.sum(), means)[0]
        for camera in cameras
    ]
    assert_same_gradient(torch.autograd.grad(together, means)[0], sum(apart))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 70), st.floats(0.01, 1.0))
def test_the_order_of_the_gaussians_does_not_matter(backend, seed, width, height, size):
    gaussians, camera = random_gaussians(120, seed, size), camera_of(width, height)
    image = tgs.rasterize(**gaussians, camera=camera)
    flipped = tgs.rasterize(**{name: t.flip(0) for name, t in gaussians.items()}, camera=camera)
    assert_same_image(image.color, flipped.color, 1e-6)
    assert 0 <= image.alpha.min() <= image.alpha.max() <= 1


@pytest.mark.parametrize("name", ["quats", "scales", "opacities", "colors", "features"])
def test_a_wrong_shape_is_named(cpu, name):
    gaussians = random_gaussians(5)
    gaussians[name] = torch.zeros(5, 2, 2)
    with pytest.raises(tgs.TgsError, match=name):
        tgs.rasterize(**gaussians, camera=camera_of())
