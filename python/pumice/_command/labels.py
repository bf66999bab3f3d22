"""Names the top classes of an output, from a file with a label to a line."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from pumice._command.messages import CommandError, failing_to, printable, quote
from pumice._command.native import Declared
from pumice._command.scaling import FLOATS

SCORE_TYPES = (*FLOATS, "uint8", "int8")


def read(path: Path) -> list[str]:
    """A blank line before the last label counts, since it stands for a class."""
    with failing_to(f"read {quote(path)}"):
        contents = path.read_bytes()
    try:
        text = contents.decode(json.detect_encoding(contents))  # UTF-8, 16 or 32, with or without a BOM.
    except UnicodeDecodeError as error:
        raise CommandError(f"cannot read {quote(path)} as text ({error}); save it as UTF-8") from None
    if not text.strip():
        raise CommandError(f"{quote(path)} has no labels")
    return [line.strip() for line in re.split("\r\n|\r|\n", text.rstrip())]


def output_for(labels: list[str], outputs: list[Declared]) -> Declared:
    """The first with a score for each label, or else the first that has scores at all."""
    scores = [each for each in outputs if each.type in SCORE_TYPES]
    if not scores:
        raise CommandError("--labels needs an output with a score for each class, and the model has none")
    return next((each for each in scores if len(labels) in (each.shape or [])), scores[0])


def top_classes(scores: np.ndarray, name: str, labels: list[str], count: int) -> list[list[dict[str, Any]]]:
    """For each row. The classes are along the last axis that is longer than 1."""
    classes = next((size for size in reversed(scores.shape) if size != 1), 1)
    if classes != len(labels):
        raise CommandError(
            f"there are {len(labels)} labels, but the output {quote(name)} has {classes} classes, "
            f"in the shape {list(scores.shape)}; give a label to a line"
        )
    return [
        [
            {"index": int(i), "label": labels[i], "score": float(row[i]) if math.isfinite(row[i]) else None}
            for i in np.argsort(-row, kind="stable")[:count]
        ]
        for row in scores.astype(np.float64).reshape(-1, classes)
    ]


def table(rows: list[list[dict[str, Any]]], name: str) -> str:
    lines = []
    for number, row in enumerate(rows):
        lines.append(f"top classes of {quote(name)}{f', row {number}' if len(rows) > 1 else ''}:")
        for each in row:
            score = "not finite" if each["score"] is None else f"{each['score']:.4g}"
            lines.append(f"{score:>10} {each['index']:6}  {printable(each['label'])}")
    return "\n".join(lines)
