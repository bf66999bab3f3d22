"""Tiny models of each family that onnxruntime-genai's builder writes, over a prompt and 20 steps."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from family_builds import BUILDS

import pumice
from common import TOLERANCES, assert_close, output_of

pytestmark = pytest.mark.slow

STEPS = 20


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    python = os.environ.get("PUMICE_TORCH_PYTHON", sys.executable)
    output_of(python, Path(__file__).with_name("tiny_families.py"), folder)
    return folder


def attributes_of(node):
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def needs_a_gpu(model, build):
    """Whether ONNX Runtime refuses the model on the CPU, or would misread experts packed for CUDA."""
    return any(
        "qk_norm_epsilon" in attributes_of(node)
        or attributes_of(node).get("state_window")
        or (node.op_type == "QMoE" and build.startswith("cuda"))
        for node in model.graph.node
    )


def in_onnxruntime(model):
    """accuracy_level is taken out, since it lets ONNX Runtime round the activations to int8."""
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def dtype_of(value):
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def first_states(model):
    """Zeros for each past. A KV cache is empty, or has the size of its window."""
    sizes = {"batch_size": 1, "past_sequence_length": 0}
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            settings = attributes_of(node)
            if settings.get("sliding_window_cache"):
                sizes["past_sliding_length"] = settings["local_window_size"]
            (output,) = (each for each in model.graph.value_info if each.name == node.output[0])
            sizes["kv_cache_dim"] = output.type.tensor_type.shape.dim[2].dim_value // settings["num_heads"]
    return {
        value.name: np.zeros(
            [sizes.get(axis.dim_param, axis.dim_value) for axis in value.type.tensor_type.shape.dim],
            dtype_of(value),
        )
        for value in model.graph.input
        if value.name.startswith("past")
    }


def feeds_of_runs(model, tokens):
    """The inputs other than the past: for a prompt, and then for each of the last tokens."""
    ends = range(tokens.shape[1] - STEPS, tokens.shape[1] + 1)
    for start, end in zip([0, *ends], ends, strict=False):
        known = {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((1, end)),
            "position_ids": np.arange(start, end)[None],
        }
        feeds = {}
        for value in model.graph.input:
            if value.name in known:
                has_three_positions = len(value.type.tensor_type.shape.dim) == 3
                feed = known[value.name].astype(dtype_of(value))
                feeds[value.name] = np.stack([feed] * 3) if has_three_positions else feed
        yield feeds


def pasts_by_present(model):
    inputs = {re.sub("^past(_key_values)?", "present", value.name): value.name for value in model.graph.input}
    return {value.name: inputs[value.name] for value in model.graph.output if value.name in inputs}


def logits_on_host(session, model, tokens, pasts):
    carried, logits = pasts_by_present(model), []
    for feeds in feeds_of_runs(model, tokens):
        result, *presents = session.run(["logits", *carried], feeds | pasts)
        pasts = pasts | dict(zip(carried.values(), presents, strict=True))
        logits.append(result)
    return np.concatenate(logits, 1)


def logits_with_state(session, model, tokens, pasts):
    carried, logits = pasts_by_present(model), []
    state = pumice.RunState(carried)
    for feeds in feeds_of_runs(model, tokens):
        logits += session.run(["logits"], feeds | pasts, state=state)
        pasts = {name: value for name, value in pasts.items() if name not in carried.values()}
    return np.concatenate(logits, 1)


def tolerance_of(build):
    return TOLERANCES[None if build.startswith("cpu") else "fp16"]


each_decoder = pytest.mark.parametrize(
    ("family", "build"),
    [(family, build) for family in BUILDS if family != "whisper" for build in BUILDS[family]],
)


@each_decoder
def test_a_decoder(families, family, build):
    path, reference = families / family / build / "model.onnx", np.load(families / family / "reference.npz")
    model = onnx.load(path)
    actual = logits_with_state(pumice.InferenceSession(path), model, reference["tokens"], first_states(model))
    if needs_a_gpu(model, build):
        expected = reference["logits"].astype(actual.dtype)
    else:
        expected = logits_on_host(in_onnxruntime(model), model, reference["tokens"], first_states(model))
    assert_close(actual, expected, tolerance_of(build))


@pytest.mark.parametrize("build", BUILDS["whisper"])
def test_whisper(families, build):
    folder, tokens = families / "whisper" / build, np.load(families / "whisper/reference.npz")["tokens"]
    encoder, decoder = (onnx.load(folder / f"{name}.onnx") for name in ("encoder", "decoder"))
    audio = np.random.default_rng(0).standard_normal((1, 80, 3000)).astype(dtype_of(encoder.graph.input[0]))
    names = [value.name for value in encoder.graph.output]
    heard = pumice.InferenceSession(folder / "encoder.onnx").run(names, {"audio_features": audio})
    for actual, expected in zip(
        heard, in_onnxruntime(encoder).run(names, {"audio_features": audio}), strict=True
    ):
        assert_close(actual, expected, tolerance_of(build))

    pasts = first_states(decoder)
    pasts |= {
        name.replace("present", "past"): x for name, x in zip(names, heard, strict=True) if "cross" in name
    }
    actual = logits_with_state(pumice.InferenceSession(folder / "decoder.onnx"), decoder, tokens, pasts)
    assert_close(actual, logits_on_host(in_onnxruntime(decoder), decoder, tokens, pasts), tolerance_of(build))


def assert_greedy(tokens, prompt, logits_for, build):
    """Each token must be the likeliest by a plain loop of runs, as far as the tolerance can tell."""
    ids = [token.id for token in tokens]
    assert len(ids) == STEPS + 1
    logits = logits_for(np.array([prompt + ids[:-1]]))[0, -len(ids) :].astype(np.float64)
    chosen, allowed = logits[np.arange(len(ids)), ids], tolerance_of(build) * np.ptp(logits)
    np.testing.assert_allclose(chosen, logits.max(1), rtol=0, atol=allowed)
    logprobs = chosen - np.logaddexp.reduce(logits, 1)
    np.testing.assert_allclose([token.logprob for token in tokens], logprobs, rtol=0, atol=allowed)


@each_decoder
def test_a_decoder_generates_alone_and_in_a_batch(families, family, build):
    path, text = (
        families / family / build / "model.onnx",
        np.load(families / family / "reference.npz")["tokens"],
    )
    model, session = onnx.load(path), pumice.InferenceSession(path)
    prompts, options = (
        [text[0, :11].tolist(), text[0, 11:16].tolist()],
        {"max_tokens": STEPS + 1, "logprobs": True},
    )

    def logits_for(tokens):
        return logits_with_state(session, model, tokens, first_states(model))

    assert_greedy(list(pumice.generate(session, prompts[0], **options)), prompts[0], logits_for, build)
    batch = list(pumice.generate_batch(session, prompts, **options))
    for row, prompt in enumerate(prompts):
        assert_greedy([token for token in batch if token.row == row], prompt, logits_for, build)


@pytest.mark.parametrize("build", BUILDS["whisper"])
def test_whisper_generates(families, build):
    folder = families / "whisper" / build
    encoder, decoder = (pumice.InferenceSession(folder / f"{name}.onnx") for name in ("encoder", "decoder"))
    model = onnx.load(folder / "decoder.onnx")
    audio = np.random.default_rng(0).standard_normal((2, 80, 3000)).astype(dtype_of(model.graph.input[1]))
    options = {"max_tokens": STEPS + 1, "logprobs": True, "feeds": {"audio_features": audio}}
    batch = list(pumice.generate_batch(decoder, [[1, 5, 9]] * 2, encoder=encoder, **options))
    names = [output.name for output in encoder.get_outputs() if "cross" in output.name]
    for row in range(2):
        heard = encoder.run(names, {"audio_features": audio[row : row + 1]})
        pasts = {name.replace("present", "past"): x for name, x in zip(names, heard, strict=True)}
        logits_for = partial(logits_with_state, decoder, model, pasts=first_states(model) | pasts)
        assert_greedy([token for token in batch if token.row == row], [1, 5, 9], logits_for, build)
