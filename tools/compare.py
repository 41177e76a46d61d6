"""tgs beside its peers, on the same models in one run: `python -m tools.compare`.

On CUDA the peer is TAD written with torch and gsplat (the `gsplat` extra). On the CPU it is a plain
Taichi baseline. Each pair must first draw the same image.
"""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from typing import cast

import torch

import tgs
from tgs import cli
from tgs.benchmark import measure
from tgs.benchmark.measure import FixedTraining, milliseconds
from tgs.benchmark.options import WORKLOADS
from tgs.benchmark.workloads import make_model
from tgs.config.presets import resolve
from tgs.config.schema import Recipe, TrainConfig
from tgs.errors import TgsError
from tgs.kernels.raster.splat import MOMENTS
from tgs.splatting.snapshot import Snapshot
from tgs.splatting.startup import device_name
from tools.peers.torch_loss import TorchLoss, blur_by_convolution, blur_by_slices

Row = tuple[str, float, float]  # what was measured, for tgs and for the peer


@dataclass(frozen=True)
class Options:
    """Time tgs and its peers side by side."""

    workloads: tuple[str, ...] = ()
    """Default: n3dv, uneven, all-live and 4k on CUDA, and cpu on the CPU."""
    repeats: int = 0
    """Frames or steps for each figure. Default: 100 on CUDA, and 5 on the CPU."""


def require_same(ours: torch.Tensor, theirs: torch.Tensor, what: str) -> None:
    error = float((ours - theirs).abs().mean() / theirs.abs().mean())
    print(f"  {what} differ by {error:.1e} of their mean")
    if not error < 1e-3:
        raise TgsError(f"the two {what} differ, so the timings would not be of the same work")


def mean_ms(work: Callable[[int], object], repeats: int) -> float:
    def run(count: int) -> None:
        for index in range(count):
            work(index)

    run(min(repeats, 5))
    return milliseconds(lambda: run(repeats)) / repeats


def against_gsplat(name: str, recipe: Recipe, repeats: int) -> list[Row]:
    from tools.peers.gsplat_tad import GsplatTad

    torch.compiler.reset()  # or the workloads together pass its limit of variants
    model = make_model(WORKLOADS[name], recipe)
    views = measure.sequence(model, repeats)
    ours = measure.time_rendering(model, repeats) | measure.time_training(model, recipe, repeats)
    camera = views[0].camera
    rasterize_row = _rasterize_alone(model, repeats)
    image, peer = model.render(camera, 100).color.cpu(), GsplatTad(model, camera)
    del model
    gc.collect()

    def render_and_wait(index: int) -> None:
        peer.render(views[index].time)
        torch.cuda.synchronize()

    with torch.no_grad():
        require_same(image, peer.render(100 / 30).cpu(), "images")
        frame = mean_ms(render_and_wait, repeats)
    loss = _fastest_loss(image.cuda(), repeats)
    torch.cuda.reset_peak_memory_stats()
    step = mean_ms(lambda i: peer.step(views[i].time, loss), repeats)
    peak = torch.cuda.max_memory_allocated()
    own = _gsplat_kernel_ms(lambda: peer.step(views[repeats // 2].time, loss))
    return [
        ("frame, ms", 1e3 / ours["fps"], frame),
        ("step, ms", ours["step_ms"], step),
        ("step, against gsplat's own kernels alone, ms", ours["step_ms"], own),
        ("peak memory of a step, MB", ours["peak_bytes"] / 1e6, peak / 1e6),
        rasterize_row,
    ]


def _fastest_loss(image: torch.Tensor, repeats: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Of the two ways to blur, each compiled."""
    pixels, render = torch.randint_like(image, 256, dtype=torch.uint8), image.requires_grad_()
    losses = [
        torch.compile(TorchLoss(pixels, blur), fullgraph=True, dynamic=False)
        for blur in (blur_by_convolution, blur_by_slices)
    ]
    return min(losses, key=lambda loss: mean_ms(lambda _: loss(render).backward(), repeats))


def _rasterize_alone(model: tgs.Model, repeats: int) -> Row:
    """Forward and backward on the live Gaussians of one frame."""
    from tools.peers.gsplat_tad import GsplatCamera

    snapshot, camera = model.snapshot(100), model.cameras["camera"]
    is_live = snapshot.opacities >= 1 / 255
    inputs = Snapshot(*(tensor[is_live].contiguous().requires_grad_() for tensor in snapshot))
    gradient, peer = torch.rand(camera.height, camera.width, 3, device="cuda"), GsplatCamera(camera)

    def backward(color: torch.Tensor) -> torch.Tensor:
        for tensor in inputs:
            tensor.grad = None
        color.backward(gradient)
        return cast(torch.Tensor, inputs[0].grad)

    def ours(_: int) -> torch.Tensor:
        return backward(tgs.rasterize(*inputs, camera).color)

    def theirs(_: int) -> torch.Tensor:
        return backward(peer.draw(*inputs))

    require_same(ours(0), theirs(0), "gradients of the means")
    return "rasterize, forward and backward, ms", mean_ms(ours, repeats), mean_ms(theirs, repeats)


def _gsplat_kernel_ms(step: Callable[[], None]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    own = [
        each for each in profile.key_averages() if "gsplat" in each.key or "RadixSort" in each.key
    ]
    return sum(each.device_time_total for each in own) / 1e3


def against_scalar(name: str, recipe: Recipe, repeats: int) -> list[Row]:
    from tools.peers import scalar

    ours = measure.time_training(make_model(WORKLOADS[name], recipe), recipe, 4 * repeats)
    dense = FixedTraining(
        make_model(WORKLOADS[name], recipe), replace(recipe, optimizer="torch"), 1
    )
    pipeline, view = dense.state.pipeline, dense.views[0]
    canvas, loss = pipeline.render(view), TorchLoss(dense.target.read())

    def differentiate() -> None:
        color = canvas.planes()[:3].permute(1, 2, 0).requires_grad_()
        canvas.set_gradient(torch.autograd.grad(loss(color), color)[0].permute(2, 0, 1))

    stages: dict[str, Callable[[], object]] = {
        "sort": lambda: pipeline.sort(view),
        "forward": lambda: scalar.composite_forward(pipeline, canvas),
        "loss": differentiate,
        "backward": lambda: scalar.composite_backward(pipeline, canvas),
        "update": dense.backward,
        "adam": dense.step,
    }
    differentiate()
    pipeline.composite_backward(canvas)
    image, sums = canvas.planes()[:3].clone(), pipeline.splat_grads.read()[:, :MOMENTS].clone()
    runs = [
        {stage: milliseconds(work) for stage, work in stages.items()} for _ in range(repeats + 1)
    ]
    require_same(image, canvas.planes()[:3], "images")
    require_same(sums, pipeline.splat_grads.read()[:, :MOMENTS], "gradients")
    times, fast = (
        {stage: median(run[stage] for run in runs[1:]) for stage in stages},
        ours["stage_ms"],
    )
    compositing = fast["composite"] + fast["composite_backward"]
    return [
        (
            "compositing, forward and backward, ms",
            compositing,
            times["forward"] + times["backward"],
        ),
        ("loss, ms", fast["loss"], times["loss"]),
        ("step, ms", ours["step_ms"], sum(times.values())),
    ]


def main() -> None:
    options = cli.parse(Options, "compare", None)
    on_cuda = tgs.init("cuda" if torch.cuda.is_available() else "cpu") == "cuda"
    compare, repeats = (against_gsplat, 100) if on_cuda else (against_scalar, 5)
    for name in options.workloads or (
        ("n3dv", "uneven", "all-live", "4k") if on_cuda else ("cpu",)
    ):
        print(f"{name} on {device_name()}")
        rows = compare(name, resolve(TrainConfig, "tad", ""), options.repeats or repeats)
        print(f"  {'':46}{'tgs':>10}{'peer':>10}{'ratio':>8}")
        for label, ours, theirs in rows:
            print(f"  {label:46}{ours:10.3f}{theirs:10.3f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    with cli.command():
        main()
