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
from pumice._io_binding import IOBinding
from pumice._metadata import ModelMetadata, NodeArg
from pumice._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from pumice._ort_value import OrtValue
from pumice._providers import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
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
    "OrtValue",
    "RunOptions",
    "RunState",
    "RuntimeException",
    "SessionOptions",
    "SessionPool",
    "Token",
    "UnsupportedError",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "generate",
    "generate_batch",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# Pickles and tracebacks then name the public place of each, which stays when the private modules change.
for _name in __all__:
    globals()[_name].__module__ = __name__
