"""What the installed wheel's own shader compiler and Vulkan layer can do."""

import sys

import pytest

from common import cli_json, hub_file, pumice_command, run_program, shared_path
from kernel_forms import assert_builds_every_kernel_form

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]


@pytest.mark.parametrize("start", [["pumice"], [sys.executable, "-m", "pumice"]], ids=["script", "module"])
def test_the_launchers_pass_on_arguments_and_the_exit_status(start):
    result = run_program(*start, "check", "my 模型.onnx")
    assert (result.returncode, "'my 模型.onnx'" in result.stderr) == (1, True)
    assert run_program(*start, "fly").returncode == 2


def test_the_compiler_builds_every_kernel_form(tmp_path):
    assert_builds_every_kernel_form(pumice_command(), tmp_path)


@pytest.fixture(scope="module")
def lavapipe():
    (device,) = [each for each in cli_json("devices") if each["default"]]
    if "llvmpipe" not in device["name"]:
        pytest.skip("the device is not lavapipe")


def assert_dispatches_cooperative_matrices(model, *inputs):
    """An older Wine hides them, and all other tests would pass without."""
    report = cli_json("profile", model, "--precision=fp16", "--runs=1", *inputs)
    assert any("float16 cooperative matrices" in each["kernel"] for each in report["kernels"])


@pytest.mark.usefixtures("lavapipe")
@pytest.mark.parametrize("name", ["gpt2_tiny_kv", "magika", "mnist", "squeezenet_fp16", "yunet"])
def test_a_model_is_right_on_cooperative_matrices(name):
    folder = shared_path(f"models/{name}")
    (report,) = cli_json("verify", folder, "--precision=fp16")
    assert (report["passed"], report["stats"]["simplified_programs"]) == (True, 0)
    count = len(list(folder.glob("test_data_set_0/input_*.pb")))
    inputs = [f"--input={folder}/test_data_set_0/input_{index}.pb" for index in range(count)]
    assert_dispatches_cooperative_matrices(folder / "model.onnx", *inputs)


@pytest.mark.usefixtures("lavapipe")
def test_minilm_runs_on_cooperative_matrices():
    """models/test_published_models.py checks its answers at this shape."""
    shapes = [f"--shape={name}=2,13" for name in ("input_ids", "attention_mask", "token_type_ids")]
    assert_dispatches_cooperative_matrices(hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), *shapes)
