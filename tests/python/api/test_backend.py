"""pumice.backend, also under ONNX's own runner."""

import unittest

import onnx.backend.test
import pytest
from numpy.testing import assert_array_equal

import pumice.backend
from common import THREE_UNKNOWN, TWO_BY_TWO, A, B


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}], ids=["list", "dict"])
@pytest.mark.parametrize("device", ["CPU", "VULKAN:0"])
def test_a_prepared_model_runs_on_vulkan(inputs, device):
    prepared = pumice.backend.prepare(onnx.load_from_string(TWO_BY_TWO), device)
    outputs = prepared.run(inputs)
    assert_array_equal([outputs[0], outputs["difference"]], [A + B, A - B])
    assert prepared.session.stats()["dispatches"] > 0


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(pumice.backend.run_node(node, [A, A[0, 1]])[0], A.clip(max=2))


def test_what_cannot_run_is_said():
    assert pumice.backend.is_compatible(TWO_BY_TWO)
    assert not pumice.backend.is_compatible(THREE_UNKNOWN)
    assert not pumice.backend.supports_device("CUDA")
    with pytest.raises(pumice.ArgumentError, match="3 inputs"):
        pumice.backend.run_model(TWO_BY_TWO, [A, A, A])


def test_onnxs_runner_accepts_the_module():
    runner = onnx.backend.test.BackendTest(pumice.backend, __name__)
    result = unittest.TestResult()
    names = ["test_add_cpu", "test_sequence_insert_at_back_cpu", "test_string_concat_cpu"]
    unittest.TestSuite(map(runner.test_cases["OnnxBackendNodeModelTest"], names)).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (3, [], [], [])
