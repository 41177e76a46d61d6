"""Making up for plain colours: a few steps of Adam towards the model's own images.

A Gaussian's mean colour includes directions from which it is hidden, where its harmonics may hold
anything. The images weigh each direction by how much of the Gaussian shows there.
"""

from dataclasses import replace
from itertools import pairwise

import torch

from tgs.camera import Camera
from tgs.console import track
from tgs.formats.cameras import usual_cameras
from tgs.formats.probes import JUDGED, Likeness, probes_of_cameras, view_count
from tgs.formats.spacetime import Spacetime, time_of
from tgs.kernels.motion import RGB
from tgs.kernels.splat import Channels
from tgs.metrics.evaluate import drawing
from tgs.models.gaussians import Gaussians
from tgs.models.model import Model
from tgs.models.stg import SpacetimeGaussians
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.table import Table
from tgs.splatting.update import Update
from tgs.splatting.view import View

_RATES = {"color": 0.4, "opacity_logit": 2.0, "log_scale": 0.4}
"""Times the images' RMS error at the start, so that an exact fit stays as it is."""


def touched_up(fitted: Spacetime, model: Model, frames: range) -> Spacetime:
    """With new colours, opacities and scales. Places and times stay."""
    group, cameras = _as_group(fitted), list(usual_cameras(model, len(model.cameras)).values())
    pipeline, truth = Pipeline([group.cloud()], Channels()), drawing(model)
    (cloud,) = pipeline.clouds
    size = (cloud.count, cloud.columns)
    update = Update(pipeline, cloud, (Table.zeros(*size), Table.zeros(*size)))

    def view(camera: Camera, frame: float) -> View:
        return View(camera, time_of(frame, frames), model.background, model.near)

    def draw(camera: Camera, frame: float) -> torch.Tensor:
        return pipeline.render(view(camera, frame)).planes()[:3].permute(1, 2, 0)

    error = Likeness(model, probes_of_cameras(cameras, JUDGED, frames)).squared_error(draw) ** 0.5
    rates = torch.zeros(cloud.columns)
    for name, rate in _RATES.items():
        rates[group.columns[name]] = rate * error
    for stretch in _by_window(model, frames):
        probes = probes_of_cameras(cameras, view_count(model, stretch), stretch)
        for step, probe in enumerate(track(probes, "Touching up")):
            goal = truth(probe.camera, probe.frame).clamp(0, 1).permute(2, 0, 1)
            canvas = pipeline.render(view(probe.camera, probe.frame))
            canvas.set_gradient(canvas.planes()[:3] - goal)
            pipeline.composite_backward(canvas)
            update.rates.write(rates * (1 - step / len(probes)))
            update()
    group = replace(group, rows=cloud.parameters.read())
    scale = group["log_scale"].exp()
    return fitted._replace(color=group["color"], opacity=group.opacities(), scale=scale)


def _as_group(fitted: Spacetime) -> Gaussians:
    fields = fitted._asdict() | {
        **dict(zip(("linear", "quadratic", "cubic"), fitted.motion.unbind(1), strict=True)),
        "log_scale": fitted.scale.log(),
        "opacity_logit": fitted.opacity.logit(1e-4)[:, None],
        "centre": fitted.centre[:, None],
        "log_width": fitted.width.log()[:, None],
    }
    return SpacetimeGaussians.of_fields(fields, RGB, {"period": 1.0})


def _by_window(model: Model, frames: range) -> list[range]:
    """The frames, cut where a long clip's windows start, so that each page is read once."""
    firsts = {page.window.first for page in model.pages if page.window.first in frames}
    return [range(*ends) for ends in pairwise(sorted({frames.start, *firsts, frames.stop}))]
