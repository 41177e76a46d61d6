import pytest
import torch

from tests.reference.loss import image_loss
from tests.scenes import assert_same_gradient, camera_of
from tgs.backend.buffer import late_argument
from tgs.kernels.core.view import SKIPPED, STEPS
from tgs.kernels.raster.splat import Channels
from tgs.kernels.raster.tiles import LENGTH
from tgs.splatting.loss import ImageLoss
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.view import View

BACKGROUND = (0.9, 0.4, 0.1)


def setup(width, height, alpha="none", shrink=1):
    """A loss, a canvas that holds a random render, that render, and a target that resembles it."""
    torch.manual_seed(0)
    pipeline = Pipeline([], Channels(error=True))
    pipeline.project(View(camera_of(), background=BACKGROUND))
    canvas = pipeline.canvas(width, height)
    planes = torch.rand(canvas.image.shape)
    canvas.image.write(planes)
    render = planes[:3, :height, :width].permute(1, 2, 0).double().requires_grad_()
    target = torch.rand(height * shrink, width * shrink, 3 if alpha == "none" else 4)
    target[::shrink, ::shrink, :3] = 0.5 * (target[::shrink, ::shrink, :3] + render.detach())
    return pipeline, ImageLoss(pipeline, 2, alpha=alpha), canvas, render, (255 * target).byte()


def gradient_of(canvas):
    return canvas.gradient.read()[:, : canvas.height, : canvas.width].permute(1, 2, 0).cpu()


@pytest.mark.parametrize(
    ("size", "alpha", "shrink"),
    [((70, 45), "none", 1), ((1, 1), "none", 1), ((64, 32), "matte", 1), ((21, 35), "ignore", 2)],
)
def test_matches_the_reference(backend, size, alpha, shrink):
    _, loss, canvas, render, target = setup(*size, alpha, shrink)
    loss(canvas, late_argument(target), shrink=shrink)

    pixels = target.double() / 255
    opacity = pixels[..., 3:] if alpha != "none" else torch.ones_like(pixels[..., :1])
    color, opacity = (
        torch.nn.functional.avg_pool2d(each.permute(2, 0, 1), shrink).permute(1, 2, 0)
        for each in (pixels[..., :3] * opacity, opacity)
    )
    if alpha == "ignore":
        expected = image_loss(render, color / opacity, opacity)
        error = (render * opacity - color).abs().mean(-1)
    else:
        truth = color + (1 - opacity) * torch.tensor(BACKGROUND)
        expected, error = image_loss(render, truth), (render - truth).abs().mean(-1)
    expected.backward()
    assert loss.take_total() == pytest.approx(expected.item(), rel=1e-4)
    assert_same_gradient(gradient_of(canvas)[..., :3], render.grad)
    assert_same_gradient(gradient_of(canvas)[..., -1], error.detach())


def test_tiles_with_empty_lists_can_be_left_out(backend):
    pipeline, loss, canvas, render, target = setup(150, 99)
    loss.exposure_rate = 0.1
    loss(canvas, late_argument(target))  # leaves its work in the tiles that are then left out
    loss.take_total()
    exposure = loss.exposure.read().cpu().clone()

    drawn = torch.tensor([[1, 0, 0, 0, 1], [0, 1, 1, 0, 0], [0, 0, 1, 0, 1], [1, 0, 0, 0, 1]])
    tiles, weight = canvas.tiles.read(), drawn.kron(torch.ones(32, 32))
    tiles[:, LENGTH] = 3 * drawn.flatten()
    canvas.tiles.write(tiles)
    canvas.image.write(canvas.image.read().cpu().where(weight > 0, torch.nan))
    loss(canvas, late_argument(target), drawn_only=True)

    weight = weight[:99, :150, None]
    corrected = render * (1 + exposure[0, :, 0]) + exposure[0, :, 1]
    expected = image_loss(corrected, target.double() / 255, weight)
    expected.backward()
    assert loss.take_total() == pytest.approx(expected.item(), rel=1e-4)
    assert_same_gradient(gradient_of(canvas)[..., :3] * weight, render.grad)
    assert torch.equal(loss.exposure.read().cpu(), exposure)
    assert pipeline.read_counters()[STEPS] == 2
    compared = loss.comparison(canvas, 0).render.permute(1, 2, 0).cpu()
    assert_same_gradient(compared, corrected.detach() * weight)


def test_colour_correction_finds_one_cameras_gain_and_offset(backend):
    pipeline, loss, canvas, render, _ = setup(24, 20)
    gain, offset = torch.tensor([-0.2, -0.1, -0.15]), torch.tensor([0.1, 0.0, 0.05])
    target = late_argument((255 * (render.detach() * (1 + gain) + offset)).round().byte())
    for step in range(200):
        loss.exposure_rate = 0.02 * 0.98**step
        loss(canvas, target, camera=1)
    learned = loss.exposure.read().cpu()
    assert torch.allclose(learned[1, :, :2], torch.stack([gain, offset], 1), atol=0.01)
    assert not learned[0].any()
    assert pipeline.read_counters()[STEPS] == 200


def test_a_loss_that_is_not_finite_is_counted_and_left_out(backend):
    pipeline, loss, canvas, _, target = setup(24, 20)
    canvas.image.write(torch.full(canvas.image.shape, float("nan")))
    loss(canvas, late_argument(target))
    assert pipeline.read_counters()[SKIPPED] == 1
    assert loss.take_total() == 0
    assert loss.exposure.read().isfinite().all()
