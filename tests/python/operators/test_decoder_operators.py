"""The operators of com.microsoft that decoders use, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import pumice
from common import TOLERANCES, assert_close, run_onnxruntime
from operator_testing import assert_agrees, assert_same, attributes, build, case, ints, noise

ANGLES = np.outer(np.arange(40), 0.7 ** np.arange(8)).astype(np.float32)
CACHES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}


def grouped(steps, packed=False, extra="", head=16, **settings):
    """Each step is the length of the past, that of the query, and each sequence's length with both."""
    operands = 'q, "", ""' if packed else "q, k, v"
    feeds = {name: [] for name in ["q", *([] if packed else "kv"), "past_k", "past_v", "last", "total"]}
    for past, length, totals in steps:
        batch = len(totals)
        values = {
            "q": noise(batch, length, (8 if packed else 4) * head),
            "k": noise(batch, length, 2 * head),
            "v": noise(batch, length, 2 * head) ** 2,
            "past_k": noise(batch, 2, past, head),
            "past_v": -noise(batch, 2, past, head),
            "last": np.array(totals, np.int32) - 1,
            "total": np.array(max(totals), np.int32),
        }
        for name, runs in feeds.items():
            runs.append(values[name])
    return case(
        21,
        "y, keys, values = com.microsoft.GroupQueryAttention"
        f"{attributes(num_heads=4, kv_num_heads=2, **settings)}"
        f"({operands}, past_k, past_v, last, total{extra})",
        **feeds,
        **({} if not extra else CACHES),
        **({"positions": ints(9, 4, 6)[None]} if "positions" in extra else {}),
        **({"bias": noise(1, 4, 3, 8)} if "bias" in extra else {}),
    )


PROMPT_THEN_STEPS = [(0, 9, [9]), (9, 1, [10]), (10, 3, [13])]
GROUPED = [
    grouped(PROMPT_THEN_STEPS),
    grouped(PROMPT_THEN_STEPS, packed=True, extra=", cos, sin", do_rotary=1, scale=0.2),
    grouped(PROMPT_THEN_STEPS, extra=", cos, sin", head=32, do_rotary=1, rotary_interleaved=1),
    grouped(PROMPT_THEN_STEPS, local_window_size=4, softcap=1.5),
    grouped([(6, 1, [7, 3]), (30, 1, [5, 12])], extra=", cos, sin", do_rotary=1),
    grouped([(5, 3, [8])], extra=", cos, sin, positions, bias", do_rotary=1),
    grouped([(0, 3, [3])], extra=", cos, sin, positions", do_rotary=1),
]


def rotary(shape, positions, **settings):
    nodes = f"y = com.microsoft.RotaryEmbedding{attributes(**settings) if settings else ''}(x, at, cos, sin)"
    return case(21, nodes, x=[shape], at=[positions], **CACHES)


ROTARY = [
    rotary((2, 3, 32), ints(4, 5, 6, 0, 9, 2).reshape(2, 3)),
    rotary((2, 2, 3, 16), ints(7), interleaved=1),
    rotary((1, 3, 48), ints(1, 2, 3)[None], num_heads=2, rotary_embedding_dim=16),
]


def codes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def blocked_product(depth, columns, bits, block, zeros=None, has_bias=False, are_fed=False):
    blocks = -(-depth // block)
    weights = {"b": codes(columns, blocks, block * bits // 8), "scales": noise(columns, blocks) / 2**bits}
    if zeros:
        weights["zeros"] = (
            codes(columns, -(-blocks * bits // 8)) if zeros == "packed" else noise(columns, blocks)
        )
    if has_bias:
        weights["bias"] = noise(columns)
    settings = attributes(K=depth, N=columns, bits=bits, block_size=block)
    rest = f', {"zeros" if zeros else chr(34) * 2}, "", bias' if has_bias else ", zeros" * bool(zeros)
    return case(
        21,
        f"y = com.microsoft.MatMulNBits{settings}(a, b, scales{rest})",
        a=[(1, 1, depth), (2, 9, depth)],
        **{name: [value] * 2 if are_fed else value for name, value in weights.items()},
    )


def as_type(array, element_type):
    return array.astype(helper.tensor_dtype_to_np_dtype(element_type))


def blocked_gather(data, scales, zeros=None, **settings):
    return case(
        21,
        f"y = com.microsoft.GatherBlockQuantized{attributes(block_size=16, **settings)}"
        f"(data, indices, scales{', zeros' * (zeros is not None)})",
        indices=[ints(0, 3, -1, 7).reshape(2, 2)],
        data=data,
        scales=scales,
        **({} if zeros is None else {"zeros": zeros}),
    )


BLOCKED = [
    blocked_product(128, 48, 4, 32),
    blocked_product(72, 67, 4, 16, "packed", has_bias=True),
    blocked_product(96, 50, 4, 32, "real"),
    blocked_product(128, 40, 8, 64, "packed"),
    blocked_product(128, 40, 2, 32, "packed"),
    blocked_product(48, 6, 4, 16, "packed", are_fed=True),
    blocked_gather(codes(200, 24), noise(200, 3)),
    blocked_gather(codes(9, 24), noise(9, 3), codes(9, 2)),
    blocked_gather(codes(9, 32), noise(9, 2), codes(9, 2), bits=8),
    blocked_gather(as_type(codes(9, 40) % 16, onnx.TensorProto.UINT4), noise(9, 3)),
    blocked_gather(
        as_type(codes(32, 9) % 16 - 8.0, onnx.TensorProto.INT4),
        noise(2, 9),
        as_type(codes(2, 9) % 8, onnx.TensorProto.INT4),
        gather_axis=1,
        quantize_axis=0,
    ),
]


@pytest.mark.parametrize(("model", "runs"), GROUPED + ROTARY + BLOCKED)
def test_against_onnxruntime(open_session, model, runs):
    assert_agrees(open_session, model, runs)


def test_lengths_that_do_not_fit_the_cache_are_an_error():
    model, (feeds,) = grouped([(6, 1, [7])]).values
    with pytest.raises(pumice.ArgumentError, match="seqlens_k does not fit"):
        pumice.InferenceSession(model.SerializeToString()).run(
            None, feeds | {"last": np.array([7], np.int32)}
        )


def test_an_empty_past_may_have_any_size_of_head():
    model, (feeds,) = grouped([(0, 3, [3])]).values
    empty = dict.fromkeys(["past_k", "past_v"], noise(1, 2, 0, 0))
    actual = pumice.InferenceSession(model.SerializeToString()).run(None, feeds | empty)
    assert_same(actual, run_onnxruntime(model.SerializeToString(), feeds), rtol=1e-4, atol=1e-5)


SIDE = 512
SIGNED = codes(SIDE, SIDE).view(np.int8)
PACKED = {
    "4 bits in blocks": (
        f"y = com.microsoft.MatMulNBits{attributes(K=SIDE, N=SIDE, block_size=128)}(x, w, scales)",
        (SIDE,),
        {"w": codes(SIDE, 4, 64), "scales": noise(SIDE, 4)},
    ),
    "bytes by column": (
        "real = DequantizeLinear(w, scales, zeros)  y = MatMul(x, real)",
        (SIDE,),
        {"w": SIGNED, "scales": noise(SIDE), "zeros": SIGNED[0] // 16},
    ),
    "int4 in blocks, transposed": (
        "real = DequantizeLinear<block_size = 64>(w, scales)  y = Gemm<transB = 1>(x, real)",
        (SIDE,),
        {"w": as_type(SIGNED // 16, onnx.TensorProto.INT4), "scales": noise(SIDE, 8)},
    ),
    "a convolution": (
        "real = DequantizeLinear<axis = 0>(w, scales)  y = Conv(x, real)",
        (128, 3, 3),
        {"w": SIGNED.reshape(SIDE, 128, 2, 2), "scales": noise(SIDE)},
    ),
}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", PACKED)
def test_quantised_weights_stay_packed(name, precision):
    nodes, shape, weights = PACKED[name]
    model = build(21, nodes, {"x": noise(3, *shape)}, weights)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], shape, strict=True):
        axis.dim_value = size
    session = pumice.InferenceSession(model.SerializeToString(), precision=precision)
    feeds = {"x": noise(3, *shape)}
    (expected,) = pumice.InferenceSession(model.SerializeToString(), device="reference").run(None, feeds)
    assert_close(session.run(None, feeds)[0], expected, TOLERANCES[precision])
    bits = 4 if "4" in name else 8
    assert session.stats()["device_bytes"] < SIDE * SIDE * (bits + 3) / 8
