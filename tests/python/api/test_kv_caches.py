"""KV caches whose new slices lie among the old: rows of unequal lengths, and a preallocated past."""

import copy
import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import decoders
import pumice
from common import assert_close, make_model, output_of
from operator_testing import TOLERANCES, assert_same, build, noise

CARRIED = {"keys": "past_k", "values": "past_v"}
HEAD = 8


def attention_model(cache_length="past", head=HEAD):
    """`index` feeds only a Gather, with which a test can make a run fail."""
    cache = f"float[batch, 2, {cache_length}, {head}]"
    model = make_model(f"""attention (float[batch, length, {8 * head}] x, {cache} past_k, {cache} past_v,
                                      int32[batch] last, int32 total, int64[1] index)
            => (float[a, b, c] y, float[d, e, f, g] keys, float[d, e, f, g] values)
            <float[1] table = {{1}}> {{
        scale = Gather(table, index)
        scaled = Mul(x, scale)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            scaled, "", "", past_k, past_v, last, total)
    }}""")
    model = onnx.load_from_string(model)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@functools.cache
def on_onnxruntime(model):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


class Texts:
    """A batch that is decoded both with a state and by plain runs of ONNX Runtime, which must agree."""

    def __init__(self, open_session, lengths, capacity=0, model=None, head=HEAD):
        model = model or attention_model(head=head)
        self.session, self.peer = open_session(model), on_onnxruntime(model.SerializeToString())
        self.random, self.head = np.random.default_rng(0), head
        self.state = pumice.RunState(CARRIED)
        # A buffer that the caller has not initialised may hold anything.
        self.past = dict.fromkeys(CARRIED.values(), np.full((len(lengths), 2, capacity, head), np.nan, "f"))
        self.lengths, self.total = np.array(lengths), max(lengths)
        self.run(self.total, self.past)

    def feeds(self, count, index=0):
        x = self.random.standard_normal((len(self.lengths), count, 8 * self.head), np.float32)
        last, total = (self.lengths - 1).astype(np.int32), np.array(self.total, np.int32)
        return {"x": x, "last": last, "total": total, "index": np.array([index])}

    def run(self, count, first_feeds=None):
        feeds = self.feeds(count)
        (actual,) = self.session.run(None, feeds | (first_feeds or {}), state=self.state)
        expected, *presents = self.peer.run(None, feeds | self.past)
        self.past = dict(zip(self.past, presents, strict=True))
        is_real = np.arange(count) < self.lengths[:, None]
        assert_same([actual[is_real]], [expected[is_real]], **TOLERANCES)

    def step(self, count=1, gains=None):
        self.lengths = self.lengths + (count if gains is None else gains)
        self.total += count
        self.run(count)

    def fork(self):
        other = copy.copy(self)
        other.state = copy.copy(self.state)
        return other

    def check_cache(self):
        assert_same([self.state.read(name) for name in self.past], list(self.past.values()), **TOLERANCES)

    def costs_of_steps(self, count, **step):
        """The bytes copied, the submissions and the recordings."""
        before, segments = self.session.stats(), 0
        for _ in range(count):
            self.step(**step)
            segments += self.session.stats()["segments"]
        after = self.session.stats()
        copied, recordings = (after[name] - before[name] for name in ("copied_cache_bytes", "recordings"))
        return copied, segments, recordings


def on_gpu(model):
    return pumice.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    ("lengths", "capacity", "head"), [([9, 2, 5], 0, 8), ([9], 40, 8), ([3, 9], 40, 16), ([4, 1], 0, 8)]
)
def test_steps_agree_with_onnxruntime(open_session, lengths, capacity, head):
    texts = Texts(open_session, lengths, capacity, head=head)
    for _ in range(4):
        texts.check_cache()
        texts.step()
    texts.step(gains=np.arange(len(lengths)) % 2)  # A row that has ended writes its last position again.
    texts.step(gains=-np.minimum(texts.lengths - 1, 2))  # Rejected tokens are dropped.
    texts.step()
    texts.check_cache()


def test_unequal_rows_neither_copy_their_cache_nor_run_twice():
    texts = Texts(on_gpu, [230, 3, 100])
    copied, segments, _ = texts.costs_of_steps(4)
    assert (copied, segments) == (0, 4)
    assert texts.costs_of_steps(22) == (0, 22, 0)
    full = sum(past.nbytes for past in texts.past.values())
    copied, segments, _ = texts.costs_of_steps(4)
    assert (copied, segments) == (full, 4), "the capacity grows once"
    assert texts.costs_of_steps(20, gains=[1, 0, 1]) == (0, 20, 0)
    assert texts.session.stats()["lowerings"] == 2
    texts.check_cache()


@pytest.mark.parametrize("declared", ["past", 3000])
def test_a_past_of_the_greatest_length_is_updated_in_place(declared):
    texts = Texts(on_gpu, [5], 3000, attention_model(declared))
    texts.costs_of_steps(4)
    assert texts.costs_of_steps(20) == (0, 20, 0)
    assert texts.session.stats()["device_bytes"] < texts.past["past_k"].nbytes, "no kernel stores a cache"
    for count in (3, 3, 3, 9, 1):
        texts.step(count)
        texts.check_cache()


def test_a_copy_of_a_state_keeps_the_slices_that_later_steps_overwrite():
    texts = Texts(on_gpu, [7, 2])
    forks = []
    for _ in range(5):
        forks.append(texts.fork())
        texts.step()
    for fork in forks:
        fork.check_cache()
        fork.step()
        fork.step()
    for each in (texts, *forks):
        each.check_cache()


def test_threads_may_continue_copies_of_one_state():
    texts = Texts(on_gpu, [7, 2])
    texts.step()

    def continue_fork(seed):
        fork = texts.fork()
        fork.random = np.random.default_rng(seed)
        for _ in range(5):
            fork.step()
            texts.check_cache()
        fork.check_cache()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(continue_fork, range(6)))


def test_a_copy_of_a_state_costs_one_copy_of_its_cache():
    texts = Texts(on_gpu, [7, 2])
    texts.step()
    fork = texts.fork()
    size = sum(past.nbytes for past in texts.past.values())
    assert size <= texts.costs_of_steps(8)[0] < 2 * size
    assert fork.costs_of_steps(8)[0] == 0


def test_a_failed_run_leaves_every_row_as_it_was():
    texts = Texts(on_gpu, [7, 3])
    for _ in range(3):
        texts.step()
        rewound = texts.feeds(1, index=5) | {"total": np.array(texts.total + 1, np.int32)}
        with pytest.raises(pumice.ArgumentError, match="index"):
            texts.session.run(None, rewound, state=texts.state)
        for last in ([-9, 2], [2, 2**31 - 2]):
            beyond = rewound | {"index": np.array([0]), "last": np.array(last, np.int32)}
            with pytest.raises(pumice.ArgumentError, match="seqlens_k does not fit"):
                texts.session.run(None, beyond, state=texts.state)
        texts.check_cache()


def test_a_row_that_skips_positions_finds_zeros_there():
    texts = Texts(on_gpu, [9, 2])
    texts.step()
    texts.step(gains=[1, 4])
    texts.step()
    texts.check_cache()


def test_one_padded_row_runs_twice_only_once():
    texts = Texts(on_gpu, [6])
    texts.step(gains=-2)
    assert texts.session.stats()["segments"] == 2
    texts.step()
    assert texts.costs_of_steps(5)[:2] == (0, 5)
    texts.check_cache()


def test_caches_from_different_states_may_be_mixed():
    texts, session = Texts(on_gpu, [6, 2]), on_gpu(attention_model())
    past = {name: pumice.OrtValue.ortvalue_from_numpy(each, "vulkan") for name, each in texts.past.items()}

    def step(past, lengths, total):
        texts.lengths, texts.total = np.array(lengths), total
        feeds, binding = texts.feeds(1), session.io_binding()
        expected = texts.peer.run(None, feeds | {name: each.numpy() for name, each in past.items()})
        for name, value in (feeds | past).items():
            binding.bind_cpu_input(name, value)
        for name in ("y", *CARRIED):
            binding.bind_output(name, "vulkan")
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), expected, **TOLERANCES)
        return binding.get_outputs()[1:]

    (keys, _), (_, values) = step(past, [7, 3], 7), step(past, [5, 5], 7)
    step({"past_k": keys, "past_v": values}, [8, 4], 8)
    step({"past_k": keys, "past_v": keys}, [8, 4], 8)


def test_one_value_bound_as_past_and_present_is_updated_in_place():
    texts, session = Texts(on_gpu, [6, 2], 3000), on_gpu(attention_model())
    binding, caches = session.io_binding(), {}
    for present, name in CARRIED.items():
        caches[name] = pumice.OrtValue.ortvalue_from_numpy(texts.past[name], "vulkan")
        binding.bind_ortvalue_input(name, caches[name])
        binding.bind_ortvalue_output(present, caches[name])
    binding.bind_output("y")
    stats = []
    for _ in range(12):
        texts.lengths, texts.total = texts.lengths + 1, texts.total + 1
        for name, array in (feeds := texts.feeds(1)).items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        expected, texts.past["past_k"], texts.past["past_v"] = texts.peer.run(None, feeds | texts.past)
        assert_same([binding.get_outputs()[2].numpy()], [expected], **TOLERANCES)
        stats.append(session.stats())
    assert all(stats[3][name] == stats[-1][name] for name in ("copied_cache_bytes", "recordings"))
    assert max(stats[-1]["transferred_bytes"], stats[-1]["device_bytes"]) < texts.past["past_k"].nbytes
    assert_same([each.numpy() for each in caches.values()], list(texts.past.values()), **TOLERANCES)
    caches["past_k"].update_inplace(texts.past["past_v"])
    np.testing.assert_array_equal(caches["past_k"].numpy(), texts.past["past_v"])


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "mode", "count"),
    [
        (np.float32, (2, 2, 900, 8), 2, "linear", 1),
        (np.float16, (3, 900, 5), 1, "linear", 2),
        (np.int8, (2, 3, 900), 2, "circular", 1),
    ],
)
def test_tensor_scatter_is_updated_in_place(dtype, shape, axis, mode, count):
    random = np.random.default_rng(0)
    cache = random.integers(100, size=shape).astype(dtype)
    nodes = f"""present = TensorScatter<axis = {axis}, mode = "{mode}">(past, update, starts)
        wide = Cast<to = 1>(present)  sum = ReduceSum(wide)"""

    def feeds():
        update = random.integers(100, size=(*shape[:axis], count, *shape[axis + 1 :])).astype(dtype)
        return {
            "update": update,
            "starts": random.integers(2000 if mode == "circular" else 899, size=shape[0]),
        }

    model = build(24, nodes, feeds() | {"past": cache}, {})
    model.graph.output.add(name="present")
    session, state, stats, forks = on_gpu(model), pumice.RunState({"present": "past"}), [], []
    for step in range(12):
        given = feeds()
        (total,) = session.run(None, given | ({} if step else {"past": cache}), state=state)
        cache = cache.copy()
        for row, start in enumerate(given["starts"] % 900):
            cache[row].swapaxes(0, axis - 1)[start : start + count] = given["update"][row].swapaxes(
                0, axis - 1
            )
        assert total.item() == cache.sum(dtype=np.float64)
        stats.append(session.stats())
        if step < 2:
            forks.append((copy.copy(state), cache))
    assert all(stats[6][name] == stats[-1][name] for name in ("copied_cache_bytes", "recordings"))
    assert stats[-1]["copied_cache_bytes"] == 2 * cache.nbytes, "to spare capacity, and away from the forks"
    for each, expected in [*forks, (state, cache)]:
        np.testing.assert_array_equal(each.read("past"), expected, strict=True)


@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 1, 3), (2, 1, 0)])
def test_an_empty_update_changes_nothing(shape):
    cache = noise(shape[0], 5, shape[2])
    feeds = {"update": noise(*shape), "starts": np.full(shape[0], 2)}
    session = on_gpu(build(24, "present = TensorScatter(past, update, starts)", feeds | {"past": cache}, {}))
    state = pumice.RunState({"present": "past"})
    for step in range(3):
        session.run(None, feeds | ({} if step else {"past": cache}), state=state)
    np.testing.assert_array_equal(state.read("past"), cache, strict=True)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_loop_on_the_host_updates_its_cache_in_place(rows):
    """The condition depends on data, so the loop is no recurrence."""
    model = make_model(
        f"""g (float[{rows}, 900, 8] first, float[{rows}, 1, 8] new, int64[{rows}] offsets, int64 last)
                => (float[{rows}, 900, 8] final) <bool yes = {{1}}> {{
            final = Loop("", yes, first) <body = body (int64 i, bool go, float[{rows}, 900, 8] past)
                    => (bool again, float[{rows}, 900, 8] present) {{
                starts = Add(offsets, i)
                largest = ReduceMax<keepdims = 0>(past)
                update = Add(new, largest)
                present = TensorScatter(past, update, starts)
                again = Less(i, last)
            }}>
        }}""",
        '"": 24',
    )
    feeds = {"first": noise(rows, 900, 8), "new": noise(rows, 1, 8), "offsets": np.arange(rows) * 70}
    feeds["last"] = np.array(20)
    session = pumice.InferenceSession(model)
    assert_same(session.run(None, feeds), on_onnxruntime(model).run(None, feeds), **TOLERANCES)
    assert session.stats()["copied_cache_bytes"] == feeds["first"].nbytes


def test_a_size_that_no_operator_relates_to_the_cache_may_grow_with_it():
    model = make_model("""g (float[past] old, float[1] new, float[n] mask) => (float[m] all, float[1] count) {
        all = Concat<axis = 0>(old, new)
        count = ReduceSum(mask)
    }""")
    session, state = pumice.InferenceSession(model), pumice.RunState({"all": "old"})
    for step in range(30):
        feeds = {"new": [step], "mask": np.ones(step + 70, "f")} | ({} if step else {"old": [1, 2]})
        assert session.run(None, feeds, state=state) == [[step + 70]]
    assert session.stats()["recordings"] == 2


@pytest.mark.thorough
def test_attention_reads_only_the_positions_in_use(tmp_path):
    texts = Texts(on_gpu, [21, 5], 3000)
    onnx.save(attention_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **texts.feeds(1), **texts.past)
    words = ["-i", tmp_path / "feeds.npz", "--runs", 1, "--resident", "keys", "--resident", "values"]
    assert f", 21, {HEAD}] in" in output_of("pumice", "profile", tmp_path / "model.onnx", *words)


def test_other_readers_of_a_past_see_its_pending_slices_and_zeros():
    model = attention_model()
    model.graph.node.append(onnx.helper.make_node("Neg", ["past_k"], ["negated"]))
    model.graph.output.add(name="negated")
    texts = Texts(on_gpu, [7, 2])
    session = on_gpu(model)
    for _ in range(3):
        texts.lengths, texts.total = texts.lengths + 1, texts.total + 1
        before = texts.state.read("past_k")
        _, negated = session.run(None, texts.feeds(1), state=texts.state)
        np.testing.assert_array_equal(negated, -before)


def test_the_repeat_after_a_float16_overflow_starts_from_the_old_cache():
    """One step's projection outgrows float16 between its two matmuls."""
    model = attention_model()
    up = np.eye(8 * HEAD, dtype=np.float32) * 256
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (up, up / 2**16), ("up", "down")))
    detour = "g () => () { large = MatMul(scaled, up)  back = MatMul(large, down) }"
    for position, node in enumerate(onnx.parser.parse_graph(detour).node):
        model.graph.node.insert(2 + position, node)
    model.graph.node[-1].input[0] = "back"
    texts, state = Texts(on_gpu, [7, 2]), pumice.RunState(CARRIED)
    session = pumice.InferenceSession(model.SerializeToString(), precision="fp16")
    past = texts.past
    for step in range(5):
        texts.lengths, texts.total = texts.lengths + 1, texts.total + 1
        feeds = texts.feeds(1)
        feeds["x"] *= 600 if step == 2 else 10
        (actual,) = session.run(None, feeds | ({} if step else past), state=state)
        expected, *presents = on_onnxruntime(model.SerializeToString()).run(None, feeds | past)
        past = dict(zip(past, presents, strict=True))
        assert_close(actual, expected, 1e-2)
        assert session.stats()["float16_overflows"] == (step >= 2)
    assert_close(state.read("past_k"), past["past_k"], 1e-2)


@pytest.mark.parametrize("capacity", [0, 64])
def test_a_decoder_replays_while_its_mask_grows(capacity):
    shape = dataclasses.replace(decoders.SHAPES["llama_1b"].small(), positions=64)
    model = decoders.build(shape, decoders.random_weights(shape), np.float16)
    session, peer = on_gpu(model), on_onnxruntime(model.SerializeToString())
    names = list(decoders.HostLoop(session).past)
    past = dict.fromkeys(names, np.zeros((3, shape.key_heads, capacity, shape.head), np.float16))
    state = pumice.RunState({name.replace("past_key_values", "present"): name for name in names})
    random, stats = np.random.default_rng(0), []
    mask = (np.arange(9) < [[9], [2], [6]]).astype(np.int64)
    for step in range(12):
        feeds = {
            "input_ids": random.integers(shape.tokens, size=(3, 1 if step else 9)),
            "attention_mask": mask,
        }
        (actual,) = session.run(None, feeds | ({} if step else past), state=state)
        expected, *presents = peer.run(None, feeds | past)
        past = dict(zip(names, presents, strict=True))
        assert_close(actual[:, :2], expected[:, :2], 1e-2)
        mask = np.hstack([mask, np.ones((3, 1), np.int64)])
        stats.append(session.stats())
    assert all(
        stats[4][name] == stats[-1][name] for name in ("copied_cache_bytes", "recordings", "lowerings")
    )
    assert {each["segments"] for each in stats} == {1}


def test_a_generated_batch_of_unequal_prompts_only_replays():
    shape = decoders.SHAPES["llama_1b"].small()
    session = on_gpu(decoders.build(shape, decoders.random_weights(shape)))
    tokens = pumice.generate_batch(session, [range(1, 12), [5, 6], range(7)], max_tokens=40)
    stats = [session.stats() for token in tokens if token.row == 0]
    assert len(stats) == 40
    assert all(
        stats[6][name] == stats[-1][name] for name in ("copied_cache_bytes", "recordings", "lowerings")
    )
