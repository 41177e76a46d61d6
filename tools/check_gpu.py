"""Run the kernels' tests and the benchmarks on every GPU backend that this machine has.

python -m tools.check_gpu
"""

import importlib.util
import os
import shutil
import subprocess
import sys

from tgs.splatting.startup import gpu_backends

WORKLOADS = ("n3dv", "even", "uneven", "all-live", "4k")


def passes(*arguments: str, **variables: str) -> bool:
    print(f"\n$ python -m {' '.join(arguments)}", flush=True)
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, env=os.environ | variables, check=False).returncode == 0


def main() -> None:
    backends, results = gpu_backends(), []
    if not backends:
        sys.exit("error: no GPU was found for CUDA, Vulkan or Metal")
    for backend in backends:
        results.append(passes("pytest", "-q", "-m", "kernels", TGS_TEST_BACKENDS=backend))
        results.append(passes("tgs.bench", "--backend", backend, "--workloads", *WORKLOADS))
    if "cuda" in backends and importlib.util.find_spec("gsplat") and shutil.which("nvcc"):
        results.append(passes("tools.compare"))
    sys.exit(0 if all(results) else "error: some of the commands above failed")


if __name__ == "__main__":
    main()
