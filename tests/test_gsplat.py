"""gsplat's torch code is the reference for projection and harmonics. Its compositing needs CUDA."""

import inspect

import gsplat
import pytest
import torch
from gsplat.cuda import _torch_impl as theirs

import tgs
from tests.reference import rasterizer
from tests.scenes import assert_same_gradient, assert_same_image, camera_of, random_gaussians
from tgs.gsplat import rasterization

WIDTH, HEIGHT = 37, 26
CAMERA = camera_of(WIDTH, HEIGHT)


def scene(count=40, cameras=2, colors=(3,), batch=(), seed=0):
    """Arguments by name. Each camera and each of the batch differs."""
    generator, copies = torch.Generator().manual_seed(seed), torch.Size(batch).numel()
    gaussians = random_gaussians(copies * count, seed, size=0.15)
    inputs = {name: value.unflatten(0, (*batch, count)) for name, value in gaussians.items()}
    inputs["colors"] = 0.5 * torch.randn(*batch, count, *colors, generator=generator)
    for name, matrix in {"viewmats": CAMERA.world_to_camera, "Ks": CAMERA.intrinsics}.items():
        inputs[name] = torch.tensor(matrix).float().repeat(*batch, cameras, 1, 1)
    inputs["viewmats"][..., :3, 3] += 0.3 * torch.randn(*batch, cameras, 3, generator=generator)
    inputs["Ks"][..., 0, 0] += 5 * torch.rand(*batch, cameras, generator=generator)
    return inputs | {"width": WIDTH, "height": HEIGHT}


def reference(g, render_mode="RGB", rasterize_mode="classic", sh_degree=None, **planes):
    """Images, alphas, and [..., C, N, ...] intermediate values, in float64."""
    covars = g.get("covars")
    if covars is None:
        covars = theirs._quat_scale_to_covar_preci(g["quats"], g["scales"], True, False)[0]
    _, means2d, depths, conics, compensations = theirs._fully_fused_projection(
        g["means"], covars, g["viewmats"], g["Ks"], WIDTH, HEIGHT, calc_compensations=True, **planes
    )
    opacities = g["opacities"][..., None, :].expand_as(depths)
    if rasterize_mode == "antialiased":
        opacities = opacities * compensations
    colors, last = g["colors"], 1 if sh_degree is None else 2
    if colors.ndim < depths.ndim + last:
        colors = colors.unsqueeze(-2 - last).expand(*depths.shape, *colors.shape[-last:])
    if sh_degree is not None:
        rays = g["means"][..., None, :, :] - g["viewmats"].inverse()[..., None, :3, 3]
        colors = (theirs._spherical_harmonics(sh_degree, rays, colors) + 0.5).clamp(min=0)

    offsets = rasterizer.pixel_centres(CAMERA) - means2d[..., None, None, :]
    (dx, dy), (a, b, c) = offsets.unbind(-1), conics[..., None, None, :].unbind(-1)
    alphas = opacities[..., None, None] * torch.exp(-(a * dx**2 + c * dy**2) / 2 - b * dx * dy)
    is_kept = (depths >= planes.get("near_plane", 0.01)) & (depths <= planes.get("far_plane", 1e10))
    alphas = alphas.clamp(max=0.999) * (alphas >= 1 / 255) * is_kept[..., None, None]
    order = depths.argsort(-1)[..., None, None]
    ordered = alphas.take_along_dim(order, -3)
    after = (1 - ordered).cumprod(-3)
    weights = (ordered * after / (1 - ordered) * (after > 1e-4)).take_along_dim(
        order.argsort(-3), -3
    )

    alpha = weights.sum(-3)[..., None]
    color = torch.einsum("...nhw,...nd->...hwd", weights, colors)
    if "backgrounds" in g:
        color = color + (1 - alpha) * g["backgrounds"][..., None, None, :]
    depth = torch.einsum("...nhw,...n->...hw", weights, depths)[..., None]
    parts = {"RGB": color, "D": depth, "ED": depth / alpha.clamp(min=1e-10)}
    info = {"means2d": means2d, "depths": depths, "conics": conics, "opacities": opacities}
    image = torch.cat([parts[name] for name in render_mode.split("+")], -1)
    return image, alpha, info | {"offsets": offsets, "alphas": alphas}


def check(inputs, **options):
    """Only torch's projection gives gradients by the cameras. Without them, it may be a kernel."""
    for constants in ((), ("viewmats", "Ks")):
        check_with(inputs, constants, **options)


def check_with(inputs, constants, packed=True, absgrad=False, **options):
    names = [name for name, value in inputs.items() if torch.is_tensor(value)]
    ours = inputs | {x: inputs[x].clone().requires_grad_(x not in constants) for x in names}
    exact = {x: inputs[x].double().requires_grad_(x not in constants) for x in names}
    *images, info = rasterization(**ours, packed=packed, absgrad=absgrad, **options)
    *truths, expected = reference(exact, **options)
    assert truths[1].mean() > 0.1
    for each in (info["means2d"], expected["means2d"], expected["offsets"]):
        each.retain_grad()
    noise = [torch.randn(x.shape, generator=torch.Generator().manual_seed(1)) for x in truths]
    for results in (images, truths):
        sum((x * weights).sum() for x, weights in zip(results, noise, strict=True)).backward()
    for image, truth in zip(images, truths, strict=True):
        assert_same_image(image, truth)
    for name in names:
        if exact[name].grad is not None:
            got, wanted = ours[name].grad, exact[name].grad
            if name == "covars":  # gsplat's kernel reads only the upper triangle
                got, wanted = got + got.mT, wanted + wanted.mT
            if name == "Ks":  # gsplat's torch code also multiplies by the entries that are 0
                got, wanted = (x[..., [0, 1, 0, 1], [0, 1, 2, 2]] for x in (got, wanted))
            assert_same_gradient(got, wanted, name, 2e-3)

    is_seen = (info["radii"] > 0).all(-1)
    if packed:
        assert is_seen.all()
        is_seen = torch.zeros_like(expected["depths"], dtype=torch.bool)
        flat = is_seen.view(-1, *is_seen.shape[-2:])
        flat[info["batch_ids"], info["camera_ids"], info["gaussian_ids"]] = True
    assert not expected["alphas"][~is_seen].any()
    pairs = {name: (info[name], expected[name]) for name in expected.keys() & info.keys()}
    pairs["grad"] = info["means2d"].grad, expected["means2d"].grad
    if absgrad:
        pairs["absgrad"] = info["means2d"].absgrad, expected["offsets"].grad.abs().sum((-3, -2))
    for name, (got, wanted) in pairs.items():
        assert_same_gradient(got if packed else got[is_seen], wanted[is_seen].detach(), name)


def test_the_signature_is_gsplat_s():
    ours, expected = (
        {name: each.default for name, each in inspect.signature(function).parameters.items()}
        for function in (rasterization, gsplat.rasterization)
    )
    assert list(ours.items()) == list((expected | {"rolling_shutter": None}).items())


@pytest.mark.parametrize("packed", [True, False])
def test_batches_with_harmonics_backgrounds_and_absgrad(backend, packed):
    inputs = scene(colors=(16, 3), batch=(2, 1)) | {"backgrounds": torch.rand(2, 1, 2, 3)}
    check(inputs, packed=packed, absgrad=True, sh_degree=3)


def test_many_channels_for_each_camera(backend):
    inputs = scene() | {"colors": torch.rand(2, 40, 9), "backgrounds": torch.rand(2, 9)}
    check(inputs, render_mode="RGB+ED", rasterize_mode="antialiased", eps2d=0.2)


@pytest.mark.parametrize("render_mode", ["D", "ED", "RGB+D"])
def test_render_modes(cpu, render_mode):
    inputs = scene(colors=(2,)) | {"backgrounds": torch.rand(2, 2)}
    check(
        inputs, packed=False, absgrad=True, render_mode=render_mode, near_plane=2.4, far_plane=3.5
    )


@pytest.mark.parametrize("degree", [0, 1, 4])
def test_harmonics_for_each_camera(cpu, degree):
    check(scene() | {"colors": torch.rand(2, 40, 25, 3) - 0.5}, sh_degree=degree)


def test_covariances_in_place_of_quats_and_scales(cpu):
    inputs = scene()
    axes = rasterizer.axes_of(inputs["quats"], inputs["scales"])
    check(inputs | {"quats": None, "scales": None, "covars": axes @ axes.mT})


def test_radii_are_gsplat_s_and_can_be_clipped(cpu):
    g = scene(300) | {"opacities": torch.ones(300)}
    covars = theirs._quat_scale_to_covar_preci(g["quats"], g["scales"], True, False)[0]
    expected = theirs._fully_fused_projection(
        g["means"], covars, g["viewmats"], g["Ks"], WIDTH, HEIGHT
    )[0]
    radii = rasterization(**g, packed=False)[2]["radii"]
    # gsplat's kernel reaches 3.329 standard deviations at full opacity, and its torch code 3.33.
    assert radii.dtype == expected.dtype and (radii != expected).float().mean() < 0.01
    clipped = rasterization(**g, packed=False, radius_clip=8)[2]["radii"]
    assert torch.equal(clipped, radii * (radii > 8).any(-1, keepdim=True))
    assert 0 < clipped.count_nonzero() < radii.count_nonzero()


def test_it_draws_what_tgs_rasterize_draws(cpu):
    gaussians = random_gaussians(60)
    gaussians["scales"][0], gaussians["opacities"][0] = torch.tensor([30, 1e-4, 1e-4]), 0.5
    viewmats, intrinsics = (
        torch.tensor(x).float()[None] for x in (CAMERA.world_to_camera, CAMERA.intrinsics)
    )
    image = rasterization(*gaussians.values(), viewmats, intrinsics, WIDTH, HEIGHT, sh_degree=3)[0]
    assert_same_image(image[0], tgs.rasterize(**gaussians, camera=CAMERA).color, 1e-5)


def test_the_usual_call_projects_in_a_kernel(cpu, monkeypatch):
    inputs = scene(colors=(16, 3)) | {"sh_degree": 2, "packed": False}
    inputs["scales"][0], inputs["scales"][1, :2], inputs["opacities"][2] = 0, 0, 7
    doubled = inputs | {"means": inputs["means"].double()}
    *expected, expected_info = rasterization(**doubled)
    monkeypatch.delattr("tgs.gsplat._Lens.project")
    *images, info = rasterization(**inputs)
    torch.testing.assert_close(images, expected, check_dtype=False, rtol=0, atol=1e-4)
    assert torch.equal(info["radii"], expected_info["radii"])


def test_a_negative_focal_length_is_no_error(cpu):
    inputs = scene()
    inputs["Ks"][0, 0, 0] *= -1
    assert rasterization(**inputs)[1][0].any()


def test_sparse_gradients(cpu):
    inputs = scene(colors=(4, 3))
    tensors = [inputs[name].requires_grad_() for name in ("means", "quats", "scales")]
    sparse, dense = (
        torch.autograd.grad(rasterization(**inputs, sh_degree=1, sparse_grad=x)[0].sum(), tensors)
        for x in (True, False)
    )
    assert all(each.is_sparse for each in sparse)
    torch.testing.assert_close([each.to_dense() for each in sparse], list(dense), rtol=0, atol=1e-3)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("count", [0, 4])
@pytest.mark.parametrize("last", ["viewmats", "quats"])
def test_what_cannot_be_seen_gets_a_gradient_of_zero(cpu, count, packed, last):
    inputs = scene(count) | {"backgrounds": torch.ones(2, 3)}
    if count:
        inputs["means"][0], inputs["scales"][1], inputs["opacities"][2] = -9, torch.inf, 0
        inputs["means"][3] = torch.nan
    tensors = [inputs[name].requires_grad_() for name in ("means", "scales", "colors", last)]
    image, alpha, info = rasterization(**inputs, packed=packed, absgrad=True)
    assert image.shape == (2, HEIGHT, WIDTH, 3) and (image == 1).all() and not alpha.any()
    gradients = torch.autograd.grad(image.sum(), [*tensors, info["means2d"]])
    assert not any(each.any() for each in (*gradients, info["means2d"].absgrad, info["radii"]))


@pytest.mark.parametrize(
    "fault",
    [
        {"camera_model": "fisheye"},
        {"distributed": True},
        {"with_ut": True},
        {"with_eval3d": True},
        {"radial_coeffs": torch.zeros(2, 6)},
        {"rolling_shutter": gsplat.RollingShutterType.ROLLING_TOP_TO_BOTTOM},
        {"render_mode": "RGBD"},
        {"rasterize_mode": "mip"},
        {"sh_degree": 5},
        {"colors": torch.zeros(40, 3), "sh_degree": 0},
        {"colors": torch.zeros(40, 4, 3), "sh_degree": 2},
        {"colors": torch.zeros(40, 16, 3)},
        {"absgrad": True, "colors": torch.zeros(40, 8)},
        {"sparse_grad": True, "packed": False},
        {"opacities": torch.zeros(40, 1)},
        {"viewmats": torch.eye(4)},
        {"Ks": torch.full((2, 3, 3), torch.nan)},
        {"backgrounds": torch.zeros(2, 4)},
        {"quats": None},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_what_it_cannot_do_is_named(fault):
    with pytest.raises(tgs.TgsError, match=next(iter(fault))):
        rasterization(**scene() | fault)


@pytest.mark.parametrize(("packed", "absgrad"), [(True, False), (False, True)])
def test_a_loop_written_for_gsplat_densifies_and_learns(cpu, packed, absgrad):
    torch.manual_seed(0)
    truth = scene(60, cameras=4)
    truth["colors"] = torch.rand(60, 3)
    targets = rasterization(**truth, rolling_shutter=gsplat.RollingShutterType.GLOBAL)[0]
    start = {
        "means": (0.6 * torch.randn(12, 3), 2e-2),
        "quats": (torch.randn(12, 4), 2e-2),
        "scales": (torch.full((12, 3), -1.5), 3e-2),
        "opacities": (torch.zeros(12), 5e-2),
        "sh": (torch.zeros(12, 4, 3), 5e-2),
    }
    params = torch.nn.ParameterDict({name: values for name, (values, _) in start.items()})
    optimizers = {name: torch.optim.Adam([params[name]], rate) for name, (_, rate) in start.items()}
    strategy = gsplat.DefaultStrategy(
        refine_start_iter=5, refine_every=10, refine_stop_iter=35, absgrad=absgrad
    )
    strategy.check_sanity(params, optimizers)
    state, losses = strategy.initialize_state(), []
    for step in range(70):
        cameras = [step % 2, 2 + step % 2]
        renders, _, info = rasterization(
            params["means"],
            params["quats"],
            params["scales"].exp(),
            params["opacities"].sigmoid(),
            params["sh"],
            truth["viewmats"][cameras],
            truth["Ks"][cameras],
            WIDTH,
            HEIGHT,
            sh_degree=min(step // 20, 1),
            packed=packed,
            absgrad=absgrad,
        )
        strategy.step_pre_backward(params, optimizers, state, step, info)
        loss = (renders - targets[cameras]).square().mean()
        loss.backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(params, optimizers, state, step, info, packed=packed)
        losses.append(loss.item())
    assert len(params["means"]) > 4 * 12
    assert losses[-1] < losses[1] / 10
