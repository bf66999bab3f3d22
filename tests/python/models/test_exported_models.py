"""The headline architectures, as PyTorch's two exporters write them, against ONNX Runtime."""

import json
import os
import sys

import numpy as np
import pytest
from PIL import Image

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
from model_specs import EXPORTERS, ZOO, Spec, token_feeds

pytestmark = pytest.mark.slow

ARCHITECTURES = ["resnet50", "mobilenet_v2", "vit_b_16", "bert_base", "minilm"]


def export(folder, *words):
    python = os.environ.get("PUMICE_TORCH_PYTHON", sys.executable)
    result = run_program(python, ROOT / "bench/export.py", *words, "--out", folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def small_models(tmp_path_factory):
    return export(
        tmp_path_factory.mktemp("small"), *ARCHITECTURES, "--small", "--exporter", *EXPORTERS, "--batch", 0, 1
    )


@pytest.fixture(scope="module")
def trained_resnet50(tmp_path_factory):
    hub_file("timm/resnet50.a1_in1k", "config.json")
    return export(tmp_path_factory.mktemp("trained"), "resnet50_trained") / Spec("resnet50_trained").file_name


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("batch", [1, None], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(small_models, name, exporter, batch, precision):
    spec = Spec(name, exporter, batch, small=True)
    model = small_models / spec.file_name
    session = pumice.InferenceSession(model, precision=precision)
    later = token_feeds(2, 7) if spec.is_text else spec.feeds(1)
    for feeds in [spec.feeds(batch)] if batch else [spec.feeds(3), later]:
        assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCES[precision])
    assert session.stats()["host_ops"] == 0


def imagenet_input(path):
    photo = Image.open(path).convert("RGB")
    side = min(photo.size)
    left, top = (photo.width - side) // 2, (photo.height - side) // 2
    pixels = np.asarray(photo.resize((224, 224), box=(left, top, left + side, top + side))) / 255
    return (
        ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype(np.float32)
    )


@pytest.mark.parametrize("precision", TOLERANCES)
def test_trained_resnet50_sees_a_cat(trained_resnet50, precision):
    feeds = {"image": imagenet_input(shared_path("samples/cat.jpg"))}
    session = pumice.InferenceSession(trained_resnet50, precision=precision)
    (logits,) = session.run(None, feeds)
    (expected,) = run_onnxruntime(trained_resnet50, feeds)
    assert_close(logits, expected, TOLERANCES[precision])
    assert logits.argmax() == expected.argmax()
    assert logits.argmax() in range(281, 286)  # ImageNet's house cats.
    assert session.stats()["host_ops"] == 0


def run_with_torch(script, *words):
    result = run_program(
        os.environ.get("PUMICE_TORCH_PYTHON", sys.executable), ROOT / "bench" / script, *words
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["minilm", "swinir", "sd15_unet"])
def test_the_benchmark_finds_pytorchs_answers(name, tmp_path):
    run_with_torch(
        "time_models.py",
        name,
        "--small",
        "--batch",
        2,
        "--peers",
        "--models-dir",
        tmp_path,
        "--out",
        tmp_path,
    )
    half, single = json.loads((tmp_path / "times.json").read_text())
    assert 0 < single["error"] < 1e-4
    assert single["error"] < half["error"] < 1e-2


def test_the_zoo_is_timed_beside_other_models_and_its_files_are_kept(tmp_path):
    words = ["unet", "lstm", "minilm", "--small", "--batch", 1, 2, "--peers", "--on-gpu", "--seconds", 0.01]
    words += ["--models-dir", tmp_path / "models", "--out", tmp_path]
    tables = run_with_torch("time_models.py", *words, "--without", "cooperative_matrix")
    assert tables.count("| geometric mean |") == 2
    assert tables.count("- Pumice fp32 without cooperative_matrix over Pumice fp32, on the GPU, 2 of 2") == 2
    rows = json.loads((tmp_path / "times.json").read_text())
    assert [(row["model"], row["batch"]) for row in rows[::4]] == [
        ("unet", 1),
        ("lstm", 8),
        ("minilm", 1),
        ("minilm", 2),
    ]
    assert all(row["resident_ms"] > 0 and "ms" not in row for row in rows)

    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "models").iterdir()}
    run_with_torch("time_models.py", *words, "--precision", "fp32")
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "models").iterdir()} == written


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_gives_pytorchs_answers(name, tmp_path):
    words = [name, "--small", "--peers", "--on-gpu", "--seconds", 0.01, "--models-dir", tmp_path]
    assert "fails" not in run_with_torch("time_models.py", *words)


def test_start_up_is_measured(small_models):
    output = run_with_torch(
        "start_up.py", "minilm", "--small", "--models-dir", small_models, "--rounds", 1, "--nodes", 10
    )
    assert all(phrase in output for phrase in ("with empty caches", "of live tensors", "10 nodes"))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["vit_b_16", "bert_base", "minilm"])
def test_attention_is_found_in_what_exporters_write(small_models, name, exporter):
    model = small_models / Spec(name, exporter, small=True).file_name
    kernels = cli_json("profile", model, "--runs", 1)["kernels"]
    assert sum(each["kernel"].startswith("attention") for each in kernels) == 2
