"""The recurrent layers of com.microsoft, with their gates and Qwen's rotary embedding."""

from dataclasses import replace

import numpy as np
import pytest

import pumice
from contrib_nodes import ContribNode, assert_all_close, int32, normal, sigmoid

DEPTH, WIDTH = 8, 12


def unit_vectors(name, *shape):
    x = normal(name, *shape)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def linear(tokens, heads=(2, 2, 4), rule="gated_delta", extra=None, **attributes):
    """`heads` counts those of the queries, the keys and the values."""
    feeds = {
        "q": normal("q", 2, tokens, heads[0] * DEPTH),
        "k": unit_vectors("k", 2, tokens, heads[1], DEPTH).reshape(2, tokens, -1),
        "v": normal("v", 2, tokens, heads[2] * WIDTH),
        "past": normal("past", 2, heads[2], DEPTH, WIDTH),
    }
    if rule.startswith("gated"):
        feeds["decay"] = -np.abs(normal("decay", 2, tokens, heads[2], deviation=0.05))
    if rule.endswith("delta"):
        feeds["beta"] = sigmoid(normal("beta", 2, tokens, heads[2]))
    settings = {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule} | attributes
    return ContribNode(
        "LinearAttention", "q k v past decay beta", "y state", feeds | (extra or {}), {}, settings
    )


def delta_net(token_axes, extra=None, without=(), **attributes):
    feeds = {
        "q": normal("q", *token_axes, 2, DEPTH),
        "k": normal("k", *token_axes, 2, DEPTH),
        "v": normal("v", *token_axes, 4, WIDTH),
        "decay": normal("decay", *token_axes, 4),
        "beta": normal("beta", *token_axes, 4),
        "past": normal("past", 2, 4, WIDTH, DEPTH),
        "a_log": normal("a_log", 4) - 1,
        "dt_bias": normal("dt_bias", 4),
    }
    feeds = {name: value for name, value in (feeds | (extra or {})).items() if name not in without}
    settings = {"qk_l2_norm": 1, "beta_activation": "sigmoid", "gate_activation": "softplus"} | attributes
    return ContribNode(
        "GatedDeltaNet", "q k v starts decay beta past a_log dt_bias", "y state", feeds, {}, settings
    )


def convolution(x_shape, state_shape, **attributes):
    feeds = {"x": normal("x", *x_shape)} | ({"past": normal("past", *state_shape)} if state_shape else {})
    constants = {"w": normal("w", 6, 1, 3), "b": normal("b", 6)}
    return ContribNode("CausalConvWithState", "x w b past", "y state", feeds, constants, attributes)


def multimodal_rotary(shape, **attributes):
    angles = normal("angles", 20, 8)
    feeds = {"x": normal("x", *shape), "at": np.random.default_rng(0).integers(20, size=(3, 2, 5))}
    constants = {"cos": np.cos(angles), "sin": np.sin(angles)}
    return ContribNode("MRotaryEmbedding", "x at cos sin", "y", feeds, constants, attributes)


def plain(op_type, outputs, shapes, **attributes):
    feeds = {name: normal(name, *shape) for name, shape in shapes.items()}
    return ContribNode(op_type, " ".join(shapes), outputs, feeds, {}, attributes)


# Every 20th token wipes the state. Prefix sums of these would drown the weak decays in between.
RESETS = np.where(np.arange(70)[:, None] % 20 == 3, -1e6, np.full((2, 70, 4), -0.03)).astype(np.float32)
NODES = {
    "one token": linear(1),
    "a few tokens": linear(5, (4, 2, 2), scale=0.5, extra={"beta": sigmoid(normal("beta", 2, 5, 1))}),
    "a decay for each feature": linear(20, extra={"decay": -np.abs(normal("decay", 2, 20, 4 * DEPTH))}),
    "chunks": linear(150),
    "chunks with resets": linear(70, extra={"decay": RESETS}),
    "chunks without rates": linear(70, (4, 2, 2), "gated"),
    "chunks without decays": linear(70, (4, 1, 2), "delta"),
    "a delta net": delta_net((2, 5)),
    "a delta net without a past": delta_net((2, 1), without=["past"], scale=2.0),
    "a delta net with packed operands": delta_net(
        (10,), {"q": normal("qkv", 10, 4 * DEPTH + 4 * WIDTH)}, ["k", "v"]
    ),
    "a delta net with Kimi's gates": delta_net(
        (10,),
        {"decay": normal("decay", 10, 4, DEPTH), "dt_bias": normal("dt_bias", 4, DEPTH)},
        gate_activation="kda",
        gate_lower_bound=-2.0,
    ),
    "a convolution": convolution((2, 6, 5), (2, 6, 4), activation="silu", dilation=2),
    "a convolution without a past": convolution((2, 6, 1), None),
    "a convolution with channels last": convolution((2, 5, 3, 2), (2, 2, 3, 2), channels_last=1),
    "gates": plain(
        "LinearAttentionGate", "y beta", {"a": (2, 3, 4), "bias": (4,), "scale": (4,), "b": (2, 3, 4)}
    ),
    "a gated norm": plain(
        "GatedRMSNorm", "y", {"x": (2, 3, 24), "scale": (8,), "gate": (2, 3, 24)}, epsilon=0.3
    ),
    "a norm with a sigmoid": plain(
        "GatedRMSNorm", "y", {"x": (3, 8), "scale": (8,), "gate": (3, 8)}, activation="sigmoid"
    ),
    "a gated sum": plain("GatedAdd", "y", {"a": (2, 3, 8), "b": (2, 3, 8), "gate": (2, 3, 1)}),
    "rotary sections": multimodal_rotary((2, 3, 5, 16), mrope_section=[2, 5, 1], scale=1.5, interleaved=1),
    "interleaved rotary sections": multimodal_rotary(
        (2, 5, 48), mrope_section=[4, 3, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=16
    ),
}


@pytest.mark.parametrize("name", NODES)
def test_against_onnxruntime(open_session, name):
    NODES[name].assert_agrees(open_session)


@pytest.mark.parametrize(
    ("node", "token_axis"), [(linear(2), 1), (linear(1), 1), (convolution((2, 6, 2), (2, 6, 2)), 2)]
)
def test_a_window_of_states(open_session, node, token_axis):
    """ONNX Runtime has it only on CUDA, so here it computes each state from the tokens up to that one."""
    past = node.feeds["past"]
    tokens = next(iter(node.feeds.values())).shape[token_axis]
    states = [np.zeros_like(past)] * (3 - tokens)
    for count in range(1, tokens + 1):
        first = {name: x.take(range(count), token_axis) for name, x in node.feeds.items() if name != "past"}
        model = replace(node, feeds=first | {"past": past})
        y, state = model.in_onnxruntime()
        states.append(state)
    feeds = node.feeds | {"past": np.stack([past + 2, past + 1, past])}
    windowed = replace(node, feeds=feeds, attributes=node.attributes | {"state_window": 3})
    assert_all_close(windowed.run(open_session), [y, np.stack(states)])


def test_a_projected_gate(open_session):
    node = plain("GatedAdd", "y", {"a": (3, 8), "b": (3, 8), "gate": (3, 5), "weight": (5, 1)})
    a, b, gate, weight = node.feeds.values()
    assert_all_close(node.run(open_session), [a + b * sigmoid(gate @ weight)])


def test_a_prompt_takes_fewer_dispatches_than_it_has_tokens():
    node = linear(256)
    session = pumice.InferenceSession(node.serialised())
    session.run(None, node.feeds)
    assert session.stats()["dispatches"] < 64


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (linear(2, (3, 2, 4)), "3 heads of queries, 2 of keys and 4 of values"),
        (linear(2, state_window=2), "past_state has the shape"),
        (delta_net((10,), {"starts": int32([0, 4, 10])}), "cu_seqlens is not supported"),
        (delta_net((9,)), "do not divide among the sequences"),
        (delta_net((10,), state_update_capacity=2), "state_update_capacity"),
        (convolution((2, 6, 5), None, ndim=2), "ndim"),
        (multimodal_rotary((2, 3, 5, 16), mrope_section=[2, 2, 2]), "must add up to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(node, message):
    with pytest.raises(pumice.Error, match=message):
        pumice.InferenceSession(node.serialised(), device="reference").run(None, node.feeds)
