"""The launcher as a process, with pictures, sounds and labels. This file runs on Windows too."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from launching import save_copier
from PIL import Image

from common import assert_refused, make_model, not_on_windows, output_of, run_program, shared_path
from pumice._command.native import PROGRAM

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (3, 1), "red").save("red.png")
    save_copier("float[1, 3, h, w]")


PUMICE = [sys.executable, "-m", "pumice"]


def test_squeezenet_sees_a_cat():
    model, photo, labels = map(
        shared_path, ["models/squeezenet_fp16", "samples/cat.jpg", "samples/imagenet_labels.txt"]
    )
    as_trained = ["--scale=1", "--mean=104,117,123", "--bgr"]
    printed = output_of(*PUMICE, "run", model, "-i", photo, "--labels", labels, *as_trained)
    assert printed.splitlines()[-5].endswith("285  Egyptian cat")


def test_super_resolution_enlarges_a_picture():
    small = Image.open(shared_path("samples/cat.jpg")).crop((100, 0, 324, 224)).convert("L")
    small.save("small.png")
    output_of(*PUMICE, "run", shared_path("models/super_resolution"), "-i", "small.png", "-o", "large.png")
    large = Image.open("large.png")
    assert large.size == (672, 672)
    assert np.abs(np.asarray(large.reduce(3), float) - small).mean() < 0.01 * 255


def test_names_and_labels_are_utf8_whatever_the_code_page():
    Path("red.png").rename("-красный 猫.png")
    Path("метки.txt").write_text("a\nb\n猫\n", encoding="utf-8")
    words = ["run", "model.onnx", "--input=-красный 猫.png", "-o", "копия.png", "--labels", "метки.txt"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PUMICE_DEVICE": "reference"}
    result = subprocess.run([*PUMICE, *words], capture_output=True, env=environment, check=True)
    assert "  猫\n".encode() in result.stdout
    assert "'-красный 猫.png'".encode() in result.stderr
    assert Path("копия.png").exists()


def test_other_commands_take_a_sound_and_print_only_their_result():
    save_copier("float[1, t]")
    soundfile.write("звук.wav", np.zeros(80), 8000)
    printed = output_of(
        *PUMICE, "bench", "model.onnx", "-i", "звук.wav", "--json", "--runs=1", "--device=reference"
    )
    assert json.loads(printed)["shapes"] == {"x": [1, 160]}


def test_a_failure_has_its_exit_status():
    assert_refused(run_program(*PUMICE, "run", "absent.onnx", "-i", "red.png"), "cannot open the model")
    assert_refused(run_program(*PUMICE, "run", "model.onnx", "-i", "red.png", "--shape=1,1,2,2"), "'x'")
    result = run_program(*PUMICE, "run", "model.onnx", "--mean=1")
    assert (result.returncode, result.stderr) == (
        2,
        "pumice: --mean needs a picture or a sound as an input\n",
    )


@pytest.mark.parametrize(
    ("module", "words", "advice"),
    [
        ("PIL", "model.onnx -i red.png", "pip install pillow"),
        ("soxr", "model.onnx -i a.wav --shape 9", "pip install soundfile soxr"),
        ("huggingface_hub", "maker/name", "pip install huggingface_hub"),
    ],
)
def test_a_missing_package_is_named(module, words, advice):
    program = f"import sys; sys.modules['{module}'] = None; from pumice.__main__ import main; main()"
    assert_refused(run_program(sys.executable, "-c", program, "run", *words.split()), advice)


@pytest.mark.parametrize("words", [["-i", "red.png"], ["--labels", "labels.txt"]], ids=["picture", "labels"])
def test_the_native_program_alone_points_to_the_package(words):
    assert_refused(run_program(PROGRAM, "run", "model.onnx", "--device=reference", *words), "Python package")


@not_on_windows("windows/test_windows_console.py ends the launcher there")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_native_program_and_leaves_no_file(tmp_path, number, status):
    Path("model.onnx").write_bytes(make_model("g (float[3, h, w] x) => (float[3, h, w] y) { y = Sin(x) }"))
    (tmp_path / "temporary").mkdir()
    words = ["bench", "model.onnx", "-i", "red.png", "--runs=999999"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary"), "PUMICE_CACHE_DIR": str(tmp_path)}
    launcher = subprocess.Popen(
        [*PUMICE, *words],
        stderr=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )
    while not list(tmp_path.glob("*.pumice-cache")):  # A shader shows that the native program has started.
        assert launcher.poll() is None
        time.sleep(0.02)
    launcher.send_signal(number)
    _, printed = launcher.communicate(timeout=60)  # The pipe ends only when the native program has too.
    assert (launcher.returncode, b"Traceback" in printed) == (status, False)
    assert list(tmp_path.glob("temporary/*")) == []
