"""The inputs that the command makes up for a decoder."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import common
import decoders
from common import TWO_BY_TWO, assert_refused, cli, cli_json, make_model
from pumice._command.native import PROGRAM

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        common, "pumice_command", lambda: [PROGRAM]
    )  # Python takes longer to start than these run.


def one_layer(name):
    shape = decoders.Shape(decoders.SHAPES[name].family, 1, 32, 2, 2, 32, 50, positions=80)
    return decoders.build(shape, decoders.random_weights(shape))


def save_as_genai_does(window=0):
    """With the size of a head only in genai_config.json."""
    model = one_layer("llama_1b")
    for value in [*model.graph.input[2:], *model.graph.output[1:]]:
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    if window:
        (node,) = (each for each in model.graph.node if each.op_type == "GroupQueryAttention")
        settings = {"sliding_window_cache": 1, "local_window_size": window}
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in settings.items())
    onnx.save(model, "model.onnx")
    Path("genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": 16}}}))


@pytest.mark.parametrize(
    "save", [lambda: onnx.save(one_layer("gpt2"), "model.onnx"), save_as_genai_does], ids=["optimum", "genai"]
)
def test_each_command_takes_a_decoder(save):
    save()
    shapes = cli_json("bench", ".", "--runs", 1, "--device", "reference")["shapes"]
    assert (shapes["input_ids"], shapes["past_key_values.0.key"]) == ([1, 64], [1, 2, 0, 16])
    assert cli_json("verify", ".", "--past", 64)[0]["passed"]
    step = cli_json("profile", ".", "--resident", "present", "--runs", 1)
    assert (step["shapes"]["input_ids"], step["shapes"]["attention_mask"]) == ([1, 1], [1, 65])
    assert cli_json("compile", ".", "--past", 64)["programs"] == 1
    assert cli_json("run", "model.pumice", "--past", 9)["stats"]["precompiled_programs"] == 1


def shapes_with(*words):
    return cli_json("run", "model.onnx", "--device", "reference", *words)["shapes"]


def test_a_windowed_cache_has_the_length_of_its_window():
    save_as_genai_does(window=8)
    for words in ([], ["--past", 20]):
        assert shapes_with(*words)["past_key_values.0.value"] == [1, 2, 8, 16]


def test_an_unknown_head_size_is_asked_for():
    save_as_genai_does()
    Path("genai_config.json").unlink()
    assert shapes_with()["input_ids"] == [1, 64]
    assert_refused(cli("run", "model.onnx", "--past", 3), "head_size", "--shape")
    assert shapes_with("--shape", "past_key_values.0.key=1,2,3,16")["past_key_values.0.value"] == [
        1,
        2,
        3,
        16,
    ]


def echoed(inputs, *words):
    """What a decoder with these inputs is given. Its outputs are copies of them."""
    outputs, nodes = [], []
    for name, declared in inputs.items():
        copy = (
            name.replace("past", "present") if name.startswith("past") and "coder" not in name else f"_{name}"
        )
        outputs.append(f'{declared} "{copy}"')
        nodes.append(f'"{copy}" = Identity("{name}")')
    listed = ", ".join(f'{declared} "{name}"' for name, declared in inputs.items())
    graph = f"""g ({listed}) => ({", ".join(outputs)}, float[1, 1, 7] logits)
        <float[1, 1, 7] odds = {{0, 1, 2, 3, 4, 5, 6}}> {{ {" ".join(nodes)} logits = Identity(odds) }}"""
    Path("model.onnx").write_bytes(make_model(graph))
    shapes_with(*words, "-o", "out.npz")
    with np.load("out.npz") as arrays:
        return dict(zip(inputs, arrays.values(), strict=False))


MERGED = {
    "input_ids": "int32[batch, new]",
    "attention_mask": "int64[batch, total]",
    "position_ids": "int64[batch, new]",
    "cache_position": "int64[new]",
    "use_cache_branch": "bool[1]",
    "past_0": "float[2, batch, 4, old, 8]",
    "past.1.conv": "float[batch, 6, 3]",
}


@pytest.mark.parametrize(
    ("words", "batch", "past", "tokens"),
    [
        ("", 1, 0, 64),
        ("--past 9", 1, 9, 1),
        ("--shape 2,5", 2, 0, 5),
        ("--shape 2,5 --past 3", 2, 3, 5),
        ("--shape past_0=2,3,4,10,8", 3, 10, 1),
        ("--shape 1,4 --shape attention_mask=1,10", 1, 6, 4),
        ("--shape attention_mask=2,10", 2, 0, 10),
        ("-i ids.npy", 1, 0, 3),
    ],
)
def test_the_inputs_agree_with_each_other(words, batch, past, tokens):
    np.save("ids.npy", np.int32([[4, 2, 6]]))
    given = echoed(MERGED, *words.split())
    positions = np.arange(past, past + tokens)
    assert given["input_ids"].shape == (batch, tokens)
    assert set(given["input_ids"].flat) <= set(range(7))
    assert tokens == 1 or np.ptp(given["input_ids"]) > 0
    assert_array_equal(given["attention_mask"], np.ones((batch, past + tokens), np.int64), strict=True)
    assert_array_equal(given["position_ids"], [positions] * batch)
    assert_array_equal(given["cache_position"], positions)
    assert given["use_cache_branch"].tolist() == [past > 0]
    assert given["past_0"].shape == (2, batch, 4, past, 8)
    assert (given["past.1.conv"].shape, given["past.1.conv"].any()) == ((batch, 6, 3), past > 0)


def test_embeddings_three_positions_and_an_encoders_keys():
    inputs = {
        "inputs_embeds": "float[batch, new, 12]",
        "position_ids": "int64[3, batch, new]",
        "past_0": "float[batch, 4, old, 8]",
        "past_key_values.0.encoder.key": "float[batch, 4, heard, 8]",
    }
    given = echoed(inputs, "--past", 2)
    assert [each.shape for each in given.values()] == [(1, 1, 12), (3, 1, 1), (1, 4, 2, 8), (1, 4, 64, 8)]
    assert given["position_ids"].ravel().tolist() == [2, 2, 2]


def test_a_mask_of_a_fixed_length_hides_what_is_unused():
    inputs = {"input_ids": "int64[1, 1]", "attention_mask": "int64[1, 6]", "past_0": "float[1, 4, 6, 8]"}
    assert echoed(inputs, "--past", 2)["attention_mask"].tolist() == [[1, 1, 1, 0, 0, 0]]


def test_past_must_suit_the_model_and_the_shapes():
    echoed(MERGED)
    assert_refused(
        cli("run", "model.onnx", "--past", 2, "--shape", "past_0=2,1,4,3,8"), "--past is 2", "3 tokens"
    )
    Path("model.onnx").write_bytes(TWO_BY_TWO)
    assert_refused(cli("run", "model.onnx", "--past", 2), "--past needs a decoder")
