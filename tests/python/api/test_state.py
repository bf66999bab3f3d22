"""Values that stay on the device between runs, through RunState and through IOBinding."""

import copy

import numpy as np
import onnx
import pytest

import pumice
from common import TWO_BY_TWO, A, B, make_model
from operator_testing import build, noise

# It keeps all that it has been given, and sums that along the way.
GROWING = """growing (T[batch, 2, past, 3] old, T[batch, 2, length, 3] new)
        => (T[batch, 2, total, 3] all, float[batch, 2, 1, 3] sum) {
    all = Concat<axis = 2>(old, new)
    wide = Cast<to = 1>(all)
    axes = Constant<value = int64[1] {2}>()
    sum = ReduceSum(wide, axes)
}"""


def growing(element_type="float"):
    return make_model(GROWING.replace("T[", f"{element_type}["))


def slices(first, count=1, batch=1, dtype=np.float32):
    values = np.arange(first * 6 * batch, (first + count) * 6 * batch) % 101
    return values.reshape(batch, 2, count, 3).astype(dtype)


def started(session, first):
    state = pumice.RunState({"all": "old"})
    session.run(None, {"old": first[:, :, :0], "new": first}, state=state)
    return state


@pytest.fixture(scope="module")
def session():
    return pumice.InferenceSession(growing())


@pytest.mark.parametrize(
    ("name", "dtype", "batch"),
    [("float", np.float32, 1), ("float16", np.float16, 3), ("int8", np.int8, 1), ("int64", np.int64, 2)],
)
def test_a_state_grows_beyond_its_room(open_session, name, dtype, batch):
    session = open_session(onnx.load_from_string(growing(name)))
    expected = slices(0, 253, batch, dtype)
    state = started(session, expected)
    for step, count in enumerate([1, 1, 0, 1, 1, 300, 1]):
        new = slices(step, count, batch, dtype)
        expected = np.concatenate([expected, new], axis=2)
        (total,) = session.run(None, {"new": new}, state=state)
        np.testing.assert_array_equal(total, expected.sum(axis=2, keepdims=True, dtype=np.float32))
    np.testing.assert_array_equal(state.read("old"), expected, strict=True)


def test_steps_replay_until_the_room_grows():
    session = pumice.InferenceSession(growing())
    state = started(session, slices(0, 5))
    stats = {}
    for length in range(6, 600):
        session.run(None, {"new": slices(length)}, state=state)
        stats[length] = session.stats()
    assert [n for n in range(7, 600) if stats[n]["recordings"] > stats[n - 1]["recordings"]] == [257, 513]
    assert len({(each["pipelines_created"], each["transferred_bytes"]) for each in stats.values()}) == 1


def test_a_copy_of_a_state_goes_its_own_way(session):
    state = started(session, slices(0, 4))
    other = copy.copy(state)
    for step in range(2):
        session.run(None, {"new": slices(10 + step)}, state=state)
        session.run(None, {"new": slices(20 + step)}, state=other)
    for each, first in ((state, 10), (other, 20)):
        expected = np.concatenate([slices(0, 4), slices(first), slices(first + 1)], axis=2)
        np.testing.assert_array_equal(each.read("old"), expected)


def test_a_failed_run_leaves_the_state_as_it_was():
    session = pumice.InferenceSession(
        make_model(
            """lookup (float[past] old, int64[1] index) => (float[total] all) <float[2] table = {5, 6}> {
                new = Gather(table, index)
                all = Concat<axis = 0>(old, new)
            }"""
        )
    )
    state = pumice.RunState({"all": "old"})
    session.run(None, {"old": np.zeros(2, "f"), "index": [0]}, state=state)
    with pytest.raises(pumice.ArgumentError, match="index"):
        session.run(None, {"index": [2]}, state=state)
    assert session.run(None, {"index": [1]}, state=state) == []
    assert state.read("old").tolist() == [0, 0, 5, 6]


def test_a_state_that_is_replaced_rather_than_continued(open_session):
    session = open_session(onnx.load_from_string(TWO_BY_TWO))
    state = pumice.RunState({"sum": "a"})
    session.run(None, {"a": A, "b": B}, state=state)
    for _ in range(9):
        (difference,) = session.run(None, {"b": B}, state=state)
    np.testing.assert_array_equal(difference, A + 8 * B)
    np.testing.assert_array_equal(session.run(["sum"], {"b": B}, state=state), [A + 11 * B])
    assert session.stats()["recordings"] <= 3


def test_sessions_take_turns_with_one_state(session):
    state = started(session, slices(0, 3))
    doubling = make_model("g (float[a, b, c, d] old) => (float[a, b, c, d] all) { all = Add(old, old) }")
    for device in (None, "reference"):
        pumice.InferenceSession(doubling, device=device).run(None, {}, state=state)
    session.run(None, {"new": slices(7)}, state=state)
    np.testing.assert_array_equal(state.read("old"), np.concatenate([slices(0, 3) * 4, slices(7)], axis=2))


def test_state_across_segments_and_of_other_kinds(open_session):
    model = make_model(
        """g (float[2, past] old, float[2, 1] new, string[n] words, float[1] same)
                => (float[2, total] all, int64[2, k] found, float[2, total] negated, string[m] more,
                    float[1] same) {
            all = Concat<axis = 1>(old, new)
            found = NonZero(all)
            more = Concat<axis = 0>(words, words)
            negated = Neg(all)
        }"""
    )
    session = open_session(onnx.load_from_string(model))
    state = pumice.RunState({"all": "old", "more": "words", "same": "same"})
    first = {"old": np.zeros((2, 1), "f"), "words": np.array(["a"], object), "same": [3]}
    session.run(None, first | {"new": [[1], [0]]}, state=state)
    found, negated = session.run(None, {"new": [[0], [2]]}, state=state)
    assert (found.tolist(), negated.tolist()) == ([[0, 1], [1, 2]], [[0, -1, 0], [0, 0, -2]])
    assert (state.read("words").tolist(), state.read("same").tolist()) == (["a"] * 4, [3])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis = 1>(new, old)",
        "y = Concat<axis = -1>(old, old)",
        "last = ReduceMax<axes = [1]>(old)  y = Concat<axis = 1>(old, last, new)",
        "long = Concat<axis = 1>(old, new)  y = Neg(long)",
        "square = MatMul(new, row)  det = Det(square)  more = Add(new, det)  y = Concat<axis = 1>(old, more)",
    ],
)
def test_a_state_gives_what_plain_runs_do(nodes):
    feeds = {"old": noise(2, 3), "new": noise(2, 1)}
    session = pumice.InferenceSession(build(13, nodes, feeds, {"row": noise(1, 2)}).SerializeToString())
    state = pumice.RunState({"y": "old"})
    session.run(None, feeds, state=state)
    for _ in range(3):
        (expected,) = session.run(None, feeds | {"old": state.read("old")})
        session.run(None, {"new": feeds["new"]}, state=state)
        np.testing.assert_allclose(state.read("old"), expected, 1e-6)


def test_what_a_state_refuses(session):
    with pytest.raises(pumice.ArgumentError, match="'old' is missing"):
        session.run(None, {"new": slices(0)}, state=pumice.RunState({"all": "old"}))
    with pytest.raises(pumice.ArgumentError, match="maps the names of outputs"):
        pumice.RunState(["all"])
    state = started(session, slices(0))
    with pytest.raises(pumice.ArgumentError, match="Concat"):
        session.run(None, {"new": slices(0, batch=2)}, state=state)
    state.forget("old")
    with pytest.raises(pumice.ArgumentError, match="holds nothing for the input 'old'"):
        state.read("old")


def bound_step(session, old, new):
    binding = session.io_binding()
    binding.bind_ortvalue_input("old", old)
    binding.bind_cpu_input("new", new)
    binding.bind_output("all", "vulkan")
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


def test_a_binding_appends_too():
    session = pumice.InferenceSession(growing())
    value = pumice.OrtValue.ortvalue_from_numpy(slices(0, 2), "vulkan")
    for step in range(2, 200):
        value = bound_step(session, value, slices(step))
    np.testing.assert_array_equal(
        value.numpy(), np.concatenate([slices(0, 2), *map(slices, range(2, 200))], 2)
    )
    assert session.stats()["recordings"] == 1


def test_values_that_share_a_room_never_change_each_other(session):
    first = bound_step(session, pumice.OrtValue.ortvalue_from_numpy(slices(0, 2), "vulkan"), slices(2))
    before = first.numpy()
    left, right = (bound_step(session, first, slices(step)) for step in (5, 9))
    longer = bound_step(session, left, slices(1))
    first.update_inplace(np.zeros_like(before))

    binding = session.io_binding()
    binding.bind_cpu_input("old", -before)
    binding.bind_cpu_input("new", slices(0))
    binding.bind_ortvalue_output("all", left)
    session.run_with_iobinding(binding)

    assert not first.numpy().any()
    np.testing.assert_array_equal(left.numpy(), np.concatenate([-before, slices(0)], 2))
    np.testing.assert_array_equal(right.numpy(), np.concatenate([before, slices(9)], 2))
    np.testing.assert_array_equal(longer.numpy(), np.concatenate([before, slices(5), slices(1)], 2))


@pytest.mark.parametrize("length", [3, "n"])
def test_an_output_that_is_never_fed_back_only_replays(length):
    model = f"g (float[2, {length}] x) => (float[2, m] y) {{ n = Neg(x)  y = Concat<axis = 1>(x, n) }}"
    session = pumice.InferenceSession(make_model(model))
    binding = session.io_binding()
    binding.bind_cpu_input("x", A)
    binding.bind_output("y", "vulkan")
    for _ in range(10):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [np.hstack([A, -A])])
    assert session.stats()["recordings"] <= 2


def test_outputs_that_are_one_tensor():
    nodes = "all = Concat<axis = 0>(old, new)  same = Identity(all)"
    session = pumice.InferenceSession(
        make_model(f"g (float[past] old, float[1] new) => (float[n] all, float[n] same) {{ {nodes} }}")
    )
    state = pumice.RunState({"same": "old"})
    for step in range(20):
        (everything,) = session.run(None, {"new": [step]} | ({} if step else {"old": [-1]}), state=state)
    assert everything.tolist() == list(range(-1, 20))
    assert session.stats()["recordings"] == 1
    state.carry({"same": "old", "all": "old"})
    with pytest.raises(pumice.ArgumentError, match="two outputs to the input 'old'"):
        session.run(None, {"new": [0]}, state=state)
