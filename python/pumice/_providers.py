"""onnxruntime's providers and process-wide switches. Whatever is asked for, Vulkan does the work."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from pumice._core import ArgumentError

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


def get_available_providers() -> list[str]:
    """The CPU's is there since programs insist on it. CUDA's is not: they would hand over CUDA pointers."""
    return ["PumiceExecutionProvider", "CPUExecutionProvider"]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    """Not "GPU" alone, which programs take to mean CUDA."""
    return "GPU-VULKAN"


def unavailable_among(providers: Providers | None, options: ProviderOptions | None) -> list[str]:
    """Raises ArgumentError for lists of the wrong form."""
    if isinstance(providers, str):
        raise ArgumentError(f"providers must be a list, such as [{providers!r}]")
    if providers is not None and options and len(options) != len(providers):
        raise ArgumentError("providers and provider_options must have the same length")
    names = [each[0] if isinstance(each, tuple | list) and each else each for each in providers or []]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(
            f"each provider must be a name or a (name, options) pair, unlike in {providers!r}"
        )
    return [str(name) for name in names if name not in get_available_providers()]


def warn_of(unavailable: list[str], device_name: str) -> None:
    if unavailable:
        message = f"Pumice has no {' or '.join(unavailable)}; it runs this model on {device_name}"
        warnings.warn(message, stacklevel=3)


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing: Pumice keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Changes nothing: Pumice keeps no log."""


def disable_telemetry_events() -> None:
    """Changes nothing: Pumice sends no telemetry."""


def enable_telemetry_events() -> None:
    """Changes nothing: Pumice sends no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: object = None) -> None:
    """Changes nothing: Pumice needs none of those libraries."""
