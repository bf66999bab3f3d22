"""Batches, conversations and encoders in pumice.generate, for each way of exporting a decoder."""

import dataclasses
import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import decoders
import pumice
from common import make_model

PROMPTS = [[3, 141, 59, 26, 5], [35], [89, 79, 32, 38, 46, 26, 43, 38, 32], [7, 9, 50, 2, 88]]
POSITIONS = 40


def small(name):
    shape = dataclasses.replace(decoders.SHAPES[name].small(), positions=POSITIONS)
    return decoders.build(shape, decoders.random_weights(shape))


def extended(model, graph):
    """The model with more inputs, outputs and nodes. Those get its logits as `plain`."""
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "plain"
    more = onnx.parser.parse_graph(graph)
    for field in ("input", "output", "initializer", "node"):
        getattr(model.graph, field).extend(getattr(more, field))
    return model


def with_recurrent_state():
    """Its state sums the logits of all tokens, so any padding would change it."""
    graph = """g (float[batch, 1, 200] "past.0.recurrent") => (float[batch, 1, 200] "present.0.recurrent")
            <int64[1] axes = {1}, int64 axis = {1}> {
        totals = ReduceSum(plain, axes)
        "present.0.recurrent" = Add("past.0.recurrent", totals)
        sums = CumSum(plain, axis)
        history = Add("past.0.recurrent", sums)
        wave = Sin(history)
        logits = Add(plain, wave)
    }"""
    return extended(small("llama_1b"), graph)


def with_long_rope():
    """As onnxruntime-genai writes it: other rotary tables once the mask is longer than 12."""
    model = small("llama_1b")
    attentions = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"]
    cos, sin = attentions[0].input[7:9]
    switch = onnx.parser.parse_graph(f"""g () => () <int64 axis = {{1}}, int64 limit = {{12}}> {{
        sizes = Shape(attention_mask)
        width = Gather(sizes, axis)
        is_long = Greater(width, limit)
        cosines, sines = If(is_long) <
            then_branch = a () => (c, s) {{ c = Identity({sin}) s = Identity({cos}) }},
            else_branch = b () => (c, s) {{ c = Identity({cos}) s = Identity({sin}) }}>
    }}""")
    model.graph.initializer.extend(switch.initializer)
    model.graph.node.extend(switch.node)
    for node in attentions:
        node.input[7:9] = ["cosines", "sines"]
    return model


def without_positions():
    """It counts positions from the mask's width, so it cannot be told of padding."""
    model = small("gpt2")
    model.graph.input.remove(next(each for each in model.graph.input if each.name == "position_ids"))
    counting = onnx.parser.parse_graph("""g () => () <int64 one = {1}> {
        mask_sizes = Shape(attention_mask) end = Gather(mask_sizes, one)
        id_sizes = Shape(input_ids) count = Gather(id_sizes, one)
        start = Sub(end, count) position_ids = Range(start, end, one)
    }""")
    model.graph.initializer.extend(counting.initializer)
    model.graph.node.extend(counting.node)
    return model


def with_positions_from(graph):
    """Its GroupQueryAttention takes the positions that the graph computes."""
    model = small("llama_1b")
    more = onnx.parser.parse_graph(graph)
    for field in ("input", "initializer", "node"):
        getattr(model.graph, field).extend(getattr(more, field))
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.input.append("positions")
    return model


def with_long_rope_by_position(test):
    """Its positions are one greater in a text of over 12 tokens."""
    model = small("gpt2")
    for node in model.graph.node:
        node.input[:] = ["positions" if name == "position_ids" else name for name in node.input]
    switch = onnx.parser.parse_graph(f"""g () => () <int64 one = {{1}}, int64 limit = {{12}}> {{
        largest = ReduceMax<keepdims = 0>(position_ids)
        {test}
        shift = Cast<to = 7>(is_long)
        positions = Add(position_ids, shift)
    }}""")
    model.graph.initializer.extend(switch.initializer)
    model.graph.node.extend(switch.node)
    return model


EXPORTS = {
    "mask and positions": lambda: small("gpt2"),
    "GroupQueryAttention": lambda: small("llama_1b"),
    "recurrent state": with_recurrent_state,
    "LongRoPE": with_long_rope,
    "no positions": without_positions,
}
LONG_ROPES = {
    "LongRoPE by position": lambda: with_long_rope_by_position("is_long = GreaterOrEqual(largest, limit)"),
    "LongRoPE by length": lambda: with_long_rope_by_position(
        "length = Add(largest, one) is_long = Greater(length, limit)"
    ),
}
# In a padded batch, each of these would give a short row the positions of a long one.
FROM_START = """<int64 one = {1}, int64 two = {2}> {
    id_sizes = Shape(input_ids) count = Gather(id_sizes, one) %s
    end = Add(start, count) row = Range(start, end, one) positions = Expand(row, id_sizes)
}"""
UNPADDABLE = {
    "mask's width": lambda: with_positions_from(
        "g () => ()"
        + FROM_START % "sizes = Shape(attention_mask) width = Gather(sizes, one) start = Sub(width, count)"
    ),
    "past's length": lambda: with_positions_from(
        "g () => ()" + FROM_START % 'sizes = Shape("past_key_values.0.key") start = Gather(sizes, two)'
    ),
    "cache_position": lambda: with_positions_from(
        "g (int64[length] cache_position) => ()"
        + FROM_START % "start = ReduceMin<keepdims = 0>(cache_position)"
    ),
    "largest position": lambda: with_long_rope_by_position("is_long = Less(limit, largest)"),
}


@functools.cache
def opened(export, device=None):
    return pumice.InferenceSession(
        (EXPORTS | LONG_ROPES | UNPADDABLE)[export]().SerializeToString(), device=device
    )


def rows_of(tokens, count=4):
    rows = [[] for _ in range(count)]
    for token in tokens:
        rows[token.row].append(token)
    return rows


def assert_same_tokens(actual, expected):
    actual, expected = list(actual), list(expected)
    assert [token.id for token in actual] == [token.id for token in expected]
    np.testing.assert_allclose([t.logprob for t in actual], [t.logprob for t in expected], atol=1e-4)


@pytest.mark.parametrize(
    ("export", "device"), [*((export, None) for export in EXPORTS), ("mask and positions", "reference")]
)
def test_each_row_of_a_batch_gives_what_it_gives_alone(export, device):
    session, options = opened(export, device), {"max_tokens": 8, "logprobs": True, "repetition_penalty": 1.2}
    rows = rows_of(pumice.generate_batch(session, PROMPTS, **options))
    for row, prompt in zip(rows, PROMPTS, strict=True):
        assert len(row) == 8
        assert_same_tokens(row, pumice.generate(session, prompt, **options))


@pytest.mark.parametrize("export", ["mask and positions", "GroupQueryAttention", "recurrent state"])
def test_the_rows_of_a_batch_share_their_steps_which_only_replay(export):
    session = opened(export)
    before = session.stats()["runs"]
    recordings = [
        session.stats()["recordings"] for _ in pumice.generate_batch(session, PROMPTS, max_tokens=20)
    ]
    assert session.stats()["runs"] - before == len(PROMPTS) + 19
    assert recordings[len(recordings) // 2] == recordings[-1]


@pytest.mark.parametrize("export", ["mask and positions", "GroupQueryAttention"])
def test_a_batch_is_stacked_with_room_for_its_steps_and_later_ones_only_replay(export):
    session = pumice.InferenceSession(EXPORTS[export]().SerializeToString())
    first = list(pumice.generate_batch(session, PROMPTS, max_tokens=8))
    recordings = []
    for _ in range(4):
        assert list(pumice.generate_batch(session, PROMPTS, max_tokens=8)) == first
        recordings.append(session.stats()["recordings"])
    # In the first batch the pool was still filling, so the second may get other buffers.
    assert recordings[0] == recordings[-1]
    assert session.stats()["copied_cache_bytes"] == 0


@pytest.mark.parametrize("export", ["mask and positions", "GroupQueryAttention"])
def test_prompts_of_similar_lengths_share_their_recordings(export):
    session = pumice.InferenceSession(EXPORTS[export]().SerializeToString())
    prompts = [list(range(length, 2 * length)) for length in (33, 38, 35, 39, 34, 37, 36)]
    rows = rows_of(pumice.generate_batch(session, prompts, max_tokens=1, logprobs=True), len(prompts))
    assert session.stats()["recordings"] == 2  # One for each of the runs in flight.
    for row, prompt in zip(rows, prompts, strict=True):
        on_reference = pumice.generate(opened(export, "reference"), prompt, max_tokens=1, logprobs=True)
        assert_same_tokens(row, on_reference)


def test_a_recurrent_state_is_carried():
    model = with_recurrent_state().SerializeToString()
    loop = decoders.HostLoop(onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]))
    text = list(PROMPTS[0])
    for token in pumice.generate(opened("recurrent state"), PROMPTS[0], max_tokens=6, prefill_chunk=3):
        loop.length = 0
        feeds = loop.feeds(text) | loop.past | {"past.0.recurrent": np.zeros((1, 1, 200), np.float32)}
        assert token == loop.session.run(["logits"], feeds)[0][0, -1].argmax()
        text.append(token)
    assert len(text) == 11


def test_a_row_that_has_ended_cannot_fail_the_others():
    """The first row would outgrow the table of positions."""
    session, prompts = opened("mask and positions"), [list(range(POSITIONS - 3)), [35]]
    first, second = (
        list(pumice.generate(session, p, max_tokens=n)) for p, n in zip(prompts, (3, 12), strict=True)
    )
    rows = rows_of(pumice.generate_batch(session, prompts, max_tokens=12, stop_sequences=[first]), 2)
    assert [[token.id for token in row] for row in rows] == [[], second]


def test_each_row_draws_for_itself():
    session, options = opened("mask and positions"), {"max_tokens": 6, "temperature": 1, "seed": 3}
    options |= {"top_k": 50, "top_p": 0.9}
    rows = [
        [token.id for token in row]
        for row in rows_of(pumice.generate_batch(session, [[5, 6]] * 4, **options))
    ]
    assert len(set(map(tuple, rows))) == 4
    assert rows[0] == list(pumice.generate(session, [5, 6], **options))
    assert list(pumice.generate_batch(session, [])) == []


def test_threads_generate_with_one_session_at_once():
    session = pumice.InferenceSession(small("llama_1b").SerializeToString())

    def text(prompt):
        return list(pumice.generate(session, prompt, max_tokens=8))

    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        assert list(pool.map(text, PROMPTS)) == list(map(text, PROMPTS))


def test_no_chunk_of_a_long_prompt_gets_the_rotary_tables_for_short_ones():
    session, prompt, options = opened("LongRoPE"), list(range(20)), {"max_tokens": 3, "logprobs": True}
    in_chunks = pumice.generate(session, prompt, prefill_chunk=4, **options)
    assert_same_tokens(in_chunks, pumice.generate(session, prompt, **options))


@pytest.mark.parametrize("export", [*LONG_ROPES, *UNPADDABLE])
def test_a_long_row_does_not_change_the_positions_of_a_short_one(export):
    session, options = opened(export, "reference"), {"max_tokens": 3, "logprobs": True}
    prompts = [list(range(length)) for length in (2, 10, 11, 14)]
    for row, prompt in zip(rows_of(pumice.generate_batch(session, prompts, **options)), prompts, strict=True):
        assert_same_tokens(row, pumice.generate(session, prompt, **options))


def test_a_cache_of_a_fixed_size_is_not_padded():
    """As transformers' StaticCache. The next token is the sum of the text so far, modulo 7."""
    graph = """g (int64[batch, n] input_ids, int64[batch, total] attention_mask, int64[batch, n] position_ids,
                  int64[n] cache_position, int64[batch, 16] "past.0")
            => (float[batch, 1, 7] logits, int64[batch, 16] "present.0")
            <int64[1] axes = {1}, int64[1] zero = {0}, int64 seven = {7}, float[2] values = {0, 1}> {
        sizes = Shape(input_ids)
        places = Expand(cache_position, sizes)
        "present.0" = ScatterElements<axis = 1>("past.0", places, input_ids)
        width = Shape<start = 1>(attention_mask)
        in_use = Slice("present.0", zero, width, axes)
        seen = Mul(in_use, attention_mask)
        sum = ReduceSum(seen, axes)
        next = Mod(sum, seven)
        logits = OneHot(next, seven, values)
    }"""
    session, prompts = pumice.InferenceSession(make_model(graph), device="reference"), [[1, 2, 3], [4]]
    rows = rows_of(pumice.generate_batch(session, prompts, max_tokens=4), 2)
    assert [[token.id for token in row] for row in rows] == [continuation(each, 0, 4) for each in prompts]


@pytest.mark.parametrize("export", LONG_ROPES)
def test_a_switch_by_position_holds_for_all_chunks(export):
    session, options = opened(export, "reference"), {"max_tokens": 1, "logprobs": True}
    for length, runs in [(12, 3), (13, 1)]:
        expected = list(pumice.generate(session, range(length), **options))
        before = session.stats()["runs"]
        assert_same_tokens(pumice.generate(session, range(length), prefill_chunk=4, **options), expected)
        assert session.stats()["runs"] - before == runs


@pytest.mark.parametrize(
    ("provider", "option"),
    [("webgpu", "multiRotaryCacheConcatOffset"), ("NvTensorRtRtx", "multi_rotary_cache_concat_offset")],
)
def test_the_configuration_says_where_the_rotary_tables_for_long_texts_begin(tmp_path, provider, option):
    model = small("llama_1b")
    names = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention").input[7:9]
    tables = [next(each for each in model.graph.initializer if each.name == name) for name in names]
    cos, sin = map(onnx.numpy_helper.to_array, tables)
    for table, parts in zip(tables, [(cos[:12], sin), (sin[:12], cos)], strict=True):
        table.CopyFrom(onnx.numpy_helper.from_array(np.concatenate(parts), table.name))
    onnx.save(model, tmp_path / "model.onnx")
    decoder = {"session_options": {"provider_options": [{provider: {option: "12"}}]}}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))

    session = pumice.InferenceSession(tmp_path / "model.onnx")
    prompts, options = [PROMPTS[2], list(range(20))], {"max_tokens": 6, "logprobs": True}
    rows = rows_of(pumice.generate_batch(session, prompts, prefill_chunk=4, **options), 2)
    for row, prompt in zip(rows, prompts, strict=True):
        assert_same_tokens(row, pumice.generate(opened("LongRoPE"), prompt, **options))


@pytest.mark.parametrize("export", EXPORTS)
def test_each_turn_gives_the_tokens_of_the_whole_conversation(export):
    session = opened(export)
    conversation, text = pumice.Conversation(session), []
    # The turns end at their limit, at a stop sequence, and where the caller stops reading.
    for new, limit, kept in [(PROMPTS[0], 4, 4), (PROMPTS[3], 6, 2), ([], 9, 3), (PROMPTS[1], 3, 3)]:
        options = {"max_tokens": limit, "logprobs": True, "repetition_penalty": 2}
        expected = list(pumice.generate(session, text + new, **options))
        stops = [[token.id for token in expected[2:5]]] if kept == 2 else []
        turn = conversation.generate(new, stop_sequences=stops, **options)
        assert_same_tokens([next(turn) for _ in range(3)] if limit == 9 else turn, expected[:kept])
        text += new + [token.id for token in expected[:kept]]
        assert conversation.tokens == text


def test_a_turn_runs_only_its_own_tokens():
    session = opened("GroupQueryAttention")
    conversation = pumice.Conversation(session)
    list(conversation.generate(PROMPTS[2], max_tokens=4))
    before = session.stats()["runs"]
    next(conversation.generate([1, 2], max_tokens=1, prefill_chunk=1))
    assert session.stats()["runs"] - before == 3  # The last token of the reply had not been run.


def test_a_turn_that_fails_or_is_overtaken_leaves_the_conversation_whole():
    session = opened("mask and positions")
    conversation = pumice.Conversation(session)
    with pytest.raises(pumice.ArgumentError, match="prompt is empty"):
        conversation.generate([])
    first = conversation.generate(PROMPTS[0])
    text = [*PROMPTS[0], next(first)]
    with pytest.raises(pumice.ArgumentError, match="index"):
        next(conversation.generate([9999]))
    with pytest.raises(pumice.ArgumentError, match="another turn"):
        next(first)
    assert conversation.tokens == text
    assert list(conversation.generate([7], max_tokens=4)) == list(
        pumice.generate(session, [*text, 7], max_tokens=4)
    )


def test_num_logits_to_keep_is_filled():
    graph = """g (int64 num_logits_to_keep) => () <int64[1] axes = {1}, int64[1] end = {1000}> {
        negative = Neg(num_logits_to_keep)
        start = Reshape(negative, axes)
        logits = Slice(plain, start, end, axes)
    }"""
    session = pumice.InferenceSession(extended(small("gpt2"), graph).SerializeToString())
    expected = list(pumice.generate(opened("mask and positions"), PROMPTS[0], max_tokens=4))
    for feeds in ({}, {"num_logits_to_keep": np.array(1)}):
        assert list(pumice.generate(session, PROMPTS[0], max_tokens=4, feeds=feeds)) == expected


# The next token is the sum of the text so far and of what the encoder heard, modulo 7.
ENCODER = """g (int32[batch, 5000] sound) => (int32[batch, 5000] {heard}, int32[batch, 5000] unused) {{
    {heard} = Add(sound, sound)
    unused = Neg(sound)
}}"""
DECODER = """g (int32[batch, n] {ids}, int32[batch, old] {past}, int32[batch, 5000] {cross})
        => (float[batch, 1, 7] {logits}, int32[batch, total] {present})
        <int64[1] axes = {{1}}, int32 seven = {{7}}, float[2] values = {{0, 1}}> {{
    {present} = Concat<axis = 1>({past}, {ids})
    said = ReduceSum({present}, axes)
    loudest = ReduceMax({cross}, axes)
    sum = Add(said, loudest)
    next = Mod(sum, seven)
    {logits} = OneHot(next, seven, values)
}}"""
WHISPER = {"ids": "input_ids", "logits": "logits", "past": "past_key_self_0", "present": "present_key_self_0"}
WHISPER |= {"cross": "past_key_cross_0", "heard": "present_key_cross_0"}
OPTIMUM = WHISPER | {"cross": "encoder_hidden_states", "heard": "last_hidden_state"}
RENAMED = {
    "ids": "words",
    "logits": "odds",
    "past": "k12_in",
    "present": "k12_out",
    "cross": "x3",
    "heard": "y3",
}
CONFIG = {
    "decoder": {
        "inputs": {"input_ids": "words", "past_key_names": "k%d_in", "cross_past_key_names": "x%d"},
        "outputs": {"logits": "odds", "present_key_names": "k%d_out"},
    },
    "encoder": {"outputs": {"cross_present_key_names": "y%d"}},
}


def speech_model(folder, names):
    for name, graph in {"encoder": ENCODER, "decoder": DECODER}.items():
        (folder / f"{name}.onnx").write_bytes(make_model(graph.format(**names)))
    return [pumice.InferenceSession(folder / f"{name}.onnx") for name in ("encoder", "decoder")]


def sounds(*levels):
    return {"sound": np.repeat(np.int32(levels)[:, None], 5000, 1)}


def continuation(prompt, level, count):
    text = list(prompt)
    for _ in range(count):
        text.append((sum(text) + 2 * level) % 7)
    return text[len(prompt) :]


@pytest.mark.parametrize("names", [WHISPER, OPTIMUM, RENAMED], ids=["genai", "optimum", "configured"])
def test_an_encoder_runs_once_for_each_row(tmp_path, names):
    # As Notepad saves it.
    text = json.dumps({"model": CONFIG}, indent=4)
    (tmp_path / "genai_config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    encoder, decoder = speech_model(tmp_path, names)
    prompts, levels = [[1, 2], [4], [1, 2]], [1, 2, 3]
    tokens = pumice.generate_batch(decoder, prompts, max_tokens=5, encoder=encoder, feeds=sounds(*levels))
    rows = [[token.id for token in row] for row in rows_of(tokens, 3)]
    assert rows == [continuation(*each, 5) for each in zip(prompts, levels, strict=True)]
    assert encoder.stats()["runs"] == 3
    assert decoder.stats()["transferred_bytes"] < 4096


def test_feeds_stay_on_the_device_and_may_change_between_turns(tmp_path):
    encoder, decoder = speech_model(tmp_path, OPTIMUM)
    conversation = pumice.Conversation(decoder)
    for level in (1, 1, 3):
        expected = continuation([*conversation.tokens, 2], level, 3)
        feeds = {"encoder_hidden_states": sounds(2 * level)["sound"]}
        assert list(conversation.generate([2], max_tokens=3, feeds=feeds)) == expected
        assert decoder.stats()["transferred_bytes"] < 4096
    with pytest.raises(pumice.ArgumentError, match="there are 2 prompts"):
        pumice.generate_batch(decoder, [[1], [2]], encoder=encoder, feeds=sounds(1, 2, 3))
    with pytest.raises(pumice.ArgumentError, match="pass its encoder too"):
        pumice.generate(decoder, [1], feeds=sounds(1))
    with pytest.raises(pumice.ArgumentError, match="none of the encoder's outputs"):
        pumice.generate(opened("GroupQueryAttention"), [1], encoder=encoder, feeds=sounds(1))


def test_the_decoder_gets_the_feeds_that_it_shares_with_its_encoder():
    """As in optimum's T5 and BART, whose encoders name their inputs as a decoder does."""
    encoder = """g (int32[batch, 5000] input_ids, int32[batch, 5000] attention_mask, int32[1] gain)
            => (int32[batch, 5000] last_hidden_state) {
        last_hidden_state = Mul(input_ids, gain)
    }"""
    decoder = DECODER.format(**OPTIMUM).replace(
        "loudest = ReduceMax(encoder_hidden_states,",
        "m = Mul(encoder_hidden_states, encoder_attention_mask) x = Mul(m, gain) loudest = ReduceMax(x,",
    )
    decoder = decoder.replace("g (", "g (int32[batch, 5000] encoder_attention_mask, int32[1] gain, ")
    encoder, decoder = (pumice.InferenceSession(make_model(graph)) for graph in (encoder, decoder))
    feeds = {"input_ids": sounds(1, 3)["sound"], "attention_mask": sounds(1, 0)["sound"], "gain": [2]}
    rows = rows_of(pumice.generate_batch(decoder, [[1], [1]], max_tokens=3, encoder=encoder, feeds=feeds), 2)
    assert [[token.id for token in row] for row in rows] == [continuation([1], level, 3) for level in (2, 0)]
    with pytest.raises(
        pumice.ArgumentError, match="'encoder_attention_mask' is missing; give it in the feeds"
    ):
        pumice.generate(decoder, [1])


def test_an_optional_input_needs_no_feed():
    model = extended(small("gpt2"), "g (optional(float[1]) hint) => () { logits = Identity(plain) }")
    session = pumice.InferenceSession(model.SerializeToString(), device="reference")
    assert len(list(pumice.generate(session, [1], max_tokens=2))) == 2


def test_positions_cannot_be_fed_since_they_change_in_every_step():
    with pytest.raises(pumice.ArgumentError, match="supplies the input 'position_ids' itself"):
        pumice.generate(opened("mask and positions"), [1], feeds={"position_ids": [[0]]})


@pytest.mark.parametrize("text", ['{"model": ', '{"model": {"decoder": {"inputs": [1]}}}'])
def test_a_damaged_configuration_is_named(tmp_path, text):
    (tmp_path / "genai_config.json").write_text(text)
    with pytest.raises(pumice.ModelError, match=r"cannot read .*genai_config\.json"):
        pumice.generate(speech_model(tmp_path, WHISPER)[1], [1])
