"""The forms of paths that only Windows has. api/test_folders.py has the names that any system may have."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import pumice
from common import TWO_BY_TWO, assert_refused, cli, cli_json
from operator_testing import build, noise

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

X, W = noise(2, 300), noise(300)


def save_with_data(folder, location="w.bin"):
    model = build(18, "y = Add(x, w)", {"x": X}, {"w": W})
    (weights,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "w.bin").write_bytes(W.tobytes())


@pytest.fixture
def model(tmp_path):
    (tmp_path / "two.onnx").write_bytes(TWO_BY_TWO)
    return tmp_path / "two.onnx"


SPELLINGS = {
    "forward slashes": lambda path: path.as_posix(),
    "upper case": lambda path: str(path).upper(),
    "long form": lambda path: rf"\\?\{path}",
    "network share": lambda path: rf"\\localhost\{str(path).replace(':', '$')}",
    "long form of a share": lambda path: rf"\\?\UNC\localhost\{str(path).replace(':', '$')}",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_of_a_folder(tmp_path, spelling):
    folder = SPELLINGS[spelling](tmp_path)
    if not Path(folder).exists():
        pytest.skip("this user may not open the drive's administrative share")
    save_with_data(tmp_path)
    np.save(tmp_path / "x.npy", X)
    words = [rf"{folder}\model.onnx", "-i", rf"{folder}\x.npy", "-o", rf"{folder}\y.npy"]
    cli_json("run", *words, PUMICE_CACHE_DIR=rf"{folder}\new\cache")
    assert np.array_equal(np.load(tmp_path / "y.npy"), X + W)
    assert list(tmp_path.glob("new/cache/*.pumice-cache"))
    assert_refused(cli("run", *words[:3], "-o", tmp_path / "x.npy"), "would destroy it")


@pytest.mark.parametrize(
    "location", [r"..\w.bin", r"a\..\..\w.bin", r"\w.bin", "C:w.bin", r"C:\w.bin", r"\\?\C:\w.bin"]
)
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    save_with_data(tmp_path, location)
    with pytest.raises(pumice.ModelError, match="outside the model's folder"):
        pumice.InferenceSession(tmp_path / "model.onnx")


def test_a_location_that_is_not_utf8_is_the_models_fault(tmp_path):
    save_with_data(tmp_path)
    file = tmp_path / "model.onnx"
    file.write_bytes(file.read_bytes().replace(b"w.bin", b"\xe9.bin"))
    with pytest.raises(pumice.ModelError, match="is not a file name"):
        pumice.InferenceSession(file)


def test_two_outputs_do_not_share_a_file_that_differs_in_case(model, tmp_path):
    assert_refused(cli("run", model, "-o", tmp_path / "é.npy", "-o", tmp_path / "É.NPY"), "one output")


def test_a_message_has_the_path_as_it_was_typed(tmp_path):
    absent = tmp_path / "my 模型.onnx"
    assert_refused(cli("check", absent), f"'{absent}'", "No such file")
    assert_refused(cli("check", tmp_path), f"'{tmp_path}' has no .onnx file")


def test_a_word_with_a_slash_is_no_option(model):
    assert cli_json("check", model.as_posix()[2:] if model.drive == Path.cwd().drive else model)["supported"]
    assert_refused(cli("check", "/help"), "cannot open the model")


def test_the_cache_is_under_localappdata(model, tmp_path):
    cli_json("run", model, PUMICE_CACHE_DIR=None, LOCALAPPDATA=tmp_path / "Иван 王")
    assert list(tmp_path.glob("Иван 王/pumice/*.pumice-cache"))


def test_nul_turns_the_cache_off(model, tmp_path):
    """cmd.exe cannot set a variable to nothing."""
    cli_json("run", model, PUMICE_CACHE_DIR="NUL", LOCALAPPDATA=tmp_path, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [model]
