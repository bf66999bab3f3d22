"""The scripts in bench/ that need no PyTorch."""

import json
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import onnx

import report
from common import ROOT, output_of, run_program, shared_path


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


def test_single_kernels_are_checked_and_timed():
    lines = output_of(sys.executable, ROOT / "bench/time_kernels.py", "--side", 32).splitlines()
    assert sum(line.startswith("| layer norm |") for line in lines) == 2
