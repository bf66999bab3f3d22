"""Tiny graphs on which other engines were reported wrong. The answers follow ONNX's text, not a peer."""

from functools import partial

import numpy as np
import pytest
from onnx import helper, numpy_helper

from operator_testing import TOLERANCES, assert_same

f32, f16, i64 = (partial(np.array, dtype=dtype) for dtype in (np.float32, np.float16, np.int64))
LOW = np.iinfo(np.int64).min


def ramp(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def node(op, inputs, output="y", **attributes):
    return helper.make_node(op, [name.strip("_") for name in inputs.split()], [output], **attributes)


def case(nodes, feeds, want, constants=None, opset=18):
    """Returns (model, feeds, right answer) for a graph whose one output is y."""

    def info(name, array):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    graph = helper.make_graph(
        nodes if isinstance(nodes, list) else [nodes],
        "case",
        [info(*f) for f in feeds.items()],
        [info("y", want)],
        [numpy_helper.from_array(v, k) for k, v in (constants or {}).items()],
    )
    return (
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10),
        feeds,
        want,
    )


def sliced(start, end, step, want):
    return case(
        node("Slice", "x s e a t"),
        {"x": ramp(10)},
        f32(want),
        {"s": i64([start]), "e": i64([end]), "a": i64([0]), "t": i64([step])},
    )


BIG = i64([2**31, 2**32 + 5, -(2**31) - 1, 2**40, 7])
CASES = {
    "resize_nearest_tie": case(
        node("Resize", "x _ _ n", mode="nearest", nearest_mode="round_prefer_ceil"),
        {"x": ramp(1, 1, 1, 20)},
        f32([[[[1, 5, 8, 11, 15, 18]]]]),
        {"n": i64([1, 1, 1, 6])},
    ),
    "resize_uses_given_scale": case(
        node("Resize", "x _ s", mode="linear"),
        {"x": ramp(1, 1, 1, 3)},
        f32([[[[0, 0.1, 0.5, 0.9, 1.3, 1.7, 2]]]]),
        {"s": f32([1, 1, 1, 2.5])},
    ),
    "average_pool_ceil_overhang": case(
        node("AveragePool", "x", kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1),
        {"x": ramp(1, 1, 5, start=1)},
        f32([[[1.5, 3.5, 5]]]),
    ),
    "conv_transpose_same_upper": case(
        node("ConvTranspose", "x w", auto_pad="SAME_UPPER"),
        {"x": ramp(1, 1, 2, 2, start=2)},
        f32([[[[49, 63], [91, 105]]]]),
        {"w": ramp(1, 1, 3, 3, start=2)},
    ),
    "slice_backwards_to_lowest": sliced(-1, LOW, -1, range(9, -1, -1)),
    "slice_backwards_is_empty": sliced(0, 5, -1, []),
    "gather_negative_at_run_time": case(
        node("Gather", "x i"), {"x": ramp(5, start=1), "i": i64([-1, -3, 0])}, f32([5, 3, 1])
    ),
    "clip_beyond_32_bits": case(
        node("Clip", "x lo hi"), {"x": BIG}, i64([100, 100, -100, 100, 7]), {"lo": i64(-100), "hi": i64(100)}
    ),
    "concat_with_empty": case(node("Concat", "a b", axis=0), {"a": f32([]), "b": f32([1, 2])}, f32([1, 2])),
    "layer_norm_large_mean": case(
        node("LayerNormalization", "x s"),
        {"x": ramp(1, 4, start=40000)},
        f32([[-1.341635, -0.447212, 0.447212, 1.341635]]),
        {"s": np.ones(4, np.float32)},
    ),
    "layer_norm_half_overflow": case(
        node("LayerNormalization", "x s"),
        {"x": f16([[500, -500, 500, -500]])},
        f16([[1, -1, 1, -1]]),
        {"s": np.ones(4, np.float16)},
    ),
    "pow_negative_base": case(
        node("Pow", "x p"), {"x": f32([-2, -1, 0, 3]), "p": f32(3)}, f32([-8, -1, 0, 27])
    ),
    "attention_row_fully_masked": case(
        node("Attention", "q q v m"),
        {
            "q": np.ones((1, 1, 2, 2), np.float32),
            "v": ramp(1, 1, 2, 2, start=1),
            "m": np.array([[False, False], [True, True]]),
        },
        f32([[[[0, 0], [2, 3]]]]),
        opset=23,
    ),
    "tanh_far_out": case(node("Tanh", "x"), {"x": f32([1000, -1000])}, f32([1, -1])),
    "round_halves_to_even": case(node("Round", "x"), {"x": f32([0.5, 1.5, 2.5, -2.5])}, f32([0, 2, 2, -2])),
    "fused_value_has_two_users": case(
        [node("MaxPool", "x", "p", kernel_shape=[1, 1]), node("Relu", "p", "r"), node("Add", "p r")],
        {"x": f32([[[[-1, 2]]]])},
        f32([[[[-1, 4]]]]),
    ),
    "old_softmax_flattens": case(
        node("Softmax", "x", axis=1),
        {"x": np.zeros((1, 2, 2), np.float32)},
        np.full((1, 2, 2), 0.25, np.float32),
        opset=11,
    ),
    "nodes_out_of_order": case([node("Neg", "r"), node("Relu", "x", "r")], {"x": f32([-1, 2])}, f32([0, -2])),
    "negative_pad_before_conv": case(
        [node("Pad", "x p", "t"), node("Conv", "t w")],
        {"x": ramp(1, 1, 1, 4)},
        f32([[[[1, 2, 3]]]]),
        {"p": i64([0, 0, 0, -1, 0, 0, 0, 0]), "w": f32([[[[1]]]])},
    ),
    "concat_of_32_inputs": case(
        node("Concat", " ".join(f"x{i}" for i in range(32)), axis=0),
        {f"x{i}": f32([i]) for i in range(32)},
        ramp(32),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_the_right_answer(open_session, name):
    model, feeds, expected = CASES[name]
    assert_same(open_session(model).run(None, feeds), [expected], **TOLERANCES)
