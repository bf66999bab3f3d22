"""onnxruntime's functions about the whole process and the build."""

import operator
from collections.abc import Mapping

from pumice import _core
from pumice._memory import OrtArenaCfg, OrtMemoryInfo

# The release whose behaviour Pumice follows. The stand-in's .egg-info folder repeats it; a .dist-info folder
# would be left out of the wheel.
ONNXRUNTIME_VERSION = "1.24.2"

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of the runs that follow repeatable. Their numbers are not onnxruntime's."""
    global _seed
    _seed = operator.index(seed)
    _core.set_seed(_seed % 2**64)


def chosen_seed() -> int | None:
    """For the real onnxruntime, if a session falls back."""
    return _seed


def get_version_string() -> str:
    """The release of onnxruntime that Pumice follows."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"ORT Build Info: pumice={_core.version}, onnxruntime-api={ONNXRUNTIME_VERSION}"


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Changes nothing: the device does the work."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Changes nothing: Pumice plans its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Changes nothing: Pumice plans its own memory."""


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
