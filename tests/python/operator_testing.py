"""What the operator tests share: the places to run a model, and comparison element by element."""

import contextlib

import numpy as np
import pytest

import pumice
from common import identity_model

TARGETS = ("reference", "vulkan", "floor")


@contextlib.contextmanager
def session_opener(target):
    """Gives a function from a model to its session on one of TARGETS."""

    def open_session(model):
        return pumice.InferenceSession(model.SerializeToString(), device=device)

    device = "reference" if target == "reference" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUMICE_PROFILE", "floor" if target == "floor" else "")
        # While one session lives, the others share its device rather than open their own.
        keeper = pumice.InferenceSession(identity_model(np.float32, 1), device=device)
        yield open_session
        del keeper


def assert_same(actual, expected, rtol, atol):
    """Compares lists of outputs. Only floats get the tolerances, and a NaN matches only a NaN."""
    assert [(one.dtype, one.shape) for one in actual] == [(one.dtype, one.shape) for one in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)
