"""The models in ../shared/models on SwiftShader, a second driver that really executes."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from common import cli_json, shared_path, unavailable
from onnx_suite import read_data_set
from published_models import LARGER_MODELS, SMALL_MODELS, assert_same_detections

pytestmark = [pytest.mark.slow, pytest.mark.early]

# Some shaders keep SwiftShader's compiler busy without end, and growing. That must fail, not hang the run.
TIME_LIMIT_SECONDS = 600


@pytest.fixture(autouse=True)
def use_swiftshader(monkeypatch):
    """For the programs that a test starts. This process may have loaded another driver already."""
    driver = os.environ.get("PUMICE_SWIFTSHADER")
    if not driver:
        unavailable("PUMICE_SWIFTSHADER is not set; `./dev test --slow` sets it on Debian")
    monkeypatch.setenv("VK_DRIVER_FILES", driver)
    monkeypatch.delenv("PUMICE_DEVICE", raising=False)


def pumice_output(*words):
    command = [sys.executable, "-m", "pumice", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_swiftshader_is_the_only_device():
    (device,) = cli_json("devices")
    assert "SwiftShader" in device["name"]


def assert_within_buffers(monkeypatch, *arguments):
    """Shaders run without bounds checks on NVIDIA. The layer's instrumented shaders crash lavapipe."""
    monkeypatch.setenv("PUMICE_VALIDATE", "0")
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    layer = {"GPUAV_ENABLE": "1", "GPUAV_FORCE_ON_ROBUSTNESS": "0", "REPORT_FLAGS": "error,warn"}
    for setting, value in layer.items():
        monkeypatch.setenv(f"VK_LAYER_{setting}", value)
    output = pumice_output("run", *arguments)
    assert "GPU Assisted Validation" in output
    assert "out of bounds" not in output


@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_shaders_stay_within_their_buffers(name, precision, monkeypatch):
    folder = shared_path("models") / name
    inputs = [f"--input={path}" for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
    assert_within_buffers(monkeypatch, folder / "model.onnx", "--precision", precision, *inputs)


@pytest.mark.parametrize("node", ["Concat<axis = 0>(t, z)", "Pad(t, pads)", "Gemm<transA = 1>(t, t)"])
def test_repeats_of_an_empty_input_stay_within_its_buffer(node, monkeypatch, tmp_path):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 512] x, float[k, 512] z) => (float[m, 512] y)
        <int64[2] repeats = {{2, 1}}, int64[4] pads = {{1, 0, 1, 0}}>
        {{ t = Tile(x, repeats) y = {node} }}""")
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=np.zeros((0, 512), np.float32), z=np.ones((3, 512), np.float32))
    assert_within_buffers(monkeypatch, tmp_path / "model.onnx", "-i", tmp_path / "in.npz")


def test_no_shared_model_is_left_out():
    names = {model.parent.name for model in shared_path("models").glob("*/model.onnx")}
    assert names == {*SMALL_MODELS, *LARGER_MODELS, "deimv2_atto"}


@pytest.mark.parametrize("name", [*SMALL_MODELS, *LARGER_MODELS])
def test_model_passes_verify(name):
    (report,) = json.loads(pumice_output("verify", shared_path(f"models/{name}"), "--json"))
    assert report["passed"]


def test_deimv2_finds_the_same_detections(tmp_path):
    """`verify` would refuse detections with nearly equal scores that have changed places."""
    folder = shared_path("models/deimv2_atto")
    graph = onnx.load(folder / "model.onnx").graph
    for data_set in folder.glob("test_data_set_*"):
        feeds, expected = read_data_set(data_set, graph)
        np.savez(tmp_path / "in.npz", **feeds)
        pumice_output("run", folder / "model.onnx", "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
        with np.load(tmp_path / "out.npz") as outputs:
            assert_same_detections([outputs[output.name] for output in graph.output], expected)
