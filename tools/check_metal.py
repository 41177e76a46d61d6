"""Check, without a Mac, that every GPU kernel could run on Metal.

    python -m tools.check_metal

Taichi's Metal kernels are its SPIR-V passed through SPIRV-Cross. So this traces each kernel under
Vulkan, compiles it for Metal's capabilities, and translates it with the `spirv-cross` program.
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args
from unittest import mock

import numpy as np
import torch

import tgs
from tgs.backend.buffer import Buffer
from tgs.config.methods import MethodName
from tgs.config.presets import resolve
from tgs.config.schema import TrainConfig
from tgs.data.decoding.blocks import BLOCK
from tgs.data.load import load_capture
from tgs.kernels.core import runtime
from tgs.kernels.core.launch import Launch
from tgs.kernels.core.runtime import impl, ti
from tgs.kernels.optim.clamp import clamp_columns
from tgs.kernels.unpack import unpack
from tgs.splatting.static_layer import StaticLayer
from tgs.training.start import starting_model
from tgs.training.trainer import Trainer

Kernel = ti.lang.kernel_impl.Kernel
METAL_CAPABILITIES = [
    "spirv_version=66304",  # 1.3
    *(f"spirv_has_{name}" for name in ("int8", "int16", "float16")),
    *(f"spirv_has_subgroup_{name}" for name in ("basic", "vote", "arithmetic", "ballot")),
]
# SPIR-V's numbers for Shader, Float16, Int16, Int8 and the four GroupNonUniform capabilities.
ALLOWED = {1, 9, 22, 39, 61, 62, 63, 64}
OP_CAPABILITY = 2 << 16 | 17
MAX_BUFFERS = 31
NOT_ON_METAL = {"project_tensors"}  # only for backends that share torch's memory


def use_every_kernel() -> None:
    base = replace(resolve(TrainConfig, "tad", ""), data="demo:cameras=3,frames=3,size=32x32")
    capture = load_capture(base)
    recipes = [resolve(TrainConfig, method, "") for method in get_args(MethodName)]
    extras = replace(base.loss, normals=0.01, normals_start=0)
    recipes.append(replace(resolve(TrainConfig, "tad", "", "paper"), loss=extras))
    recipes.append(
        replace(base, densify=replace(base.densify, vad=False), rig=replace(base.rig, refine=True))
    )
    for recipe in (replace(each, steps=1, max_gaussians=200) for each in recipes):
        model = Trainer(starting_model(capture, recipe), capture, recipe).run()
        model.parameters()
        gaussians = model.snapshot(0)
        tgs.rasterize(*gaussians, model.cameras["cam00"]).alpha.sum().backward()
        model.player(depth=True).rgb8(model.cameras["cam00"], 0)
    pose: Any = torch.tensor(model.cameras["cam00"].world_to_camera, requires_grad=True)
    camera = replace(model.cameras["cam00"], world_to_camera=pose)
    model.render(camera, normals=True).alpha.sum().backward()
    use_occasional_kernels()
    pipeline, view = model.player().pipeline, model.view(camera.detach(), 0)
    layer = StaticLayer(pipeline, view)
    layer.backward(layer.draw(view))


def use_occasional_kernels() -> None:
    """Those that a single step does not reach."""
    Launch(clamp_columns, Buffer.zeros(1, 1).array)(0, 1, 0.0, 1.0)
    shapes = (BLOCK, BLOCK, 3), (4,), (BLOCK, BLOCK, 3)
    buffers = [Buffer.zeros(*shape, dtype=torch.uint8) for shape in shapes]
    Launch(unpack, BLOCK, 3, *(buffer.array for buffer in buffers))()


def trace_into(module: Any) -> list[tuple[str, str]]:
    """Add every kernel to the module as it is first used. Returns their files and names."""
    traced: list[tuple[str, str]] = []
    materialize = Kernel.materialize

    def trace_twice(kernel: Any, key: Any, **arguments: Any) -> None:
        if key not in kernel.compiled_kernels and kernel.func.__module__.startswith("tgs."):
            # A trace keeps the capabilities of its first compilation, so the device needs another.
            materialize(kernel, key, **arguments)
            module._aot_builder.add(f"kernel{len(traced)}", kernel.compiled_kernels.pop(key))
            traced.append((kernel.func.__module__.split(".")[-1], kernel.func.__name__))
        materialize(kernel, key, **arguments)

    runtime.cache.clear()  # forget the self-test's kernels
    for kernel in impl.get_runtime().kernels:
        kernel.reset()
    with mock.patch.object(Kernel, "materialize", trace_twice):
        use_every_kernel()
    return traced


def gpu_kernels() -> set[tuple[str, str]]:
    return {
        (path.stem, name)
        for path in Path(runtime.__file__).parents[1].rglob("*.py")
        for name in re.findall(r"@ti\.kernel\ndef (\w+)", path.read_text("utf-8"))
        if not (path.stem.endswith("_cpu") or name.endswith("_cpu") or path.stem in NOT_ON_METAL)
    }


def faults_of(spirv: Path) -> list[str]:
    words = np.fromfile(spirv, "<u4")[5:].tolist()  # capabilities come first, after the header
    faults = []
    while words[0] == OP_CAPABILITY:
        if words[1] not in ALLOWED:
            faults.append(f"needs SPIR-V capability {words[1]}")
        words = words[2:]
    command = ["spirv-cross", "--msl", "--msl-version", "20100", str(spirv)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        faults.append(f"does not translate: {result.stderr.strip()}")
    if result.stdout.count("[[buffer(") > MAX_BUFFERS:
        faults.append(f"binds more than {MAX_BUFFERS} buffers")
    return [f"{spirv.stem} {fault}" for fault in faults]


def main() -> None:
    tgs.init("vulkan")
    module = ti.aot.Module(ti.vulkan, caps=METAL_CAPABILITIES)
    kernels = trace_into(module)
    if unused := gpu_kernels() - set(kernels):
        sys.exit(f"error: use_every_kernel did not run {sorted(unused)}")
    with tempfile.TemporaryDirectory() as folder:
        module.save(folder)
        shaders = sorted(Path(folder).glob("*.spv"))
        faults = [fault for shader in shaders for fault in faults_of(shader)]
    if faults or len(shaders) < len(kernels):
        sys.exit("\n".join(["error: not every kernel suits Metal", *faults]))
    print(f"{len(kernels)} kernels ({len(shaders)} shaders) suit Metal and translate")


if __name__ == "__main__":
    main()
