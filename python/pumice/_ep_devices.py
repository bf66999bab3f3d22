"""onnxruntime's way of listing the devices of its providers, and choosing among them."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from pumice import _core, ep
from pumice._core import DeviceError
from pumice._memory import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    host_memory,
)
from pumice._providers import CPU_PROVIDER, OWN_PROVIDER


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_metadata: dict[str, str] = field(default_factory=dict)
    """For a GPU, the `index`, `name` and `uuid` that `pumice devices` shows."""
    ep_options: dict[str, str] = field(default_factory=dict)
    ep_vendor: str = "Pumice"

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo | None:
        if memory_type != OrtDeviceMemoryType.DEFAULT:
            return None
        if self.ep_name == CPU_PROVIDER:
            return host_memory()
        gpu, allocator = OrtMemoryInfoDeviceType.GPU, OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        return OrtMemoryInfo.create_v2("Pumice", gpu, ep.VENDOR_ID, 0, memory_type, 0, allocator)


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU, and then the GPUs best first, as onnxruntime lists them once Pumice's plugin is registered."""
    entries = [OrtEpDevice(CPU_PROVIDER, OrtHardwareDevice(OrtHardwareDeviceType.CPU))]
    try:
        devices, usable = _core.Instance().devices(), _core.usable_devices()
    except DeviceError:
        return entries
    for index, uuid, _ in usable:
        gpu = devices[index]
        hardware = OrtHardwareDevice(OrtHardwareDeviceType.GPU, gpu.vendor, gpu.vendor_id, gpu.device_id)
        entries.append(
            OrtEpDevice(OWN_PROVIDER, hardware, {"index": str(index), "name": gpu.name, "uuid": uuid})
        )
    return entries


def register_execution_provider_library(registration_name: str, library_path: str | Path, /) -> None:
    """Loads nothing. Pumice's own provider is always there, and any other gives a warning."""
    if Path(library_path).name != Path(ep.get_library_path()).name:
        warnings.warn(f"Pumice does not load {library_path}; it runs the models itself", stacklevel=2)


def unregister_execution_provider_library(registration_name: str, /) -> None:
    """Changes nothing, since nothing was loaded."""
