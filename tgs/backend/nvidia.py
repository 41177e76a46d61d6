"""Why an NVIDIA card goes unused, and what to install."""

import os
import re
import subprocess
from pathlib import Path

import torch

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_PCI_VENDOR, _PCI_DISPLAY_CLASS = "0x10de", "0x03"
_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
_MIN_DRIVER = {11: 450, 12: 525, 13: 580}  # by major version of CUDA
_WHEELS = "https://download.pytorch.org/whl/"


def why_unused() -> str | None:
    """What keeps torch from an NVIDIA card, and the cure. None if there is no such card."""
    try:
        report = subprocess.run(_QUERY, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        if not _is_on_pci_bus():
            return None
        return (
            "this machine has an NVIDIA card, but no working driver for it. Install NVIDIA's "
            "driver, or start this container with `--gpus all`"
        )
    output = (report.stdout + report.stderr).decode(errors="replace").strip()
    line = output.partition("\n")[0].strip()
    card, _, driver = line.rpartition(", ")
    if report.returncode or not driver.partition(".")[0].isdigit():
        if not _is_on_pci_bus():
            return None
        return f"the NVIDIA driver does not work ({line}). Reboot, or install it again"
    return _diagnosis(card, int(driver.partition(".")[0]))


def driver() -> str:
    """Its version, or nothing if nvidia-smi does not say."""
    try:
        report = subprocess.run(_QUERY, capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return report.stdout.decode(errors="replace").rpartition(", ")[2].strip()


def _diagnosis(card: str, driver: int) -> str:
    cuda = torch.version.cuda
    if cuda is None:
        return f"this torch is built without CUDA, so the {card} is not used. {_cure(driver)}"
    if driver < (needed := _MIN_DRIVER.get(int(cuda.partition(".")[0]), 0)):
        return (
            f"this torch is built for CUDA {cuda}, which needs NVIDIA driver {needed} or newer, "
            f"and the {card} has {driver}. Update the driver, or change torch. {_cure(driver)}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, and torch does not see the {card}: unset it"
    return (
        f"torch, built for CUDA {cuda}, cannot use the {card} with driver {driver}. Update the "
        "driver; `python -c 'import torch; torch.cuda.init()'` prints torch's reason"
    )


def why_unsupported() -> str | None:
    """For a card that torch sees: whether this torch has no kernels for it."""
    built = [int(each) for each in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built or not torch.cuda.is_initialized():
        return None
    major, minor = torch.cuda.get_device_capability()
    if min(built) <= 10 * major + minor and major <= max(built) // 10:
        return None
    build = "cu126" if 10 * major + minor < min(built) else "cu130"
    card = f"the {torch.cuda.get_device_name()} (compute capability {major}.{minor})"
    return f"this torch has no kernels for {card}. {_install(build)}"


def _cure(driver: int) -> str:
    builds = {_MIN_DRIVER[13]: "cu130", _MIN_DRIVER[12]: "cu126", _MIN_DRIVER[11]: "cu118"}
    build = next((name for needed, name in builds.items() if driver >= needed), None)
    return _install(build) if build else f"No torch that tgs runs on supports driver {driver}"


def _install(build: str) -> str:
    return (
        "Run `pip uninstall torch torchvision`, then "
        f"`pip install torch torchvision --index-url {_WHEELS}{build}`"
    )


def _is_on_pci_bus() -> bool:
    """Linux lists cards that have no driver."""
    return any(
        vendor.read_text().startswith(_PCI_VENDOR)
        and vendor.with_name("class").read_text().startswith(_PCI_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
