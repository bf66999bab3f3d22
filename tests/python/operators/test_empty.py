"""ONNX's test of each operator, with an axis of its inputs made empty, or with scalars."""

import copy
import warnings

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_suite
import pumice
from operator_testing import TARGETS, run, session_opener


def emptied(array, first, axis):
    """Those inputs that seem to share the first one's axis lose it too."""
    shares = array.ndim == first.ndim > 0 and array.shape[axis] == first.shape[axis]
    return array.take([], axis) if shares else array


CHANGES = {
    "first axis": lambda array, first: emptied(array, first, 0),
    "last axis": lambda array, first: emptied(array, first, -1),
    "scalars": lambda array, first: (
        array.ravel()[:1].reshape(()) if array.shape == first.shape and array.size else array
    ),
}


def changed_case(name, change):
    case = onnx_suite.all_cases(onnx_suite.DATA)[name]
    model, (feeds, _) = copy.deepcopy(case.model), case.data_sets[0]
    arrays = {key: value for key, value in feeds.items() if isinstance(value, np.ndarray)}
    first = next(iter(arrays.values()), None)
    for declared in (*model.graph.input, *model.graph.output):
        if declared.type.HasField("tensor_type"):
            declared.type.tensor_type.ClearField("shape")
    return model, feeds | {key: change(array, first) for key, array in arrays.items()}


def answer_or_refusal(open_session, model, feeds):
    try:
        return open_session(model).run(None, feeds)
    except (pumice.ArgumentError, pumice.ModelError, pumice.UnsupportedError):
        return None


def answer_of_onnx(model, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            results = ReferenceEvaluator(model).run(None, feeds)
        except Exception:
            return None
    return onnx_suite.as_returned(results)


def on_the_evaluator(model):
    return pumice.InferenceSession(model.SerializeToString(), device="reference")


NAMES = sorted(
    name
    for name in onnx_suite.one_case_of_each_operator()
    if not onnx_suite.is_named(name, *onnx_suite.TRAINING_OR_RANDOM)
)
TOLERANCES = {"rtol": 1e-3, "atol": 1e-6}
WITHOUT_AN_ORACLE = {
    ("node/test_attention_4d_with_qk_matmul_softmax", "last axis"): "heads of size 0 have scores of 0 / 0",
    ("node/test_gather_elements_negative_indices", "last axis"): "ONNX's evaluator drops an axis",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", NAMES)
def test_the_evaluator_refuses_or_agrees_with_onnx(name, change):
    if reason := WITHOUT_AN_ORACLE.get((name, change)):
        pytest.skip(reason)
    model, feeds = changed_case(name, CHANGES[change])
    ours, theirs = answer_or_refusal(on_the_evaluator, model, feeds), answer_of_onnx(model, feeds)
    if ours is not None and theirs is not None:
        onnx_suite.assert_same_value(ours, theirs, TOLERANCES)


@pytest.fixture(scope="module", params=TARGETS[1:])
def on_device(request):
    with session_opener(request.param) as opener:
        yield opener


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", NAMES)
def test_the_device_agrees_with_the_evaluator(on_device, name, change):
    model, feeds = changed_case(name, CHANGES[change])
    expected = answer_or_refusal(on_the_evaluator, model, feeds)
    onnx_suite.assert_same_value(answer_or_refusal(on_device, model, feeds), expected, TOLERANCES)


@pytest.mark.parametrize(
    ("node", "regions"),
    [
        ('y = RoiAlign<mode = "max", sampling_ratio = 2>(x, regions, images)', [[0, 0, 1, 1]]),
        ("y = MaxRoiPool<pooled_shape = [1, 1]>(x, regions)", [[0, 0, 0, 1, 1]]),
    ],
)
def test_a_region_of_an_empty_image_is_zero(on_device, node, regions):
    feeds = {"x": np.zeros((1, 1, 3, 0), np.float32)}
    (y,) = run(on_device, 18, node, feeds, regions=np.float32(regions), images=np.int64([0]))
    assert y.tolist() == [[[[0]]]]
