"""OrtValue and IOBinding."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pumice
from common import TWO_BY_TWO, A, B, make_model
from pumice import OrtValue


@pytest.fixture(scope="module", params=[None, "reference"])
def session(request):
    return pumice.InferenceSession(TWO_BY_TWO, device=request.param)


def on_gpu(array):
    return OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def bound(session, **inputs):
    binding = session.io_binding()
    for name, value in inputs.items():
        (binding.bind_ortvalue_input if isinstance(value, OrtValue) else binding.bind_cpu_input)(name, value)
    return binding


@pytest.mark.parametrize("device_type", ["cpu", "vulkan"])
@pytest.mark.parametrize(
    ("array", "spelling", "number"),
    [
        (A, "tensor(float)", 1),
        (np.array(True), "tensor(bool)", 9),
        (np.zeros((0, 2), np.int64), "tensor(int64)", 7),
        (A.astype(ml_dtypes.bfloat16), "tensor(bfloat16)", 16),
    ],
    ids=["float", "scalar", "empty", "bfloat16"],
)
def test_a_value_describes_itself(device_type, array, spelling, number):
    value = OrtValue.ortvalue_from_numpy(array, device_type)
    assert (value.device_name(), value.shape(), value.is_tensor()) == (device_type, list(array.shape), True)
    assert (value.data_type(), value.element_type(), value.tensor_size_in_bytes()) == (
        spelling,
        number,
        array.nbytes,
    )
    assert_array_equal(value.numpy(), array, strict=True)
    zeros = OrtValue.ortvalue_from_shape_and_type(array.shape, number, device_type)
    assert_array_equal(np.asarray(zeros), np.zeros_like(array), strict=True)


def test_a_value_shares_the_array_only_on_the_cpu():
    array = A.copy()
    near, far = OrtValue.ortvalue_from_numpy(array), on_gpu(array)
    near.update_inplace(B)
    assert_array_equal([array, np.from_dlpack(near), np.from_dlpack(far)], [B, B, A])
    assert np.shares_memory(np.from_dlpack(near, copy=False), array)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(far, copy=False)
    far.update_inplace(near)
    assert_array_equal(far.numpy(), B)
    with pytest.raises(pumice.InvalidArgument, match=r"float32 \[2, 3\], and cannot take float32 \[3\]"):
        far.update_inplace(B[0])


def test_runs_take_values(session):
    feeds = {"a": on_gpu(A), "b": OrtValue.ortvalue_from_numpy(B)}
    assert_array_equal(session.run(["difference", "sum"], feeds), [A - B, A + B])
    assert_array_equal([each.numpy() for each in session.run_with_ort_values(None, feeds)], [A + B, A - B])


def test_outputs_come_in_the_order_bound_and_stay_as_they_are(session):
    binding = bound(session, a=on_gpu(A), b=B)
    binding.bind_output("difference", "cuda")
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    first = binding.get_outputs()
    binding.bind_cpu_input("b", A[:1])
    binding.bind_cpu_input("a", A[:1])
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [0 * A[:1], 2 * A[:1]])
    assert_array_equal([each.numpy() for each in first], [A - B, A + B])


def test_state_stays_on_the_device_and_a_loop_only_replays():
    session = pumice.InferenceSession(TWO_BY_TWO)
    binding = bound(session, a=on_gpu(A), b=on_gpu(B))
    binding.bind_output("sum", "vulkan")
    binding.bind_output("difference", "vulkan")
    for _ in range(50):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("a", binding.get_outputs()[0])
    total, _ = binding.get_outputs()
    assert (total.device_name(), type(total._content).__name__) == ("vulkan", "DeviceTensor")
    assert_array_equal(total.numpy(), A + 50 * B)
    assert session.stats()["recordings"] < 15


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_binding_by_pointer(session, device_type):
    a, total = (OrtValue.ortvalue_from_numpy(each.copy(), device_type) for each in (A, B))
    binding = bound(session, b=B)
    binding.bind_input("a", a.device_name(), 0, np.float32, a.shape(), a.data_ptr())
    binding.bind_output("sum", total.device_name(), 0, 1, total.shape(), total.data_ptr())
    a.update_inplace(2 * A)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_array_equal(total.numpy(), 2 * A + B)


def test_an_output_may_be_bound_to_an_input(session):
    state = on_gpu(A)
    binding = bound(session, a=state, b=B)
    binding.bind_ortvalue_output("sum", state)
    session.run_with_iobinding(binding)
    session.run_with_iobinding(binding)
    assert_array_equal(state.numpy(), A + 2 * B)


def test_outputs_of_every_kind_can_be_asked_for_on_the_device():
    model = make_model(
        """g (float[n] x) => (int64[1, ?] found, float[n] same, seq(float) items) {
            found = NonZero(x)
            same = Identity(x)
            items = SequenceConstruct(x, x)
        }"""
    )
    session = pumice.InferenceSession(model)
    binding = bound(session, x=on_gpu(np.array([0, 5, 7], np.float32)))
    for name in ("found", "same", "items"):
        binding.bind_output(name, "vulkan")
    session.run_with_iobinding(binding)
    assert [each.device_name() for each in binding.get_outputs()] == ["vulkan", "vulkan", "cpu"]
    assert [np.array(each).tolist() for each in binding.copy_outputs_to_cpu()] == [
        [[1, 2]],
        [0, 5, 7],
        [[0, 5, 7]] * 2,
    ]


def test_misuse_is_refused(session):
    binding, value = bound(session, a=A, b=B), on_gpu(A)

    def run_into(place):
        binding.bind_ortvalue_output("sum", place)
        session.run_with_iobinding(binding)

    for phrase, action in [
        ("no output is bound", lambda: session.run_with_iobinding(binding)),
        ("no input 'c'", lambda: binding.bind_cpu_input("c", A)),
        ("no output 'c'", lambda: binding.bind_output("c")),
        ("CUDA's memory", lambda: binding.bind_input("a", "cuda", 0, np.float32, [2, 3], 0x7F0000)),
        (
            "not float32 .3, 3.",
            lambda: binding.bind_input("a", "cuda", 0, np.float32, [3, 3], value.data_ptr()),
        ),
        ("output 'sum'", lambda: run_into(on_gpu(A[:1]))),
        ("output 'sum'", lambda: run_into(OrtValue.ortvalue_from_numpy(A.astype(int)))),
        ("no value yet", lambda: (binding.bind_output("sum"), binding.get_outputs())),
        ("'a' is missing", lambda: (binding.clear_binding_inputs(), session.run_with_iobinding(binding))),
        ("numbers", lambda: on_gpu(np.array(["text"]))),
    ]:
        with pytest.raises(pumice.InvalidArgument, match=phrase):
            action()


def test_a_shape_may_hold_numpy_s_integers():
    session, value = pumice.InferenceSession(TWO_BY_TWO), pumice.OrtValue.ortvalue_from_numpy(A, "vulkan")
    binding = session.io_binding()
    for name in "ab":
        binding.bind_input(name, "vulkan", 0, np.float32, list(np.array(A.shape)), value.data_ptr())
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], A + A)
