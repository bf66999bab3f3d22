"""pumice profile and pumice tune."""

import json
import re

import numpy as np
import onnx
import pytest

from common import assert_refused, cli, cli_json, make_model

pytestmark = pytest.mark.thorough

ODD_NAME = 'first "product"\n\x1b[2J'


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    graph = "g (float[rows, 128] x) => (float[rows, 8] y) { p = MatMul(x, w) y = Softmax(p) }"
    model = onnx.load_from_string(make_model(graph))
    weights = np.random.default_rng(0).standard_normal((128, 8), np.float32) / 20
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.graph.node[0].name = ODD_NAME
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_each_kernel_has_its_time_nodes_and_rates(model):
    result = cli_json("profile", model, "--shape", "6,128", "--runs", 3)
    product, softmax = result["kernels"]
    assert product["kernel"].startswith("matmul [1, 6, 8, 128]")
    assert (product["nodes"], softmax["nodes"]) == ([ODD_NAME], ["y"])
    assert (product["flops"], product["bytes"]) == (2 * 6 * 8 * 128, 4 * (6 * 128 + 128 * 8 + 6 * 8))
    assert softmax["bytes"] == 2 * 4 * 6 * 8
    seconds = product["microseconds"] / 1e6
    assert product["flops_per_second"] == pytest.approx(product["flops"] / seconds)
    assert product["bytes_per_second"] == pytest.approx(product["bytes"] / seconds)
    assert result["microseconds"] == pytest.approx(product["microseconds"] + softmax["microseconds"])


def test_a_summary_by_kind_comes_first(model):
    graph = onnx.load(model)
    graph.graph.node.extend(onnx.parser.parse_graph("g () => () { z = Softmax<axis = 0>(y) }").node)
    graph.graph.output[0].name = "z"
    onnx.save(graph, model)
    result = cli_json("profile", model, "--shape", "6,128", "--runs", 1)
    assert sorted(each["kind"] for each in result["kinds"]) == ["loops", "matmul"]
    assert result["kinds"][0]["microseconds"] >= result["kinds"][1]["microseconds"]
    for total in result["kinds"]:
        kernels = [each for each in result["kernels"] if each["kernel"].startswith(total["kind"])]
        assert total["dispatches"] == len(kernels)
        for field in ("microseconds", "flops", "bytes"):
            assert total[field] == pytest.approx(sum(each[field] for each in kernels))
    summary, _ = cli("profile", model, "--shape", "6,128", "--runs", 1).stdout.split("kernel: nodes")
    assert re.search(r"^ +1 .* matmul$", summary, re.MULTILINE)


def test_the_table_and_the_trace_keep_names_as_text(model, tmp_path):
    table = cli("profile", model, "--runs", 1, "--trace", tmp_path / "trace.json").stdout
    assert "2 dispatches take" in table
    assert "\x1b" not in table
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert first["name"] == ODD_NAME
    assert second["ts"] == pytest.approx(first["ts"] + first["dur"])


def test_the_submissions_of_a_loop_are_all_there(tmp_path):
    body = (
        "turn (int64 i, bool on, float[4] a) => (bool still, float[4] b) { still = Identity(on) b = Sin(a) }"
    )
    graph = f'g (float[4] x) => (float[4] y) <int64 n = {{3}}> {{ y = Loop(n, "", x) <body = {body}> }}'
    (tmp_path / "loop.onnx").write_bytes(make_model(graph))
    waves = [
        each["wave"]
        for each in cli_json("profile", tmp_path / "loop.onnx")["kernels"]
        if "b" in each["nodes"]
    ]
    assert len(set(waves)) == 3


@pytest.mark.parametrize("command", ["profile", "tune"])
def test_the_evaluator_has_nothing_to_time(model, command):
    assert_refused(cli(command, model, "--device", "reference"), "no kernels to time")


def test_a_trace_that_cannot_be_written_is_an_error(model, tmp_path):
    result = cli("profile", model, "--runs", 1, "--trace", tmp_path / "absent/trace.json")
    assert (result.returncode, "cannot write the trace" in result.stderr) == (1, True)


def test_later_sessions_use_what_tune_chose(model):
    def tile_in(summary):
        return re.search(r"tiles of (.*)", summary)[1]

    result = cli_json("tune", model, "--shape", "6,128", "--runs", 3)
    (kernel,) = result["kernels"]
    assert (kernel["size"], result["rejected"]) == ([1, 6, 8, 128], [])
    assert len({tile_in(each["kernel"]) for each in kernel["tiles"]}) > 1
    default, best = kernel["tiles"][0], min(kernel["tiles"], key=lambda each: each["microseconds"])
    used = cli_json("profile", model, "--shape", "6,128", "--runs", 1)["kernels"][0]
    assert used["kernel"] == (best if kernel["is_tuned"] else default)["kernel"]
    assert cli("verify", model, "--shape", "7,128").returncode == 0


def test_tune_says_when_it_cannot_keep_its_results(model, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", "")
    assert_refused(cli("tune", model, "--runs", 1), "cannot be kept")
