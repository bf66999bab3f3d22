"""Published decoders, Whisper and voices, as their exporters write them, against ONNX Runtime."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from tokenizers import Tokenizer

import audio
import chat
import decoders
import pumice
import speak
import transcribe
from common import ROOT, assert_close, hub_file, output_of, run_onnxruntime, shared_path

pytestmark = pytest.mark.slow

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The best thing about the city is"


def with_torch(*words):
    return output_of(os.environ.get("PUMICE_TORCH_PYTHON", sys.executable), *words)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A function from a repository and an exporter to the folder that it wrote."""
    folders = {}

    def export(repository, exporter="optimum"):
        if (repository, exporter) not in folders:
            hub_file(repository, "config.json")
            folder = tmp_path_factory.mktemp(exporter)
            if exporter == "optimum":
                python = os.environ.get("PUMICE_OPTIMUM_PYTHON", sys.executable)
                output_of(python, "-m", "optimum.exporters.onnx", "--model", repository, folder)
            else:
                options = ["-e", "cpu", "-c", folder / "cache", "--extra_options", "hf_token=false"]
                builder = "onnxruntime_genai.models.builder"
                with_torch("-m", builder, "-m", repository, "-o", folder, "-p", "fp32", *options)
            folders[repository, exporter] = folder
        return folders[repository, exporter]

    return export


def prompt_in(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids


def reference(path):
    return decoders.HostLoop(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), head=64)


@pytest.mark.parametrize(
    ("repository", "exporter"), [(GPT2, "optimum"), (SMOLLM2, "optimum"), (SMOLLM2, "genai")]
)
def test_greedy_tokens(exported, repository, exporter):
    folder = exported(repository, exporter)
    session = pumice.InferenceSession(folder / "model.onnx")
    tokens, stats = [], []
    for token in pumice.generate(session, prompt_in(folder), max_tokens=200):
        tokens.append(token)
        stats.append(session.stats() | {"runs": 0})
    assert tokens[:64] == reference(folder / "model.onnx").greedy(prompt_in(folder), 64)
    assert stats[3] == stats[-1]


def assert_same_but_for_a_near_tie(actual, expected):
    """Two texts may part where the two likeliest tokens are as likely as rounding can tell."""
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.logprob == pytest.approx(theirs.logprob, abs=1e-3)
        if ours.id != theirs.id:
            return


@pytest.mark.parametrize("exporter", ["optimum", "genai"])
def test_batches_and_conversations(exported, exporter):
    folder = exported(SMOLLM2, exporter)
    session, form = pumice.InferenceSession(folder / "model.onnx"), chat.ChatFormat(folder)
    options = {"max_tokens": 24, "logprobs": True}
    questions = ["Name three rivers.", "Why?", "Explain to a child how a graphics card draws a triangle."]
    prompts = [prompt_in(folder), *(form.encode(form.first_turn, question) for question in questions)]
    batch = list(pumice.generate_batch(session, prompts, **options))
    for row, prompt in enumerate(prompts):
        alone = list(pumice.generate(session, prompt, **options))
        assert_same_but_for_a_near_tie([token for token in batch if token.row == row], alone)

    conversation = pumice.Conversation(session)
    reply = list(conversation.generate(prompts[1], max_tokens=24, stop=form.stop))
    question = form.encode(form.later_turn, "Which of them is the longest?")
    whole = list(pumice.generate(session, prompts[1] + reply + question, **options))
    assert_same_but_for_a_near_tie(list(conversation.generate(question, **options)), whole)


TEMPLATE_TOKENS = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(tokenizer.apply_chat_template(json.loads(sys.argv[2]), add_generation_prompt=True, return_dict=False))
"""


def test_chat(exported):
    folder = exported(SMOLLM2)
    texts = ["What is the capital of France?", "It is Paris.", "And what is the capital of Italy?"]
    messages = [
        {"role": role, "content": text}
        for role, text in zip(("user", "assistant", "user"), texts, strict=True)
    ]
    form = chat.ChatFormat(folder)
    turns = zip((form.first_turn, chat.QUESTION, form.later_turn), texts, strict=True)
    expected = json.loads(with_torch("-c", TEMPLATE_TOKENS, folder, json.dumps(messages)))
    assert [token for turn in turns for token in form.encode(*turn)] == expected

    command = [sys.executable, ROOT / "examples/chat.py", folder, "--temperature", "0", "--max-tokens", "24"]
    lines = f"{texts[0]}\n{texts[2]}\n"
    replies = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
    assert re.search("Paris.*Rome", replies, re.DOTALL)


QUANTISE = """
import sys, onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
model = onnx.load(sys.argv[1])
quantiser = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
quantiser.process()
onnx.save(quantiser.model.model, sys.argv[1])
"""


def test_gpt2_with_4_bits(exported, tmp_path):
    model, path = onnx.load(exported(GPT2) / "model.onnx"), tmp_path / "model.onnx"
    for position, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Gemm":  # The quantiser passes over Gemm.
            product = f"{node.name}/product"
            model.graph.node.insert(
                position + 1, onnx.helper.make_node("Add", [product, node.input[2]], node.output)
            )
            node.CopyFrom(onnx.helper.make_node("MatMul", node.input[:2], [product], product))
    onnx.save(model, path)
    with_torch("-c", QUANTISE, path)

    session = pumice.InferenceSession(path)
    ours, theirs = decoders.HostLoop(session), reference(path)
    for part in [prompt_in(exported(GPT2)), [326], [340]]:
        assert_close(ours.logits(part), theirs.logits(part), 1e-4)
    assert session.stats()["device_bytes"] < 1.1 * path.stat().st_size < 130e6


def test_whisper(exported):
    folder, wav = exported("openai/whisper-tiny"), shared_path("samples/jfk_16k.wav")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    features = transcribe.features_of(audio.read_wav(wav, transcribe.RATE))
    (heard,) = run_onnxruntime(folder / "encoder_model.onnx", {"input_features": features})
    decoder = onnxruntime.InferenceSession(folder / "decoder_model.onnx")
    tokens = tokenizer.encode(
        "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>", add_special_tokens=False
    ).ids
    while tokens[-1] != tokenizer.token_to_id("<|endoftext|>"):
        (logits,) = decoder.run(["logits"], {"input_ids": [tokens], "encoder_hidden_states": heard})
        tokens.append(int(logits[0, -1].argmax()))
    text = output_of(sys.executable, ROOT / "examples/transcribe.py", folder, wav)
    assert text.strip() == tokenizer.decode(tokens).strip()
    assert "ask not what your country can do for you" in text


def test_whisper_from_genai(exported):
    folder, wav = exported("openai/whisper-tiny", "genai"), shared_path("samples/jfk_16k.wav")
    text = output_of(sys.executable, ROOT / "examples/transcribe.py", folder, wav)
    assert "ask not what your country can do for you" in text


def decibels_apart(first, second, rate):
    assert first.size == second.size
    return 10 * np.abs(audio.log_mel(first.ravel(), rate) - audio.log_mel(second.ravel(), rate)).mean()


def test_piper(tmp_path):
    name, text = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "Hello from the graphics card."
    voice = hub_file("rhasspy/piper-voices", name)
    settings = json.loads(hub_file("rhasspy/piper-voices", f"{name}.json").read_bytes())
    output_of(
        sys.executable, ROOT / "examples/speak.py", voice, text, "--noise", 0, "--out", tmp_path / "out.wav"
    )
    (phonemes,) = speak.EspeakPhonemizer().phonemize(settings["espeak"]["voice"], text)
    (expected,) = run_onnxruntime(voice, speak.feeds_for(phonemes, settings, 0))
    rate = settings["audio"]["sample_rate"]
    assert decibels_apart(audio.read_wav(tmp_path / "out.wav", rate), expected, rate) < 1


def test_piper_waits_once_for_each_flow_and_once_for_the_length():
    session = pumice.InferenceSession(
        hub_file("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    )
    for length in (9, 13):
        ids = np.arange(20, 20 + length)[None]
        session.run(
            None, {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0.6, 1, 0.8])}
        )
        assert (session.stats()["waits"], session.stats()["segments"]) == (4, 5)


KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def kokoro_feeds(text):
    """With a random style, since the model's voices are separate files."""
    ids = json.loads(hub_file(KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    (phonemes,) = speak.EspeakPhonemizer().phonemize("en-us", text)
    return {
        "input_ids": np.array([[0, *(ids[phoneme] for phoneme in phonemes), 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def test_whisper_hears_the_same_words_from_kokoro_in_both_engines(exported, tmp_path):
    text = "The weather is good today."
    path, feeds = hub_file(KOKORO, "onnx/model.onnx"), kokoro_feeds(text)
    heard = []
    for (sound,) in (pumice.InferenceSession(path).run(None, feeds), run_onnxruntime(path, feeds)):
        audio.write_wav(tmp_path / "speech.wav", sound.ravel(), 24000)
        command = [ROOT / "examples/transcribe.py", exported("openai/whisper-tiny"), tmp_path / "speech.wav"]
        heard.append(re.findall(r"\w+", output_of(sys.executable, *command).lower()))
    assert heard[0] == heard[1] == re.findall(r"\w+", text.lower())


def test_kokoro_on_both_sides_of_its_stft():
    """The model reads the phases of bins that hold only rounding errors, so no two engines agree across that
    node: ONNX Runtime is over 2 dB from itself with its optimiser off."""
    model, feeds = onnx.load(hub_file(KOKORO, "onnx/model.onnx")), kokoro_feeds("Hello world.")
    stft = next(node for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None)
    )
    sound, spectrum = run_onnxruntime(model.SerializeToString(), feeds)

    model.graph.input.append(model.graph.output[-1])
    feeds[stft.output[0]] = spectrum
    stft.output[0] = model.graph.output[-1].name = "own_spectrum"
    own_sound, own_spectrum = pumice.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_close(own_spectrum, spectrum, 1e-2)
    assert decibels_apart(own_sound, sound, 24000) < 1


def time_decoders(tmp_path, *words):
    sizes = ["--small", "--prompts", 12, "--batches", 3, "--batch-prompt", 8, "--tokens", 8, "--rounds", 1]
    with_torch(ROOT / "bench/time_decoders.py", *words, *sizes, "--json", tmp_path / "rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert all("failure" not in row and row["error"] > 0 and row["tokens_per_second"] > 0 for row in rows)
    return [(row["engine"], row["workload"]) for row in rows]


def test_the_benchmark_finds_transformers_answers(tmp_path):
    rows = time_decoders(
        tmp_path, "gpt2", "llama_1b", "llama_1b_4bit", "moe_4_of_32_4bit", "--peers", "transformers"
    )
    ours = [("pumice", "prompt 12"), ("pumice", "batch 3")]
    assert rows == [*ours, ("transformers", "prompt 12")] * 2 + ours * 2


@pytest.mark.skipif(not shutil.which("llama-bench"), reason="llama.cpp is not on PATH")
def test_the_benchmark_gives_llama_cpp_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")  # It would pass over a software driver.
    rows = time_decoders(tmp_path, "llama_1b", "moe_4_of_32_4bit", "--peers", "llama.cpp", "--peers-only")
    assert rows == [("llama.cpp", "prompt 12"), ("llama.cpp", "batch 3")] * 2


LOAD_AND_RUN = """
import resource, sys, numpy, pumice
session = pumice.InferenceSession(sys.argv[1])
(y,) = session.run(None, {"x": numpy.ones((1, 4096), "f")})
print(y.max(), session.stats()["device_bytes"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


def test_a_model_above_2_gb_loads_in_bounded_host_memory(tmp_path):
    side, layers = 4096, 36
    nodes, weights = [], []
    with (tmp_path / "weights").open("wb") as file:
        for layer in range(layers):
            weight = onnx.TensorProto(name=f"w{layer}", dims=[side, side], data_type=onnx.TensorProto.FLOAT)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            np.full((side, side), (1 + layer / 256) / side, np.float32).tofile(file)
            weights.append(weight)
            nodes.append(
                onnx.helper.make_node(
                    "MatMul", [f"y{layer - 1}" if layer else "x", weight.name], [f"y{layer}"]
                )
            )
    ends = [onnx.helper.make_tensor_value_info(name, 1, [1, side]) for name in ("x", f"y{layers - 1}")]
    graph = onnx.helper.make_graph(nodes, "large", ends[:1], ends[1:], weights)
    onnx.save(onnx.helper.make_model(graph), tmp_path / "model.onnx")

    result, device_bytes, peak = map(
        float, output_of(sys.executable, "-c", LOAD_AND_RUN, tmp_path / "model.onnx").split()
    )
    assert result == pytest.approx(np.prod(1 + np.arange(layers) / 256), 1e-4)
    assert device_bytes > 2.4e9
    assert peak < device_bytes + 0.8e9  # A software driver's device memory is the host's too.
