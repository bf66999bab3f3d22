"""pumice devices, check and bench, and the command line itself."""

import contextlib
import json
import os
import re
import subprocess

import pytest

import pumice
from common import (
    NEARLY_ONE,
    ROOT,
    THREE_UNKNOWN,
    TWO_BY_TWO,
    assert_refused,
    cli,
    cli_json,
    make_model,
    not_on_windows,
)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "two.onnx").write_bytes(TWO_BY_TWO)
    return tmp_path / "two.onnx"


def test_version():
    assert cli("--version").stdout == f"pumice {pumice.__version__}\n"


@pytest.mark.parametrize(
    "words",
    [[], ["fly"], ["run"], ["run", "m", "--precision", "half"], ["bench", "m", "--runs", "0"]],
    ids=str,
)
def test_wrong_usage_exits_with_2(words):
    result = cli(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--help" in result.stderr


def test_devices_lists_the_one_that_sessions_use():
    (default,) = [device for device in cli_json("devices") if device["default"]]
    assert default["name"] == pumice.InferenceSession(TWO_BY_TWO).device_name()
    assert default["limits"]["shared_bytes"] >= 16384
    assert default["features"]["cooperative_matrix"] == bool(default["fragment_shapes"])
    matrices = default["cooperative_matrices"]
    assert [each["shape"] for each in matrices if each["operand"] == "float16"] == default["fragment_shapes"]
    listing = cli("devices").stdout
    assert f"{default['index']}: {default['name']}  (default)" in listing
    for word in [
        *default["limits"],
        *default["features"],
        *(f"{m}x{n}x{k}" for m, n, k in default["fragment_shapes"]),
    ]:
        assert word in listing


def test_devices_shows_the_floor_profile():
    device = cli_json("devices", PUMICE_PROFILE="floor")[0]
    assert not any(device["features"].values())
    assert (device["vulkan"], device["limits"]["shared_bytes"], device["fragment_shapes"]) == (
        "1.1",
        16384,
        [],
    )


def test_devices_still_lists_when_the_setting_matches_none():
    assert [device["default"] for device in cli_json("devices", PUMICE_DEVICE="no such chip")].count(
        True
    ) == 0


def test_check_describes_a_supported_model(model):
    report = cli_json("check", model)
    assert (report["supported"], report["problems"]) == (True, [])
    assert report["inputs"] == [{"name": name, "type": "float32", "shape": ["rows", 3]} for name in "ab"]
    assert report["operators"] == [
        {"operator": name, "opset": 18, "count": 1, "supported": True} for name in ("Add", "Sub")
    ]
    assert "output 'difference': float32 ['rows', 3]" in cli("check", model).stdout


def test_check_lists_problems_as_json(model):
    model.write_bytes(THREE_UNKNOWN)
    result = cli("check", model, "--json")
    assert result.returncode == 1
    assert [
        (each["operator"], each["opset"], each["nodes"]) for each in json.loads(result.stdout)["problems"]
    ] == [
        ("com.example.Grind", 7, ["first"]),
        ("com.example.Polish", 7, ["second"]),
        ("org.example.Erupt", 42, ["third"]),
    ]


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=str)
def test_names_from_a_model_cannot_steer_the_terminal(model, flags):
    model.write_bytes(TWO_BY_TWO.replace(b"difference", b"\x1b[2J\xffabcde"))
    result = cli("check", model, *flags)
    assert result.returncode == 0
    assert "abcde" in result.stdout
    assert "\x1b" not in result.stdout


def test_fp32_overrides_the_environments_fp16(model):
    model.write_bytes(NEARLY_ONE)

    def outputs(*words):
        return cli_json("run", model, *words, PUMICE_PRECISION="fp16")["outputs"]

    assert outputs("--precision", "fp32") == outputs("--precision", "model") != outputs()


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.onnx", ["a.onnx", "onnx/model.onnx"]),
        ("onnx/model.onnx", ["a.onnx", "onnx/model_fp16.onnx"]),
        ("net.onnx", ["._net.onnx", "net.onnx.data", "old.onnx/notes.txt"]),
        ("onnx/net.onnx", ["config.json"]),
    ],
)
def test_a_folder_stands_for_its_model(tmp_path, chosen, others):
    for name in [chosen, *others]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(TWO_BY_TWO if name == chosen else b"")
    assert cli_json("check", tmp_path)["files"] == [str(tmp_path / chosen)]


def test_a_folder_without_one_model_lists_the_choices(tmp_path):
    assert_refused(cli("bench", tmp_path), "has no .onnx file")
    for name in ("encoder.onnx", "decoder.onnx"):
        (tmp_path / name).write_bytes(TWO_BY_TWO)
    assert_refused(cli("bench", tmp_path), "several models", "encoder.onnx", "decoder.onnx")


def test_no_message_points_to_a_file_of_the_checkout():
    """The wheel has none of them."""
    mention = re.compile(r'"[^"]*(\b(docs|examples|bench|tools)/[\w/]+\.\w|README|\.md\b|\./dev\b)')
    found = [
        line
        for folder in ("cli", "ep", "python", "src")
        for file in (ROOT / folder).rglob("*.*")
        if file.suffix in (".cpp", ".hpp", ".py")
        for line in file.read_text(encoding="utf-8").splitlines()
        if mention.search(line) and not line.lstrip().startswith(("//", "#"))
    ]
    assert found == []


def test_bench_times_the_runs_asked_for(model):
    report = cli_json("bench", model, "--runs", "7")
    assert report["runs"] == 7
    assert report["stats"]["runs"] > 7
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert report["shapes"] == {"a": [1, 3], "b": [1, 3]}


def test_bench_shares_a_named_size_between_inputs(model):
    for words in (["--shape", "5,3"], ["--shape", "b=5,3"]):
        assert cli_json("bench", model, "--device", "reference", *words)["shapes"] == {
            "a": [5, 3],
            "b": [5, 3],
        }


@pytest.mark.parametrize(
    ("shape", "phrase"), [("a=5x3", "'5x3' is not a shape"), ("a=-1,3", "not a shape"), ("c=5,3", "'c'")]
)
def test_bench_refuses_a_bad_shape(model, shape, phrase):
    assert_refused(cli("bench", model, "--shape", shape), phrase)


def test_bench_asks_for_a_shape_that_the_model_omits(model):
    model.write_bytes(make_model("free (float[] x) => (float[] y) { y = Relu(x) }"))
    assert_refused(cli("bench", model), "'x'", "--shape")


@pytest.mark.parametrize("command", ["", "devices", "check", "run", "verify", "bench", "dump", "operators"])
def test_help_has_examples(command):
    assert f"Examples:\n  pumice {command}" in cli(*command.split(), "--help").stdout


@not_on_windows("Windows has consoles instead, which windows/test_windows_console.py tries")
@pytest.mark.parametrize("command", ["run", "bench", "verify"])
def test_progress_shows_on_a_terminal_and_nowhere_else(tmp_path, command):
    (tmp_path / "model.onnx").write_bytes(TWO_BY_TWO)
    words = [command, tmp_path / "model.onnx", "--json", "--device", "0"]
    assert cli(*words).stderr == ""

    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        ["pumice", *words], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while piece := file.read(4096):
                shown += piece
        assert json.load(process.stdout)
    assert re.search(rb"building shaders, 1 of \d", shown)
    assert shown.endswith(b"\r\x1b[K")
