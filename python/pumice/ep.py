"""Pumice as a plugin execution provider for ONNX Runtime 1.24 and later."""

import sys
from pathlib import Path

from pumice import _core

__all__ = ["VENDOR_ID", "get_ep_names", "get_library_path"]

# With the device type "gpu" and the device id 0, this names the provider's memory to ONNX Runtime.
VENDOR_ID = 0x50554D49


def get_library_path() -> str:
    """For `onnxruntime.register_execution_provider_library`, in any language."""
    names = {"win32": "onnxruntime_ep_pumice.dll", "darwin": "libonnxruntime_ep_pumice.dylib"}
    return str(Path(_core.__file__).with_name(names.get(sys.platform, "libonnxruntime_ep_pumice.so")))


def get_ep_names() -> list[str]:
    """The `ep_name` of Pumice's entries in `onnxruntime.get_ep_devices()`."""
    return ["PumiceExecutionProvider"]
