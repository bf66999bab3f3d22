"""Decides what a command line needs of Python, and hands the rest to the native program."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pumice._command import hub, inputs, native, outputs
from pumice._command.command_line import Assignment, CommandLine
from pumice._command.messages import CommandError, UsageError, quote, tell


def download_models(line: CommandLine) -> bool:
    """Says whether there were any."""
    names = [(i, word) for i, word in enumerate(line.models) if hub.is_name(word)]
    for i, word in names:
        try:
            line.models[i] = str(hub.download(word))
        except CommandError as error:
            if line.command != "verify":
                raise
            tell(str(error))  # It then fails as a missing file does, and the other models still run.
        if line.command == "compile" and "--output" not in line.options:
            # The usual place, beside the model, would be inside the cache.
            line.add("--output", f"{Path(word).name.removesuffix('.onnx')}.pumice")
    return bool(names)


def files_to_write(line: CommandLine) -> list[Assignment]:
    """Only in `run` may one have the name of an output before it."""
    if line.command == "run":
        return line.assignments("--output")
    return [
        Assignment("", path) for option in ("--output", "--trace") for path in line.options.get(option, [])
    ]


def needs_conversion(line: CommandLine) -> bool:
    """Refuses an option that would have no effect."""
    reads_picture = any(map(inputs.is_picture, line.assignments("--input")))
    reads_sound = any(map(inputs.is_sound, line.assignments("--input")))
    writes_picture = line.command == "run" and any(map(inputs.is_picture, files_to_write(line)))
    needs = {
        ("--scale", "--mean", "--std"): (reads_picture or reads_sound, "a picture or a sound as an input"),
        ("--fit",): (reads_picture, "a picture as an input"),
        ("--rate",): (reads_sound, "a sound as an input"),
        ("--range",): (writes_picture, "a picture as an output"),
        ("--bgr",): (reads_picture or writes_picture, "a picture as an input or an output"),
    }
    for options, (is_met, need) in needs.items():
        for option in options:
            if option in line.options and not is_met:
                raise UsageError(f"{option} needs {need}")
    return reads_picture or reads_sound or writes_picture or "--labels" in line.options


def refuse_to_replace(line: CommandLine, model: native.Model) -> None:
    """The native program checks this too, but never hears of the files that are converted here."""
    given = [*line.assignments("--input"), *line.assignments("--labels")]
    for read in map(Path, [*model.files, *(file.text for file in given)]):
        for written in (Path(file.text) for file in files_to_write(line)):
            if read.exists() and written.exists() and read.samefile(written):
                raise CommandError(
                    f"{quote(read)} is being read, and writing {quote(written)} would destroy it; "
                    "choose another path"
                )


def convert_and_run(line: CommandLine) -> None:
    if len(line.models) != 1:
        raise UsageError("a picture or a sound is fitted to one model; give one")
    model = native.describe(line.models[0])
    refuse_to_replace(line, model)
    with tempfile.TemporaryDirectory(prefix="pumice-") as scratch:
        inputs.convert(line, model.inputs, Path(scratch))
        if line.command == "run":
            outputs.run(line, model.outputs, Path(scratch))
        else:
            native.run(line.words())


def launch(words: Sequence[str]) -> None:
    line = CommandLine.parse(words)
    if line is None:
        native.hand_over(words)
    converts = needs_conversion(line)
    has_downloaded = download_models(line)
    if converts:
        convert_and_run(line)
    else:
        native.hand_over(line.words() if has_downloaded else words)
