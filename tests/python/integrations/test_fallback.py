"""What the stand-in leaves to the real onnxruntime. test_as_onnxruntime.py has whole programs."""

import json
import pickle
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pumice
import pumice.ep
from common import NEARLY_ONE, THREE_UNKNOWN, TWO_BY_TWO, A, B, make_model, run_onnxruntime, shared_path
from onnx_suite import read_data_set
from pumice.as_onnxruntime import InferenceSession, SessionOptions
from refused_models import LACKING, LACKING_FEEDS, SHRINKS, shrinking_to, write_ort_file

# Without the fixture, the fallback would register the plugin for good.
pytestmark = [
    pytest.mark.thorough,
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("registered_plugin"),
]

BOTH_PROVIDERS = ["PumiceExecutionProvider", "CPUExecutionProvider"]
(X,) = LACKING_FEEDS.values()
(EXPECTED,) = run_onnxruntime(LACKING, LACKING_FEEDS)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """A software driver counts only if it is named."""
    name = pumice.InferenceSession(TWO_BY_TWO).device_name()
    monkeypatch.setenv("PUMICE_DEVICE", name)
    return name


@contextmanager
def one_warning(*phrases):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
    (warning,) = caught
    assert [phrase for phrase in phrases if phrase not in str(warning.message)] == []


def fallen_back(model=LACKING, *arguments, **keywords):
    with one_warning("runs in onnxruntime"):
        return InferenceSession(model, *arguments, **keywords)


def test_a_model_that_pumice_takes_stays_there():
    session = InferenceSession(TWO_BY_TWO)
    for error, feeds in [("int64", {"a": A.astype(int), "b": B}), ("'b'", {"a": A})]:
        with pytest.raises(pumice.ArgumentError, match=error):
            session.run(None, feeds)
    assert_array_equal(session.run(["sum"], {"a": A, "b": B})[0], A + B)
    assert session.stats()["dispatches"] > 0


def test_only_the_nodes_that_pumice_lacks_go_to_the_cpu(gpu, tmp_path, capfd):
    options = SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    with one_warning(f"on the CPU and any others on {gpu}: Inverse 'invert'.") as caught:
        session = InferenceSession(LACKING, options, ["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert caught[0].filename == __file__
    assert_allclose(session.run(None, LACKING_FEEDS)[0], EXPECTED, 1e-5)
    assert (session.device_name(), session.get_providers()) == (gpu, BOTH_PROVIDERS)
    assert session.get_inputs() == [pumice.NodeArg("x", "tensor(float)", ["n", "n"])]
    assert (session.get_modelmeta().graph_name, session.stats()) == ("lacking", {"runs": 1})
    events = [each["args"] for each in json.loads(Path(session.end_profiling()).read_text())]
    providers = [
        each["provider"] for each in events if "provider" in each and "Memcpy" not in each["op_name"]
    ]
    assert providers == [*BOTH_PROVIDERS, BOTH_PROVIDERS[0]]
    assert capfd.readouterr() == ("", "")


def test_pumices_own_class_is_strict_and_names_the_way_out(tmp_path):
    way_out = "python -m pumice.as_onnxruntime"
    with pytest.raises(pumice.UnsupportedError, match=way_out):
        pumice.InferenceSession(LACKING)
    with pytest.raises(pumice.UnsupportedError, match=way_out):
        pumice.InferenceSession(SHRINKS).run(None, shrinking_to(2))
    with pytest.raises(pumice.InvalidProtobuf, match=way_out):
        pumice.InferenceSession(write_ort_file(TWO_BY_TWO, tmp_path / "two.ort"))


def test_the_fallback_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("PUMICE_FALLBACK", "0")
    for action in (
        lambda: InferenceSession(LACKING),
        lambda: InferenceSession(SHRINKS).run(None, shrinking_to(2)),
    ):
        with pytest.raises(pumice.UnsupportedError, match="Unset PUMICE_FALLBACK"):
            action()
    with pytest.raises(pumice.UnsupportedError, match="operators"):
        SessionOptions().register_custom_ops_library("ops.so")
    monkeypatch.setenv("PUMICE_FALLBACK", "no")
    with pytest.raises(pumice.ArgumentError, match="PUMICE_FALLBACK is 'no'"):
        InferenceSession(TWO_BY_TWO)


def test_chosen_models_stay_on_the_cpu_without_a_warning(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("PUMICE_CPU_MODELS", f"*vad*, small/*.onnx,{len(TWO_BY_TWO)}-bytes")
    devices = {"silero_vad.onnx": "CPU", "small/a.onnx": "CPU", "vadim/a.onnx": gpu}
    for name, device in devices.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(TWO_BY_TWO)
        assert InferenceSession(tmp_path / name).device_name() == device
    session = InferenceSession(TWO_BY_TWO)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert_array_equal(session.run(["sum"], {"a": A, "b": B})[0], A + B)
    assert pumice.InferenceSession(TWO_BY_TWO).device_name() == gpu
    with pytest.raises(pumice.NoSuchFile):
        InferenceSession(tmp_path / "absent_vad.onnx")


@pytest.mark.parametrize("name", ["two.ort", "two.bin", None], ids=["file", "renamed", "bytes"])
def test_an_ort_file_runs_on_the_gpu(gpu, tmp_path, name):
    path = write_ort_file(TWO_BY_TWO, tmp_path / "two.ort")
    options = SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "copy.ort")
    with one_warning(f"all its nodes on {gpu}", ".ort format"):
        session = InferenceSession(path.rename(tmp_path / name) if name else path.read_bytes(), options)
    assert_array_equal(session.run(None, {"a": A, "b": B}), [A + B, A - B])
    assert (tmp_path / "copy.ort").read_bytes()[4:8] == b"ORTM"


def test_an_ort_file_that_cannot_be_converted_runs_on_the_cpu(tmp_path):
    folder = shared_path("models/silero_vad")
    path = write_ort_file(folder / "model.onnx", tmp_path / "vad.ort")
    feeds, expected = read_data_set(folder / "test_data_set_0", onnx.load(folder / "model.onnx").graph)
    with one_warning("all its nodes on the CPU"):
        session = InferenceSession(path)
    assert_allclose(session.run(None, feeds)[0], expected[0], atol=1e-5)


def test_what_neither_can_load_raises_pumices_error_without_a_warning(tmp_path):
    with pytest.raises(pumice.UnsupportedError, match=r"(?s)Grind.*onnxruntime cannot run it either"):
        InferenceSession(THREE_UNKNOWN)
    with pytest.raises(pumice.InvalidGraph):
        InferenceSession(make_model("g (float[1] x) => (float[1] y) { y = Add(x, x, x) }"))
    with pytest.raises(pumice.NoSuchFile):
        InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(pumice.InvalidProtobuf) as refusal:
        InferenceSession(TWO_BY_TWO[:50])
    assert "onnxruntime" not in str(refusal.value)
    with pytest.raises(pumice.Error, match="ORT model verification failed"):
        InferenceSession(write_ort_file(TWO_BY_TWO, tmp_path / "two.ort").read_bytes()[:200])


def test_a_refusal_in_a_run_moves_the_model_that_was_loaded(tmp_path, monkeypatch, capfd):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    (path := tmp_path / "shrinks.onnx").write_bytes(SHRINKS)
    session = InferenceSession(path)
    path.write_bytes(TWO_BY_TWO)
    binding = session.io_binding()
    session.run(None, shrinking_to(300))
    assert session.stats()["dispatches"] > 0
    with one_warning("shrinks.onnx", "all its nodes on the CPU", "antialiasing") as caught:
        for size in (2, 300, 1):
            feeds = shrinking_to(size)
            assert_array_equal(session.run(None, feeds)[0], run_onnxruntime(SHRINKS, feeds)[0])
    assert caught[0].filename == __file__
    assert session.get_providers() == ["CPUExecutionProvider"]
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), run_onnxruntime(SHRINKS, feeds))
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.glob("temporary/pumice*")) == []


def test_a_run_that_the_plugin_refuses_moves_on_to_the_cpu(tmp_path):
    session = fallen_back(write_ort_file(SHRINKS, tmp_path / "shrinks.ort"))
    with one_warning("all its nodes on the CPU", "antialiasing"):
        (y,) = session.run(None, shrinking_to(2))
    assert_array_equal(y, run_onnxruntime(SHRINKS, shrinking_to(2))[0])


def test_threads_that_are_refused_together_move_it_once():
    session, start = InferenceSession(SHRINKS), threading.Barrier(4)

    def work(size):
        start.wait()
        return session.run(None, shrinking_to(size))[0]

    with one_warning(), ThreadPoolExecutor(4) as threads:
        results = list(threads.map(work, [1, 2, 1, 2]))
    for result in results:
        assert_array_equal(result, run_onnxruntime(SHRINKS, shrinking_to(result.shape[-1]))[0])


def test_wrong_inputs_raise_pumices_errors_there_too():
    session = fallen_back()
    for feeds in ({}, {"x": X.astype(int)}, {"x": X[0]}, {"x": X, "z": X}, {"x": object()}):
        with pytest.raises(pumice.InvalidArgument):
            session.run(None, feeds)
    with pytest.raises(pumice.InvalidArgument, match="no output 'z'"):
        session.run(["z"], LACKING_FEEDS)
    with pytest.raises(pumice.ArgumentError, match="run_options"):
        session.run(None, LACKING_FEEDS, {})
    for action in (
        lambda: session.run(None, LACKING_FEEDS, state=pumice.RunState()),
        lambda: pumice.generate(session, [1]),
    ):
        with pytest.raises(pumice.UnsupportedError, match="runs in onnxruntime"):
            action()
    assert session.get_providers() == BOTH_PROVIDERS


def test_every_way_of_running_works_there():
    session, answers = fallen_back(), queue.Queue()
    on_device = pumice.OrtValue.ortvalue_from_numpy(X, "cuda")
    for x in (X.tolist(), np.asfortranarray(X), X.astype(">f4"), on_device):
        assert_allclose(session.run(["y"], {"x": x})[0], EXPECTED, 1e-5)
    assert_allclose(session.run_with_ort_values(None, {"x": on_device})[0].numpy(), EXPECTED, 1e-5)
    session.run_async(None, LACKING_FEEDS, lambda *each: answers.put(each), "tag")
    assert_allclose(answers.get(timeout=60)[0][0], EXPECTED, 1e-5)

    binding, memory = session.io_binding(), np.zeros_like(X)
    binding.bind_ortvalue_input("x", on_device)
    binding.bind_output("y", "cpu", 0, np.float32, memory.shape, memory.ctypes.data)
    session.run_with_iobinding(binding)
    assert_allclose(memory, EXPECTED, 1e-5)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "vulkan"
    binding.bind_ortvalue_output("y", on_device)
    session.run_with_iobinding(binding)
    assert_allclose(on_device.numpy(), EXPECTED, 1e-5)


def test_values_that_are_no_plain_arrays_pass(monkeypatch):
    monkeypatch.setenv("PUMICE_CPU_MODELS", "*")
    text = make_model(
        "g (string[n] s, seq(float[1]) q) => (string[n] t, seq(float[1]) r)"
        " { t = Identity(s) r = Identity(q) }"
    )
    t, r = InferenceSession(text).run(None, {"s": ["a", "ü"], "q": [np.float32([1])]})
    assert (t.tolist(), r) == (["a", "ü"], [1])
    narrow = make_model(
        "g (bfloat16[2, 3] x) => (bfloat16[3, 2] y, float[2, 3] z) { y = Transpose(x) z = Cast<to = 1>(x) }"
    )
    x = A.astype(ml_dtypes.bfloat16)
    for names in (["z"], ["y", "z"]):
        outputs = InferenceSession(narrow).run(names, {"x": x})
        assert_array_equal(outputs[-1], A, strict=True)
    assert_array_equal(outputs[0], x.T, strict=True)


def test_terminate_reaches_onnxruntime(monkeypatch):
    monkeypatch.setenv("PUMICE_CPU_MODELS", "*")
    endless = make_model(
        """g (float[1] x) => (float[1] y) <bool yes = {1}> {
            y = Loop("", yes, x) <body = turn (int64 i, bool on, float[1] a) => (bool still, float[1] b) {
                still = Identity(on)  b = Neg(a)
            }>
        }"""
    )
    session, options = InferenceSession(endless), pumice.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(pumice.CancelledError):
            session.run(None, {"x": [1]}, options)


def test_options_and_precision_reach_onnxruntime(tmp_path):
    options = SessionOptions()
    options.add_free_dimension_override_by_name("n", 5)
    with pytest.raises(pumice.InvalidArgument, match="Expected: 5"):
        fallen_back(LACKING, options).run(None, LACKING_FEEDS)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(pumice.UnsupportedError, match="cannot run it either"):
        InferenceSession(LACKING, options)

    path, feeds = write_ort_file(NEARLY_ONE, tmp_path / "one.ort"), {"x": np.eye(16, dtype="f")}
    session = fallen_back(path, precision="fp16")
    assert session.run(None, feeds)[0][0, 0] == 1
    with one_warning():
        session.set_providers([("PumiceExecutionProvider", {"precision": "model"})])
    assert session.run(None, feeds)[0][0, 0] == np.float32(1.0001)


def test_the_programs_own_providers_run_a_whole_model():
    providers = ["AzureExecutionProvider", "CPUExecutionProvider"]  # All that the package for the CPU has.
    if providers[0] not in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has only the CPU's provider")
    assert (
        fallen_back(LACKING, None, ["NoSuchProvider", *providers], device="reference").get_providers()
        == providers
    )


def test_weights_from_the_options_are_left_to_onnxruntime():
    options, weights = SessionOptions(), np.full((16, 16), 3, np.float32)
    options.add_initializer("w", pumice.OrtValue.ortvalue_from_numpy(weights))
    with one_warning("weights from the options"):
        session = InferenceSession(NEARLY_ONE, options)
    assert_array_equal(session.run(None, {"x": np.eye(16, dtype="f")})[0], weights)
    with pytest.raises(pumice.UnsupportedError, match="weights from the options"):
        pumice.InferenceSession(NEARLY_ONE, options)
    with pytest.raises(AttributeError):
        options.precision = "fp16"

    options = SessionOptions()
    options.register_custom_ops_library("absent_operators")
    with pytest.raises(pumice.UnsupportedError, match=r"(?s)either.*absent_operators"):
        InferenceSession(TWO_BY_TWO, options)


@pytest.mark.parametrize("as_file", [False, True])
def test_external_weights_from_memory_run_on_the_gpu(gpu, tmp_path, as_file):
    model, weights = onnx.load_from_string(NEARLY_ONE), np.full((16, 16), 3, np.float32)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights * 0, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    options = SessionOptions()
    if as_file:
        options.add_external_initializers_from_files_in_memory(["w.bin"], [weights], [weights.nbytes])
    else:
        options.add_external_initializers(["w"], [pumice.OrtValue.ortvalue_from_numpy(weights)])
    with one_warning(f"all its nodes on {gpu}"):
        session = InferenceSession(tmp_path / "m.onnx", options)
    assert_array_equal(session.run(None, {"x": np.eye(16, dtype="f")})[0], weights)


def test_external_data_goes_along_in_a_run(tmp_path):
    model = onnx.load_from_string(SHRINKS)
    model.graph.node[-1].output[0] = "small"
    model.graph.node.append(onnx.helper.make_node("Mul", ["small", "w"], ["y"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    expected = run_onnxruntime(tmp_path / "m.onnx", shrinking_to(2))
    options = SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    for source in (tmp_path / "m.onnx", (tmp_path / "m.onnx").read_bytes()):
        with one_warning():
            assert_array_equal(InferenceSession(source, options).run(None, shrinking_to(2)), expected)


def test_a_seed_reaches_onnxruntime(monkeypatch):
    monkeypatch.setenv("PUMICE_CPU_MODELS", "*")
    monkeypatch.setattr("pumice._process._seed", None)
    noisy = make_model("g (float[2, 3] x) => (float[2, 3] y) { y = RandomNormalLike(x) }")
    pumice.set_seed(7)
    session = InferenceSession(noisy)
    onnxruntime.set_seed(7)
    assert_array_equal(session.run(None, {"x": A}), run_onnxruntime(noisy, {"x": A}))


def test_a_pickle_falls_back_again():
    stored = pickle.dumps(fallen_back(LACKING, SessionOptions()))
    assert b"pumice.as_onnxruntime" in stored
    assert b"pumice._" not in stored
    with one_warning("Inverse"):
        twin = pickle.loads(stored)
    assert_allclose(twin.run(None, LACKING_FEEDS)[0], EXPECTED, 1e-5)
