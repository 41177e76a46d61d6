"""Trying a backend in a child process first, since a shader that its driver rejects is a crash.

The verdict is kept for each device, driver and version of tgs. Run as a module, this is the child.
"""

import signal
import subprocess
import sys

import numpy as np
import torch

import tgs
from tgs.backend.buffer import late_argument
from tgs.backend.child import run_module
from tgs.camera import Camera
from tgs.console import say
from tgs.errors import TgsError
from tgs.kernels.core import runtime
from tgs.kernels.raster.splat import Channels
from tgs.kernels.slices.motion import RGB
from tgs.kernels.slices.plain import PLAIN
from tgs.splatting import verdicts
from tgs.splatting.device_gaussians import DeviceGaussians
from tgs.splatting.loss import ImageLoss
from tgs.splatting.pipeline import Pipeline
from tgs.splatting.update import Update
from tgs.splatting.view import View

_TIMEOUT = 600  # seconds
# A Python exception, or a stop from outside, may not happen next time.
_NO_VERDICT = (1, -signal.SIGINT, -signal.SIGTERM, -9)


def require_survival(backend: str, device_index: int, device: str, retry: bool) -> None:
    """Raise unless the kernels run. `device` names its driver too. `retry` ignores a past crash."""
    subject: verdicts.Subject = {"tgs": tgs.__version__, "backend": backend, "device": device}
    fault = verdicts.saved_fault(subject)
    if fault is None or (fault and retry):
        say(f"Trying the {backend} backend on this device and driver")
        fault = _fault_in_child(backend, device_index)
        verdicts.save_fault(subject, fault)
    if fault:
        advice = "use --backend cpu" if retry else f"`--backend {backend}` tries it again"
        raise TgsError(
            f"the {backend} driver {fault} when it was given tgs's kernels. "
            f"Update the graphics driver; {advice}"
        )


def _fault_in_child(backend: str, device_index: int) -> str:
    """What the driver did, or nothing."""
    try:
        child = run_module("tgs.splatting.probe", backend, str(device_index), timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return "hung"
    if child.returncode in _NO_VERDICT:
        *_, cause = "its trial was stopped", *child.stderr.strip().splitlines()
        raise TgsError(f"the {backend} backend did not start: {cause}")
    return f"crashed (status {child.returncode})" if child.returncode else ""


def run_every_stage() -> float:
    """A training step, in which threads cooperate in all the ways that they do. Gives its loss."""
    rows = torch.ones(1, PLAIN.columns + 3)
    group = DeviceGaussians(PLAIN, RGB, rows, {})
    pipeline = Pipeline([group], Channels())
    canvas = pipeline.render(View(Camera(32, 32, 8.0, 8.0, 8.0, 8.0, np.eye(4))))
    loss = ImageLoss(pipeline)
    loss(canvas, late_argument(torch.zeros(32, 32, 3, dtype=torch.uint8)))
    pipeline.composite_backward(canvas)
    Update(pipeline, group)()
    return loss.take_total()


if __name__ == "__main__":
    runtime.start(sys.argv[1], torch.get_num_threads(), int(sys.argv[2]))
    run_every_stage()
