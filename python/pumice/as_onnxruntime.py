"""
Runs a program with Pumice in onnxruntime's place.

usage: python -m pumice.as_onnxruntime app.py [ARGUMENT...]
       python -m pumice.as_onnxruntime -m MODULE [ARGUMENT...]
       python -m pumice.as_onnxruntime COMMAND [ARGUMENT...]

What Pumice cannot run is left to the real onnxruntime, if that is installed, with a warning.

  PUMICE_PRECISION=fp16            compute in float16
  PUMICE_DEVICE=NAME               use this GPU; see `pumice devices`
  PUMICE_REPORT=1                  print at exit where each model ran
  PUMICE_CPU_MODELS=*vad*,a.onnx   keep these models on the CPU
  PUMICE_FALLBACK=0                raise an error for what Pumice cannot run
"""

import importlib
import importlib.metadata
import os
import runpy
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from pumice import _stand_in
from pumice._stand_in_classes import InferenceSession, SessionOptions

__all__ = ["InferenceSession", "SessionOptions", "install"]


def install() -> None:
    """
    From now on `import onnxruntime` gives Pumice, here and in the Python processes that this one starts.
    Call it before importing the libraries that use onnxruntime. No file is changed.
    """
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = [each for each in inherited if each != _stand_in.CHILDREN_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_stand_in.CHILDREN_FOLDER, *others])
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
            _stand_in.real_modules[name] = sys.modules.pop(name)
    importlib.import_module("onnxruntime")


def _replace_working_folder(*folders: str) -> None:
    """`python -m` has put the working folder first on sys.path, where a script would have its own."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[:1] = folders


def _become(program: str, words: list[str]) -> NoReturn:
    if sys.platform == "win32":
        from pumice._windows_job import end_children_with_this_process

        # There execv ends this process at once, without the other's exit status. Ctrl-C reaches both.
        end_children_with_this_process()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = subprocess.call([program, *words[1:]])
        sys.exit(status - 2**32 if status >= 2**31 else status)  # Python takes a signed 32-bit number.
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the program would inherit.
        os.execv(program, [program, *words[1:]])


def _fail(problem: str) -> NoReturn:
    print(f"pumice.as_onnxruntime: {problem}\n\n{__doc__.strip()}", file=sys.stderr)
    sys.exit(2)


def _main(words: list[str]) -> None:
    if words in ([], ["-m"]):
        _fail("no program is given")
    name = words[0]
    if name in ("-h", "--help"):
        print(__doc__.strip())
    elif name == "-m":
        sys.argv = words[1:]
        install()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif _is_python_program(Path(name)):
        sys.argv = words
        _replace_working_folder(str(Path(name).resolve().parent))
        install()
        runpy.run_path(name, run_name="__main__")
    elif scripts := list(importlib.metadata.entry_points(group="console_scripts", name=name)):
        # This environment's script runs here, so it needs no PATH, and a -E in its first line is harmless.
        sys.argv = [shutil.which(name) or name, *words[1:]]
        _replace_working_folder()
        install()
        sys.exit(scripts[0].load()())
    elif program := shutil.which(name):
        install()
        try:
            _become(program, words)
        except OSError as error:
            _fail(f"cannot start {program!r}: {error.strerror}")
    else:
        _fail(f"there is no file {name!r}, and no such command on PATH")


def _is_python_program(path: Path) -> bool:
    """A folder that has a command's name, as a project's often has, is not one."""
    if path.is_dir():
        return (path / "__main__.py").exists()
    if not path.is_file():  # Such as /dev/stdin.
        return path.exists()
    if path.suffix in (".py", ".pyc", ".pyw", ".pyz") or not shutil.which(path.absolute()):
        return True
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"#!"):
        return b"python" in start.splitlines()[0]
    return b"\0" not in start and path.suffix.lower() not in (".bat", ".cmd")


if __name__ == "__main__":
    _main(sys.argv[1:])
