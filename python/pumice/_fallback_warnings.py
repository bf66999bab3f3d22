"""What the stand-in says when it leaves a model to onnxruntime."""

import sys
import threading
import warnings
from types import FrameType

from pumice._core import Error
from pumice._errors import InvalidProtobuf
from pumice._onnxruntime_backend import OnnxruntimeBackend
from pumice._providers import OWN_PROVIDER

_MOST_NAMES_PER_OPERATOR = 3
_has_warned_of_no_gpu = threading.Event()


def warn_of_no_gpu(backend: OnnxruntimeBackend, reason: str) -> None:
    """Once in a process, however many models it has."""
    if not _has_warned_of_no_gpu.is_set():
        _has_warned_of_no_gpu.set()
        device = backend.device_name()
        _warn(f"Pumice finds no usable GPU, so onnxruntime runs the models on the {device}: {reason}")


def warn_of_move(model: str, backend: OnnxruntimeBackend, refusal: Error) -> None:
    _warn(f"{model} {_division(backend)}. Pumice alone cannot run it: {_cause(refusal)}")


def _division(backend: OnnxruntimeBackend) -> str:
    if not backend.uses_plugin:
        return f"runs in onnxruntime, with all its nodes on the {backend.device_name()}"
    names: dict[str, list[str]] = {}
    for provider, nodes in backend.nodes_by_provider().items():
        for operator, name in nodes if provider != OWN_PROVIDER else ():
            names.setdefault(operator, []).append(name)
    if not names:
        return f"runs in onnxruntime, with all its nodes on {backend.device_name()}"
    left = "; ".join(_nodes_of(operator, listed) for operator, listed in names.items())
    return (
        f"runs in onnxruntime, with these nodes on the CPU and any others on {backend.device_name()}: {left}"
    )


def _nodes_of(operator: str, names: list[str]) -> str:
    shown = [repr(name) for name in names if name][:_MOST_NAMES_PER_OPERATOR]
    if not shown:
        return f"{len(names)} unnamed {operator}"
    more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
    return f"{operator} {', '.join(shown)}{more}"


def _cause(error: Error) -> str:
    """A list of problems ends in a line of advice, which a program that runs does not need."""
    if isinstance(error, InvalidProtobuf):
        return "it is in onnxruntime's own .ort format"
    lines = str(error).splitlines()
    is_list = len(lines) > 2 and lines[-2].startswith(" ")
    return "\n".join(lines[:-1] if is_list else lines)


def _warn(message: str) -> None:
    """Points to the program's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
