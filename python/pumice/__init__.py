"""Runs ONNX models on any Vulkan GPU."""

from pumice import _core
from pumice._core import ArgumentError, DeviceError, Error, InternalError, ModelError, UnsupportedError
from pumice._session import InferenceSession, NodeArg

__version__ = _core.version
__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "InferenceSession",
    "InternalError",
    "ModelError",
    "NodeArg",
    "UnsupportedError",
]
