"""Runs that take many submissions."""

import numpy as np
import pytest

import pumice
from operator_testing import assert_agrees, case, noise

SLICED = [
    case(
        18,
        "y = Conv<pads = [1, 1, 1, 1]>(x, w)",
        x=[(1, 8, 45, 37), (1, 8, 45, 37)],
        w=noise(20, 8, 3, 3) / 8,
    ),
    case(23, "y = Attention(q, k, v)", q=[(1, 2, 301, 16)], k=[(1, 2, 70, 16)], v=[(1, 2, 70, 16)]),
    case(18, "s = Softmax(x)  y = Transpose(s)", x=[(301, 129)]),
    case(18, "y = CumSum(x, axis)", x=[(5000, 3)], axis=np.int64(1)),
]


@pytest.fixture
def open_sliced(monkeypatch):
    monkeypatch.setenv("PUMICE_SUBMISSION_MS", "0.001")
    return lambda model: pumice.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(("model", "runs"), SLICED)
def test_sliced_kernels_agree_with_onnxruntime(open_sliced, model, runs):
    assert_agrees(open_sliced, model, runs)
