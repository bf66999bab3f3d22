"""pumice doctor, pumice tune without a model, and PUMICE_CALIBRATE."""

import getpass
import json
import re
import socket

import pytest

from common import assert_refused, cli, cli_json, make_model

pytestmark = pytest.mark.thorough

SUGGESTION = "`pumice tune` calibrates"


@pytest.fixture
def calibrations(tmp_path, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PUMICE_CALIBRATE", raising=False)
    return lambda: {path: path.stat().st_ino for path in tmp_path.glob("cache/calibrations/*")}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(make_model("g (float[4] x) => (float[4] y) { y = Relu(x) }"))
    return tmp_path / "model.onnx"


def test_doctor_checks_every_family_and_says_nothing_personal(calibrations, tmp_path):
    result = cli("doctor", "--json", "--seconds", 0, "-o", tmp_path / "report.json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["calibration"]) == (0, True, None)
    assert not calibrations()
    assert (tmp_path / "report.json").read_text() == result.stdout
    assert [kernel for kernel in report["kernels"] if kernel["fault"]] == []
    checked = {(kernel["family"], kernel["type"]) for kernel in report["kernels"]}
    for family in ("matmul", "convolution", "GEMV", "attention", "decode attention", "softmax"):
        assert {(family, "float32"), (family, "float16")} <= checked
    assert {("matmul", "int8"), ("scatter", "float32")} <= checked
    units = {kernel["unit"] for kernel in report["kernels"]}
    assert {unit for unit in report["operations_per_second"] if unit.startswith("float")} <= units
    assert all(report["self_checks"].values())

    text = cli("doctor", "--seconds", 0.1).stdout
    assert text.endswith("No kernel is wrong.\n")
    assert report["device"]["driver"] in text
    assert calibrations()
    personal = [device["uuid"] for device in cli_json("devices")]
    for word in (*personal, socket.gethostname(), getpass.getuser(), tmp_path.name):
        assert not re.search(rf"\b{re.escape(word)}\b", text + result.stdout)


def test_only_the_setting_makes_a_session_calibrate_and_only_once(calibrations, model):
    assert cli("run", model).returncode == 0
    assert not calibrations()
    assert cli("run", model, PUMICE_CALIBRATE="1").returncode == 0
    first = calibrations()
    assert len(first) == 1
    assert cli("run", model, PUMICE_CALIBRATE="1").returncode == 0
    assert calibrations() == first


def test_bench_suggests_calibration_until_it_is_done(calibrations, model):
    def suggests(family):
        result = cli("bench", model, "--runs", 1, PUMICE_FAMILY=family)
        assert result.returncode == 0
        return SUGGESTION in result.stderr

    assert (suggests("apple"), suggests("nvidia"), suggests("software")) == (True, False, False)
    assert "unit float32" in cli_json("tune", "--seconds", 0.1, PUMICE_FAMILY="apple")["table"]
    assert (suggests("apple"), suggests("mali")) == (False, True)
    (entry,) = calibrations()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert suggests("apple")


def test_a_compiled_file_stays_usable_after_calibration(calibrations, model):
    assert cli("compile", model).returncode == 0
    assert cli("tune", "--seconds", 0.1).returncode == 0
    assert calibrations()
    assert cli_json("run", model.with_suffix(".pumice"))["stats"]["precompiled_programs"] == 1


def test_what_cannot_work_is_refused(model, tmp_path):
    assert_refused(cli("tune", "--seconds", 0.1, PUMICE_CACHE_DIR=""), "cannot be kept")
    assert_refused(cli("tune", "--device", "reference"), "no kernels to time")
    assert_refused(cli("doctor", "--device", "reference"), "no kernels to check")
    assert_refused(cli("doctor", "-o", tmp_path / "absent/report.txt"), "cannot write")
    for words in ([model, "--seconds", 1], ["--shape", "4"], ["--seconds", "nan"], ["--seconds", -1]):
        assert cli("tune", *words).returncode == 2
