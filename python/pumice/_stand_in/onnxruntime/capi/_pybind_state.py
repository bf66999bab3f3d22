from typing import Any

from pumice._stand_in import real_native_module

from .onnxruntime_pybind11_state import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The real package's quantisers call native functions of their own."""
    if name.startswith("__") or (real := real_native_module()) is None:
        raise AttributeError(f"Pumice stands in for onnxruntime here, and has no {name!r}")
    return getattr(real, name)
