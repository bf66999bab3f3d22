"""The command and Python in a real console of their own: its code page, its modes and Ctrl-C."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pumice
from common import TWO_BY_TWO, make_model

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

COMMAND = str(Path(pumice.__file__).with_name("pumice.exe"))
STATUS_CONTROL_C_EXIT = 0xC000013A
ENDLESS_LOOP = make_model("""g (float[2] x) => (float[2] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = turn (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Neg(a)
    }>
}""")


def in_console(tmp_path, *command, interrupt_at=""):
    """Returns console_host.py's report."""
    report = tmp_path / "report.json"
    words = [sys.executable, Path(__file__).with_name("console_host.py"), report, interrupt_at, *command]
    subprocess.run(words, creationflags=subprocess.CREATE_NO_WINDOW, check=True, timeout=300)
    return json.loads(report.read_text())


@pytest.fixture
def russian_model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(TWO_BY_TWO.replace(b"difference", "минус".encode()))
    return tmp_path / "model.onnx"


def test_a_console_shows_names_whatever_its_code_page(tmp_path, russian_model):
    assert "output 'минус'" in in_console(tmp_path, COMMAND, "check", russian_model)["screen"]
    assert "нету.onnx" in in_console(tmp_path, COMMAND, "check", "нету.onnx")["screen"]


def test_progress_shows_in_a_console_that_is_left_as_it_was(tmp_path, russian_model):
    report = in_console(tmp_path, COMMAND, "bench", russian_model, "--runs", "99999999", interrupt_at=" s  ")
    assert report["status"] == STATUS_CONTROL_C_EXIT
    report = in_console(tmp_path, COMMAND, "run", russian_model)
    assert (report["status"], report["settings_after"]) == (0, report["settings_before"])


def test_redirected_output_is_utf8_with_line_feeds(russian_model):
    printed = subprocess.run([COMMAND, "check", russian_model], capture_output=True, check=True).stdout
    assert "output 'минус': float32 ['rows', 3]\n".encode() in printed
    assert b"\r" not in printed


@pytest.mark.parametrize("start", [[COMMAND], [sys.executable, "-m", "pumice"]], ids=["native", "module"])
def test_ctrl_c_ends_the_command(tmp_path, start):
    (tmp_path / "endless.onnx").write_bytes(ENDLESS_LOOP)
    report = in_console(tmp_path, *start, "run", tmp_path / "endless.onnx", interrupt_at="running")
    assert report["status"] == STATUS_CONTROL_C_EXIT
    assert "Traceback" not in report["screen"]


@pytest.mark.parametrize("start", [["pumice"], [sys.executable, "-m", "pumice"]], ids=["script", "module"])
def test_killing_the_launcher_ends_the_command(tmp_path, start):
    (tmp_path / "endless.onnx").write_bytes(ENDLESS_LOOP)
    environment = os.environ | {"PUMICE_CACHE_DIR": str(tmp_path)}
    words = [*start, "run", tmp_path / "endless.onnx"]
    launcher = subprocess.Popen(words, stdout=subprocess.PIPE, env=environment)
    while not list(tmp_path.glob("*.pumice-cache")):  # A shader shows that the command has started.
        assert launcher.poll() is None
        time.sleep(0.1)
    launcher.kill()
    launcher.communicate(timeout=60)  # The pipe ends only when the command has too.


def test_ctrl_c_raises_in_python(tmp_path):
    (tmp_path / "app.py").write_text(f"""
import threading, pumice
session = pumice.InferenceSession({ENDLESS_LOOP!r})
threading.Timer(1, print, ["running"]).start()
try:
    session.run(None, dict(x=[1, 2]))
except KeyboardInterrupt:
    print("interrupted")
""")
    report = in_console(tmp_path, sys.executable, tmp_path / "app.py", interrupt_at="running")
    assert (report["status"], report["screen"].split()[-1]) == (0, "interrupted")
