"""The sinks, norms and KV caches of GroupQueryAttention, and the shared buffer of MultiHeadAttention."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import pumice
from contrib_nodes import ContribNode, assert_all_close, int32, normal, random_bytes

HEAD = 16
ANGLES = np.outer(np.arange(40), 0.7 ** np.arange(HEAD // 2)).astype(np.float32)
ROTARY = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
SINKS = {"sinks": np.array([2, -1, 0.5, 30], np.float32)}


def grouped(held, length, totals, extra=None, new=None, **attributes):
    """The past has `held` rows, the query has `length` tokens, and `totals` are the lengths afterwards."""
    batch, new, extra = len(totals), length if new is None else new, extra or {}
    feeds = {
        "q": normal("q", batch, length, 4 * HEAD),
        "k": normal(f"k{totals}", batch, new, 2 * HEAD),
        "v": normal(f"v{totals}", batch, new, 2 * HEAD),
        "past_k": normal("past_k", batch, 2, held, HEAD),
        "past_v": normal("past_v", batch, 2, held, HEAD),
        "last": int32(totals) - 1,
        "total": int32(max(totals)),
    }
    return ContribNode(
        "GroupQueryAttention",
        "q k v past_k past_v last total cos sin positions bias sinks k_scale v_scale q_norm k_norm lengths",
        "y keys values" + " scores" * ("qk_output" in attributes),
        feeds | {name: value for name, value in extra.items() if name in feeds},
        {name: value for name, value in extra.items() if name not in feeds},
        {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int("cos" in extra)} | attributes,
    )


def quantised(held, length, totals, bits, granularity, extra=None, **attributes):
    shape = (len(totals), 2, held, HEAD * bits // 8)
    scale_shape = (1,) if granularity == "PER_TENSOR" else (1, 2, 1, HEAD)
    values = {}
    for name in "kv":
        values[f"past_{name}"] = random_bytes(name, *shape).view(np.int8 if bits == 8 else np.uint8)
        values[f"{name}_scale"] = (3 + np.abs(normal(name, *scale_shape))) / np.float32(2**bits)
    settings = {"k_quant_type": granularity, "v_quant_type": granularity, "kv_cache_bit_width": bits}
    return grouped(held, length, totals, values | (extra or {}), **settings, **attributes)


GROUPED = {
    "sinks in a prompt": grouped(0, 9, [9], SINKS | ROTARY),
    "sinks with a window, a cap and a bias": grouped(
        6, 3, [9], SINKS | {"bias": normal("bias", 1, 4, 3, 9)}, local_window_size=4, softcap=2.0
    ),
    "sinks with unequal lengths": grouped(6, 1, [7, 3], SINKS),
    "smooth softmax": grouped(5, 1, [6], smooth_softmax=1),
    "not causal": grouped(2, 3, [5], causal=0),
    "scores before the softmax": grouped(8, 3, [6], SINKS, qk_output=1, local_window_size=3, softcap=2.0),
    "scores after the softmax": grouped(2, 3, [5], SINKS, qk_output=2),
    "a shared cache in a prompt": grouped(9, 9, [9], ROTARY, new=0),
    "a shared cache in a later chunk": grouped(9, 3, [9], ROTARY, new=0, local_window_size=4),
    "int8 for the whole tensor": quantised(0, 9, [9], 8, "PER_TENSOR", ROTARY),
    "int8 by channel": quantised(6, 1, [7, 3], 8, "PER_CHANNEL", SINKS),
    "int4 by channel": quantised(5, 3, [8], 4, "PER_CHANNEL", ROTARY),
    "int4 in a shared cache": quantised(5, 1, [5], 4, "PER_TENSOR", new=0),
}


@pytest.mark.parametrize("name", GROUPED)
def test_against_onnxruntime(open_session, name):
    GROUPED[name].assert_agrees(open_session)


def test_without_a_past(open_session):
    node = grouped(0, 3, [3], SINKS)
    feeds = {name: value for name, value in node.feeds.items() if not name.startswith("past")}
    assert_all_close(replace(node, feeds=feeds).run(open_session), node.in_onnxruntime())


def rows_in_use(total, capacity, window):
    evicted_at_once = capacity - window + 1
    return total - evicted_at_once * -(-max(total - capacity, 0) // evicted_at_once)


WINDOW = {"sliding_window_cache": 1, "local_window_size": 4}


@pytest.mark.parametrize(
    ("capacity", "length", "totals", "extra"),
    [
        (4, 9, [9, 9], ROTARY | SINKS),
        (4, 1, [3, 4, 5, 30], ROTARY | SINKS),
        (7, 1, [7, 8, 9, 11, 12], {"bias": normal("bias", 1, 4, 1, 12)}),
        (7, 10, [20], ROTARY | {"bias": normal("bias", 1, 1, 10, 20)}),
        (6, 3, [13], None),
    ],
)
def test_a_window_cache(open_session, capacity, length, totals, extra):
    if extra is None:
        node = quantised(capacity, length, totals, 8, "PER_CHANNEL", **WINDOW)
    else:
        node = grouped(capacity, length, totals, extra, **WINDOW)
    actual, expected = node.run(open_session), node.in_onnxruntime()
    for row, total in enumerate(totals):
        used = rows_in_use(total, capacity, 4)
        got, wanted = (
            [y[row, :total], keys[row, :, :used], values[row, :, :used]]
            for y, keys, values in (actual, expected)
        )
        assert_all_close(got, wanted)
    assert actual[1].shape == expected[1].shape


def test_an_empty_window_cache_gets_the_capacity_of_its_window(open_session):
    expected = grouped(4, 9, [9], **WINDOW).in_onnxruntime()
    assert_all_close(grouped(0, 9, [9], **WINDOW).run(open_session), expected)


def test_a_window_cache_after_prompts_of_unequal_lengths(open_session):
    """ONNX Runtime refuses such a batch, so it runs the shorter sequence alone."""
    node = grouped(4, 9, [9, 6], ROTARY, **WINDOW)
    alone = grouped(4, 6, [6], ROTARY | {name: node.feeds[name][1:, :6] for name in "qkv"}, **WINDOW)
    y, keys, values = node.run(open_session)
    assert_all_close([y[1:, :6], keys[1:], values[1:]], alone.in_onnxruntime())


@pytest.mark.parametrize(("held", "attributes"), [(40, {}), (4, WINDOW)])
def test_padded_queries(open_session, held, attributes):
    totals, lengths = [5, 9, 3, 36], [5, 2, 0, 1]
    node = grouped(held, 5, totals, ROTARY | {"lengths": int32(lengths), "total": int32(40)}, **attributes)
    actual, expected = node.run(open_session), node.in_onnxruntime()
    for row, (total, length) in enumerate(zip(totals, lengths, strict=True)):
        got, wanted = (
            [keys[row, :, :total], y[row, :length]][: 1 + (length > 0)] for y, keys, _ in (actual, expected)
        )
        assert_all_close(got, wanted)


def test_norms_of_queries_and_keys(open_session):
    """ONNX Runtime lacks them on the CPU, so it gets operands that are normalised already."""
    weights = {"q_norm": normal("q_norm", HEAD), "k_norm": normal("k_norm", HEAD)}
    node = grouped(2, 3, [5], ROTARY | weights, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    normalised = {}
    for name, epsilon in (("q", 0.5), ("k", 2.0)):
        x = node.feeds[name].reshape(-1, HEAD)
        x = x / np.sqrt(np.mean(x * x, 1, keepdims=True) + epsilon) * weights[f"{name}_norm"]
        normalised[name] = x.reshape(node.feeds[name].shape)
    assert_all_close(node.run(open_session), grouped(2, 3, [5], ROTARY | normalised).in_onnxruntime())


def test_a_float8_cache(open_session):
    """ONNX Runtime lacks it on the CPU, so it gets the values that the cache stands for."""
    plain, scale = grouped(2, 3, [5]), np.array([0.004], np.float32)
    stored = {
        name: np.clip(plain.feeds[name] / scale, -448, 448).astype(ml_dtypes.float8_e4m3fn)
        for name in ("k", "v", "past_k", "past_v")
    }
    extra = {"past_k": stored["past_k"], "past_v": stored["past_v"], "k_scale": scale, "v_scale": scale}
    y, *caches = quantised(2, 3, [5], 8, "PER_TENSOR", extra).run(open_session)
    real = {name: value.astype(np.float32) * scale for name, value in stored.items()}
    assert_all_close(
        [y, *(cache.astype(np.float32) * scale for cache in caches)],
        grouped(2, 3, [5], real).in_onnxruntime(),
    )


@pytest.mark.parametrize(
    "node",
    [
        grouped(0, 20, [20], SINKS),
        grouped(4, 20, [20], SINKS, **WINDOW),
        quantised(0, 20, [20], 8, "PER_CHANNEL", SINKS),
    ],
    ids=["sinks", "window", "int8"],
)
def test_attention_stays_one_kernel(tmp_path, node):
    kinds = [dispatch["kernel"].split()[0] for dispatch in node.dispatches(tmp_path)]
    assert (kinds.count("attention"), kinds.count("matmul")) == (1, 0)


def test_attention_unpacks_a_4_bit_cache_itself(tmp_path):
    def bytes_moved(bits):
        return sum(
            each["bytes"] for each in quantised(300, 1, [301], bits, "PER_TENSOR").dispatches(tmp_path)
        )

    assert bytes_moved(4) < bytes_moved(8)


# ---- MultiHeadAttention and DecoderMaskedMultiHeadAttention ----

WIDTH = 2 * HEAD
BEAMS = {"beams": int32(random_bytes("beams", 2, 2, 6) % 2)}
MASK = {"mask": int32([[1, 0, 1, 1], [1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1]])}


def multi_head(length, extra=None, without=(), is_for_decoding=False, **attributes):
    feeds = {name: normal(name, 4, length, WIDTH) for name in "qkv"}
    feeds |= {name: normal(name, 4, 2, 6, HEAD) for name in ("past_k", "past_v")} | {"used": int32([3])}
    feeds = {name: value for name, value in (feeds | (extra or {})).items() if name not in without}
    if not is_for_decoding:
        inputs = "q k v bias mask added past_k past_v used beams"
        return ContribNode(
            "MultiHeadAttention", inputs, "y keys values scores", feeds, {}, {"num_heads": 2} | attributes
        )
    return ContribNode(
        "DecoderMaskedMultiHeadAttention",
        "q k v mask added past_k past_v used width beams bias",
        "y keys values scores" if "past_k" in feeds else "y",
        feeds,
        {},
        {"num_heads": 2, "output_qk": 1, "past_present_share_buffer": int("past_k" in feeds)} | attributes,
    )


BIAS = {"bias": normal("bias", 3 * WIDTH)}
CROSS = {name: normal(name, 4, 2, 5, HEAD) for name in "kv"}
MULTI_HEAD = {
    "a growing cache": multi_head(2, {"added": normal("added", 1, 2, 2, 8)}, without=["used"]),
    "a shared buffer": multi_head(2, BIAS),
    "beams": multi_head(1, BEAMS | BIAS),
    "decoding": multi_head(1, BIAS | {"added": normal("added", 4, 1, 1, 4)}, is_for_decoding=True, scale=0.3),
    "decoding with beams": multi_head(
        1, BEAMS | MASK | {"width": int32([2])}, is_for_decoding=True, mask_filter_value=-2.0
    ),
    "decoding across": multi_head(
        1, BIAS | CROSS, ["past_k", "past_v", "used"], is_for_decoding=True, output_qk=0
    ),
}


@pytest.mark.parametrize("name", MULTI_HEAD)
def test_multi_head_against_onnxruntime(open_session, name):
    MULTI_HEAD[name].assert_agrees(open_session)


KEPT = {name: node for name, node in GROUPED.items() if "shared cache" not in name}
KEPT |= {name: MULTI_HEAD[name] for name in ("a shared buffer", "beams", "decoding")}
KEPT["padded queries"] = grouped(40, 5, [5, 9, 36], {"lengths": int32([5, 2, 1]), "total": int32(40)})


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_cache_is_updated_in_place(name):
    """The later runs write the same positions again, with other values."""
    node = KEPT[name]
    session, plain = (pumice.InferenceSession(node.serialised(), device=each) for each in (None, "reference"))
    state = pumice.RunState({"keys": "past_k", "values": "past_v"})
    past, copied = {past: node.feeds[past] for past in ("past_k", "past_v")}, []
    for step in range(4):
        feeds = {key: value for key, value in node.feeds.items() if key not in past}
        feeds |= {key: node.feeds[key] * (1 - step / 2.5) for key in "kv"}
        expected = plain.run(None, feeds | past)
        assert_all_close(
            session.run(node.outputs.split()[:3], feeds | ({} if step else past), state=state), expected[:3]
        )
        past = dict(zip(past, expected[1:3], strict=True))
        copied.append(session.stats()["copied_cache_bytes"])
    assert copied[1] == copied[3] <= 2 * sum(each.nbytes for each in past.values())
    assert copied[1] > 0 or node.feeds["past_k"].size == 0, "the first run moves the past to spare capacity"


def test_causal_scores_in_a_shared_buffer(open_session):
    node = multi_head(3, unidirectional=1)
    for got, wanted in zip(node.run(open_session), node.in_onnxruntime(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_packed_operands_for_decoding(open_session):
    """ONNX Runtime takes them only on CUDA."""
    separate = multi_head(1, BIAS, is_for_decoding=True)
    packed = np.concatenate([separate.feeds[name] for name in "qkv"], 2)
    node = multi_head(1, BIAS | {"q": packed}, ["k", "v"], is_for_decoding=True)
    assert_all_close(node.run(open_session), separate.in_onnxruntime())


# ---- Caches that stay on the device ----


def padded_chunk(totals, lengths):
    node = grouped(24, 3, totals, ROTARY | {"total": int32(24)})
    return replace(node, feeds=node.feeds | {"lengths": int32(lengths)})


RUNS = {
    "int4 with sinks": [quantised(6 + n, 1, [7 + n, 3 + n], 4, "PER_CHANNEL", SINKS) for n in range(5)],
    "padded queries": [padded_chunk([3 + 2 * n, 2 + n // 2], [2, 1 - n % 2]) for n in range(5)],
    "beams": [
        multi_head(1, BEAMS | {"used": int32([n]), "k": normal(f"k{n}", 4, 1, WIDTH)}) for n in range(1, 6)
    ],
}


@pytest.mark.parametrize("name", RUNS)
def test_steps_update_the_cache_in_place(name):
    session = pumice.InferenceSession(RUNS[name][0].serialised())
    state, pasts, costs = pumice.RunState({"keys": "past_k", "values": "past_v"}), {}, []
    for node in RUNS[name]:
        (actual,) = session.run(
            ["y"], {key: x for key, x in node.feeds.items() if key not in pasts}, state=state
        )
        expected, keys, values, *_ = replace(node, feeds=node.feeds | pasts).in_onnxruntime()
        pasts = {"past_k": keys, "past_v": values}
        is_real = np.arange(actual.shape[1]) < node.feeds.get("lengths", np.ones(len(actual)))[:, None]
        assert_all_close([actual[is_real]], [expected[is_real]])
        costs.append([session.stats()[counter] for counter in ("copied_cache_bytes", "recordings")])
    assert costs[1] == costs[-1]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (grouped(3, 1, [4], **WINDOW), "capacity of 3 tokens, but local_window_size is 4"),
        (grouped(0, 1, [4], **WINDOW), "its past is empty"),
        (grouped(4, 1, [4], sliding_window_cache=1), "needs a positive local_window_size"),
        (grouped(4, 1, [4], new=0, **WINDOW), "needs new keys"),
        (grouped(3, 1, [4], new=0), "its past must hold the total length"),
        (grouped(3, 1, [4], causal=0, local_window_size=2), "must be -1 when causal is 0"),
        (grouped(3, 1, [4], {"q_norm": normal("q_norm", HEAD)}), "k_norm_weight is missing"),
        (grouped(3, 1, [4], {"sinks": normal("sinks", 2)}), "head_sink has the shape"),
        (grouped(9, 2, [4], {"lengths": int32([3])}), "query_seqlens does not fit"),
        (grouped(3, 1, [4], k_quant_type="PER_TOKEN"), "only NONE"),
        (grouped(3, 1, [4], k_quant_type="PER_TENSOR", kv_cache_bit_width=8), "past_key to be int8"),
        (replace(GROUPED["int8 by channel"], attributes={"num_heads": 4, "kv_num_heads": 2}), "is NONE"),
        (multi_head(4), "the new tokens do not fit"),
        (multi_head(1, {"beams": BEAMS["beams"] + 1}), "names a beam that does not exist"),
        (multi_head(1, {"width": int32([2])}, is_for_decoding=True), "beam_width does not fit"),
        (multi_head(2, is_for_decoding=True), "one token for each sequence"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(node, message):
    with pytest.raises(pumice.Error, match=message):
        pumice.InferenceSession(node.serialised(), device="reference").run(None, node.feeds)
