"""What pumice verify lets pass. The models copy their input, so each test chooses both sides."""

import json

import numpy as np
import onnx
import pytest

from common import TWO_BY_TWO, A, B, assert_refused, cli, cli_json, identity_model, make_model

pytestmark = pytest.mark.thorough

NAN, INF = float("nan"), float("inf")


def write_set(folder, number, inputs, outputs):
    """`inputs` and `outputs` are lists of (name, array)."""
    data_set = folder / f"test_data_set_{number}"
    data_set.mkdir(parents=True)
    for role, tensors in (("input", inputs), ("output", outputs)):
        for index, (name, array) in enumerate(tensors):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data_set / f"{role}_{index}.pb")


def write_copying_case(folder, actual, expected):
    write_set(folder, 0, [("x", actual)], [("y", expected)])
    (folder / "model.onnx").write_bytes(identity_model(actual.dtype, actual.ndim))
    return folder


@pytest.mark.parametrize(
    ("dtype", "actual", "expected", "flags", "passes"),
    [
        ("f4", [-50, 0.009, 50], [-50, 0, 50], "", True),
        ("f4", [-50, 0.011, 50], [-50, 0, 50], "", False),
        ("f4", [1000.09], [1000], "", True),
        ("f4", [9e-7], [0], "", True),
        ("f4", [2e-6], [0], "", False),
        ("f4", [-50, 0.9, 50], [-50, 0, 50], "--precision fp16", True),
        ("f4", [-50, 1.1, 50], [-50, 0, 50], "--precision fp16", False),
        ("f2", [-50, 0.9, 50], [-50, 0, 50], "", True),
        ("f2", [-50, 1.1, 50], [-50, 0, 50], "", False),
        ("f4", [1.4], [1], "--rtol 0.5", True),
        ("f4", [0.4], [0], "--atol 0.5", True),
        ("f4", [1, NAN], [1, 2], "--rtol 1e9", False),
        ("f4", [1, 2], [1, NAN], "", False),
        ("f4", [1, NAN], [1, NAN], "", False),
        ("f4", [1, INF], [1, INF], "", True),
        ("f4", [2, INF], [1, INF], "", False),
        ("f4", [1, -INF], [1, INF], "", False),
        ("f4", [], [], "", True),
        ("f4", [1, 2], [[1, 2]], "", False),
        ("i8", [2**60], [2**60], "", True),
        ("i8", [2**60 + 1], [2**60], "--rtol 0.5", False),
        ("?", [True], [False], "", False),
    ],
    ids=str,
)
def test_tolerance(tmp_path, dtype, actual, expected, flags, passes):
    write_copying_case(tmp_path, np.array(actual, dtype), np.array(expected, dtype))
    result = cli("verify", tmp_path, "--device", "reference", "--json", *flags.split())
    (report,) = json.loads(result.stdout)
    assert (report["fault"], report["passed"], result.returncode) == (None, passes, 0 if passes else 1)


def test_a_failure_says_where_and_later_folders_still_run(tmp_path):
    wrong = write_copying_case(tmp_path / "wrong", A, np.where(A == 6, 7, A))
    mistyped = write_copying_case(tmp_path / "mistyped", A, A.astype(np.float64))
    right = write_copying_case(tmp_path / "right", A, A)
    result = cli("verify", wrong, mistyped, tmp_path / "absent", right)
    assert_refused(result, "absent", "No such file", "3 of 4 models failed")
    assert "1 of 6 elements are wrong; the first, at [1, 2], is 6 where 7 was expected" in result.stdout
    assert "float32 [2, 3], but float64 [2, 3] was expected" in result.stdout
    assert f"PASS '{right}'" in result.stdout
    assert "host_ops 0" in result.stdout


def test_tensors_go_by_name_or_else_by_position(tmp_path):
    (tmp_path / "model.onnx").write_bytes(TWO_BY_TWO)
    write_set(tmp_path, 0, [("b", B), ("a", A)], [("difference", A - B), ("sum", A + B)])
    write_set(tmp_path, 1, [("stale", A), ("", B)], [("", A + B), ("stale", A - B)])
    (report,) = cli_json("verify", tmp_path)
    assert [output["name"] for output in report["outputs"]] == ["difference", "sum", "sum", "difference"]


def test_nothing_passes_unchecked(tmp_path):
    (tmp_path / "model.onnx").write_bytes(TWO_BY_TWO)
    assert (
        "No test data was used, so this compares the device with the evaluator"
        in cli("verify", tmp_path).stdout
    )
    assert_refused(cli("verify", tmp_path, "--device", "reference"), "without test data")
    write_set(tmp_path, 0, [("a", A), ("b", B)], [("sum", A + B)])
    assert_refused(cli("verify", tmp_path), "the model has 2 outputs")


def test_given_inputs_take_the_place_of_a_folders_test_data(tmp_path):
    folder = write_copying_case(tmp_path, A, B)
    assert cli("verify", folder).returncode == 1
    (result,) = cli_json("verify", folder, "--shape", "4,5")
    assert [each["data_set"] for each in result["outputs"]] == [None]


def layers(*scales):
    """A chain of products that multiply by these numbers, between nodes that cannot overflow."""
    weights = ", ".join(
        f"float[16, 16] w{i} = {{{', '.join(map(str, (np.eye(16) * scale).ravel()))}}}"
        for i, scale in enumerate(scales)
    )
    body = " ".join(f"[layer{i}] h{i + 1} = MatMul(h{i}, w{i})" for i in range(len(scales)))
    return make_model(
        f"""g (float[n, 16] x) => (float[n, 16] y) <{weights}> {{
            [start] h0 = Exp(x) {body} [end] y = Neg(h{len(scales)})
        }}"""
    )


def test_a_model_alone_is_compared_with_the_evaluator(tmp_path):
    (tmp_path / "model.onnx").write_bytes(layers(1000, 1000, 0.001))
    (report,) = cli_json("verify", tmp_path / "model.onnx", "--shape", "5,16")
    assert (report["passed"], report["divergence"], len(report["outputs"])) == (True, None, 1)
    assert report["stats"]["dispatches"] > 0
    assert_refused(cli("verify", tmp_path / "model.onnx", "--device", "reference"), "choose a Vulkan device")


def test_a_nan_that_the_evaluator_gives_too_is_no_difference(tmp_path):
    (tmp_path / "model.onnx").write_bytes(make_model("g (float[2] x) => (float[2] y) { y = Div(x, x) }"))
    np.save(tmp_path / "x.npy", np.array([0, 2], np.float32))
    assert cli_json("verify", tmp_path / "model.onnx", "-i", tmp_path / "x.npy")[0]["passed"]


def test_the_first_node_that_differs_is_named(tmp_path):
    (tmp_path / "model.onnx").write_bytes(
        make_model(
            """g (float[64] x) => (float[64] y) {
                a = Neg(x)
                b = Relu(x)
                [dice] c = RandomUniformLike(b)
                d = Add(a, c)
                y = Abs(d)
            }"""
        )
    )
    result = cli("verify", tmp_path / "model.onnx")
    assert result.returncode == 1
    assert "at the node 'dice' (RandomUniformLike)" in result.stdout
    assert "keep-fp32" not in result.stdout


def test_an_overflow_is_no_fault(tmp_path):
    (tmp_path / "model.onnx").write_bytes(layers(1, 1000, 1000, 0.001, 1, 1, 1000, 0.001, 1))
    (verdict,) = cli_json("verify", tmp_path / "model.onnx", "--precision", "fp16")
    assert verdict["passed"]
    assert verdict["stats"]["float16_overflows"] > 0


def test_each_loss_of_precision_is_found_and_mended_in_turn(tmp_path):
    """A weight of 1e-9 is 0 as float16."""
    (tmp_path / "model.onnx").write_bytes(layers(1, 1e-9, 6e4, 6e4, 1, 1e-9, 6e4, 6e4))
    command = ["verify", tmp_path / "model.onnx", "--precision", "fp16", "--atol", "0"]
    for _ in range(4):
        result = cli(*command)
        if result.returncode == 0:
            break
        node = json.loads(cli(*command, "--json").stdout)[0]["divergence"]["node"]
        assert f"Add --keep-fp32 '{node}'" in result.stdout
        command += ["--keep-fp32", node]
    assert command[6:] == ["--keep-fp32", "layer1", "--keep-fp32", "layer5"]
