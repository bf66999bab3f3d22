"""Devices that are lowered to look like others. The runtime refuses any use beyond a profile."""

import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import decoders
import onnx_suite
import pumice
from common import ROOT, cli, cli_json, output_of, run_onnxruntime

pytestmark = pytest.mark.thorough

# Each runs at one width of lavapipe's vectors, which sets that of its subgroups.
VECTOR_BITS = {
    "raspberry-pi": 256,
    "phone": 128,
    "apple": 256,
    "intel": 256,
    "amd": 256,
    "intel-xe": 512,
    "amd-rdna2": 128,
    "amd-rdna4": 256,
    "amd-gcn": 256,
    "mali": 512,
}
PROFILES = list(VECTOR_BITS)


def test_a_profile_lowers_what_a_device_reports():
    device = cli_json("devices", PUMICE_PROFILE="raspberry-pi")[0]
    assert (device["limits"]["storage_buffers"], device["limits"]["shared_bytes"]) == (8, 16384)
    assert not device["features"]["subgroup_shuffle"]
    assert device["family"] == "v3d"
    assert ", ".join([*PROFILES, "unknown"]) in cli("devices", PUMICE_PROFILE="toaster").stderr


def test_a_setting_overrides_the_family():
    assert cli_json("devices", PUMICE_FAMILY="intel-xe2", PUMICE_PROFILE="amd")[0]["family"] == "intel-xe2"
    assert "intel-xe2" in cli("devices", PUMICE_FAMILY="intel-xe2").stdout
    assert "gcn, rdna2, rdna3, rdna4" in cli("devices", PUMICE_FAMILY="toaster").stderr


def test_the_unknown_profile_hides_what_a_device_is_but_not_what_it_can_do():
    real, hidden = (cli_json("devices", PUMICE_PROFILE=name)[0] for name in ("", "unknown"))
    real["features"]["lane_layout"] = False
    assert hidden == real | {"vendor": "other", "family": "other", "cores": 0}


@pytest.fixture(scope="module")
def decoder_folder(tmp_path_factory):
    """A decoder with 4 bits and a past, in ONNX's test layout: products, attention, norms and int64."""
    folder, shape = tmp_path_factory.mktemp("decoder"), decoders.SHAPES["llama_1b"].small()
    onnx.save(decoders.build(shape, decoders.random_weights(shape), has_4_bits=True), folder / "model.onnx")
    loop = decoders.HostLoop(pumice.InferenceSession(folder / "model.onnx", device="reference"))
    loop.logits([1, 2, 3])
    feeds = loop.feeds(list(range(20))) | loop.past
    (folder / "test_data_set_0").mkdir()
    outputs = run_onnxruntime(folder / "model.onnx", feeds)
    for role, arrays in (("input", [feeds[name] for name in loop.inputs]), ("output", outputs)):
        for position, array in enumerate(arrays):
            tensor = numpy_helper.from_array(np.asarray(array))
            onnx.save_tensor(tensor, folder / f"test_data_set_0/{role}_{position}.pb")
    return folder


@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize(("profile", "vector_bits"), VECTOR_BITS.items())
def test_a_model_is_right_under_each_profile(decoder_folder, profile, vector_bits, precision):
    words = ["verify", decoder_folder, "--precision", precision]
    result = cli(*words, PUMICE_PROFILE=profile, LP_NATIVE_VECTOR_WIDTH=vector_bits)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("vector_bits", [128, 256])
@pytest.mark.parametrize("profile", ["floor", *PROFILES])
def test_the_kernels_under_each_profile(profile, vector_bits):
    program = ROOT / ".dev/build/tests/cpp/runtime_tests"
    cases = "--gtest_filter=Kernels.*/fp32:Kernels.*/fp16:-*Slowly*"
    output_of(program, "--gtest_brief=1", cases, PUMICE_PROFILE=profile, LP_NATIVE_VECTOR_WIDTH=vector_bits)


# Those that change a generated shader or the path of its data. The others imply one of these, or nothing.
FEATURES = [
    "float64",
    "subgroup_shuffle",
    "cooperative_matrix",
    "integer_dot_product",
    "preserve_specials_float32",
    "push_descriptors",
    "mappable_memory",
    "unified_memory",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [{"PUMICE_DISABLE_FEATURES": name} for name in FEATURES]
    + [{"LP_NATIVE_VECTOR_WIDTH": bits} for bits in (128, 512)],
    ids=lambda variables: str(*variables.values()),
)
def test_the_operators_without_a_feature_or_at_another_subgroup_size(variables):
    output_of(
        sys.executable,
        ROOT / "tests/python/onnx_suite.py",
        *sorted(onnx_suite.one_case_of_each_operator()),
        **variables,
    )
