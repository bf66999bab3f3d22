"""Values that the plugin keeps on the GPU: IOBinding, caches, and what crosses to other providers."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import pumice.ep
from common import (
    TWO_BY_TWO,
    A,
    make_model,
    run_onnxruntime,
)
from plugin_sessions import plugged

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("registered_plugin")]


def on_gpu(array):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, "gpu", 0, pumice.ep.VENDOR_ID)


def gpu_memory():
    return onnxruntime.OrtDevice.make("gpu", 0, pumice.ep.VENDOR_ID)._get_c_device()


def run_bound(session, inputs, **outputs):
    """An output is bound to an OrtValue, or to "gpu" or "cpu"."""
    binding = session.io_binding()
    for name, value in inputs.items():
        (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(
            name, value
        )
    for name, place in outputs.items():
        if not isinstance(place, str):
            binding.bind_ortvalue_output(name, place)
        elif place == "gpu":
            binding._iobinding.bind_output(name, gpu_memory())
        else:
            binding.bind_output(name)
    session.run_with_iobinding(binding)
    return binding.get_outputs()


def bytes_moved(capfd):
    return [
        int(count) for count in re.findall(r"a run moved (\d+)", capfd.readouterr().err.replace("\0", ""))
    ]


def decoder(last="Neg"):
    return make_model(
        f"""g (float[1, 2, n, 64] past, float[1, 2, t, 64] new)
            => (float[1, 2, m, 64] present, float[64, 64] y)
            <int64[3] axes = {{0, 1, 2}}, float[64] ones = {{{", ".join("1" * 64)}}}> {{
            present = Concat<axis = 2>(past, new)
            mean = ReduceMean<keepdims = 0>(present, axes)
            bounded = Tanh(mean)
            outer = Einsum<equation = "i,j->ij">(bounded, ones)
            eye = EyeLike(outer)
            square = Sum(outer, eye, eye)
            y = {last}(square)
        }}""",
        '"": 18, "com.microsoft": 1',
    )


def decode(sessions, model, seed=0, steps=6):
    """The sessions take turns, from an empty cache. Returns each step's cache, and what it should hold."""
    random, expected = np.random.default_rng(seed), np.zeros((1, 2, 0, 64), np.float32)
    cache, caches = on_gpu(expected), []
    for step in range(steps):
        new = random.standard_normal((1, 2, 1 if step else 500, 64), np.float32)
        cache, y = run_bound(
            sessions[step % len(sessions)], {"past": cache, "new": new}, present="gpu", y="cpu"
        )
        expected, wanted = run_onnxruntime(model, {"past": expected, "new": new})
        np.testing.assert_allclose(y.numpy(), wanted, rtol=1e-4, atol=1e-5)
        caches.append((cache, expected))
    return caches


@pytest.mark.parametrize("last", ["Neg", "com.microsoft.Inverse"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_binding_keeps_a_cache_on_the_device(capfd, last, count):
    model = decoder(last)
    sessions = [plugged(model, fallback=last != "Neg", verbose=True) for _ in range(count)]
    caches = decode(sessions, model)
    moved = bytes_moved(capfd)
    assert len(moved) == 6
    assert max(moved[-2:]) < 20_000 < 250_000 < moved[0]
    del sessions  # The values outlive them, and no later step has changed an earlier one.
    for cache, expected in caches:
        np.testing.assert_array_equal(cache.numpy(), expected, strict=True)


def test_one_value_may_be_both_past_and_present(capfd):
    model = make_model(
        """g (float[2, 900, 8] past, float[2, 1, 8] new, int64[2] at) => (float[2, 900, 8] present) {
            present = TensorScatter(past, new, at)
        }""",
        '"": 24',
    )
    expected = np.ones((2, 900, 8), np.float32)
    session, cache = plugged(model, verbose=True), on_gpu(expected)
    for step in range(6):
        new, at = np.full((2, 1, 8), step, np.float32), np.array([step, 20 + step])
        run_bound(session, {"past": cache, "new": new, "at": at}, present=cache)
        expected[[0, 1], at] = step
    assert max(bytes_moved(capfd)[-3:]) < 1000
    np.testing.assert_array_equal(cache.numpy(), expected)


def test_threads_keep_caches_of_their_own():
    session = plugged(decoder())
    with ThreadPoolExecutor(3) as threads:
        for caches in threads.map(lambda seed: decode([session], decoder(), seed), range(6)):
            np.testing.assert_array_equal(caches[-1][0].numpy(), caches[-1][1])


DOUBLE = make_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
RAMP = np.arange(10_000, dtype=np.float32)


def test_a_bound_value_is_uploaded_once_and_again_when_it_changes(capfd):
    session, x = plugged(DOUBLE, verbose=True), on_gpu(RAMP)
    for _ in range(3):
        np.testing.assert_array_equal(run_bound(session, {"x": x}, y="cpu")[0].numpy(), 2 * RAMP)
    assert bytes_moved(capfd) == [2 * RAMP.nbytes, RAMP.nbytes, RAMP.nbytes]
    x.update_inplace(-RAMP)
    np.testing.assert_array_equal(run_bound(session, {"x": x}, y="cpu")[0].numpy(), -2 * RAMP)


def test_a_bound_value_may_be_both_input_and_output_and_be_seen_in_parts():
    session, x = plugged(DOUBLE), on_gpu(RAMP)
    for _ in range(4):
        run_bound(session, {"x": x}, y=x)
    binding = session.io_binding()
    binding._iobinding.bind_input("x", gpu_memory(), np.float32, [3], x.data_ptr() + 4)
    binding._iobinding.bind_output("y", gpu_memory(), np.float32, [3], x.data_ptr() + 40)
    session.run_with_iobinding(binding)
    expected = 16 * RAMP
    expected[10:13] = 2 * expected[1:4]
    np.testing.assert_array_equal(x.numpy(), expected)


def test_a_bound_value_is_a_copy_even_after_a_failed_run():
    session, x = plugged(TWO_BY_TWO), A.copy()
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        session.run(None, {"a": A, "b": np.zeros((5, 3), np.float32)})
    value = on_gpu(x)
    x[:] = 0
    np.testing.assert_array_equal(value.numpy(), A)


def test_a_feed_that_is_also_a_bound_output_is_copied():
    session = plugged(make_model("g (float[n] x) => (float[n] x, float[n] y) { y = Neg(x) }"))
    x = RAMP.copy()
    same, _ = run_bound(session, {"x": x}, x="gpu", y="gpu")
    x[:] = 0
    np.testing.assert_array_equal(same.numpy(), RAMP)


def test_a_plain_run_moves_only_its_inputs_and_outputs(capfd):
    session = plugged(DOUBLE, verbose=True)
    for factor in range(3):
        np.testing.assert_array_equal(session.run(None, {"x": factor * RAMP})[0], 2 * factor * RAMP)
    assert bytes_moved(capfd) == [2 * RAMP.nbytes] * 3


def test_large_tensors_and_strings_cross_to_the_nodes_that_we_lack():
    """From the second run on, ONNX Runtime places all the tensors in between in one block, and reuses it."""
    model = make_model(
        """g (float[80, 80] x, string[2] words) => (float[80, 80] y, string[4] z) <int64[2] order = {1, 0}> {
            a = Tanh(x) b = com.microsoft.Inverse(a) c = Add(a, b) d = com.microsoft.Inverse(c)
            e = Mul(d, c) f = Add(e, a) g = com.microsoft.Inverse(f) y = Sub(g, a)
            swapped = Gather(words, order) z = Concat<axis = 0>(words, swapped)
        }""",
        '"": 18, "com.microsoft": 1',
    )
    session = plugged(model, fallback=True)
    for step in range(4):
        feeds = {"x": np.diag(RAMP[1:81] / (step + 9)), "words": np.array(["a" * 40 * step, "é"], object)}
        (y, z), expected = session.run(None, feeds), run_onnxruntime(model, feeds)
        np.testing.assert_allclose(y, expected[0], rtol=1e-4, atol=1e-5)
        assert z.tolist() == expected[1].tolist()


def test_a_bound_run_recovers_from_a_float16_overflow():
    model = make_model(
        """g (float[128, 64] x, float[64, 64] w, float[64, 64] v) => (float[128, 64] y) {
            wide = MatMul(x, w) y = MatMul(wide, v)
        }"""
    )
    session, eye = plugged(model, precision="fp16"), np.eye(64, dtype=np.float32)
    x = on_gpu(np.ones((128, 64), np.float32))
    for _ in range(5):  # In the fourth run the product in between reaches 65,536.
        (x,) = run_bound(session, {"x": x, "w": eye * 1024, "v": eye / 256}, y="gpu")
    np.testing.assert_array_equal(x.numpy(), np.full((128, 64), 4**5))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_bound_values_leak_nothing():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def churn(runs):
        for _ in range(runs):
            value = on_gpu(np.ones(2**20, np.float32))
            for _ in range(3):
                (value,) = run_bound(session, {"x": value}, y="gpu")
        assert value.numpy()[-1] == 8
        return resident_bytes()

    session = plugged(DOUBLE)
    warm = churn(5)
    assert churn(30) - warm < 40 * 2**20  # Each of the 120 values has 4 MiB.
