"""The wheel and the C++ tests for Linux on aarch64, under qemu, on arm64 lavapipe."""

import json
import re
import shutil
import sys

import numpy as np
import onnx
import pytest

from common import ROOT, TOLERANCES, output_of, run_program, shared_path, unavailable
from kernel_forms import assert_builds_every_kernel_form
from tools import conda, debian, workspace
from tools.platforms import building, linux_aarch64
from tools.platforms.linux_aarch64 import PLATFORM

pytestmark = [pytest.mark.slow, pytest.mark.early]

VERSION = workspace.PYTHON_VERSION
LAYERS = sorted({file.parent.name for file in ROOT.glob("tests/cpp/*/*_test.cpp")})
# The runtime's other suites build large kernels or many, each of which takes up to a minute under qemu.
RUNTIME_SUITES = (
    *("CalibrationCache", "CalibrationFit", "DeviceFacts", "Extending", "HostMemory", "Interop"),
    *("Overflows", "Pool", "Spills", "State", "Submissions"),
)
RUN = """
import platform, sys, numpy, pumice
assert platform.machine() == "aarch64"
session = pumice.InferenceSession(sys.argv[1])
numpy.savez(sys.argv[3], *session.run(None, dict(numpy.load(sys.argv[2]))))
assert session.stats()["host_ops"] == 0 and session.stats()["pipelines_created"] > 0
"""


@pytest.fixture(scope="module", autouse=True)
def has_debian():
    if debian.mirror() is None:
        unavailable("qemu and arm64 lavapipe come from Debian, and this machine has no apt")


def emulated(*command, **options):
    return output_of(*PLATFORM.emulator(), *command, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of(sys.executable, ROOT / "dev", "wheel", "--platform", PLATFORM.name, "--out", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """A new environment, into which the emulated pip has installed the wheel and what it needs."""
    folder = tmp_path_factory.mktemp("environment")
    target = [f"--platform={PLATFORM.wheel_tag}", f"--python-version={VERSION}", "--only-binary=:all:"]
    pinned = ["--constraint", conda.PYPI_VERSIONS, "pip", "numpy"]
    output_of(sys.executable, "-m", "pip", "download", *target, "--dest", folder / "wheels", *pinned)
    emulated(linux_aarch64.python_prefix(VERSION) / "bin/python", "-m", "venv", "--without-pip", folder)
    pip = next(folder.glob("wheels/pip-*.whl")) / "pip"
    offline = ["--no-index", "--find-links", folder / "wheels", "--no-compile"]
    emulated(folder / "bin/python", pip, "install", *offline, wheel)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def package(python):
    return python.parents[1] / f"lib/python{VERSION}/site-packages/pumice"


def tensors_in(data_set, kind):
    count = len(list(data_set.glob(f"{kind}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(data_set / f"{kind}_{k}.pb")) for k in range(count)]


@pytest.mark.parametrize("name", ["mnist", "yunet"])
def test_the_package_runs_a_model(name, python, tmp_path):
    folder = shared_path(f"models/{name}")
    input_name = onnx.load(folder / "model.onnx").graph.input[0].name
    np.savez(tmp_path / "in.npz", **{input_name: tensors_in(folder / "test_data_set_0", "input")[0]})
    files = [folder / "model.onnx", tmp_path / "in.npz", tmp_path / "out.npz"]
    emulated(python, "-c", RUN, *files, PUMICE_CACHE_DIR=tmp_path)
    with np.load(tmp_path / "out.npz") as outputs:
        for actual, expected in zip(
            outputs.values(), tensors_in(folder / "test_data_set_0", "output"), strict=True
        ):
            # The rule of `pumice verify`. One of yunet's outputs spans only 2.5e-4.
            allowed = TOLERANCES[None] * np.ptp(expected) + 1e-6
            np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, strict=True)


def test_an_error_of_the_engine_keeps_its_type_in_python(python, tmp_path):
    script = (
        "import pumice\ntry: pumice.InferenceSession('absent.onnx')\nexcept pumice.ModelError as e: print(e)"
    )
    assert "absent.onnx" in emulated(python, "-c", script, cwd=tmp_path)


def test_the_command_verifies_a_model(package):
    (device,) = json.loads(emulated(package / "bin/pumice", "devices", "--json"))
    assert "llvmpipe" in device["name"]
    (report,) = json.loads(emulated(package / "bin/pumice", "verify", shared_path("models/mnist"), "--json"))
    assert report["passed"]


def test_the_compiler_builds_every_kernel_form(package, tmp_path):
    assert_builds_every_kernel_form([*PLATFORM.emulator(), package / "bin/pumice"], tmp_path)


def test_the_plugin_loads(python):
    script = "import ctypes, pumice.ep; print(ctypes.CDLL(pumice.ep.get_library_path()).CreateEpFactories)"
    assert "FuncPtr" in emulated(python, "-c", script)


def test_the_archive_serves_a_command_and_a_program(wheel, tmp_path):
    shutil.unpack_archive(next(wheel.parent.glob(f"*-{PLATFORM.name}.tar.gz")), tmp_path, filter="tar")
    (prefix,) = tmp_path.iterdir()
    (report,) = json.loads(emulated(prefix / "bin/pumice", "verify", shared_path("models/mnist"), "--json"))
    assert report["passed"]

    workspace.use_build_tools()
    options = [*building.options_for(PLATFORM), f"-Dpumice_ROOT={prefix}"]
    output_of("cmake", "-S", ROOT / "examples/installed", "-B", tmp_path / "build", "-G", "Ninja", *options)
    output_of("cmake", "--build", tmp_path / "build")
    refused = run_program(*PLATFORM.emulator(), tmp_path / "build/embed", "absent.onnx", 1)
    assert (refused.returncode, "absent.onnx" in refused.stderr) == (1, True)


@pytest.fixture(scope="module")
def cpp_tests():
    return building.build(PLATFORM, ["unit_tests"]) / "tests/cpp"


@pytest.mark.parametrize("layer", LAYERS)
def test_cpp(layer, cpp_tests, tmp_path):
    program = PLATFORM.write_launcher(cpp_tests / f"{layer}_tests", tmp_path / "tests")
    chosen = ":".join(f"{suite}.*" for suite in RUNTIME_SUITES) if layer == "runtime" else "*"
    output = output_of(program, "--gtest_brief=1", f"--gtest_filter={chosen}-*.Slowly*")
    assert int(re.findall(r"PASSED +\] (\d+)", output)[0]) > 0
