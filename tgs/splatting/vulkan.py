"""Which Vulkan devices there are. Taichi does not say, and would take a software one unasked."""

import ctypes
import ctypes.util
import struct
import sys
from functools import cache
from typing import NamedTuple

_INSTANCE_CREATE_INFO = 1
_SOFTWARE = 4  # VK_PHYSICAL_DEVICE_TYPE_CPU
_MOST_DEVICES = 64


class Device(NamedTuple):
    name: str
    is_software: bool
    largest_buffer: int
    """In bytes: maxStorageBufferRange."""


def device_in_use() -> Device:
    return (hardware_devices() or devices())[0]


def hardware_devices() -> list[Device]:
    return [device for device in devices() if not device.is_software]


@cache
def devices() -> list[Device]:
    path = ctypes.util.find_library("vulkan-1" if sys.platform == "win32" else "vulkan")
    if path is None:
        return []
    loader, instance = ctypes.CDLL(path), ctypes.c_void_p()
    request = ctypes.create_string_buffer(struct.pack("i", _INSTANCE_CREATE_INFO), 64)
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)) != 0:
        return []
    count, handles = ctypes.c_uint32(_MOST_DEVICES), (ctypes.c_void_p * _MOST_DEVICES)()
    listed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) >= 0
    found = [_describe(loader, handle) for handle in handles[: count.value if listed else 0]]
    loader.vkDestroyInstance(instance, None)
    return found


def _describe(loader: ctypes.CDLL, handle: int | None) -> Device:
    properties = ctypes.create_string_buffer(2048)
    loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
    kind, name, largest_buffer = struct.unpack_from("16xi256s48xI", properties)
    return Device(name.rstrip(b"\0").decode(errors="replace"), kind == _SOFTWARE, largest_buffer)
