"""
Runs a program with Pumice in onnxruntime's place.

usage: python -m pumice.as_onnxruntime app.py [ARGUMENT...]
       python -m pumice.as_onnxruntime -m MODULE [ARGUMENT...]

PUMICE_PRECISION=fp16 and PUMICE_DEVICE reach the program's sessions.
"""

import importlib
import runpy
import sys
import warnings
from pathlib import Path

from pumice import _stand_in

__all__ = ["install"]


def install() -> None:
    """
    From now on `import onnxruntime` gives Pumice, here and in the processes that multiprocessing starts.
    Call it before importing the libraries that use onnxruntime. No file is changed.
    """
    if _stand_in.FOLDER in sys.path:
        sys.path.remove(_stand_in.FOLDER)
    sys.path.insert(0, _stand_in.FOLDER)
    present = sys.modules.get("onnxruntime")
    if present is not None and not str(getattr(present, "__file__", "")).startswith(_stand_in.FOLDER):
        warnings.warn(
            "onnxruntime was imported before pumice.as_onnxruntime.install(); "
            "the modules that imported it keep the real one",
            stacklevel=2,
        )
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            _stand_in.displaced[name] = sys.modules.pop(name)
    importlib.import_module("onnxruntime")


def _main(words: list[str]) -> None:
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__.strip())
    elif words[:1] == ["-m"] and len(words) > 1:
        sys.argv = words[1:]
        install()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words and Path(words[0]).exists():
        sys.argv = words
        # As under plain Python, the script's folder takes the place of the working one.
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path[0] = str(Path(words[0]).resolve().parent)
        install()
        runpy.run_path(words[0], run_name="__main__")
    else:
        problem = f"there is no file {words[0]!r}" if words and words[0] != "-m" else "no program is given"
        print(f"pumice.as_onnxruntime: {problem}\n\n{__doc__.strip()}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    _main(sys.argv[1:])
