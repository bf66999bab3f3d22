"""The plugin, in the real onnxruntime: the pinned one, which is the newest, and the oldest supported."""

import json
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
from plugin_sessions import PROVIDER, our_devices, plugged
from published_models import LARGER_MODELS, SMALL_MODELS, assert_same_detections

pytestmark = [pytest.mark.thorough, pytest.mark.early, pytest.mark.usefixtures("registered_plugin")]

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:3]))
REGISTER = (
    "import onnxruntime, pumice.ep; "
    "onnxruntime.register_execution_provider_library('p', pumice.ep.get_library_path())"
)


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
        Path(__file__).with_name("test_ep_bound_values.py"),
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
