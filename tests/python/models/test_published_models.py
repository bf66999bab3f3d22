"""Trained models, as their authors published them, against ONNX Runtime."""

import sys

import numpy as np
import onnx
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
from onnx_suite import read_data_set
from published_models import LARGER_MODELS, SMALL_MODELS, assert_same_detections

MINILM = "Xenova/all-MiniLM-L6-v2"
HOST_OPS = {"sklearn_forest": 1}  # Its ZipMap.


@pytest.mark.parametrize("profile", ["", "floor"])
@pytest.mark.parametrize(
    "name", [*SMALL_MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGER_MODELS)]
)
def test_model_passes_verify(name, profile):
    (report,) = cli_json("verify", shared_path(f"models/{name}"), PUMICE_PROFILE=profile)
    assert report["passed"]
    assert report["stats"]["host_ops"] == HOST_OPS.get(name, 0)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["", "floor"])
def test_deimv2_finds_the_same_detections(profile, monkeypatch):
    monkeypatch.setenv("PUMICE_PROFILE", profile)
    folder = shared_path("models/deimv2_atto")
    session = pumice.InferenceSession(folder / "model.onnx")
    for data_set in folder.glob("test_data_set_*"):
        feeds, expected = read_data_set(data_set, onnx.load(folder / "model.onnx").graph)
        assert_same_detections(session.run(None, feeds), expected)
    assert session.stats()["host_ops"] == 0


def test_new_widths_of_text_create_no_pipeline():
    model = shared_path("models/ppocr_rec/model.onnx")
    session = pumice.InferenceSession(model)
    random = np.random.default_rng(0)

    def read(width):
        feeds = {"x": random.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}
        return feeds, session.run(None, feeds)[0]

    for width in (16, 96, 320):
        read(width)
    before = session.stats()["pipelines_created"]
    for width in random.choice(np.arange(17, 96), 30, replace=False):
        feeds, result = read(width)
    assert session.stats()["pipelines_created"] == before
    assert_close(result, run_onnxruntime(model, feeds)[0], TOLERANCES[None])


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
