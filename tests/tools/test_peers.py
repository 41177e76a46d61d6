"""The gsplat peer, with tgs's rasterizer in place of gsplat's, whose kernels need CUDA."""

import pytest
import torch
from gsplat.optimizers import selective_adam

from tests.reference.loss import image_loss
from tests.scenes import assert_same_gradient, assert_same_image
from tgs.benchmark.options import Workload
from tgs.benchmark.workloads import make_model
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.gsplat import rasterization
from tools.peers import gsplat_tad
from tools.peers.torch_loss import TorchLoss, blur_by_convolution, blur_by_slices

PIXELS = torch.randint(256, (24, 32, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize("blur", [blur_by_convolution, blur_by_slices])
def test_the_torch_loss_is_the_reference_s(blur):
    render = PIXELS.flip(0) / 255
    assert TorchLoss(PIXELS, blur)(render) == pytest.approx(image_loss(render, PIXELS / 255))


def test_the_peer_draws_the_model_and_gives_adam_its_gradient(cpu, monkeypatch):
    stepped = {}

    def adam(field, gradient, _mean, _square, is_visible, *_):
        stepped[id(field)] = gradient.flatten(1) * is_visible[:, None]

    monkeypatch.setattr(selective_adam, "adam", adam)
    monkeypatch.setattr(gsplat_tad, "rasterization", rasterization)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    workload = Workload(32, 24, 200, 1.5, live_fraction=1 / 3, static=50)
    model = make_model(workload, resolve(TrainConfig, "tad", ""))
    camera, loss = model.cameras["camera"], TorchLoss(PIXELS)
    peer = gsplat_tad.GsplatTad(model, camera)
    for frame in (30, 100):  # the first leaves gradients in rows that are dead in the second
        peer.step(frame / model.fps, loss)

    model.parameters()
    image = model.render(camera, 100).color
    loss(image).backward()
    assert_same_image(peer.render(100 / model.fps), image)
    for group, fields in zip(model.groups, (peer.static, peer.moving), strict=True):
        for name in fields.keys() - {"colors", "centre"}:
            expected = group.rows.grad[:, group.columns[name]]
            assert_same_gradient(stepped[id(fields[name])], expected, name)
