"""pumice.generate, on small decoders with random weights."""

import dataclasses
import re

import numpy as np
import onnxruntime
import pytest

import decoders
import pumice
from common import TWO_BY_TWO, assert_close, cli, cli_json, make_model

PROMPT = [3, 141, 59, 26, 5]


def small(name, dtype=np.float32, has_4_bits=False):
    shape = dataclasses.replace(decoders.SHAPES[name].small(), positions=300)
    return decoders.build(shape, decoders.random_weights(shape), dtype, has_4_bits).SerializeToString()


def reference(model):
    return decoders.HostLoop(onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]))


@pytest.fixture(scope="module", params=[("gpt2", False), ("llama_1b", False), ("llama_1b", True)], ids=str)
def model(request):
    name, has_4_bits = request.param
    return small(name, has_4_bits=has_4_bits)


def test_steps_give_onnxruntimes_tokens_and_only_replay(model):
    session = pumice.InferenceSession(model)
    tokens, stats = [], []
    for token in pumice.generate(session, PROMPT, max_tokens=280):
        tokens.append(token)
        stats.append(session.stats())
    assert tokens == reference(model).greedy(PROMPT, 280)
    assert len(set(tokens)) > 10
    assert stats[-1]["pipelines_created"] == stats[1]["pipelines_created"]
    # Two steps are in flight, and each has its own recording.
    lengths = [
        len(PROMPT) + i + 1 for i in range(2, 280) if stats[i]["recordings"] > stats[i - 1]["recordings"]
    ]
    assert lengths == [257, 258]
    assert stats[-1]["transferred_bytes"] == stats[1]["transferred_bytes"] < 4096
    assert (
        stats[-1]["device_bytes"] < 1.3 * stats[0]["device_bytes"]
    )  # A second context, but the same weights.

    long_prompt = PROMPT + tokens[:270]
    assert list(pumice.generate(session, long_prompt, max_tokens=5)) == tokens[270:275]
    assert list(pumice.generate(session, long_prompt, max_tokens=5, prefill_chunk=137)) == tokens[270:275]
    assert (
        list(pumice.generate(session, np.array(PROMPT), stop=[tokens[9]]))
        == tokens[: tokens.index(tokens[9])]
    )
    with pytest.raises(pumice.ArgumentError, match=r"position lies beyond|index"):
        list(pumice.generate(session, long_prompt, max_tokens=40))


def test_a_step_that_is_never_reached_cannot_fail():
    model = """g (int64[1, n] input_ids, int64[1, n] position_ids, int64[1, past] "past_key_values.0")
            => (float[1, n, 3] logits, int64[1, total] "present.0")
            <float[3, 3] table = {1,0,0, 0,1,0, 0,0,1}> {
        "present.0" = Concat<axis = 1>("past_key_values.0", input_ids)
        logits = Gather(table, position_ids)
    }"""
    session = pumice.InferenceSession(make_model(model))
    assert list(pumice.generate(session, [0], stop=[2])) == [0, 1]
    tokens = pumice.generate(session, [0])
    assert [next(tokens) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(pumice.ArgumentError, match="index"):
        next(tokens)


@pytest.mark.parametrize(("name", "has_4_bits"), [("gpt2", False), ("llama_1b", True)])
def test_a_decoder_in_float16(name, has_4_bits):
    session = pumice.InferenceSession(small(name, np.float16, has_4_bits))
    loop, expected = decoders.HostLoop(session), reference(small(name, has_4_bits=has_4_bits))
    state = pumice.RunState({name.replace("past_key_values", "present"): name for name in loop.past})
    for part in [PROMPT, [7], [8]]:
        past = {} if loop.length else loop.past
        (logits,) = session.run(None, loop.feeds(part) | past, state=state)
        assert_close(logits[0, -1].astype(np.float32), expected.logits(part), 1e-2)


def fixed_odds(logits):
    """A decoder whose logits never change."""
    return pumice.InferenceSession(
        make_model(
            f"""g (int32[1, length] input_ids, float[1, past] "past_key_values.0", float[1] gain)
                    => (float[1, 1, {len(logits)}] logits, float[1, total] "present.0")
                    <float[1, 1, {len(logits)}] odds = {{{", ".join(f"{x:.6f}" for x in logits)}}}> {{
                new = Cast<to = 1>(input_ids)
                "present.0" = Concat<axis = 1>("past_key_values.0", new)
                logits = Mul(odds, gain)
            }}"""
        )
    )


PROBABILITIES = np.array([0.05, 0.4, 1e-9, 0.15, 0.3, 0.1])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 0}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1}, PROBABILITIES),
        ({"temperature": 0.5}, PROBABILITIES**2),
        ({"temperature": 1, "top_p": 0.75}, [0, 0.4, 0, 0.15, 0.3, 0]),
        ({"temperature": 1, "top_p": 0.69}, [0, 0.4, 0, 0, 0.3, 0]),
        ({"temperature": 1, "top_p": 1e-6}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1e-30, "top_p": 0.9}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1, "top_k": 3}, [0, 0.4, 0, 0.15, 0.3, 0]),
        ({"temperature": 1e30, "top_k": 2}, [0, 1, 0, 0, 1, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.55}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1, "min_p": 0.3}, [0, 0.4, 0, 0.15, 0.3, 0]),
        ({"temperature": 0.5, "min_p": 0.3, "top_k": 99}, [0, 0.16, 0, 0, 0.09, 0]),
    ],
    ids=str,
)
def test_tokens_are_drawn_as_often_as_they_should_be(settings, weights):
    count = 1000
    options = settings | {"seed": 1, "feeds": {"gain": [1]}}
    tokens = list(pumice.generate(fixed_odds(np.log(PROBABILITIES)), [0], max_tokens=count, **options))
    shares = np.array(weights) / sum(weights)
    deviations = np.sqrt(count * shares * (1 - shares))
    assert np.all(np.abs(np.bincount(tokens, minlength=6) - count * shares) <= 4 * deviations)


def test_the_report_counts_the_runs_of_a_generation(monkeypatch, capsys):
    monkeypatch.setenv("PUMICE_REPORT", "1")
    monkeypatch.setattr(pumice._report, "_lines", [])
    session = fixed_odds([0, 1, 2])
    list(pumice.generate(session, [0], max_tokens=4, feeds={"gain": [1]}))
    pumice._report._print_report()
    assert re.search(rf": {session.stats()['runs']} runs in ", capsys.readouterr().err)


def test_a_seed_repeats_its_draws():
    session = fixed_odds(np.zeros(5000))

    def draws(seed):
        return list(
            pumice.generate(session, [0], max_tokens=8, temperature=1, seed=seed, feeds={"gain": [1]})
        )

    assert draws(1) == draws(1)
    assert len({tuple(draws(seed)) for seed in (1, 2, None, None)}) == 4


def test_a_repetition_penalty_counts_the_prompt_and_what_follows():
    def tokens(logits):
        options = {"max_tokens": 4, "repetition_penalty": 2, "feeds": {"gain": [1]}}
        return list(pumice.generate(fixed_odds(logits), [0], **options))

    assert tokens([8, 7, 5, 3]) == [1, 2, 0, 0]
    assert tokens([-2, -3, -3.5, -9]) == [1, 2, 0, 0]


def test_log_probabilities_are_the_models_own():
    options = {"temperature": 3, "top_k": 4, "repetition_penalty": 1.5, "seed": 0, "feeds": {"gain": [1]}}
    session = fixed_odds(np.log(PROBABILITIES) + 5)
    tokens = list(pumice.generate(session, [0], max_tokens=20, logprobs=True, **options))
    ids = [token.id for token in tokens]
    assert ids == list(pumice.generate(session, [0], max_tokens=20, **options))
    assert len(set(ids)) > 2
    np.testing.assert_allclose([token.logprob for token in tokens], np.log(PROBABILITIES[ids]), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"stop_sequences": [[1, 2, 3]]}, 3),
        ({"stop_sequences": [[1, 1, 2]]}, 2),
        ({"stop_sequences": [[1, 2, 4], [9]]}, 7),
        ({"stop_sequences": [[2, 3], [1, 2, 3]]}, 3),
        ({"stop_sequences": [[1, 2, 3, 4]], "stop": [3]}, 5),
        ({"stop_sequences": [[0, 1]]}, 7),  # The prompt's tokens do not count.
        ({"stop_sequences": [[1, 2, 3]], "max_tokens": 5}, 5),
    ],
    ids=str,
)
def test_stop_sequences(options, count):
    text = [1, 2, 1, 1, 2, 3, 0]
    model = f"""g (int64[1, n] input_ids, int64[1, n] position_ids, int64[1, past] "past_key_values.0")
            => (float[1, n, 5] logits, int64[1, total] "present.0")
            <int64[7] text = {{{str(text)[1:-1]}}}, int64 depth = {{5}}, float[2] values = {{0, 1}}> {{
        "present.0" = Concat<axis = 1>("past_key_values.0", input_ids)
        next = Gather(text, position_ids)
        logits = OneHot(next, depth, values)
    }}"""
    session = pumice.InferenceSession(make_model(model))
    assert list(pumice.generate(session, [0], **{"max_tokens": 7} | options)) == text[:count]


def test_prefill_neither_stores_all_logits_nor_copies_a_weight():
    shape = dataclasses.replace(decoders.SHAPES["llama_1b"].small(), layers=1, tokens=8192)
    model = decoders.build(shape, decoders.random_weights(shape)).SerializeToString()
    session, prompt = pumice.InferenceSession(model), list(range(600))
    tokens = pumice.generate(session, prompt, max_tokens=3)
    first, after_prefill = next(tokens), session.stats()
    assert [first, *tokens] == reference(model).greedy(prompt, 3)
    assert after_prefill["runs"] == 1
    assert after_prefill["device_bytes"] < len(prompt) * shape.tokens * 4 / 2
    assert session.stats()["uploaded_weight_bytes"] == after_prefill["uploaded_weight_bytes"]


def test_prompts_of_one_length_replay_their_prefill():
    session = pumice.InferenceSession(small("llama_1b"))
    for first in range(4):
        list(pumice.generate(session, [first, *PROMPT], max_tokens=1))
    assert session.stats()["recordings"] == 1


@pytest.mark.parametrize("name", ["gpt2", "llama_1b"])
def test_a_cache_has_room_for_the_whole_text_from_the_start(name):
    shape = dataclasses.replace(decoders.SHAPES[name].small(), layers=1, positions=900)
    model = decoders.build(shape, decoders.random_weights(shape)).SerializeToString()
    session, prompt = pumice.InferenceSession(model), [*range(128)] * 4
    expected = reference(model).greedy(prompt, 300)
    assert list(pumice.generate(session, prompt, max_tokens=20, prefill_chunk=256)) == expected[:20]
    assert session.stats()["copied_cache_bytes"] == 0

    # A large max_tokens is not reserved at once.
    copied = [
        session.stats()["copied_cache_bytes"]
        for token, wanted in zip(pumice.generate(session, prompt, max_tokens=10**9), expected, strict=False)
        if token == wanted
    ]
    assert len(copied) == 300
    assert copied[250] == 0 < copied[260] == copied[-1]


@pytest.mark.parametrize("gain", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(gain):
    with pytest.raises(pumice.ArgumentError, match="logits are not finite"):
        next(pumice.generate(fixed_odds([1, 2]), [0], feeds={"gain": [gain]}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": []}, "one token id or more"),
        ({"prompt": "hello"}, "one token id or more"),
        ({"prompt": [2**40]}, "does not fit"),
        ({"prompt": [0, -1]}, "token id -1, but ids must be 0 or more"),
        ({"temperature": -1}, "temperature is -1"),
        ({"top_p": 0}, "top_p is 0"),
        ({"max_tokens": -1}, "max_tokens is -1"),
        ({"max_tokens": 1.5}, "max_tokens is 1.5"),
        ({"top_k": -1}, "top_k is -1"),
        ({"min_p": 2}, "min_p is 2"),
        ({"repetition_penalty": 0}, "repetition_penalty is 0"),
        ({"temperature": "hot"}, "temperature is 'hot'"),
        ({"prompt": [[1], [2, 3]]}, "one token id or more"),
        ({"stop_sequences": [[]]}, "each stop sequence must be a list"),
        ({"stop_sequences": [1, 2]}, "each stop sequence must be a list"),
        ({"feeds": {"gain": [1], "loss": [1]}}, "no input 'loss'"),
        ({"feeds": {"past_key_values.0": [[1]]}}, "supplies the input 'past_key_values.0' itself"),
        ({"stop": 2}, "stop must be a list"),
        ({"feeds": {}}, "'gain' is missing"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(pumice.ArgumentError, match=message):
        next(pumice.generate(fixed_odds([1, 2]), **({"prompt": [0], "feeds": {"gain": [1]}} | options)))


def test_a_model_that_is_no_decoder():
    with pytest.raises(pumice.UnsupportedError, match="export it with its past"):
        pumice.generate(pumice.InferenceSession(TWO_BY_TWO), [0])


@pytest.mark.parametrize(("name", "heads"), [("gpt2", 4), ("smollm2_135m", 2)])
def test_a_step_can_be_profiled(tmp_path, name, heads):
    (tmp_path / "model.onnx").write_bytes(small(name))
    shapes = ["input_ids=1,1", "attention_mask=1,10", f"past_key_values.0.key=1,{heads},9,16"]
    words = ["profile", tmp_path / "model.onnx", "--runs", 1, *(f"--shape={each}" for each in shapes)]
    kernels = cli_json(*words, "--resident", "present")["kernels"]
    assert {each["kernel"].split()[0] for each in kernels} >= {"loops", "attention"}
    pattern = rf"attention \[{heads}, {4 // heads}, 10, 16\] in \d splits"
    assert sum(bool(re.fullmatch(pattern, each["kernel"])) for each in kernels) == 2
    # A layer has five waves: the appends and the small kernels take none of their own.
    first, second = (each["wave"] for each in kernels if each["kernel"].startswith("attention"))
    assert second - first == 5
    assert "the name of no output begins so" in cli(*words, "--resident", "absent").stderr


def test_a_merged_model_gets_its_whole_prompt_without_a_past():
    model = """g (int64[1, length] input_ids, float[1, past] "past_key_values.0", bool[1] use_cache_branch)
            => (float[1, 1, 2] logits, float[1, total] "present.0")
            <float[1, 1, 2] a = {1, 0}, float[1, 1, 2] b = {0, 1}> {
        new = Cast<to = 1>(input_ids)
        "present.0" = Concat<axis = 1>("past_key_values.0", new)
        logits = Where(use_cache_branch, b, a)
    }"""
    assert list(pumice.generate(pumice.InferenceSession(make_model(model)), [0] * 300, max_tokens=3)) == [
        0,
        1,
        1,
    ]
