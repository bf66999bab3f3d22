"""onnxruntime's providers. Whatever is asked for, Vulkan does the work."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from pumice import _core
from pumice._core import ArgumentError

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]
OWN_PROVIDER = "PumiceExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """The CPU's is there since programs insist on it. CUDA's is not: they would hand over CUDA pointers."""
    return [OWN_PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    """Not "GPU" alone, which programs take to mean CUDA."""
    return "GPU-VULKAN"


def options_by_provider(
    providers: Providers | None, options: ProviderOptions | None
) -> dict[str, Mapping[Any, Any]]:
    """From either of onnxruntime's two forms, in order of preference. Raises ArgumentError for any other."""
    if isinstance(providers, str):
        raise ArgumentError(f"providers must be a list, such as [{providers!r}]")
    if providers is None:
        providers = get_available_providers()[: len(options or ())]
    elif options and len(options) != len(providers):
        raise ArgumentError("providers and provider_options must have the same length")
    by_name: dict[str, Mapping[Any, Any]] = {}
    for provider, listed_apart in zip(providers, options or [{}] * len(providers), strict=False):
        name, *paired = provider if isinstance(provider, tuple | list) and provider else [provider]
        parts = [part or {} for part in (*paired, listed_apart)]
        if not isinstance(name, str) or not all(isinstance(part, Mapping) for part in parts):
            raise ArgumentError(
                f"each provider must be a name or a (name, options) pair, unlike in {providers!r}"
            )
        by_name.setdefault(name, {key: value for part in parts for key, value in part.items()})
    return by_name


def settings_for(keywords: dict[str, Any], providers: Mapping[str, Mapping[Any, Any]]) -> dict[str, Any]:
    """The keywords of an InferenceSession, with what the providers' options say for those not given."""
    own = dict(providers.get(OWN_PROVIDER, {}))
    if isinstance(names := own.get("keep_fp32"), str):
        own["keep_fp32"] = [name.strip() for name in names.split(",") if name.strip()]
    if "device_id" in own:
        own.setdefault("device", _device_numbered(own.pop("device_id"), must_exist=True))
    # A program written for CUDA or DirectML spreads its workers over the GPUs by that provider's option.
    for options in providers.values():
        if "device_id" in options and "device" not in own and keywords.get("device") is None:
            own["device"] = _device_numbered(options["device_id"], must_exist=False)

    settings = dict(keywords)
    for name, value in own.items():
        if name not in ("precision", "device", "keep_fp32"):
            known = "precision, keep_fp32, device and device_id"
            warnings.warn(f"{OWN_PROVIDER} has no option {name!r}; it takes {known}", stacklevel=3)
        elif keywords.get(name) in (None, []):
            settings[name] = value
        elif value not in (None, keywords[name]):
            warnings.warn(f"{name}={keywords[name]!r} overrides the provider's {value!r}", stacklevel=3)
    return settings


def _device_numbered(device_id: Any, must_exist: bool) -> int | None:
    """
    The index of a GPU, which device_id counts best first, or None for the default one. Vulkan's own order
    would often make 0, which programs pass as a matter of course, an integrated GPU.
    """
    if not str(device_id).strip().isdecimal():
        if must_exist:
            raise ArgumentError(f"device_id is {device_id!r}, but must be a number from 0 on")
        return None
    if (number := int(device_id)) == 0:
        return None
    devices = _core.usable_devices()
    if number < len(devices):
        return devices[number][0]
    if must_exist:
        raise ArgumentError(
            f"device_id is {number}, but the usable devices are numbered 0 to {len(devices) - 1}; "
            "see `pumice devices`"
        )
    return None


def warn_of_unavailable(providers: Mapping[str, object], device_name: str) -> None:
    if unavailable := [name for name in providers if name not in get_available_providers()]:
        message = f"Pumice has no {' or '.join(unavailable)}; it runs this model on {device_name}"
        warnings.warn(message, stacklevel=3)
