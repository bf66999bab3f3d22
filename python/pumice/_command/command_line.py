"""A command line as the native program has parsed it, which can be edited and written out again."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pumice._command.native import PROGRAM

# The native program parses these, but refuses to run with them.
OWN_OPTIONS = ("--scale", "--mean", "--std", "--bgr", "--fit", "--rate", "--range", "--labels", "--top")


@dataclass(frozen=True)
class Assignment:
    """NAME=TEXT, split at the first "=". Without one, the name is empty."""

    name: str
    text: str

    @classmethod
    def of(cls, argument: str) -> "Assignment":
        return cls(*argument.split("=", 1)) if "=" in argument else cls("", argument)

    @property
    def suffix(self) -> str:
        return Path(self.text).suffix.lower()

    def __str__(self) -> str:
        return f"{self.name}={self.text}"


@dataclass
class CommandLine:
    command: str
    models: list[str]
    options: dict[str, list[str]]
    """The values of each option, under its long name. A flag's value is "true"."""

    @classmethod
    def parse(cls, words: Sequence[str]) -> "CommandLine | None":
        """None for a wrong command line, --help and --version, which the native program answers."""
        result = subprocess.run([PROGRAM, "--only-parse", *words], capture_output=True, check=False)
        if result.returncode != 0 or not result.stdout.endswith(b"\0"):
            return None
        command, *fields = map(os.fsdecode, result.stdout[:-1].split(b"\0"))
        line = cls(command, [], {})
        for name, value in zip(fields[::2], fields[1::2], strict=True):
            (line.options.setdefault(name, []) if name.startswith("-") else line.models).append(value)
        return line

    def add(self, option: str, value: object) -> None:
        self.options.setdefault(option, []).append(str(value))

    def add_at(self, option: str, position: int, file: str | Path) -> None:
        self.add(option, f"{position}={file}")

    def value(self, option: str) -> str | None:
        """Of an option that is given once at most."""
        values = self.options.get(option)
        return values[-1] if values else None

    def assignments(self, option: str) -> list[Assignment]:
        return [Assignment.of(each) for each in self.options.get(option, [])]

    def take_assignments(self, option: str) -> list[Assignment]:
        taken = self.assignments(option)
        self.options.pop(option, None)
        return taken

    def words(self) -> list[str]:
        words = [self.command]
        for option, values in self.options.items():
            for value in [] if option in OWN_OPTIONS else values:
                words += [f"{option}={value}"] if value else [option, value]
        return [*words, "--", *self.models]
