"""Products of two quantised tensors, on tensor cores and as dot products of bytes."""

import numpy as np
import pytest

import pumice
from common import cli, cli_json
from operator_testing import assert_same, build, noise


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def powers_of_two(*shape):
    return (2.0 ** -(integers(np.uint8, *shape) % 3 + 4.0)).astype(np.float32)


# The scales are powers of two, so that every form gives the very same numbers.
CASES = {
    "a padded convolution between DequantizeLinears": (
        "a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = 0>(w, t, u)"
        "  y = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(a, b)",
        integers(np.uint8, 2, 24, 7, 5),
        {"s": np.float32(0.5), "z": np.uint8(77), "w": integers(np.int8, 20, 24, 3, 3)}
        | {"t": powers_of_two(20), "u": np.zeros(20, np.int8)},
    ),
    "QLinearConv in groups": (
        "y = QLinearConv<pads = [2, 0, 0, 1], group = 2>(x, s, z, w, t, u, big, z)",
        integers(np.uint8, 1, 6, 6, 6),
        {"s": np.float32(0.5), "z": np.uint8(130), "w": integers(np.uint8, 10, 3, 3, 2)}
        | {"t": powers_of_two(10), "u": integers(np.uint8, 10), "big": np.float32(16)},
    ),
    "MatMulInteger": (
        "y = MatMulInteger(x, w, z, u)",
        integers(np.int8, 5, 600),
        {"w": integers(np.uint8, 600, 18), "z": np.int8(-9), "u": integers(np.uint8, 18)},
    ),
    "a zero point that is data": (
        "q, s, z = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, z)",
        np.round(noise(3, 70) * 8) / 8,
        {"w": integers(np.int8, 70, 65)},
    ),
    "ConvInteger": (
        "y = ConvInteger<pads = [1, 1]>(x, w, z)",
        integers(np.uint8, 1, 16, 9),
        {"w": integers(np.int8, 8, 16, 3), "z": np.uint8(5)},
    ),
}


@pytest.mark.parametrize("disabled", ["", "cooperative_matrix_int8", "cooperative_matrix"])
@pytest.mark.parametrize("name", CASES)
def test_every_form_is_exact(monkeypatch, tmp_path, name, disabled):
    monkeypatch.setenv("PUMICE_DISABLE_FEATURES", disabled)
    nodes, x, constants = CASES[name]
    path = tmp_path / "model.onnx"
    path.write_bytes(build(21, nodes, {"x": x}, constants).SerializeToString())
    expected = pumice.InferenceSession(path, device="reference").run(None, {"x": x})
    assert_same(pumice.InferenceSession(path).run(None, {"x": x}), expected, rtol=0, atol=0)

    np.save(tmp_path / "x.npy", x)
    shaders = cli("dump", path, "-i", tmp_path / "x.npy", "--after", "glsl").stdout
    features = cli_json("devices")[0]["features"]
    if not features["cooperative_matrix"]:
        assert ("on int8 dot products" in shaders) == features["integer_dot_product"]
    elif name != "ConvInteger":
        assert "GL_KHR_cooperative_matrix" in shaders


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"PUMICE_DISABLE_FEATURES": "cooperative_matrix,integer_dot_product"},
        {"PUMICE_PROFILE": "floor"},
    ],
)
@pytest.mark.parametrize("fed", ["x", "xwzu"])
def test_conv_integer_is_tiled_and_exact_beyond_float32(monkeypatch, tmp_path, variables, fed):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    values = {
        "x": integers(np.uint8, 1, 300, 5, 6) // 8 + 224,
        "w": integers(np.int8, 12, 150, 3, 3) // 8 + 112,
        "z": np.array(3, np.uint8),
        "u": integers(np.int8, 12) // 8 - 100,
    }
    feeds = {name: values.pop(name) for name in fed}
    path = tmp_path / "model.onnx"
    model = build(21, "y = ConvInteger<pads = [1, 1, 0, 2], group = 2>(x, w, z, u)", feeds, values)
    path.write_bytes(model.SerializeToString())
    expected = pumice.InferenceSession(path, device="reference").run(None, feeds)
    assert expected[0].max() > 2**25
    assert_same(pumice.InferenceSession(path).run(None, feeds), expected, rtol=0, atol=0)
    np.savez(tmp_path / "feeds.npz", **feeds)
    assert " on int8 " in cli("dump", path, "-i", tmp_path / "feeds.npz", "--after", "glsl").stdout


def test_a_long_product_of_floats_does_not_wrap(monkeypatch):
    monkeypatch.setenv("PUMICE_DISABLE_FEATURES", "cooperative_matrix")
    x = np.full((2, 34000), 255, np.uint8)
    model = build(
        21, "a = Cast<to = 1>(x)  b = Cast<to = 1>(w)  y = MatMul(a, b)", {"x": x}, {"w": x.T[:, [0] * 4]}
    )
    (y,) = pumice.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(y, 34000 * 255**2, 1e-3)
