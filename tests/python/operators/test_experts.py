"""MoE and QMoE: against ONNX Runtime, and against NumPy in the forms that ONNX Runtime runs only on CUDA."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import pumice
from common import TOLERANCES
from contrib_nodes import ContribNode, assert_all_close, normal, random_bytes, sigmoid

EXPERTS, HIDDEN, INNER = 6, 64, 128
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
# With 40 tokens the rows are grouped by expert.
FEW, MANY = 3, 40


def mixture(tokens, constants, is_quantised=False, logits=None, **attributes):
    inputs = "x logits w1 b1 w2 b2 w3 b3"
    if is_quantised:
        inputs = "x logits w1 s1 b1 w2 s2 b2 w3 s3 b3 z1 z2 z3 shares g1 g2 a1"
    feeds = {
        "x": normal("x", 1, tokens, HIDDEN),
        "logits": normal("logits", tokens, EXPERTS) if logits is None else logits,
    }
    return ContribNode(
        "QMoE" if is_quantised else "MoE", inputs, "y", feeds, constants, {"k": 2} | attributes
    )


def shapes(projections=2, has_up=False):
    """The N and K of each layer, by its number."""
    return {1: (projections * INNER, HIDDEN), 2: (HIDDEN, INNER)} | ({3: (INNER, HIDDEN)} if has_up else {})


def float_layers(**options):
    layers = {}
    for number, (n, k) in shapes(**options).items():
        layers[f"w{number}"] = normal(f"w{number}", EXPERTS, n, k, deviation=0.1)
        layers[f"b{number}"] = normal(f"b{number}", EXPERTS, n, deviation=0.3)
    return layers


def packed(codes, bits):
    """Packs the last axis into bytes, lowest bit first."""
    single_bits = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(single_bits.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def integer_layers(bits, block=None, has_zeros=False, layout=packed, **options):
    """Returns the inputs of QMoE, and those of MoE that they stand for. `bits` may differ by layer."""
    quantised, real = {}, {}
    for number, (n, k) in shapes(**options).items():
        width = bits[number] if isinstance(bits, dict) else bits
        blocks = (EXPERTS, n, k // block) if block else (EXPERTS, n)
        codes = random_bytes(f"w{number}", EXPERTS, n, k) >> (8 - width)
        scales = normal(f"s{number}", *blocks, deviation=0.3 / 2**width)
        zeros = (
            random_bytes(f"z{number}", *blocks) >> (8 - width)
            if has_zeros
            else np.full(blocks, 2 ** (width - 1))
        )
        quantised |= {f"w{number}": layout(codes, width), f"s{number}": scales}
        if has_zeros:
            quantised[f"z{number}"] = packed(zeros, width)
        zeros, scales = (np.repeat(x.reshape(EXPERTS, n, -1), block or k, 2) for x in (zeros, scales))
        real[f"w{number}"] = (codes - zeros.astype(np.float32)) * scales
        quantised[f"b{number}"] = real[f"b{number}"] = normal(f"b{number}", EXPERTS, n, deviation=0.3)
    return quantised, real


def with_swapped_shapes(layers):
    return {name: x.reshape(EXPERTS, x.shape[2], -1) if name[0] == "w" else x for name, x in layers.items()}


def integers(tokens, bits, block=None, has_zeros=False, extra=None, **attributes):
    layers, _ = integer_layers(bits, block, has_zeros)
    settings = GPT_OSS | {"expert_weight_bits": bits} | ({"block_size": block} if block else {}) | attributes
    return mixture(tokens, layers | (extra or {}), True, **settings)


SHARES = {"shares": np.abs(normal("shares", FEW, EXPERTS))}
# Every token prefers the last expert, and no token takes the first.
SKEWED = normal("skewed", 150, EXPERTS) + np.array([-50, 0, 0, 0, 0, 50], np.float32)
AS_IN_ONNXRUNTIME = {
    "one token": mixture(1, float_layers(), **GPT_OSS),
    "relu, without normalising": mixture(FEW, float_layers(projections=1), k=3),
    "gelu, with all experts": mixture(FEW, float_layers(projections=1), activation_type="gelu", k=EXPERTS),
    "silu, with the older shapes": mixture(
        FEW, with_swapped_shapes(float_layers(projections=1)), activation_type="silu"
    ),
    "ties": mixture(FEW, float_layers(), logits=np.zeros((FEW, EXPERTS), np.float32), **SWIGLU),
    "groups of unequal sizes": mixture(len(SKEWED), float_layers(), logits=SKEWED, **SWIGLU),
    "4 bits in blocks": integers(1, 4, 32),
    "4 bits in groups": integers(MANY, 4, 32, has_zeros=True),
    "4 bits by column": integers(FEW, 4, has_zeros=True),
    "8 bits by column": integers(FEW, 8),
    "given shares": integers(FEW, 4, extra=SHARES, normalize_routing_weights=0),
    "given shares, normalised": integers(FEW, 4, extra=SHARES),
}


@pytest.mark.parametrize("name", AS_IN_ONNXRUNTIME)
def test_against_onnxruntime(open_session, name):
    AS_IN_ONNXRUNTIME[name].assert_agrees(open_session)


def test_one_session_takes_any_number_of_tokens(open_session):
    session = integers(1, 4, 32).session(open_session)
    for tokens in (MANY, 1, 13, 200, 5):
        node = integers(tokens, 4, 32)
        assert_all_close(session.run(None, node.feeds), node.in_onnxruntime())


@pytest.mark.parametrize("tokens", [1, MANY])
def test_in_float16(tokens):
    node = integers(tokens, 4, 32)
    actual = pumice.InferenceSession(node.serialised(), precision="fp16").run(None, node.feeds)
    assert_all_close(actual, node.in_onnxruntime(), TOLERANCES["fp16"])


def top_two(logits):
    chosen = np.argsort(-logits)[:2]
    return chosen, np.exp(logits[chosen]) / np.exp(logits[chosen]).sum()


def in_numpy(node, layers, activation, route=top_two):
    """`activation` takes the results of fc1 and of any fc3."""

    def through(number, expert, x):
        return layers[f"w{number}"][expert] @ x + layers[f"b{number}"][expert]

    rows = [
        sum(
            share
            * through(2, expert, activation(*(through(n, expert, x) for n in (1, 3) if f"w{n}" in layers)))
            for expert, share in zip(*route(logits), strict=True)
        )
        for x, logits in zip(node.feeds["x"][0], node.feeds["logits"], strict=True)
    ]
    return [np.array([rows], np.float32)]


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def interleaved_swiglu(x):
    return silu(x[::2]) * x[1::2]


@pytest.mark.parametrize(
    ("options", "attributes", "activation"),
    [
        ({}, {"swiglu_fusion": 2}, lambda x: silu(x[:INNER]) * x[INNER:]),
        ({}, {"swiglu_fusion": 0}, interleaved_swiglu),
        ({}, {"activation_type": "geglu"}, lambda x: gelu(x[::2]) * x[1::2]),
        (
            {},
            {"swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda x: np.minimum(silu(x[::2]), 0.5) * np.clip(x[1::2], -0.5, 0.5),
        ),
        ({"projections": 1}, {"activation_type": "relu2"}, lambda x: np.maximum(x, 0) ** 2),
        ({"projections": 1, "has_up": True}, {"swiglu_fusion": 0}, lambda gate, up: silu(gate) * up),
        ({"projections": 1, "has_up": True}, {"activation_type": "silu"}, lambda gate, up: silu(gate) * up),
    ],
)
def test_activations(open_session, options, attributes, activation):
    layers = float_layers(**options)
    node = mixture(FEW, layers, **SWIGLU | attributes)
    assert_all_close(node.run(open_session), in_numpy(node, layers, activation))


def test_the_sparse_mixer(open_session):
    def route(logits):
        chosen, shares, left = np.argsort(-logits)[:2], [], logits.astype(np.float64)
        for expert in chosen:
            is_near = logits[expert] - logits <= 0.02 * np.maximum(np.abs(logits), logits[expert])
            shares.append(np.exp(logits[expert]) / np.exp(left[is_near]).sum())
            left[expert] = -np.inf
        return chosen, shares

    layers, logits = float_layers(), normal("near", FEW, EXPERTS, deviation=0.1) + 5
    node = mixture(
        FEW, layers, logits=logits, **SWIGLU | {"use_sparse_mixer": 1, "normalize_routing_weights": 0}
    )
    assert_all_close(node.run(open_session), in_numpy(node, layers, interleaved_swiglu, route))


def test_qmoe_normalises_only_if_asked_to(open_session):
    quantised, real = integer_layers(4)
    settings = SWIGLU | {"normalize_routing_weights": 0}
    expected = mixture(FEW, real, **settings).in_onnxruntime()
    assert_all_close(mixture(FEW, quantised, True, **settings).run(open_session), expected)


def prepacked(codes, bits):
    """CUTLASS's layout for SM80, as a transpose. The tests of whole models check it against the exporter."""
    experts, n, k = codes.shape
    digits = codes.reshape(experts, n * bits // 16, 16 // bits, k // 64, bits // 2, 16 // bits, 4, 2)
    return packed(digits.transpose(0, 1, 3, 2, 4, 6, 7, 5).reshape(experts, k, n), bits)


@pytest.mark.parametrize(
    ("tokens", "bits", "options", "attributes"),
    [
        (1, 4, {"layout": prepacked}, {}),
        (MANY, 4, {"layout": prepacked}, {"weights_prepacked": 1}),
        (1, 8, {"layout": prepacked}, {"expert_weight_bits": 8}),
        (1, {1: 3, 2: 8}, {}, {"expert_weight_bits": 3, "fc2_expert_weight_bits": 8, "weights_prepacked": 0}),
        # ONNX Runtime runs these two on the CPU, but with activations rounded to int8.
        (1, 8, {"has_zeros": True}, {"expert_weight_bits": 8}),
        (1, 2, {}, {"expert_weight_bits": 2}),
    ],
)
def test_layouts_of_integers(open_session, tokens, bits, options, attributes):
    quantised, real = integer_layers(bits, 32, **options)
    node = mixture(tokens, quantised, True, **SWIGLU, block_size=32, **attributes)
    assert_all_close(node.run(open_session), in_numpy(node, real, interleaved_swiglu))


def test_a_quantised_up_projection(open_session):
    quantised, real = integer_layers(4, 32, has_zeros=True, projections=1, has_up=True)
    node = mixture(FEW, quantised, True, activation_type="silu", normalize_routing_weights=1, block_size=32)
    assert_all_close(node.run(open_session), in_numpy(node, real, lambda gate, up: silu(gate) * up))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("fp4", {}),
        ("nvfp4", {}),
        ("nvfp4", {"weights_prepacked": 1}),
        ("fp8", {}),
        ("fp8", {"block_size": 128}),
    ],
)
def test_weights_that_are_small_floats(open_session, kind, attributes):
    real = float_layers()
    given = dict(real)
    for number, (n, k) in shapes().items():
        whole = np.abs(normal("whole", EXPERTS)) / 20
        if kind == "fp8":
            given[f"w{number}"] = normal("w", EXPERTS, n, k).astype(ml_dtypes.float8_e4m3fn)
            values, scales = given[f"w{number}"], np.ones((EXPERTS, n, k), np.float32)
            if attributes:
                given[f"s{number}"] = normal("s", EXPERTS, -(-n // 128), -(-k // 128), deviation=0.1)
                scales, whole = given[f"s{number}"].repeat(128, 1).repeat(128, 2)[:, :n, :k], None
        else:
            block, dtype = (32, ml_dtypes.float8_e8m0fnu) if kind == "fp4" else (16, ml_dtypes.float8_e4m3fn)
            codes = random_bytes("w", EXPERTS, n, k) >> 4
            given[f"w{number}"] = packed(codes if attributes else codes.swapaxes(1, 2), 4).reshape(
                EXPERTS, k, -1
            )
            given[f"s{number}"] = np.exp(normal("s", EXPERTS, n, k // block, deviation=0.5)).astype(dtype)
            values, scales = codes.view(ml_dtypes.float4_e2m1fn), given[f"s{number}"].repeat(block, 2)
        real[f"w{number}"] = values.astype(np.float32) * scales.astype(np.float32)
        if whole is not None:
            given[f"g{number}"] = whole
            real[f"w{number}"] *= whole[:, None, None]
    node = mixture(FEW, given, True, **SWIGLU, quant_type=kind, **attributes)
    assert_all_close(node.run(open_session), in_numpy(node, real, interleaved_swiglu))


@pytest.mark.parametrize("tokens", [FEW, MANY])
def test_experts_that_are_not_chosen_do_not_count(open_session, tokens):
    """Their weights are NaN. A NaN among a token's logits spoils that token, and no other."""
    layers, logits = float_layers(), normal("logits", tokens, EXPERTS)
    logits[:, 2] = -np.inf
    (expected,) = mixture(tokens, layers, logits=logits, **SWIGLU).in_onnxruntime()
    layers["w1"][2] = layers["w2"][2] = logits[0, 4] = np.nan
    (actual,) = mixture(tokens, layers, logits=logits, **SWIGLU).run(open_session)
    assert np.isnan(actual[:, 0]).all()
    assert_all_close([actual[:, 1:]], [expected[:, 1:]])


def test_work_follows_the_chosen_experts(tmp_path):
    def operations(node):
        return sum(dispatch["flops"] for dispatch in node.dispatches(tmp_path))

    assert operations(integers(1, 4, 32, k=1)) < operations(integers(1, 4, 32, k=EXPERTS)) / 5
    kinds = [dispatch["kernel"].split()[0] for dispatch in integers(MANY, 4, 32).dispatches(tmp_path)]
    assert kinds.count("matmul") == 2


def test_few_experts_are_chosen_in_one_barrier_group(tmp_path):
    dispatches = integers(1, 4, 32).dispatches(tmp_path)
    assert max(dispatches, key=lambda dispatch: dispatch["flops"])["wave"] == 1


def test_weights_stay_packed():
    node = integers(1, 4, 32)
    session = pumice.InferenceSession(node.serialised())
    session.run(None, node.feeds)
    assert session.stats()["device_bytes"] < 1.3 * sum(value.nbytes for value in node.constants.values())


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (integers(1, 4, k=7), "its k is 7, but there are only 6 experts"),
        (integers(1, 4, quant_type="wfp4afp8"), "quant_type"),
        (integers(1, 4, quant_type="fp8"), "its weights are uint8"),
        (integers(1, 4, extra={"a1": normal("a", 1)}), "fc1_act_scale is not supported"),
        (integers(1, 4, extra={"g1": normal("g", EXPERTS)}), "fc1_global_scale is not supported"),
        (integers(1, 4, extra={"w1": random_bytes("w", 6, 256, 16)}), "fc1_experts_weights has the shape"),
        (integers(1, 4, 32, block_size=16), "fc1_scales has the shape"),
        (integers(1, 4, 32, block_size=0), "one element for each column"),
        (integers(1, 4, use_sparse_mixer=1), "use_sparse_mixer needs"),
        (mixture(1, float_layers(projections=1, has_up=True), **SWIGLU), "it also has fc3"),
        (mixture(1, float_layers(), activation_type="geglu"), "needs a swiglu_fusion"),
        (
            replace(integers(1, 4), feeds=integers(1, 4).feeds | {"logits": SKEWED}),
            "router_probs has the shape",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(node, message):
    with pytest.raises(pumice.Error, match=message):
        pumice.InferenceSession(node.serialised(), device="reference").run(None, node.feeds)
