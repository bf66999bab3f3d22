"""Runs that take many submissions."""

import re

import numpy as np
import onnx
import pytest

import pumice
from common import cli, cli_json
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
# What a submission may cost: a small part of any of those kernels.
SUBMISSION_COST = 10_000
AN_HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def device():
    (default,) = (each for each in cli_json("devices", PUMICE_SUBMISSION_MS=1) if each["default"])
    return default


def launches(path, feeds, **variables):
    """Each dispatch's grid, and, on lavapipe, how many slices the driver ran besides each one's first."""
    shapes = [f"--shape={name}={','.join(map(str, value.shape))}" for name, value in feeds.items()]
    # With this variable lavapipe names each command as it runs it.
    result = cli("dump", path, "--after", "memory", *shapes, LVP_CMD_DEBUG=1, **variables)
    assert result.returncode == 0, result.stderr
    grids = re.findall(r"on the grid \[(\d+), (\d+), (\d+)\]", result.stdout)
    assert grids, result.stdout
    return [tuple(map(int, grid)) for grid in grids], result.stderr.count("VK_CMD_DISPATCH_BASE")


@pytest.mark.parametrize(("model", "runs"), SLICED)
def test_sliced_kernels_agree_with_onnxruntime(device, model, runs, monkeypatch, tmp_path):
    monkeypatch.setenv("PUMICE_SUBMISSION_MS", str(SUBMISSION_COST / device["limits"]["submission_cost"]))
    assert_agrees(lambda model: pumice.InferenceSession(model.SerializeToString()), model, runs)

    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    whole, later_slices = launches(path, runs[0], PUMICE_SUBMISSION_MS=AN_HOUR_MS)
    assert ({rows for _, rows, _ in whole}, later_slices) == ({1}, 0)
    if all(groups <= device["cores"] for groups, _, _ in whole):
        pytest.skip("this GPU has a core for each workgroup, so nothing is sliced")

    # A dispatch is cut between the rows of its grid.
    sliced, later_slices = launches(path, runs[0])
    assert any(rows > 1 for _, rows, _ in sliced)
    if "llvmpipe" in device["driver"]:
        assert later_slices > 0
