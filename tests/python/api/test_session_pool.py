"""pumice.SessionPool. The loss of a device is tested in C++, which can make a driver fail."""

import itertools
import sys

import numpy as np
import pytest

import pumice
from common import NEARLY_ONE, TWO_BY_TWO, A, B, cli_json, output_of


@pytest.fixture(scope="module")
def pool():
    (default,) = (device for device in cli_json("devices") if device["default"])
    return pumice.SessionPool(TWO_BY_TWO, devices=[default["index"], f"GPU-{default['uuid'].upper()}"])


def test_results_come_in_order_from_both_devices(pool):
    def feeds(n):
        return {
            "a": np.full((1 + 5000 * (n % 4), 3), n, np.float32),
            "b": B[:1].repeat(1 + 5000 * (n % 4), 0),
        }

    results = list(pool.map(["sum"], map(feeds, range(60))))
    assert len(results) == 60
    for n, (actual,) in enumerate(results):
        np.testing.assert_array_equal(actual, feeds(n)["a"] + B[0])
    assert all(stats["runs"] > 0 for stats in pool.stats())
    assert len(pool.device_names()) == 2


def test_an_endless_source_may_use_one_array_again(pool):
    taken = []

    def refilled():
        a = np.empty((2, 3), np.float32)
        for n in itertools.count():
            taken.append(n)
            a[:] = n
            yield {"a": a, "b": B}

    firsts = [outputs[0][0, 0] for outputs in itertools.islice(pool.map(None, refilled()), 40)]
    assert firsts == [n + 10 for n in range(40)]
    assert len(taken) < 50


@pytest.mark.parametrize("bad", [{"a": A}, {"a": A, "b": object()}, None])
def test_an_error_comes_after_the_results_before_it(bad, pool):
    results = pool.map(["sum"], [{"a": A, "b": B}] * 3 + [bad, {"a": A, "b": B}])
    assert len(list(itertools.islice(results, 3))) == 3
    with pytest.raises(pumice.ArgumentError if bad else AttributeError):
        next(results)
    np.testing.assert_array_equal(pool.run(None, {"a": A.tolist(), "b": B})[1], A - B)


def test_by_default_it_takes_the_best_devices_and_a_session_s_options():
    pool = pumice.SessionPool(NEARLY_ONE, precision="fp16")
    assert pool.device_names()[0] == pumice.InferenceSession(NEARLY_ONE).device_name()
    assert (pool.run(None, {"x": np.ones((16, 16), np.float32)})[0] == 16).all()


@pytest.mark.parametrize(
    ("devices", "phrase"), [([], "at least one"), ("0", "a list"), ([0, "absent"], "absent")]
)
def test_wrong_devices_are_refused(devices, phrase):
    with pytest.raises(pumice.ArgumentError, match=phrase):
        pumice.SessionPool(TWO_BY_TWO, devices=devices)


def test_a_process_may_exit_with_requests_under_way():
    program = f"""
import itertools, numpy, pumice
rows = numpy.ones((100000, 3), numpy.float32)
results = pumice.SessionPool({TWO_BY_TWO!r}).map(None, itertools.repeat(dict(a=rows, b=rows)))
print(next(results)[0][0, 0])
"""
    assert output_of(sys.executable, "-c", program) == "2.0\n"
