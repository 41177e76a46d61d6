"""A user's motion model in torch gets all that a built-in one gets."""

import math
from dataclasses import replace

import pytest
import torch

import tgs
from tests.formats.samples import played
from tests.methods import checks
from tests.scenes import assert_same_gradient, assert_same_image, camera_of
from tests.training.steps import state_of, train
from tgs import export
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.methods import gaussians, torch_method
from tgs.methods.arc import HORIZON, ArcGaussians
from tgs.methods.registry import kind_of, register
from tgs.methods.static import StaticGaussians

RECIPE = resolve(TrainConfig, "arc", "")
PERIOD = RECIPE.arc.width_frames


class TorchArc(tgs.Method):
    """The default method, as kernels/slices/arc.py has it."""

    fields = {"velocity": 3, "bend": 3, "spin": 4, "growth": 3, "log_widths": 2, "radius": 1}
    rates = RECIPE.rates
    spatial = ("velocity", "bend")

    def initialize(self, g, velocities):
        return {
            "velocity": velocities * PERIOD,
            "log_scale": g["log_scale"] + math.log(RECIPE.arc.scale),
        }

    def forward(self, g, frame):
        offset = (frame - g["centre"]) / PERIOD
        d = offset * torch.rsqrt(1 + (offset / HORIZON) ** 2)
        width = torch.where(offset < 0, *g["log_widths"].split(1, 1)).exp()
        radius = torch.where(g["radius"] < 0, -g["radius"], g["radius"])  # abs has no slope at 0
        return tgs.Slice(
            g["position"] + d * (g["velocity"] + d * g["bend"]),
            g["quat"] + d * g["spin"],
            (g["log_scale"] + d * g["growth"]).exp(),
            g["opacity_logit"].sigmoid(),
            torch.exp(-(((offset.abs() - radius).relu() / width) ** 2)),
            (width + radius) * PERIOD,
        )

    def lifespan(self, g):
        reach = PERIOD * (g["radius"].abs() + 2.36 * g["log_widths"].exp())
        return g["centre"] - reach[:, :1], g["centre"] + reach[:, 1:]


class Wind(tgs.Method):
    """One shared velocity, and a buffer that must not train."""

    def __init__(self):
        super().__init__()
        self.velocity = torch.nn.Parameter(torch.full((3,), 0.002))
        self.register_buffer("start", torch.tensor(5.0))

    def forward(self, g, frame):
        means = g["position"] + (frame - self.start) * self.velocity
        return tgs.Slice(means, g["quat"], g["log_scale"].exp(), g["opacity_logit"].sigmoid()[:, 0])


class Gust(Wind):
    """Arguments, a parameter with two names, and a lifespan that depends on a shared buffer."""

    def __init__(self, gain=1.0, spare=1):
        super().__init__()
        self.gain, self.same, self.frames = gain, self.velocity, []
        self.register_buffer("spare", torch.zeros(spare))

    def forward(self, g, frame):
        self.frames.append(frame)
        return super().forward(g, self.gain * frame)

    def lifespan(self, g):
        return self.start, self.start


def giving(**changes):
    def forward(self, g, frame):
        found = Wind.forward(self, g, frame)
        return found._replace(**{k: change(getattr(found, k)) for k, change in changes.items()})

    return forward


def twins():
    """The same Gaussians for the kernel and for torch."""
    kernel = checks.random_group(ArcGaussians, 300)
    kernel["log_widths"].add_(1.0)
    fields = {name: kernel[name] for name in kernel.columns} | {"centre": kernel["centre"] * 30}
    return kernel, kind_of("TorchArc").of_fields(fields, 3, {"period": 1 / 30})


def test_images_snapshots_and_gradients_are_the_kernels(backend):
    camera, found = camera_of(), []
    weights = torch.randn(43, 61, 3, generator=torch.Generator().manual_seed(1))
    for group in twins():
        model = checks.model_of(checks.random_group(StaticGaussians, 20), group)
        drawn, (_, rows) = model.player().render(camera, 50.5).color, model.parameters()
        images = model.render(camera, 50.5), tgs.rasterize(*model.snapshot(50.5), camera)
        for image in images:
            assert_same_image(image.color, drawn)
            (gradient,) = torch.autograd.grad((image.color.cpu() * weights).sum(), rows)
            found.append((drawn, replace(group, rows=gradient)))
    for drawn, gradient in found[1:]:
        assert_same_image(drawn, found[0][0])
        for name in set(gradient.columns) - {"centre"}:
            assert_same_gradient(gradient[name], found[0][1][name], name, 3e-3)


@pytest.mark.parametrize("optimizer", ["fused", "torch"])
def test_its_steps_and_statistics_are_the_kernels(backend, optimizer):
    # A refused shrinking leaves a rounding error, of either sign, which Adam makes a whole step.
    scene = replace(RECIPE.scene, min_pixels=0.0)
    recipe, starts = replace(RECIPE, optimizer=optimizer, scene=scene), twins()
    kernel, ours = (train(state_of([group], recipe), [50, 53, 47])[0] for group in twins())
    for name in set(kernel.group.columns) - {"centre"}:
        changes = ours.group[name] - starts[1][name], kernel.group[name] - starts[0][name]
        assert_same_gradient(*changes, name, 0.02)
    for name in ("gradient", "weight", "steps"):
        assert_same_gradient(ours.stats[name], kernel.stats[name], name, 0.01)
    assert_same_gradient(ours.stats["width"] / PERIOD, kernel.stats["width"], tolerance=0.01)


def test_shared_parameters_train_and_are_saved(backend, tmp_path):
    method = Wind()
    group = checks.random_group(kind_of(register(method)))
    state = state_of([group], replace(RECIPE, rates={}))
    train(state, [50, 60])
    model = state.model
    weights = model.groups[0].weights
    assert (weights[:3] != 0.002).all() and weights[3] == 5 and (method.velocity == 0.002).all()
    model.save(tmp_path / "a")
    camera = camera_of()
    assert_same_image(
        tgs.load(tmp_path / "a").render(camera, 90).color, model.render(camera, 90).color, 1e-7
    )


def test_a_file_keeps_the_constructor_s_arguments(cpu, data, tmp_path):
    model = checks.model_of(checks.random_group(kind_of(register(Gust(3.0, spare=4)))))
    model.save(tmp_path / "a")
    register(Gust())
    assert torch.equal(tgs.load(tmp_path / "a").snapshot(9).means, model.snapshot(9).means)
    assert kind_of("Gust").arguments == {"gain": 1.0, "spare": 1}
    with pytest.raises(tgs.TgsError, match=r"was made with .*3\.0"):
        tgs.fit(data, init=tmp_path / "a", method=Gust(2.0, 4))
    with pytest.raises(tgs.TgsError, match="cannot hold the arguments of Gust"):
        register(Gust(torch.ones(())))


def test_a_class_that_has_changed_is_named(cpu, data, tmp_path):
    model = checks.model_of(checks.random_group(kind_of(register(type("Draft", (Wind,), {})()))))
    model.save(tmp_path / "a")
    edited = type("Draft", (Wind,), {"fields": {"sway": 2}, "rates": {"sway": 0}})
    with pytest.raises(tgs.TgsError, match="another version of Draft: its sway has size 0"):
        tgs.load(tmp_path / "a")
    with pytest.raises(tgs.TgsError, match="an earlier definition of Draft"):
        tgs.fit(data, init=model, method=edited())


def test_a_lifespan_has_the_trained_weights_and_whole_frames_stay_whole(cpu):
    method, camera = Gust(), camera_of()
    model = checks.model_of(checks.random_group(kind_of(register(method)), 5))
    for frame in range(130):
        model.groups[0].weights[3] = frame  # `start`
        (group,) = model.device_groups()
        group.set_view(model.view(camera, frame))
        assert len(group.live) == 5 and method.frames[-1] == frame


def test_a_file_names_its_method_but_loads_no_code(cpu, tmp_path, monkeypatch):
    checks.model_of(checks.random_group(kind_of("Wind"))).save(tmp_path / "a")
    monkeypatch.delitem(torch_method.DEFINED, "Wind")
    monkeypatch.delitem(gaussians.KINDS, "Wind")
    (tmp_path / "Wind.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tgs.TgsError, match=r"no method 'Wind'.*--plugin"):
        tgs.load(tmp_path / "a")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"fields": {"sway": 2}}, "has none for sway"),
        ({"rates": {"postion": 1.0}}, "postion, but no such field"),
        ({"fields": {"quat": 4}, "rates": {"quat": 1.0}}, "every Gaussian has already"),
        ({"initialize": lambda *_: {"sway": 1}}, "sets sway, which is not in its fields"),
        ({"spatial": "position"}, "must be a tuple"),
        ({"initialize": lambda *_: None}, "must return a dict"),
        ({"initialize": lambda _, g, v: {"quat": v}}, "cannot set quat"),
        ({"forward": giving(scales=lambda s: s.log())}, "negative scales"),
        ({"forward": giving(opacities=lambda o: o.logit())}, "opacities from 0 to 1"),
        ({"forward": giving(means=lambda m: m * 0 / 0)}, "NaN means"),
        ({"forward": lambda self, g, frame: g}, "must return a tgs.Slice"),
        ({"forward": lambda self, g, _: tgs.Slice(*[g["quat"]] * 4)}, r"means of \[N, 3\]"),
    ],
)
def test_a_mistake_is_named(cpu, members, message):
    with pytest.raises(tgs.TgsError, match=message):
        checks.random_group(kind_of(register(type("Faulty", (Wind,), members)()))).to_device()


@pytest.fixture(scope="module")
def data():
    return tgs.load_dataset("demo:cameras=5,frames=8,size=48x36")


def test_the_default_method_in_torch_scores_as_the_kernel_does(cpu, data):
    def fitted_psnr(model):
        """On the training images. The one held-out view varies by 1 dB from seed to seed."""
        player = model.player()
        errors = [
            player.render(each.cameras[i], i).color - torch.from_numpy(each.image(i)) / 255
            for each in data.train
            for i in range(len(each))
        ]
        return float(-10 * torch.stack(errors).square().mean().log10())

    kernel, ours = (tgs.fit(data, method=method, steps=400) for method in ("arc", TorchArc()))
    assert tgs.evaluate(ours, data)["psnr"] > 25
    assert fitted_psnr(ours) == pytest.approx(fitted_psnr(kernel), abs=0.5)
    assert ours.count == pytest.approx(kernel.count, rel=0.03)


def test_a_run_resumes_exactly_and_exports(cpu, data, tmp_path):
    def stop(progress):
        if progress.step >= 50:
            raise KeyboardInterrupt

    settings = {"steps": 120, "max_gaussians": 600, "schedule": {"checkpoint_seconds": 0}}
    whole, run = tgs.fit(data, method=Wind(), **settings), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        tgs.fit(data, method=Wind(), out=run, callbacks=[stop], **settings)
    resumed = tgs.fit(data, method=Wind(), out=run, resume=True, **settings)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))

    camera = whole.cameras["cam01"]
    for kind, name in {"compact": "a.tgs", "ply": "frames", "splatv": "a.splatv"}.items():
        flags = ["--model", run, "--format", kind, "--out", tmp_path / name, "--steps", 5]
        export.main(list(map(str, flags)))
    for path, frame in (("a.tgs", 3), ("frames/frame_000003.ply", 0)):
        image = tgs.load(tmp_path / path).render(camera, frame).color
        assert_same_image(image, whole.render(camera, 3).color, 0.02)
    assert played(tmp_path / "a.splatv", 0.5, camera, whole.background)[1].std() > 0.05
