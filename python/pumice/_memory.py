"""onnxruntime's descriptions of where memory lies. Every place but the CPU means the Vulkan device."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from pumice._core import ArgumentError


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceVendorId(IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


_Type, _Vendor = OrtMemoryInfoDeviceType, OrtDeviceVendorId
_DEVICES_BY_NAME = {
    "cpu": (_Type.CPU, _Vendor.NONE),
    "cuda": (_Type.GPU, _Vendor.NVIDIA),
    "dml": (_Type.GPU, _Vendor.MICROSOFT),
    "cann": (_Type.NPU, _Vendor.HUAWEI),
    "npu": (_Type.NPU, _Vendor.NONE),
}


@dataclass(frozen=True)
class OrtDevice:
    """Make one with `make`."""

    _type: int
    _id: int
    _vendor_id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        kind, usual_vendor = _DEVICES_BY_NAME.get(ort_device_name, (_Type.GPU, _Vendor.NONE))
        return OrtDevice(int(kind), device_id, int(usual_vendor if vendor_id < 0 else vendor_id))

    def device_type(self) -> int:
        return self._type

    def device_id(self) -> int:
        return self._id

    def device_vendor_id(self) -> int:
        return self._vendor_id

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)

    def _get_c_device(self) -> "OrtDevice":
        """Private in onnxruntime too, but the only way to what SessionIOBinding takes."""
        return self

    def _type_name(self) -> str:
        return "cpu" if self._type == _Type.CPU else "vulkan"


class OrtMemoryInfo:
    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /
    ) -> None:
        """`name` is such as "Cpu", "Cuda" or "CudaPinned"."""
        self.name, self.allocator_type, self.mem_type = name, allocator_type, mem_type
        self._device = OrtDevice.make(name.removesuffix("Pinned").lower(), 0 if name == "Cpu" else device_id)
        is_pinned = name.endswith("Pinned")
        self.device_mem_type = (
            OrtDeviceMemoryType.HOST_ACCESSIBLE if is_pinned else OrtDeviceMemoryType.DEFAULT
        )

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> "OrtMemoryInfo":
        is_default = device_mem_type == OrtDeviceMemoryType.DEFAULT
        info = OrtMemoryInfo(name, allocator_type, 0, OrtMemType.DEFAULT if is_default else OrtMemType.CPU)
        info._device = OrtDevice(int(device_type), device_id, int(vendor_id))
        info.device_mem_type = device_mem_type
        return info

    @property
    def device_id(self) -> int:
        return self._device.device_id()

    @property
    def device_vendor_id(self) -> int:
        return self._device.device_vendor_id()

    def _type_name(self) -> str:
        return self._device._type_name() if self.device_mem_type == OrtDeviceMemoryType.DEFAULT else "cpu"


def host_memory() -> OrtMemoryInfo:
    return OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Is kept, and changes nothing. Takes a dict of its attributes, or the first four in order."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, first: Mapping[str, int] | int, /, *others: int) -> None:
        names = [name for name in vars(OrtArenaCfg) if not name.startswith("_")]
        given = first if isinstance(first, Mapping) else dict(zip(names, (first, *others), strict=False))
        for name in given.keys() - names:
            raise ArgumentError(f"an arena has no option {name!r}; it takes {', '.join(names)}")
        vars(self).update(given)
