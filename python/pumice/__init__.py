"""Runs ONNX models on any Vulkan GPU, with the API of onnxruntime."""

from pumice import _core
from pumice._core import (
    ArgumentError,
    CancelledError,
    DeviceError,
    Error,
    InternalError,
    ModelError,
    UnsupportedError,
)
from pumice._ep_devices import (
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    get_ep_devices,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
from pumice._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)
from pumice._generate import Conversation, Token, generate, generate_batch
from pumice._io_binding import IOBinding, SessionIOBinding
from pumice._memory import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from pumice._metadata import ModelMetadata, NodeArg
from pumice._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from pumice._ort_value import OrtValue, copy_tensors
from pumice._process import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from pumice._providers import get_all_providers, get_available_providers, get_device
from pumice._session import InferenceSession
from pumice._session_pool import SessionPool
from pumice._state import RunState

__version__ = _core.version
__all__ = [
    "ArgumentError",
    "CancelledError",
    "Conversation",
    "DeviceError",
    "EPFail",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelError",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "RunState",
    "RuntimeException",
    "SessionIOBinding",
    "SessionOptions",
    "SessionPool",
    "Token",
    "UnsupportedError",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "generate",
    "generate_batch",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]

# Pickles and tracebacks then name the public place of each, which stays when the private modules change.
for _name in __all__:
    globals()[_name].__module__ = __name__
