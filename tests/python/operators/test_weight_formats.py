"""The matmuls of com.microsoft whose weights are small floats, or have their blocks in any order."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import pumice
from common import TOLERANCES, cli
from contrib_nodes import ContribNode, assert_all_close, int32, normal, random_bytes


def bnb4(rows, k, n, **attributes):
    constants = {"b": random_bytes("b", -(-n * k // 2)), "scales": normal("scales", -(-n * k // 32))}
    feeds = {"a": normal("a", rows, k if attributes.get("transB", 1) else n)}
    return ContribNode(
        "MatMulBnb4", "a b scales", "y", feeds, constants, {"K": k, "N": n, "block_size": 32} | attributes
    )


def reordered(rows, has_zeros, shift=0):
    groups = int32(np.random.default_rng(0).permutation(128) // 32) + shift
    constants = {"b": random_bytes("b", 80, 4, 16), "scales": normal("scales", 80, 4), "groups": groups}
    constants |= {"zeros": random_bytes("zeros", 80, 2)} if has_zeros else {}
    settings = {"K": 128, "N": 80, "bits": 4, "block_size": 32}
    return ContribNode(
        "MatMulNBits", "a b scales zeros groups", "y", {"a": normal("a", rows, 128)}, constants, settings
    )


NODES = {
    "NF4": bnb4(20, 128, 80, quant_type=1),
    "FP4 of odd sizes": bnb4(1, 75, 67, quant_type=0),
    "g_idx": reordered(20, has_zeros=False),
}


@pytest.mark.parametrize("name", NODES)
def test_against_onnxruntime(open_session, name):
    NODES[name].assert_agrees(open_session)


@pytest.mark.parametrize("name", ["NF4", "g_idx"])
def test_in_float16(name):
    node = NODES[name]
    actual = pumice.InferenceSession(node.serialised(), precision="fp16").run(None, node.feeds)
    assert_all_close(actual, node.in_onnxruntime(), TOLERANCES["fp16"])


def test_bnb4_weights_that_are_not_transposed(open_session):
    """ONNX Runtime misreads them on the CPU, so it gives only the weights, as a product with the identity."""
    (weights,) = replace(
        bnb4(40, 40, 24, quant_type=1), feeds={"a": np.eye(40, dtype=np.float32)}
    ).in_onnxruntime()
    node = bnb4(3, 40, 24, quant_type=1, transB=0)
    assert_all_close(node.run(open_session), [node.feeds["a"] @ weights.T])


def test_g_idx_with_zero_points(open_session):
    """ONNX Runtime ignores packed zero points beside g_idx."""
    node = reordered(1, has_zeros=True)
    codes, zeros = (
        np.stack([x & 15, x >> 4], -1).reshape(80, -1) for x in map(node.constants.get, ("b", "zeros"))
    )
    groups = node.constants["groups"]
    weights = (codes.astype(np.float32) - zeros[:, groups]) * node.constants["scales"][:, groups]
    assert_all_close(node.run(open_session), [node.feeds["a"] @ weights.T])


def test_bnb4_weights_stay_packed():
    node = bnb4(1, 512, 512, quant_type=1)
    session = pumice.InferenceSession(node.serialised())
    session.run(None, node.feeds)
    assert session.stats()["device_bytes"] < 512 * 512


def test_a_block_that_does_not_exist():
    node = reordered(1, has_zeros=False, shift=1)
    with pytest.raises(pumice.Error, match="g_idx names a block that does not exist"):
        pumice.InferenceSession(node.serialised()).run(None, node.feeds)


@pytest.mark.parametrize("are_fed", [False, True])
def test_float4_weights(open_session, are_fed):
    a, codes, bias = normal("a", 3, 96), random_bytes("b", 50, 96) >> 4, normal("bias", 50)
    scales, whole = normal("scales", 50, 6).astype(ml_dtypes.float8_e4m3fn), np.array(0.3, np.float32)
    weights = {
        "b": codes[:, ::2] | codes[:, 1::2] << 4,
        "scales": scales.view(np.uint8),
        "whole": whole,
        "bias": bias,
    }
    feeds, constants = ({"a": a} | weights, {}) if are_fed else ({"a": a}, weights)
    node = ContribNode(
        "MatMulBlockQuantizedFp4Weight", "a b scales whole unused bias", "y", feeds, constants, {}
    )
    real = (
        codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
        * scales.astype(np.float32).repeat(16, 1)
        * whole
    )
    assert_all_close(node.run(open_session), [a @ real.T + bias])


@pytest.mark.parametrize("step", [None, 0.004])
def test_float8_weights(open_session, step):
    a = normal("a", 3, 100)
    constants = {"b": normal("b", 50, 100).astype(ml_dtypes.float8_e4m3fn), "scales": normal("scales", 50, 2)}
    constants |= {"step": np.array(step, np.float32)} if step else {}
    node = ContribNode(
        "MatMulBlockQuantizedFp8Weight", "a b scales step", "y", {"a": a}, constants, {"block_size": 64}
    )
    if step:
        a = np.clip(a / step, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * step
    real = constants["b"].astype(np.float32) * constants["scales"].repeat(64, 1)[:, :100]
    assert_all_close(node.run(open_session), [a @ real.T])


def four_bits(accuracy_level):
    constants = {"b": random_bytes("b", 80, 4, 16), "scales": normal("scales", 80, 4)}
    settings = {"K": 128, "N": 80, "bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
    return ContribNode("MatMulNBits", "a b scales", "y", {"a": normal("a", 20, 128)}, constants, settings)


@pytest.mark.parametrize(
    ("level", "options", "is_quantised"),
    [
        (4, "--precision fp16 --target amd-rdna2", True),
        (3, "--precision fp16 --target amd-rdna2", False),
        (4, "--precision model --target amd-rdna2", False),
        (4, "--precision fp16 --target amd-rdna2 --keep-fp32 y", False),
        (4, "--precision fp16 --target amd", False),
    ],
)
def test_activations_are_quantised_only_where_that_is_allowed_and_pays(
    tmp_path, level, options, is_quantised
):
    (tmp_path / "model.onnx").write_bytes(four_bits(level).serialised())
    result = cli("dump", tmp_path / "model.onnx", "--shape", "a=20,128", "--after", "glsl", *options.split())
    assert result.returncode == 0, result.stderr
    assert ("#define SCALED_BLOCK" in result.stdout) == is_quantised


def test_int8_activations_are_those_of_onnxruntime(tmp_path):
    node = four_bits(4)
    (tmp_path / "model.onnx").write_bytes(node.serialised())
    np.savez(tmp_path / "feeds.npz", **node.feeds)
    files = (tmp_path / "model.onnx", "--input", tmp_path / "feeds.npz", "--output", tmp_path / "y.npz")
    result = cli("run", *files, "--precision", "fp16", PUMICE_PROFILE="amd-rdna2")
    assert result.returncode == 0, result.stderr
    actual = np.load(tmp_path / "y.npz")["y"]
    (quantised,), (exact,) = node.in_onnxruntime(), four_bits(0).in_onnxruntime()
    assert abs(actual - quantised).max() < abs(exact - quantised).max() / 4
