"""The plugin, in the real onnxruntime: the pinned one, which is the newest, and the oldest supported."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import pumice.ep
from common import (
    NEARLY_ONE,
    TWO_BY_TWO,
    A,
    B,
    cli,
    cli_json,
    make_model,
    not_on_windows,
    output_of,
    run_onnxruntime,
    run_program,
    shared_path,
    without_driver,
)
from onnx_suite import DATA, all_cases, one_case_of_each_operator, read_data_set
from published_models import LARGER_MODELS, SMALL_MODELS, assert_same_detections

pytestmark = [pytest.mark.thorough, pytest.mark.early]

PROVIDER = "PumiceExecutionProvider"
VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:3]))
REGISTER = (
    "import onnxruntime, pumice.ep; "
    "onnxruntime.register_execution_provider_library('p', pumice.ep.get_library_path())"
)


@pytest.fixture(scope="module", autouse=True)
def registered():
    onnxruntime.register_execution_provider_library("pumice", pumice.ep.get_library_path())
    yield
    onnxruntime.unregister_execution_provider_library("pumice")


def our_devices():
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name in pumice.ep.get_ep_names()]


def plugged(model, fallback=False, profile_in=None, verbose=False, **provider_options):
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(our_devices(), provider_options)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if fallback else "1")
    options.log_severity_level = 0 if verbose else 4
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_in / "profile")
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    assert session.get_providers()[0] == PROVIDER
    return session


def nodes_that_ran(model, feeds, tmp_path):
    """Checks the outputs. Leaves out copies. Ours go by the provider's name, the others by operator."""
    session = plugged(model, fallback=True, profile_in=tmp_path)
    for actual, expected in zip(session.run(None, feeds), run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    events = [
        each["args"]
        for each in json.loads((tmp_path / session.end_profiling()).read_text())
        if each["cat"] == "Node" and not each["args"].get("op_name", "").startswith("Memcpy")
    ]
    return sorted(
        PROVIDER if each["provider"] == PROVIDER else each["op_name"] for each in events if "provider" in each
    )


def test_the_default_device_comes_first():
    (default,) = (device for device in cli_json("devices") if device["default"])
    first = our_devices()[0]
    assert (first.ep_metadata["name"], first.ep_metadata["uuid"]) == (default["name"], default["uuid"])
    assert first.device.type == onnxruntime.OrtHardwareDeviceType.GPU


TENSOR_ONLY = [name for name in SMALL_MODELS if name != "sklearn_forest"]


@pytest.mark.parametrize(
    "name",
    [*TENSOR_ONLY, *(pytest.param(name, marks=pytest.mark.slow) for name in [*LARGER_MODELS, "deimv2_atto"])],
)
def test_published_models_need_no_fallback(name):
    folder = shared_path(f"models/{name}")
    session = plugged(folder / "model.onnx")
    for data_set in sorted(folder.glob("test_data_set_*")):
        feeds, expected = read_data_set(data_set, onnx.load(folder / "model.onnx").graph)
        outputs = session.run(None, feeds)
        if name == "deimv2_atto":
            assert_same_detections(outputs, expected)
            continue
        for actual, wanted in zip(outputs, expected, strict=True):
            relative, absolute = (1e-2, 1e-4) if "fp16" in name else (1e-4, 1e-6)  # As in `pumice verify`.
            allowed = relative * np.ptp(np.append(wanted.astype(np.float64), 0)) + absolute
            np.testing.assert_allclose(
                actual, wanted, 0, allowed if wanted.dtype.kind == "f" else 0, strict=True
            )


def test_an_operator_that_we_lack_is_left_to_onnxruntime(tmp_path):
    model = make_model(
        """g (float[3, 3] x) => (float[3, 3] y, float[3, 3] z) {
            a = Sin(x) inverse = com.microsoft.Inverse(a) b = Add(a, inverse) z = Cos(x)
            again = com.microsoft.Inverse(b) c = Mul(again, a) y = Sub(c, z)
        }""",
        '"": 18, "com.microsoft": 1',
    )
    feeds = {"x": np.float32([[1, 0.1, 0], [0.2, 1, 0], [0, 0.3, 1]])}
    assert nodes_that_ran(model, feeds, tmp_path) == ["Inverse"] * 2 + [PROVIDER] * 3
    with pytest.raises(Exception, match="fallback"):
        plugged(model)


def branching(then_node):
    return make_model(
        f"""g (float[2, 2] x, bool c) => (float[2, 2] y) <float[2] w = {{2, 3}}> {{
            outer = Exp(x)
            y = If(c) <then_branch = t () => (float[2, 2] u) {{ v = Mul(outer, w) u = {then_node}(v) }},
                       else_branch = e () => (float[2, 2] u) {{ u = Sub(outer, x) }}>
        }}""",
        '"": 18, "com.microsoft": 1',
    )


def test_control_flow_is_taken_whole_or_else_from_within(tmp_path):
    feeds = {"x": np.float32([[1, 0], [0, 2]]), "c": np.array(True)}
    whole, partly = (
        nodes_that_ran(branching(node), feeds, tmp_path) for node in ("Neg", "com.microsoft.Inverse")
    )
    if VERSION >= (1, 27):
        assert (whole, partly) == ([PROVIDER], ["If", "Inverse", PROVIDER, PROVIDER])
    elif VERSION >= (1, 24, 4):
        assert (whole, partly) == ([PROVIDER] * 3, ["Inverse", *[PROVIDER] * 3])
    else:
        assert (whole, partly) == (["If", "Mul", "Neg", PROVIDER], ["If", "Inverse", "Mul", PROVIDER])


def test_control_flow_may_hold_a_branch_that_does_not_fit_its_input():
    model = make_model(
        """g (float[2, 2] x, bool c) => (float[a, b] y) <int64[2] at = {5, 5}> {
            y = If(c) <then_branch = t () => (float[a, b] u) { u = com.microsoft.Inverse(x) },
                       else_branch = e () => (float[a, b] u) { v = Gather(x, at)
                                                               u = com.microsoft.Inverse(v) }>
        }""",
        '"": 18, "com.microsoft": 1',
    )
    session, x = plugged(model, fallback=True), np.float32([[1, 0], [0, 2]])
    assert session.run(None, {"x": x, "c": np.array(True)})[0].tolist() == [[1, 0], [0, 0.5]]
    with pytest.raises(Exception, match="Gather"):
        session.run(None, {"x": x, "c": np.array(False)})


def test_control_flow_may_pass_an_optional():
    """ONNX Runtime cannot copy one to or from a provider's memory."""
    case = all_cases(DATA)["node/test_loop16_seq_none"]
    feeds, expected = case.data_sets[0]
    assert is_like(plugged(case.model.SerializeToString(), fallback=True).run(None, feeds), expected)


def test_maps_stay_with_onnxruntime():
    folder = shared_path("models/sklearn_forest")
    feeds, _ = read_data_set(folder / "test_data_set_0", onnx.load(folder / "model.onnx").graph)
    (labels, maps), expected = (
        plugged(folder / "model.onnx", fallback=True).run(None, feeds),
        run_onnxruntime(folder / "model.onnx", feeds),
    )
    np.testing.assert_array_equal(labels, expected[0])
    assert maps == [pytest.approx(each, abs=1e-5) for each in expected[1]]


def test_strings_and_defaults_cross():
    model = make_model(
        """g (string[n] words, int64[2] order) => (string[2] y) <int64[2] order = {1, 0}> {
            y = Gather(words, order)
        }"""
    )
    session, words = plugged(model), np.array(["", "bé", "c"], object)
    assert session.run(None, {"words": words})[0].tolist() == ["bé", ""]
    assert session.run(None, {"words": words, "order": np.array([2, 2])})[0].tolist() == ["c", "c"]
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*Gather"):
        session.run(None, {"words": words, "order": np.array([0, 3])})


def test_precision_is_an_option():
    def is_narrow(**options):
        return plugged(NEARLY_ONE, **options).run(None, {"x": np.ones((16, 16), np.float32)})[0][0, 0] == 16

    assert [
        is_narrow(),
        is_narrow(precision="fp16"),
        is_narrow(precision="fp16", keep_fp32="other,product"),
    ] == [False, True, False]
    with pytest.raises(Exception, match="use 'fp16'"):
        is_narrow(precision="half")


def test_threads_share_a_session():
    session = plugged(TWO_BY_TWO)
    with ThreadPoolExecutor(4) as threads:
        sums = list(
            threads.map(lambda n: session.run(["sum"], {"a": A[: n % 3] * n, "b": B[: n % 3]})[0], range(30))
        )
    for n, actual in enumerate(sums):
        np.testing.assert_array_equal(actual, A[: n % 3] * n + B[: n % 3])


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


def test_the_defaults_that_onnxruntime_fills_in_are_supported():
    rows = [line.strip("| ").split(" | ") for line in cli("operators").stdout.splitlines()[2:]]
    ours = {(domain, name.split()[0]) for domain, _, names in rows for name in names.split(", ")}
    nodes = []
    for schema in get_all_operator_schema():
        if schema.domain == "com.microsoft" and (schema.domain, schema.name) in ours:
            defaults = [
                onnx.AttributeProto.FromString(one._default_value) for one in schema.attributes.values()
            ]
            nodes.append(onnx.helper.make_node(schema.name, [], [schema.name], domain=schema.domain))
            nodes[-1].attribute.extend(one for one in defaults if one.type)
    graph = onnx.helper.make_graph(nodes, "defaults", [], [onnx.ValueInfoProto(name="Gelu")])
    with pytest.raises(pumice.UnsupportedError) as refusal:  # They have no inputs.
        pumice.InferenceSession(onnx.helper.make_model(graph).SerializeToString(), device="reference")
    assert "GroupQueryAttention" in str(refusal.value)
    assert re.findall(r".*its attribute .* supported", str(refusal.value)) == []


def is_like(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_like, actual, expected))
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return actual.shape == expected.shape and np.allclose(actual, expected, 1e-3, 1e-6, equal_nan=True)


@pytest.mark.parametrize(
    "choose", [one_case_of_each_operator, pytest.param(lambda: all_cases(DATA), marks=pytest.mark.slow)]
)
def test_onnx_cases_that_pass_without_the_plugin_pass_with_it(choose):
    """ONNX Runtime hands nodes over in a form of its own, with defaults filled in."""
    onnxruntime.set_default_logger_severity(4)
    passed, failed = 0, {}
    for name in sorted(choose()):
        case = all_cases(DATA)[name]
        model, (feeds, expected) = case.model.SerializeToString(), case.data_sets[0]
        try:
            if not is_like(run_onnxruntime(model, feeds), expected):
                continue
        except Exception:
            continue
        try:
            assert is_like(plugged(model, fallback=True).run(None, feeds), expected)
            passed += 1
        except Exception as error:
            failed[name] = str(error)[:300]
    assert failed == {}
    assert passed > 150


def test_without_a_driver_it_offers_no_device_and_says_why():
    listing = "; print([device.ep_name for device in onnxruntime.get_ep_devices()])"
    result = run_program(sys.executable, "-c", REGISTER + listing, **without_driver())
    log = result.stderr.replace("\0", "")  # ONNX Runtime logs in UTF-16 on Windows.
    assert (result.returncode, PROVIDER in result.stdout, "Vulkan" in log) == (0, False, True)


installs_packages = not_on_windows("./dev installs the older versions, and only on Linux")


def with_onnxruntime(version):
    from tools import workspace

    return {"PYTHONPATH": f"{workspace.folder_with(f'onnxruntime=={version}')}:{workspace.BUILD / 'python'}"}


@installs_packages
@pytest.mark.parametrize(
    ("version", "chosen"),
    [
        ("1.24.1", "control_flow or lack or mnist"),
        ("1.24.4", "not onnx_cases and not super_resolution"),
        pytest.param("1.24.4", "onnx_cases or super_resolution", marks=pytest.mark.slow),
    ],
)
def test_older_versions(version, chosen, request):
    variables = with_onnxruntime(version)
    assert (
        output_of(sys.executable, "-c", "import onnxruntime as it; print(it.__version__)", **variables)
        == f"{version}\n"
    )
    slow = ["--slow"] if request.config.getoption("--slow") else []
    output_of(
        sys.executable,
        "-m",
        "pytest",
        __file__,
        "--tb=short",
        "-k",
        f"not older and ({chosen})",
        *slow,
        **variables,
    )


@installs_packages
def test_one_older_than_those_is_told_so():
    result = run_program(sys.executable, "-c", REGISTER, **with_onnxruntime("1.23.2"))
    assert "needs ONNX Runtime 1.24 or later, and this is 1.23.2" in result.stderr
