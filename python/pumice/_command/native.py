"""Starts the native program, which is inside this package."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pumice._command.messages import quote

PROGRAM = Path(__file__).parents[1] / ("pumice.exe" if sys.platform == "win32" else "bin/pumice")


def exit_with(status: int) -> NoReturn:
    if status < 0:
        sys.exit(128 - status)  # As a shell reports a signal.
    sys.exit(status - 2**32 if status >= 2**31 else status)  # Python takes a signed 32-bit number.


def hand_over(words: Sequence[str]) -> NoReturn:
    if sys.platform == "win32":
        # There execv starts another process and ends this one at once, without the other's exit status.
        # Ctrl-C reaches both, so this one only waits for what the command makes of it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        exit_with(subprocess.call([PROGRAM, *words]))
    else:
        os.execv(PROGRAM, ["pumice", *words])


def run(words: Sequence[str], *, captures: bool = False) -> bytes:
    """Gives the standard output if it `captures` that. If the program fails, this process ends as it did."""
    result = subprocess.run([PROGRAM, *words], stdout=subprocess.PIPE if captures else None, check=False)
    if result.returncode != 0:
        exit_with(result.returncode)
    return result.stdout or b""


@dataclass(frozen=True)
class Declared:
    """One of a model's inputs or outputs."""

    position: int
    name: str
    type: str
    shape: list[int | str | None] | None
    """An axis is its size, or if that is dynamic, its name or None."""

    def __str__(self) -> str:
        if self.shape is None:
            return f"{quote(self.name)}, {self.type} of any shape"
        axes = (
            quote(axis) if isinstance(axis, str) else "?" if axis is None else axis for axis in self.shape
        )
        return f"{quote(self.name)}, {self.type} [{', '.join(map(str, axes))}]"


@dataclass(frozen=True)
class Model:
    inputs: list[Declared]
    outputs: list[Declared]
    files: list[str]


def describe(path: str) -> Model:
    result = subprocess.run([PROGRAM, "check", "--json", "--", path], capture_output=True, check=False)
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stderr)
        exit_with(result.returncode)
    report = json.loads(result.stdout)
    inputs, outputs = (
        [Declared(i, each["name"], each["type"], each["shape"]) for i, each in enumerate(report[role])]
        for role in ("inputs", "outputs")
    )
    return Model(inputs, outputs, report["files"])
