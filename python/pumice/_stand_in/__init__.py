"""
This folder goes first on sys.path, where it is found in place of the onnxruntime package. It is a folder
rather than an import hook since multiprocessing hands sys.path on to the processes that it starts.
"""

import importlib.machinery
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

FOLDER = str(Path(__file__).parent)
NATIVE_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
# The modules of the real package, if the program had imported it already.
displaced: dict[str, ModuleType] = {}


def real_folders() -> list[str]:
    """That of the real package, if it is installed."""
    spec = importlib.machinery.PathFinder.find_spec(
        "onnxruntime", [each for each in sys.path if each != FOLDER]
    )
    return list(spec.submodule_search_locations or []) if spec else []


@cache
def real_native_module() -> ModuleType | None:
    """It can be loaded only once in a process."""
    if NATIVE_MODULE in displaced:
        return displaced[NATIVE_MODULE]
    name = f"{__name__}.{NATIVE_MODULE.rpartition('.')[2]}"
    spec = importlib.machinery.PathFinder.find_spec(
        name, [str(Path(each, "capi")) for each in real_folders()]
    )
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
