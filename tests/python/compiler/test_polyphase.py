"""Convolutions that upsample multiply only the inputs that there are."""

import re

import numpy as np
import pytest

import pumice
from common import cli_json, run_onnxruntime
from operator_testing import assert_same, build, floats, noise

NEAREST = 'u = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)'

# The nodes, the shapes of the image and the weights, the scales, and the taps that are left along each axis.
CASES = {
    "a stride as large as the kernel": (
        "y = ConvTranspose<strides = [2, 2]>(x, w)",
        (2, 6, 3, 4),
        (6, 9, 2, 2),
        (),
        [],
    ),
    "overlapping windows": (
        "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)",
        (1, 6, 3, 4),
        (6, 9, 4, 4),
        (),
        [2, 2],
    ),
    "phases with unequal taps": (
        "y = ConvTranspose<strides = [2, 1], pads = [1, 0, 1, 0], output_padding = [1, 0]>(x, w)",
        (1, 6, 3, 4),
        (6, 9, 3, 3),
        (),
        [2, 3],
    ),
    "audio in groups": (
        "y = ConvTranspose<strides = [8], pads = [4, 4], group = 2>(x, w)",
        (2, 12, 5),
        (12, 5, 16),
        (),
        [2],
    ),
    "a dilation that skips a phase": (
        "y = ConvTranspose<strides = [2], dilations = [2], output_padding = [1]>(x, w)",
        (1, 6, 5),
        (6, 9, 3),
        (),
        [3],
    ),
    "a resize by 2": (
        f"{NEAREST} y = Conv<pads = [1, 1, 1, 1]>(u, w)",
        (2, 6, 3, 4),
        (9, 6, 3, 3),
        (1, 1, 2, 2),
        [2, 2],
    ),
    "resizes by 3 and 2 with a larger window": (
        f"{NEAREST} y = Conv<pads = [1, 2, 1, 2]>(u, w)",
        (1, 6, 4, 4),
        (9, 6, 3, 5),
        (1, 1, 3, 2),
        [2, 3],
    ),
    "a resize without padding": (f"{NEAREST} y = Conv(u, w)", (1, 6, 4, 5), (9, 6, 3, 3), (1, 1, 2, 2), None),
    "a resize of one pixel": (
        f"{NEAREST} y = Conv<pads = [1, 1, 1, 1]>(u, w)",
        (1, 6, 1, 1),
        (9, 6, 3, 3),
        (1, 1, 2, 4),
        None,
    ),
    "a resize before a stride": (
        f"{NEAREST} y = Conv<pads = [1, 1, 1, 1], strides = [3, 2]>(u, w)",
        (1, 6, 6, 4),
        (9, 6, 3, 3),
        (1, 1, 2, 2),
        None,
    ),
}


def model_of(name):
    nodes, image, weights, scales, _ = CASES[name]
    constants = {"w": noise(*weights)} | ({"s": floats(*scales)} if scales else {})
    return build(18, nodes, {"x": noise(*image)}, constants).SerializeToString()


@pytest.mark.parametrize("name", CASES)
def test_results_agree_and_a_nan_reaches_only_its_own_outputs(name):
    model, x = model_of(name), noise(*CASES[name][1])
    session = pumice.InferenceSession(model)
    assert_same(session.run(None, {"x": x})[0], run_onnxruntime(model, {"x": x})[0], 1e-5, 1e-5)
    x.flat[x.shape[-1] // 2] = np.nan
    assert_same(session.run(None, {"x": x})[0], run_onnxruntime(model, {"x": x})[0], 1e-5, 1e-5)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[-1] is not None])
def test_taps_that_meet_nothing_or_the_same_input_are_gone(name, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_of(name))
    shape = ",".join(map(str, CASES[name][1]))
    (dump,) = cli_json("dump", tmp_path / "model.onnx", "--after", "polyphase", "--shape", f"x={shape}")
    (extents,) = re.findall(r"contract over \[(.*?)\]", dump)
    assert [int(extent) for extent in extents.split(",")] == [*CASES[name][-1], 6]
