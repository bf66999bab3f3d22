"""Runs the launcher inside pytest's process, which saves starting Python for each case."""

from pathlib import Path

import numpy as np
import pytest

from common import make_model
from pumice._command.launch import launch
from pumice._command.messages import CommandError


def save_copier(declared):
    Path("model.onnx").write_bytes(make_model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"))


def run(*words):
    """The words must have a picture, a sound or labels: otherwise the launcher replaces this process."""
    launch(["run", "model.onnx", "--device=reference", *map(str, words)])


def fed(declared, file, *words):
    """What an input that is so declared gets from the file."""
    save_copier(declared)
    run("-i", file, "-o", "y.npy", *words)
    return np.load("y.npy")


def refused(phrase):
    return pytest.raises(CommandError, match=phrase)
