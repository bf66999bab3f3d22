"""Replaces the pictures and sounds among a command line's inputs with tensor files."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pumice._command.command_line import Assignment, CommandLine
from pumice._command.layouts import Layout, picture_layout, sound_layout
from pumice._command.messages import CommandError, quote, require, tell
from pumice._command.native import Declared
from pumice._command.scaling import FLOATS, Scaling

# Pillow does not read HEIC, but its message then says what to do.
PICTURES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".avif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".heic",
)
SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
USUAL_RATE = 16000


def is_picture(file: Assignment) -> bool:
    return file.suffix in PICTURES


def is_sound(file: Assignment) -> bool:
    return file.suffix in SOUNDS


def named(name: str, declared: list[Declared], role: str) -> Declared:
    for each in declared:
        if each.name == name:
            return each
    raise CommandError(f"the model has no {role} {quote(name)}; `pumice check` lists its {role}s")


def take_shapes(line: CommandLine, declared: list[Declared]) -> dict[str, Assignment]:
    """By the name of the input. A shape without a name stays, unless the model has only one input."""
    shapes = {}
    for shape in line.take_assignments("--shape"):
        name = shape.name or (declared[0].name if len(declared) == 1 else "")
        if name and name not in shapes:
            shapes[name] = shape
        else:
            line.add("--shape", shape)
    return shapes


def with_shape(target: Declared, shape: Assignment | None) -> Declared:
    if shape is None:
        return target
    if not re.fullmatch(r"([0-9]{1,9}(,[0-9]{1,9})*)?", shape.text):
        raise CommandError(f"{quote(shape.text)} is not a shape; write it like 1,3,224,224")
    return dataclasses.replace(target, shape=[int(size) for size in shape.text.split(",") if size])


def first_that_takes(
    file: Assignment, candidates: list[Declared], layout_of: Callable[[Declared], Layout | None]
) -> tuple[Declared, Layout]:
    for target in candidates:
        if layout := layout_of(target):
            return target, layout
    if not candidates:
        raise CommandError(f"no input is left for {quote(file.text)}")
    need = (
        "a picture needs numbers with a height, a width and 1, 3 or 4 channels"
        if is_picture(file)
        else "a sound needs floats or int16 with one axis of samples; features such as a spectrogram must "
        "come from a .npy file"
    )
    choices = "".join(f"\n  {each}" for each in candidates)
    raise CommandError(f"{quote(file.text)} fits no input, since {need}:{choices}")


def tensor_from(
    file: Assignment, target: Declared, layout: Layout, line: CommandLine, scaling: Scaling
) -> np.ndarray:
    path = Path(file.text)
    if is_picture(file):
        require(f"reading {quote(path)}", PIL="pillow")
        from pumice._command import picture_input

        fit = line.value("--fit") or "crop"
        values, steps = picture_input.read(path, PICTURES, layout, fit, "--bgr" in line.options)
        order, usual_scale = "HWC", 1 / 255 if target.type in FLOATS else 1
    else:
        require(f"reading {quote(path)}", soundfile="soundfile", soxr="soxr")
        from pumice._command import sound_input

        values, steps = sound_input.read(path, layout, int(line.value("--rate") or USUAL_RATE))
        order, usual_scale = "TC", 1 if target.type in FLOATS else 2**15
        if target.type not in FLOATS:
            values = values.clip(-1, 1 - 2**-15)  # Resampling a loud sound overshoots.
    scaled, scaling_words = scaling.apply(values, usual_scale, target)
    if is_picture(file) and scaling == Scaling():
        scaling_words += "; if the model was trained otherwise, pass --scale, --mean, --std or --bgr"
    tell(f"the input {quote(target.name)} is {quote(path)}: {', '.join(steps)}, {scaling_words}")
    return layout.arrange(scaled, order)


def convert(line: CommandLine, declared: list[Declared], scratch: Path) -> None:
    """A file without a name takes the first input that suits it, of those that no other file names."""
    scaling = Scaling.parse(line.value("--scale"), line.value("--mean"), line.value("--std"))
    files, shapes = line.take_assignments("--input"), take_shapes(line, declared)
    taken = {file.name for file in files if file.name}
    for number, file in enumerate(files):
        if not is_picture(file) and not is_sound(file):
            line.add("--input", file)
            continue
        left = [each for each in declared if each.name not in taken]
        candidates = [named(file.name, declared, "input")] if file.name else left
        shaped = [with_shape(each, shapes.get(each.name)) for each in candidates]
        target, layout = first_that_takes(file, shaped, picture_layout if is_picture(file) else sound_layout)
        shapes.pop(target.name, None)
        taken.add(target.name)
        np.save(scratch / f"input{number}.npy", tensor_from(file, target, layout, line, scaling))
        line.add_at("--input-at", target.position, scratch / f"input{number}.npy")
    for shape in shapes.values():
        line.add("--shape", shape)
