"""onnxruntime's devices, typed values and profiles. A test that takes `ort` also runs on the real one."""

import gc
import json
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import pumice
import pumice.ep
from common import NEARLY_ONE, TWO_BY_TWO, A, B, cli_json, make_model

FEEDS = {"a": A, "b": B}
EYE = {"x": np.eye(16, dtype=np.float32)}
BFLOAT16 = onnx.TensorProto.BFLOAT16
WIDEN = make_model("g (bfloat16[2, 3] x) => (float[2, 3] y) { y = Cast<to = 1>(x) }")


@pytest.fixture(params=[pumice, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


def test_the_plugins_recipe_works_without_onnxruntime():
    pumice.register_execution_provider_library("pumice", pumice.ep.get_library_path())
    cpu, *gpus = pumice.get_ep_devices()
    (default,) = (device for device in cli_json("devices") if device["default"])
    assert (cpu.ep_name, gpus[0].ep_name) == ("CPUExecutionProvider", *pumice.ep.get_ep_names())
    assert gpus[0].ep_metadata == {key: str(default[key]) for key in ("index", "name", "uuid")}
    assert gpus[0].device.type == pumice.OrtHardwareDeviceType.GPU

    options = pumice.SessionOptions()
    assert not options.has_providers()
    options.add_provider_for_devices(gpus, {"precision": "fp16"})
    assert options.has_providers()
    assert pumice.InferenceSession(NEARLY_ONE, options).run(None, EYE)[0][0, 0] == 1
    assert pumice.InferenceSession(NEARLY_ONE, options, ["CPUExecutionProvider"]).run(None, EYE)[0][0, 0] > 1
    memory = gpus[0].memory_info(pumice.OrtDeviceMemoryType.DEFAULT)
    value = pumice.OrtValue.ortvalue_from_shape_and_type([2], np.float32, memory_info=memory)
    assert value.device_name() == "vulkan"
    with pytest.raises(pumice.ArgumentError, match="get_ep_devices"):
        options.add_provider_for_devices([], {})
    with pytest.warns(UserWarning, match="does not load libother.so"):
        pumice.register_execution_provider_library("other", "libother.so")
    pumice.unregister_execution_provider_library("pumice")


def test_a_provider_in_the_options_counts_as_one_in_the_list():
    options = pumice.SessionOptions()
    options.add_provider("PumiceExecutionProvider", {"device": "reference"})
    options.add_provider("CUDAExecutionProvider", {})
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider; it runs this model on reference"):
        pumice.InferenceSession(TWO_BY_TWO, options)


def test_the_switches_of_a_process_leave_sessions_working(ort):
    options = ort.SessionOptions()
    options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    assert options.has_providers()
    assert ort.get_build_info().startswith("ORT Build Info: ")
    assert (ort.get_version_string()[:2], ort.has_collective_ops()) == ("1.", False)
    assert (ort.OrtArenaCfg({"max_mem": 5}).max_mem, ort.OrtArenaCfg(0, 1, -1, -1).arena_extend_strategy) == (
        5,
        1,
    )
    session = ort.InferenceSession(TWO_BY_TWO, options, anything="is ignored")
    assert_array_equal(session.run(["sum"], FEEDS)[0], A + B)
    assert [each.name for each in session.get_input_memory_infos() + session.get_output_memory_infos()] == [
        "Cpu"
    ] * 4


def test_a_misspelt_keyword_of_pumices_warns():
    with pytest.warns(UserWarning, match="'precison'; did you mean 'precision'") as caught:
        pumice.InferenceSession(TWO_BY_TWO, precison="fp16", provider="cpu", devices_seen=1)
    assert [each.filename for each in caught] == [__file__]


def test_devices_and_memory_are_described_as_in_onnxruntime():
    def described(ort):
        devices = [
            ort.OrtDevice.make(name, 1) for name in ("cpu", "cuda", "dml", "gpu", "npu", "cann", "webgpu")
        ]
        devices.append(ort.OrtDevice.make("gpu", 0, 77))
        arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        infos = [
            ort.OrtMemoryInfo(name, arena, 1, ort.OrtMemType.DEFAULT)
            for name in ("Cpu", "Cuda", "CudaPinned")
        ]
        for kind in ort.OrtDeviceMemoryType.__members__.values():
            infos.append(
                ort.OrtMemoryInfo.create_v2("n", ort.OrtMemoryInfoDeviceType.GPU, 5, 1, kind, 0, arena)
            )
        numbers = ("allocator_type", "device_id", "device_mem_type", "device_vendor_id", "mem_type")
        return [
            *(
                (each.device_type(), each.device_id(), each.device_vendor_id(), each.device_mem_type())
                for each in devices
            ),
            *((each.name, *(int(getattr(each, name)) for name in numbers)) for each in infos),
        ]

    assert described(pumice) == described(onnxruntime)


def test_the_lower_binding_takes_devices(ort):
    session, total = ort.InferenceSession(TWO_BY_TWO), np.zeros_like(A)
    binding, cpu = session.io_binding(), ort.OrtDevice.make("cpu", 0)._get_c_device()
    lower = binding._iobinding
    assert isinstance(lower, ort.SessionIOBinding)
    lower.bind_input("a", A)
    lower.bind_input("b", cpu, np.float32, B.shape, B.ctypes.data)
    lower.bind_output("sum", cpu, np.float32, total.shape, total.ctypes.data)
    lower.bind_output("difference", cpu)
    session.run_with_iobinding(binding)
    assert_array_equal([total, lower.copy_outputs_to_cpu()[1]], [A + B, A - B])


def test_values_on_a_sessions_device():
    session = pumice.InferenceSession(TWO_BY_TWO)
    a, b = (session.create_ortvalue_from_shape_and_type(A.shape, np.float32, "cuda") for _ in "ab")
    pumice.copy_tensors([pumice.OrtValue.ortvalue_from_numpy(each) for each in (A, B)], [a, b])
    binding = pumice.SessionIOBinding(session)
    binding.bind_ortvalue_input("a", a)
    binding.bind_ortvalue_input("b", b)
    binding.bind_output("sum", pumice.OrtDevice.make("cuda", 0))
    session.run_with_iobinding(binding)
    (total,) = binding.get_outputs()
    assert (a.device_name(), total.device_name()) == ("vulkan", "vulkan")
    assert_array_equal(total.numpy(), A + B)
    with pytest.raises(pumice.ArgumentError, match="2 values"):
        pumice.copy_tensors([a, b], [a])


def as_bfloat16(ort, bits):
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, BFLOAT16)


def test_bits_can_be_taken_for_another_type(ort):
    bits = A.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = as_bfloat16(ort, bits)
    assert (value.data_type(), value.shape(), value.data_ptr()) == (
        "tensor(bfloat16)",
        [2, 3],
        bits.ctypes.data,
    )
    assert_array_equal(ort.InferenceSession(WIDEN).run(None, {"x": value})[0], A)
    with pytest.raises((RuntimeError, pumice.ArgumentError)):
        as_bfloat16(ort, A)


def test_packed_bits_are_refused_rather_than_misread():
    with pytest.raises(pumice.UnsupportedError, match="packed int4"):
        pumice.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(4, np.uint8), onnx.TensorProto.INT4)


def test_a_dlpack_capsule_is_shared_and_used_once():
    array = A.copy()
    capsule = array.T.__dlpack__()
    value = pumice.OrtValue.from_dlpack(capsule)
    array += 1
    del array
    assert_array_equal(value.numpy(), A.T + 1)
    with pytest.raises(pumice.ArgumentError, match="has been used"):
        pumice.OrtValue.from_dlpack(capsule)


def test_bfloat16_passes_by_dlpack_to_and_from_onnxruntime():
    bits = A.astype(ml_dtypes.bfloat16).view(np.uint16)
    real = as_bfloat16(onnxruntime, bits)

    class Tensor:
        """Like PyTorch's, whose conversion to NumPy fails for this type."""

        def __dlpack__(self, **options):
            return real.__dlpack__()

        def __array__(self, *arguments, **options):
            raise TypeError("Got unsupported ScalarType BFloat16")

    for source in (real.__dlpack__(), Tensor()):
        ours = pumice.OrtValue.from_dlpack(source)
        assert (ours.data_type(), ours.data_ptr()) == ("tensor(bfloat16)", bits.ctypes.data)
    assert_array_equal(pumice.InferenceSession(WIDEN).run(None, {"x": Tensor()})[0], A)
    on_device = pumice.OrtValue.ortvalue_from_numpy(ours.numpy(), "vulkan")
    for value in (ours, on_device):
        back = onnxruntime.OrtValue.from_dlpack(value)
        assert_array_equal(onnxruntime.InferenceSession(WIDEN).run(None, {"x": back})[0], A)
    for copy in (True, False):
        assert (pumice.OrtValue.from_dlpack(ours.__dlpack__(copy=copy)).data_ptr() != ours.data_ptr()) == copy


@pytest.fixture
def apart(tmp_path):
    """A model's file, and options that name the folder with its weights."""
    model = onnx.load_from_string(NEARLY_ONE)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full((16, 16), 3, np.float32), "w"))
    (folder := tmp_path / "weights").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)

    def options(ort, named=folder):
        options = ort.SessionOptions()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(named))
        return options

    return (folder / "m.onnx").rename(tmp_path / "m.onnx"), options


def test_external_data_may_be_in_a_named_folder(ort, apart):
    path, options = apart
    last_change = path.with_name("weights").stat().st_mtime_ns
    for source in (path, path.read_bytes()):
        assert ort.InferenceSession(source, options(ort)).run(None, EYE)[0][0, 0] == 3
    assert path.with_name("weights").stat().st_mtime_ns == last_change


def test_external_data_stays_inside_that_folder(apart):
    path, options = apart
    with pytest.raises(pumice.NoSuchFile, match="no folder"):
        pumice.InferenceSession(path.read_bytes(), options(pumice, path.with_name("absent")))
    with pytest.raises(pumice.InvalidProtobuf, match="outside"):
        pumice.InferenceSession(path.read_bytes().replace(b"w.bin", b"../wb"), options(pumice))
    assert [each.name for each in path.with_name("weights").iterdir()] == ["w.bin"]


@pytest.mark.parametrize("device", [None, "reference"])
def test_set_seed_makes_random_numbers_repeatable(monkeypatch, device):
    noisy = make_model(
        """g (bool c, float[8] x) => (float[8] y, float[8] z) {
            y = RandomNormalLike(x)
            z = If(c) <then_branch = t () => (float[8] a) { a = RandomUniformLike(x) },
                       else_branch = e () => (float[8] b) { b = Neg(x) }>
        }"""
    )

    def two_runs(seed):
        pumice.set_seed(seed)
        session = pumice.InferenceSession(noisy, device=device)
        return np.array([session.run(None, {"c": np.array(True), "x": np.zeros(8, "f")}) for _ in range(2)])

    monkeypatch.setattr("pumice._process._seed", None)
    first, other, again = map(two_runs, (-1, 0, -1))
    np.testing.assert_array_equal(first, again)
    assert np.unique([first, other]).size == 2 * first.size


def profiled(ort, folder, model=TWO_BY_TWO, **keywords):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "times")
    return ort.InferenceSession(model, options, **keywords)


def test_a_profile_has_each_run(ort, tmp_path):
    session = profiled(ort, tmp_path)
    for _ in range(3):
        session.run(None, FEEDS)
    assert abs(session.get_profiling_start_time_ns() - time.time_ns()) < 60e9 or ort is onnxruntime
    path = Path(session.end_profiling())
    assert (path.parent, path.match("times_20*.json")) == (tmp_path, True)
    assert [each["name"] for each in json.loads(path.read_text())].count("model_run") == 3
    assert session.end_profiling() == ""
    assert ort.InferenceSession(TWO_BY_TWO).end_profiling() == ""


def test_a_profile_has_each_kernel_within_its_run(tmp_path):
    session = profiled(pumice, tmp_path, NEARLY_ONE)
    for _ in range(2):
        session.run(None, EYE)
    events = [each for each in json.loads(Path(session.end_profiling()).read_text()) if each["ph"] == "X"]
    runs, kernels = ([each for each in events if each["cat"] == kind] for kind in ("Session", "Kernel"))
    assert [(each["name"], each["args"]["flops"]) for each in kernels] == [("product", 2 * 16**3)] * 2
    for run, kernel in zip(runs, kernels, strict=True):
        assert run["ts"] < kernel["ts"] + kernel["dur"] / 2 < run["ts"] + run["dur"]


def test_a_profile_is_written_when_its_session_is_freed(tmp_path):
    profiled(pumice, tmp_path, device="reference").run(None, FEEDS)
    gc.collect()
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text())[-1]["name"] == "model_run"
    with pytest.raises(pumice.ArgumentError, match="profile_file_prefix"):
        profiled(pumice, tmp_path / "absent").end_profiling()
