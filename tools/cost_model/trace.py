"""Compile a step's kernels for CUDA with no GPU, and list each stage's launches.

Run as a module, this is the child process, to which Taichi's CUDA driver is driver.c.
"""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tgs
from tgs.benchmark.measure import FixedTraining
from tgs.benchmark.options import WORKLOADS
from tgs.benchmark.workloads import make_model
from tgs.config.schema import Recipe
from tgs.kernels.core import runtime
from tgs.kernels.core.backends import BACKENDS
from tools.cost_model.sass import Compiled, assemble

LOG = Path("launches.txt")
Group = tuple[str, int]
"""A kind of Gaussian, and its degree."""


class Launched(NamedTuple):
    """One of the CUDA kernels that a Taichi kernel becomes."""

    stage: str
    name: str
    """Of the Taichi kernel."""
    blocks: int
    threads: int
    """Of a block."""
    compiled: Compiled


def trace(recipes: list[Recipe], with_static: bool, folder: Path) -> dict[Group, list[Launched]]:
    """The launches of a step on each of the recipes' groups alone."""
    driver = ["cc", "-shared", "-fPIC", str(Path(__file__).with_name("driver.c"))]
    subprocess.run([*driver, "-o", str(folder / "libcuda.so")], check=True)
    variables = {
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": str(Path(tgs.__file__).parents[1]),
        "TI_OFFLINE_CACHE": "0",
    }
    command, message = [sys.executable, "-m", __name__], pickle.dumps((recipes, with_static))
    subprocess.run(command, input=message, cwd=folder, env=os.environ | variables, check=True)
    steps: dict[Group, list[Launched]] = {}
    for line in (folder / LOG).read_text("utf-8").splitlines():
        kind, degree, stage, module, function, blocks, threads = line.split()
        name, compiled = re.split(r"_c\d+_", function)[0], assemble(folder / module)[function]
        launched = Launched(stage, name, int(blocks), int(threads), compiled)
        steps.setdefault((kind, int(degree)), []).append(launched)
    return steps


def _log_steps(recipes: list[Recipe], with_static: bool) -> None:
    BACKENDS["cuda"] = replace(BACKENDS["cuda"], torch_device="cpu")
    runtime.start("cuda", 1)
    lines: dict[tuple[str, int, str], list[str]] = {}
    for recipe in recipes:
        model = make_model(replace(WORKLOADS["tiny"], static=int(with_static)), recipe)
        for group in model.groups:
            training = FixedTraining(replace(model, groups=[group]), recipe, 1)
            for stage, run in training.stages(training.views[0]).items():
                LOG.write_text("", "utf-8")
                run()
                lines[group.name, group.degree, stage] = LOG.read_text("utf-8").splitlines()
    rows = [" ".join(map(str, (*key, line))) for key, each in lines.items() for line in each]
    LOG.write_text("\n".join(rows), "utf-8")


if __name__ == "__main__":
    _log_steps(*pickle.load(sys.stdin.buffer))
