"""The rest of onnxruntime's Python API. Where a test takes `ort`, it also runs on the real package."""

import copy
import pickle
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import pumice
from common import THREE_UNKNOWN, TWO_BY_TWO, A, B, make_model

FEEDS = {"a": A, "b": B}
ENDLESS = make_model(
    """endless (float[1] x) => (float[1] y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = turn (int64 i, bool on, float[1] before)
                                    => (bool still, float[1] after) {
            still = Identity(on)
            after = Neg(before)
        }>
    }"""
)


@pytest.fixture(params=[pumice, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


def errors_of(ort):
    return pumice if ort is pumice else onnxruntime.capi.onnxruntime_pybind11_state


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_attributes_and_defaults(name):
    real, ours = getattr(onnxruntime, name)(), getattr(pumice, name)()
    names = [each for each in dir(real) if each[0] != "_" and not callable(getattr(real, each))]
    assert len(names) >= 5
    for each in names:
        wanted, got = getattr(real, each), getattr(ours, each)
        assert getattr(got, "name", got) == getattr(wanted, "name", wanted)


def test_options_are_kept(ort, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("rows", 2)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = ort.InferenceSession(TWO_BY_TWO, options)
    assert session.get_session_options().intra_op_num_threads == 1
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [2, 3]
    assert_array_equal(ort.InferenceSession(tmp_path / "saved.onnx").run(["sum"], FEEDS)[0], A + B)


def test_options_that_would_change_results_are_refused():
    with pytest.raises(pumice.UnsupportedError, match="weights"):
        pumice.SessionOptions().add_initializer("w", pumice.OrtValue.ortvalue_from_numpy(A))
    with pytest.raises(pumice.UnsupportedError, match="operators"):
        pumice.SessionOptions().register_custom_ops_library("ops.so")


def test_metadata_and_defaults(ort):
    model = onnx.load_from_string(
        make_model(
            "shift (float[1] x, float[1] bias) => (float[1] y) <float[1] bias = {2}> { y = Add(x, bias) }"
        )
    )
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    onnx.helper.set_model_props(model, {"names": "{0: 'Bär'}\n"})
    session = ort.InferenceSession(model.SerializeToString())
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version, meta.graph_name) == (
        "maker",
        "org.example",
        7,
        "shift",
    )
    assert (meta.description, meta.graph_description) == ("about the model", "about the graph")
    assert meta.custom_metadata_map == {"names": "{0: 'Bär'}\n"}
    assert [(each.name, each.shape) for each in session.get_overridable_initializers()] == [("bias", [1])]
    assert session.run(None, {"x": [1], "bias": np.float32([5])})[0].tolist() == [6]


def test_errors_have_onnxruntimes_classes(ort, tmp_path):
    errors, session = errors_of(ort), ort.InferenceSession(TWO_BY_TWO)
    (tmp_path / "cut.onnx").write_bytes(TWO_BY_TWO[:50])
    invalid = make_model("g (float[1] x) => (float[1] y) { y = Add(x, x, x) }")
    for error, action in [
        (errors.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(tmp_path / "cut.onnx")),
        (errors.InvalidGraph, lambda: ort.InferenceSession(invalid)),
        (errors.Fail, lambda: ort.InferenceSession(THREE_UNKNOWN)),
        (errors.InvalidArgument, lambda: session.run(None, {"a": A.astype(int), "b": B})),
        (errors.InvalidArgument, lambda: session.run(None, {"a": A.T, "b": B})),
        (errors.InvalidArgument, lambda: session.run(["absent"], FEEDS)),
        (ValueError, lambda: session.run(None, {"a": A})),
    ]:
        with pytest.raises(error):
            action()


def test_any_provider_list_runs_on_the_device_and_says_which():
    with pytest.raises(ValueError, match="same length"):
        pumice.InferenceSession(TWO_BY_TWO, None, ["CPUExecutionProvider"], [{}, {}])
    assert not any("CUDA" in name for name in pumice.get_available_providers())
    assert pumice.get_device() != "GPU"
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider; it runs this model on") as caught:
        session = pumice.InferenceSession(
            TWO_BY_TWO, None, [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        )
    assert session.device_name() in str(caught[0].message)
    assert caught[0].filename == __file__
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert (
        session.get_providers() == session._providers == ["PumiceExecutionProvider", "CPUExecutionProvider"]
    )
    assert session.get_provider_options()["PumiceExecutionProvider"] == {"device": session.device_name()}
    session.run(None, FEEDS)
    assert session.stats()["dispatches"] > 0


class Labelled(pumice.InferenceSession):
    def __init__(self, model, label):
        super().__init__(model, device="reference")
        self.label = label
        self._engine = self._session = "names of the subclass's own"


class PickledByPath(pumice.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_sessions_and_subclasses_pickle(tmp_path, monkeypatch):
    (tmp_path / "two.onnx").write_bytes(TWO_BY_TWO)
    monkeypatch.chdir(tmp_path)
    sessions = [
        Labelled("two.onnx", "mine"),
        PickledByPath(tmp_path / "two.onnx"),
        pumice.InferenceSession(TWO_BY_TWO),
    ]
    monkeypatch.chdir("/")
    for session in sessions:
        for twin in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
            assert (type(twin), twin.device_name()) == (type(session), session.device_name())
            assert getattr(twin, "label", None) == getattr(session, "label", None)
            assert_array_equal(twin.run(None, FEEDS), [A + B, A - B])


def test_a_pickle_of_format_1_opens():
    stored = (
        b"cpumice\nInferenceSession\n)\x81(Vformat\nI1\nVadded\n(dVarguments\n"
        b"(Vmodel\nB" + len(TWO_BY_TWO).to_bytes(4, "little") + TWO_BY_TWO + b"Vprecision\nVfp16\n"
        b"Vdevice\nVreference\nVkeep_fp32\n(ldVoptions\ncpumice\nSessionOptions\n)\x81"
        b"(Vintra_op_num_threads\nI3\nV_entries\n(dV_sizes_by_name\n(ddbdb."
    )
    session = pickle.loads(stored)
    assert (session.device_name(), session.get_session_options().intra_op_num_threads) == ("reference", 3)
    assert_array_equal(session.run(["sum"], FEEDS)[0], A + B)
    with pytest.raises(pumice.UnsupportedError, match="later release"):
        pickle.loads(stored.replace(b"Vformat\nI1", b"Vformat\nI2"))


def test_terminate_refuses_runs_until_it_is_cleared(ort):
    session, options = ort.InferenceSession(TWO_BY_TWO), ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors_of(ort).Fail, match="terminate"):
        session.run(None, FEEDS, options)
    options.terminate = False
    assert_array_equal(session.run(["sum"], FEEDS, options)[0], A + B)


@pytest.mark.parametrize("device", [None, "reference"])
def test_terminate_ends_an_endless_loop(device):
    session, options = pumice.InferenceSession(ENDLESS, device=device), pumice.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(pumice.CancelledError):
        session.run(None, {"x": [1]}, options)


def test_run_async_calls_back_from_another_thread(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(TWO_BY_TWO, options)

    def callback(*arguments):
        answers.put((*arguments, threading.get_ident()))

    session.run_async(None, FEEDS, callback, "first")
    outputs, tag, error, thread = answers.get(timeout=60)
    assert (tag, error) == ("first", "")
    assert thread != threading.get_ident()
    assert_array_equal(outputs, [A + B, A - B])

    wrong = {"a": A.astype(int), "b": B}
    session.run_async(None, wrong, callback, "second")
    outputs, tag, error, _ = answers.get(timeout=60)
    assert (outputs, tag) == ([], "second")
    assert "int64" in error


def test_run_async_returns_while_the_run_goes_on():
    options, answers = pumice.RunOptions(), queue.Queue()
    pumice.InferenceSession(ENDLESS).run_async(
        None, {"x": [1]}, lambda *each: answers.put(each), None, options
    )
    assert answers.empty()
    options.terminate = True
    assert "terminate" in answers.get(timeout=60)[2]
