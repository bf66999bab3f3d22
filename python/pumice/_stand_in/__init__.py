"""
This folder goes first on sys.path, where it is found in place of the onnxruntime package. It is a folder
rather than an import hook since multiprocessing hands sys.path on to the processes that it starts.
"""

import builtins
import importlib.machinery
import importlib.util
import sys
import threading
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

FOLDER = str(Path(__file__).parent)
# On PYTHONPATH, it makes each Python that starts put FOLDER on its sys.path.
CHILDREN_FOLDER = str(Path(FOLDER, "children"))
# The real package's modules: those that the program had imported already, and those that were loaded here.
real_modules: dict[str, ModuleType] = {}
_loading = threading.RLock()


def _is_stand_in(folder: Path) -> bool:
    """By its name alone, since a parent process may have spelled the path otherwise."""
    return folder.name == Path(FOLDER).name


def real_folders() -> list[str]:
    """That of the real package, if it is installed."""
    others = [each for each in sys.path if not _is_stand_in(Path(each))]
    spec = importlib.machinery.PathFinder.find_spec("onnxruntime", others)
    return list(spec.submodule_search_locations or []) if spec else []


def real_native_module() -> ModuleType | None:
    return _real_module("onnxruntime_pybind11_state", {})


def real_package() -> Any:
    """What `import onnxruntime` would give without the stand-in, as far as inference goes, or None."""
    if (native := real_native_module()) is None:
        return None

    def import_real(name: str, *arguments: Any) -> Any:
        if name == "onnxruntime.capi":
            return SimpleNamespace(_pybind_state=native)
        return builtins.__import__(name, *arguments)

    # The classes in Python import the native module by a name that the stand-in holds. They get an import
    # function of their own, since to change sys.modules for a moment would mislead other threads.
    names = {"__builtins__": vars(builtins) | {"__import__": import_real}}
    classes = _real_module("onnxruntime_inference_collection", names)
    return classes and SimpleNamespace(**vars(native) | vars(classes))


def _real_module(name: str, preset: dict[str, Any]) -> ModuleType | None:
    """A module of onnxruntime.capi. The native one can be loaded only once in a process."""
    real_name = f"onnxruntime.capi.{name}"
    found = importlib.util.find_spec("onnxruntime")
    if found and found.origin and not _is_stand_in(Path(found.origin).parent.parent):
        return importlib.import_module(real_name)  # As in a process that has only unpickled a session.
    with _loading:
        if real_name not in real_modules:
            folders = [str(Path(each, "capi")) for each in real_folders()]
            spec = importlib.machinery.PathFinder.find_spec(f"{__name__}.{name}", folders)
            if spec is None or spec.loader is None:
                return None
            module = importlib.util.module_from_spec(spec)
            vars(module).update(preset)
            spec.loader.exec_module(module)
            real_modules[real_name] = module
        return real_modules[real_name]
