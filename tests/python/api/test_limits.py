"""Small files that ask for a great deal. Each is refused before much of it is made."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pumice
from common import TWO_BY_TWO, assert_refused, cli, make_model
from operator_testing import build, ints, noise


def assert_refuses(model, phrase, feeds=None):
    serialised = model if isinstance(model, bytes) else model.SerializeToString()
    with pytest.raises(pumice.Error, match=phrase) as raised:
        pumice.InferenceSession(serialised, device="reference").run(None, feeds or {})
    assert "internal error" not in str(raised.value)


def field(number, payload):
    return header(number, len(payload)) + payload


def header(number, length):
    groups = [length >> shift & 127 for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]])


def test_a_file_over_2_gib(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.write(TWO_BY_TWO)
        file.truncate(2**31 + 1)
    assert_refused(cli("check", tmp_path / "model.onnx"), "over 2 GiB", "external data")


def test_millions_of_empty_nodes():
    assert_refuses(TWO_BY_TWO + field(7, field(1, b"") * 2**21), "expand to over 1024 MiB")


def test_ten_thousand_nested_ifs():
    headers, length = [], 0
    for number in (6, 5, 1) * 10_000:  # A graph in an attribute in a node.
        headers.append(header(number, length))
        length += len(headers[-1])
    assert_refuses(TWO_BY_TWO + field(7, b"".join(reversed(headers))), "over 64 deep")


def test_functions_that_each_call_the_next_twice():
    head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    calls = (f"{head} f{i} (a) => (c) {{ b = own.f{i + 1}(a)  c = own.f{i + 1}(b) }}" for i in range(40))
    last = f"{head} f40 (a) => (c) {{ c = Neg(a) }}"
    graph = f"g (float x) => (float y) {{ y = own.f0(x) }} {' '.join(calls)} {last}"
    assert_refuses(make_model(graph, '"": 18, "own": 1'), "expand to over 1024 MiB")


def test_a_sparse_tensor_of_a_terabyte():
    model = build(18, "y = Identity(w)", {}, {})
    values, indices = numpy_helper.from_array(noise(1), "w"), numpy_helper.from_array(ints(0))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**19, 2**19]))
    assert_refuses(model, "expand to over 1024 MiB")


@pytest.mark.parametrize("place", ["input", "weight", "result"])
def test_a_rank_above_32(place):
    model = build(
        18, "y = Reshape(w, s)", {}, {"w": noise(1), "s": ints(*[1] * (33 if place == "result" else 1))}
    )
    if place == "weight":
        model.graph.initializer[0].dims.extend([1] * 32)
    if place == "input":
        model.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1] * 33))
    assert_refuses(model, "33 axes, but may have at most 32")


@pytest.mark.parametrize("dims", [[-1], [2**40, 2**40], [2**32, 2**32, 0, -1]])
def test_sizes_that_are_negative_or_overflow(dims):
    model = build(18, "y = Identity(w)", {}, {"w": noise(1)})
    model.graph.initializer[0].dims[:] = dims
    assert_refuses(model, "negative size|too many elements")


def test_a_shape_that_takes_a_huge_constant_to_compute():
    nodes = """big = ConstantOfShape<value = int64[1] {1}>(sides)  rows = ReduceMax(big, axis)
               size = ReduceMax<keepdims = 0>(rows, axis)  one = ReduceMax(size)  y = Expand(x, one)"""
    model = build(18, nodes, {}, {"x": noise(1), "sides": ints(2**15, 2**15), "axis": ints(0)})
    assert_refuses(model, "needs a constant that takes over")


def size_arithmetic(step, count):
    """Expands x to a size that comes from its own by `count` steps from {a} to {b}."""
    steps = " ".join(step.format(a=f"s{i}", b=f"s{i + 1}") for i in range(count))
    return build(
        18, f"s0 = Shape(x) {steps} y = Expand(x, s{count})", {"x": noise(1)}, {"c": ints(1), "d": ints(3)}
    )


def test_a_size_that_shares_its_parts_is_not_walked_as_a_tree():
    model = size_arithmetic("{b}p = Div({a}, d)  {b}q = Mod({a}, d)  {b} = Max({b}p, {b}q)", 60)
    session = pumice.InferenceSession(model.SerializeToString(), device="reference")
    assert session.run(None, {"x": noise(1)})[0].shape == (1,)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("{b} = Mul({a}, {a})", 8),
        ("{b} = Mul({a}, {a})", 60),
        ("{b}p = Add({a}, c)  {b} = Mul({b}p, {a})", 60),
        ("{b} = Add({a}, c)", 20_000),
    ],
)
def test_a_size_that_is_too_intricate(step, count):
    assert_refuses(size_arithmetic(step, count), "a formula over", {"x": noise(1)})


def test_an_archive_whose_members_share_their_bytes(tmp_path):
    array = io.BytesIO()
    np.save(array, noise(1000, 3))
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("a.npy", array.getvalue())
        archive.filelist *= 50
    (tmp_path / "model.onnx").write_bytes(TWO_BY_TWO)
    assert_refused(cli("run", tmp_path / "model.onnx", "-i", tmp_path / "in.npz"), "damaged")
