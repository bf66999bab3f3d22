"""Runs a command line whose outputs become pictures or top classes."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pumice._command import labels, native
from pumice._command.command_line import Assignment, CommandLine
from pumice._command.inputs import is_picture, named
from pumice._command.layouts import PICTURE_TYPES
from pumice._command.messages import CommandError, UsageError, quote, require, tell
from pumice._command.native import Declared
from pumice._command.scaling import numbers

USUAL_TOP = 5


@dataclass(frozen=True)
class Fetched:
    """An output that the native program writes to `file`."""

    output: Declared
    file: Path


def fetch(output: Declared, line: CommandLine, file: Path) -> Fetched:
    if output.type not in (*PICTURE_TYPES, "bool", "unstated"):
        raise CommandError(
            f"the output {quote(output.name)} is {output.type}, which gives no picture or classes"
        )
    line.add_at("--output-at", output.position, file)
    return Fetched(output, file)


def plan_pictures(line: CommandLine, declared: list[Declared], scratch: Path) -> dict[Path, Fetched]:
    """Files without a name take the outputs in turn, whether they are pictures or tensors."""
    pictures: dict[Path, Fetched] = {}
    unused = iter(declared)
    for file in line.take_assignments("--output"):
        if file.suffix == ".npz" or (file.name and not is_picture(file)):
            line.add("--output", file)
            continue
        output, path = (
            named(file.name, declared, "output") if file.name else next(unused, None),
            Path(file.text),
        )
        if output is None:
            raise CommandError(f"no output is left for {quote(path)}: the model has {len(declared)}")
        if not is_picture(file):
            line.add_at("--output-at", output.position, file.text)
            continue
        require(f"writing {quote(path)}", PIL="pillow")
        if any(path.resolve() == other.resolve() for other in pictures):
            raise CommandError(f"{quote(path)} can hold one output")
        pictures[path] = fetch(output, line, scratch / f"picture{len(pictures)}.npy")
    return pictures


def black_and_white(text: str | None) -> list[float] | None:
    limits = None if text is None else numbers("--range", text, "0,255 or -1,1", 2)
    if limits and limits[0] == limits[1]:
        raise UsageError("--range gives black and white the same value")
    return limits


def run_with_labels(line: CommandLine, file: Assignment, declared: list[Declared], scratch: Path) -> None:
    names = labels.read(Path(file.text))
    output = named(file.name, declared, "output") if file.name else labels.output_for(names, declared)
    scores = fetch(output, line, scratch / "scores.npy")
    is_json = line.value("--json") == "true"
    printed = native.run(line.words(), captures=is_json)
    rows = labels.top_classes(np.load(scores.file), output.name, names, int(line.value("--top") or USUAL_TOP))
    if is_json:
        print(
            json.dumps(json.loads(printed) | {"classes": {"output": output.name, "rows": rows}}, indent=2),
            flush=True,
        )
    else:
        print(labels.table(rows, output.name), flush=True)


def run(line: CommandLine, declared: list[Declared], scratch: Path) -> None:
    limits = black_and_white(line.value("--range"))
    pictures = plan_pictures(line, declared, scratch)
    if "--labels" in line.options:
        run_with_labels(line, line.assignments("--labels")[0], declared, scratch)
    else:
        native.run(line.words())
    for path, fetched in pictures.items():
        from pumice._command import picture_output

        values = np.load(fetched.file)
        tell(picture_output.write(path, values, fetched.output.name, limits, "--bgr" in line.options))
