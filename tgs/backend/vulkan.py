"""Which Vulkan devices there are, and which one to use. Taichi tells neither.

Run as a module, this prints the devices. Listing them loads every driver, so a child does it.
"""

import ctypes
import ctypes.util
import json
import os
import shutil
import struct
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from tgs.backend.child import run_module
from tgs.errors import TgsError

INTEGRATED, DISCRETE, SOFTWARE = 1, 2, 4  # VkPhysicalDeviceType
_INSTANCE_CREATE_INFO = 1
_MAX_DEVICES = 64
_TIMEOUT = 60  # seconds
_PREFIX = "tgs devices: "  # drivers print things too
_ahead: list[Future[list[str]]] = []


class Device(NamedTuple):
    name: str
    kind: int
    largest_buffer: int
    """In bytes: maxStorageBufferRange."""
    api_version: int = 0
    driver: str = ""
    """Changes with the driver's version and build."""


def device_in_use() -> Device:
    return devices()[index_in_use()]


def index_in_use() -> int:
    """That of TI_VISIBLE_DEVICE, or else the best: discrete, then integrated, and software last."""
    found = devices()
    if named := os.environ.get("TI_VISIBLE_DEVICE"):
        if named not in map(str, range(len(found))):
            listed = ", ".join(f"{index} ({device.name})" for index, device in enumerate(found))
            raise TgsError(f"TI_VISIBLE_DEVICE is {named!r}, but the Vulkan devices are {listed}")
        return int(named)
    ranks = {DISCRETE: 2, INTEGRATED: 1, SOFTWARE: -1}
    scores = [(ranks.get(device.kind, 0), device.api_version) for device in found]
    return scores.index(max(scores))


@cache
def devices() -> list[Device]:
    """In Vulkan's order. There are none if a driver crashes or hangs when it is loaded."""
    for line in _ahead.pop().result() if _ahead else _lines_of_child():
        if answer := line.partition(_PREFIX)[2]:
            return [Device(*values) for values in json.loads(answer)]
    from tgs.console import say  # slow to import, and the child has no use for it

    say("warning: a Vulkan driver crashed or hung when it was loaded. Update the graphics driver")
    return []


def list_ahead() -> None:
    """Start the child for `devices` now, unless CUDA or Metal is likely to make it needless."""
    is_known = _ahead or devices.cache_info().currsize
    if not (is_known or sys.platform == "darwin" or shutil.which("nvidia-smi")):
        _ahead.append(ThreadPoolExecutor(1).submit(_lines_of_child))


def _lines_of_child() -> list[str]:
    try:
        return run_module("tgs.backend.vulkan", timeout=_TIMEOUT).stdout.splitlines()
    except subprocess.TimeoutExpired:
        return []


def _list_devices() -> list[Device]:
    path = ctypes.util.find_library("vulkan-1" if sys.platform == "win32" else "vulkan")
    if path is None:
        return []
    loader, instance = ctypes.CDLL(path), ctypes.c_void_p()
    request = ctypes.create_string_buffer(struct.pack("i", _INSTANCE_CREATE_INFO), 64)
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)) != 0:
        return []
    count, handles = ctypes.c_uint32(_MAX_DEVICES), (ctypes.c_void_p * _MAX_DEVICES)()
    listed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) >= 0
    found = [_describe(loader, handle) for handle in handles[: count.value if listed else 0]]
    loader.vkDestroyInstance(instance, None)
    return found


def _describe(loader: ctypes.CDLL, handle: int | None) -> Device:
    properties = ctypes.create_string_buffer(2048)
    loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
    api, driver, kind, name, build, largest = struct.unpack_from("II8xi256s16s32xI", properties)
    text = name.partition(b"\0")[0].decode(errors="replace")
    return Device(text, kind, largest, api, f"{driver}-{build.hex()}")


if __name__ == "__main__":
    print(_PREFIX + json.dumps(_list_devices()))
