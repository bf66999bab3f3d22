"""Trained models, as their authors published them, against ONNX Runtime."""

import sys

import pytest

import pumice
from common import (
    ROOT,
    TOLERANCES,
    assert_close,
    cli_json,
    hub_file,
    run_onnxruntime,
    run_program,
    shared_path,
)
from model_specs import token_feeds

MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.mark.parametrize("profile", ["", "floor"], ids=["whole device", "floor"])
@pytest.mark.parametrize("name", ["mnist", "squeezenet_fp16", "yunet", "super_resolution"])
def test_model_passes_verify(name, profile):
    (report,) = cli_json("verify", shared_path(f"models/{name}"), PUMICE_PROFILE=profile)
    assert report["passed"]
    assert report["stats"]["host_ops"] == 0
    assert report["stats"]["dispatches"] > 0


@pytest.mark.parametrize("precision", TOLERANCES)
def test_minilm_at_several_shapes(precision):
    model = hub_file(MINILM, "onnx/model.onnx")
    session = pumice.InferenceSession(model, precision=precision)
    for batch, length in [(2, 13), (1, 128), (1, 1), (5, 5), (3, 33), (2, 13)]:
        feeds = token_feeds(batch, length)
        assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCES[precision])
    assert session.stats()["host_ops"] == 0


def run_demo(**variables):
    result = run_program(sys.executable, ROOT / "examples/demo.py", **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    assert "Pumice is a volcanic rock" in lines[lines.index("Which rock can float on water?") + 1]
    assert [line.split()[0] for line in lines if line[:1].isupper()][-4:] == [
        "Device:",
        "Which",
        "Time:",
        "Accuracy:",
    ]
    return result.stdout


def test_demo_ranks_with_minilm():
    hub_file(MINILM, "tokenizer.json")
    assert f"Model:    {MINILM}" in run_demo()


def test_demo_without_the_hub_says_so(tmp_path):
    assert f"Could not fetch {MINILM}" in run_demo(HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path)
