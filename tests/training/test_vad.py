import pytest
import torch

import tgs
from examples import own_model
from tests.reference import rasterizer
from tests.scenes import camera_of, random_gaussians


def centre_gradients(g, fade, camera, weights):
    """[N] in half-images, from the reference."""
    g = {name: values.double() for name, values in g.items()}
    axes, opacities = rasterizer.axes_of(g["quats"], g["scales"]), g["opacities"] * fade
    drawing = rasterizer.draw(g["means"].requires_grad_(), axes, opacities, g["colors"], camera)
    (d_offsets,) = torch.autograd.grad((drawing.color * weights).sum(), drawing.offsets)
    return (d_offsets.sum((1, 2)) * torch.tensor([camera.width, camera.height]) / 2).norm(dim=1)


def test_scores_are_gradients_weighted_by_visibility(backend):
    g, camera, generator = random_gaussians(40), camera_of(), torch.Generator().manual_seed(0)
    g["means"] *= 0.3  # all in view
    g["opacities"].clamp_(min=0.2)
    fades = torch.rand(3, 40, generator=generator) ** 2
    fades[:, 0] = 0.04
    vad, gradients = tgs.VAD(40), []
    for fade in fades:
        weights = torch.randn(43, 61, 3, generator=generator)
        faded = g | {"opacities": (g["opacities"] * fade).requires_grad_()}
        image = tgs.rasterize(**faded, camera=camera, listener=vad.watch(fade))
        (image.color.cpu() * weights).sum().backward()
        gradients.append(centre_gradients(g, fade, camera, weights))
    counted = torch.where(fades > 0.05, fades, 0)
    expected = ((counted * torch.stack(gradients)).sum(0) / counted.sum(0)).nan_to_num()
    assert vad.scores()[0] == 0 < vad.scores().median()
    assert torch.allclose(vad.scores().double(), expected, rtol=1e-2, atol=1e-3)


def test_a_stale_count_is_refused(cpu):
    with pytest.raises(tgs.TgsError, match=r"must be \[3\]"):
        tgs.VAD(3).watch(torch.ones(4))
    g = random_gaussians(4)
    g["means"].requires_grad_()
    image = tgs.rasterize(**g, camera=camera_of(), listener=tgs.VAD(3).watch(torch.ones(3)))
    with pytest.raises(tgs.TgsError, match="for 3 Gaussians, not 4"):
        image.color.sum().backward()


def test_the_example_gains_from_densifying(cpu):
    (few, plain), (many, densified) = (own_model.train(3, densify) for densify in (False, True))
    assert few == 40 < many
    assert densified > plain + 1
