"""The scripts in bench/ that need no PyTorch."""

import json
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import report
from common import ROOT, output_of, run_program, shared_path
from decoder_trial import wrong_token
from model_specs import Spec
from operator_testing import build

pytestmark = pytest.mark.thorough


def test_each_engine_is_checked_and_timed(tmp_path):
    words = [
        shared_path("models/mnist"),
        "--seconds",
        0.01,
        "--precision",
        "fp32",
        "--peers",
        "cpu",
        "--out",
        tmp_path,
    ]
    table = output_of(sys.executable, ROOT / "bench/time_models.py", *words)
    ours, theirs = json.loads((tmp_path / "times.json").read_text())
    assert (ours["engine"], theirs["engine"]) == ("Pumice fp32", "ORT CPU")
    assert min(ours["ms"], ours["resident_ms"], theirs["ms"]) > 0
    assert f"| mnist | {ours['ms']:.3g} (" in table
    assert table.strip() == (tmp_path / "times.md").read_text().strip()
    assert {"mnist", "ORT CPU"} <= set(ElementTree.parse(tmp_path / "times.svg").getroot().itertext())


def test_a_wrong_answer_fails(tmp_path):
    folder = shutil.copytree(shared_path("models/mnist"), tmp_path / "mnist", copy_function=shutil.copyfile)
    onnx.save_tensor(
        onnx.numpy_helper.from_array(np.ones((1, 10), "f")), folder / "test_data_set_0/output_0.pb"
    )
    result = run_program(
        sys.executable, ROOT / "bench/time_models.py", folder, "--precision", "fp32", "--peers"
    )
    assert result.returncode == 1
    assert "| mnist | fails |" in result.stdout
    assert "wrong by" in result.stderr


def test_the_best_right_setting_counts():
    def row(model, engine, **result):
        return {"model": model, "batch": 1, "engine": engine, **result}

    peer = "PyTorch graph"
    rows = [
        row("a", report.OURS, ms=1),
        row("a", peer, failure="wrong"),
        row("a", peer, ms=9),
        row("a", peer, ms=8),
    ]
    rows += [row("b", report.OURS, ms=2), row("b", peer, ms=1)]
    assert "| a, batch 1 | 1 | 8 |" in report.table(rows)
    assert "geometric mean 0.50, at most 2.00" in report.table(rows)


def test_means_and_ratios_leave_out_what_failed():
    times = {"Pumice fp32": [1, 4], "PyTorch default": [4, 4], "ORT CPU": [3, None]}
    rows = [
        {
            "model": model,
            "batch": None,
            "engine": engine,
            **({"resident_ms": ms} if ms else {"failure": "no"}),
        }
        for engine, column in times.items()
        for model, ms in zip("ab", column, strict=True)
    ]
    lines = report.table(rows).splitlines()
    assert lines[2:5] == [
        "| a | 1 | 4 | 3 | 0.25 |",
        "| b | 4 | 4 | fails | 1 |",
        "| geometric mean | 2 | 4 |  | 0.5 |",
    ]
    assert lines[-1].endswith("on the GPU, 2 of 2 cases: geometric mean 0.50, at most 1.00 (b)")


@pytest.mark.slow
def test_single_kernels_are_checked_and_timed():
    lines = output_of(sys.executable, ROOT / "bench/time_kernels.py", "--side", 32).splitlines()
    assert sum(line.startswith("| layer norm |") for line in lines) == 2
    assert sum(line.startswith("| attention, ") for line in lines) == 8


@pytest.mark.slow
def test_errors_against_float64_are_measured():
    *_, attention = output_of(sys.executable, ROOT / "bench/split_accuracy.py", "--shrink", 64).splitlines()
    cells = attention.split(" | ")
    assert cells[0] == "| Attention over 23 keys"
    assert all(0 < float(error) < 1e-6 for cell in cells[1:6] for error in cell.split(" / "))


def test_a_quantised_model_can_be_timed(tmp_path):
    weights = {"w": np.random.default_rng(0).standard_normal((8, 3, 3, 3), np.float32)}
    spec = Spec("resnet50", small=True)
    onnx.save(build(18, "logits = Conv(image, w)", spec.feeds(2), weights), tmp_path / spec.file_name)
    words = ["resnet50", "--small", "--batch", 2, "--models-dir", tmp_path, "--out", tmp_path / "int8"]
    output_of(sys.executable, ROOT / "bench/quantise.py", *words)
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8/model.onnx").graph.node}
    words = [tmp_path / "int8", "--seconds", 0.01, "--precision", "fp16", "--peers"]
    assert "| int8 | " in output_of(sys.executable, ROOT / "bench/time_models.py", *words)


def test_a_decoder_may_differ_from_the_reference_only_at_a_near_tie():
    logits = np.array([[0, 10, 5], [9.9, 0, 10], [10, 0, 5]])
    assert wrong_token([1, 2, 0, 1], logits) is None
    assert wrong_token([1, 0, 1], logits) is None
    assert wrong_token([1, 2, 2], logits) == "token 2 is 50.0% of the range below the best"
    assert "not in the vocabulary" in wrong_token([1, -1], logits)
