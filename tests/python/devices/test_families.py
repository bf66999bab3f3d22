"""The kernels that each family of GPUs gets, from what its real driver reports. No such GPU is needed."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper

import pumice
from common import ROOT, cli_json

pytestmark = pytest.mark.thorough

FLOAT32, MATRICES = "float32 multiply-adds", "float16 cooperative matrices"
DOT, PACKED, WIDENING = (
    f"float16 {name}" for name in ("dot products", "packed multiply-adds", "widening multiply-adds")
)
INT8_DOT, INT8_MATRICES = "int8 dot products", "int8 cooperative matrices"

# The unit for float16 operands, and that for int8 operands.
UNITS = {
    "polaris10": (FLOAT32, FLOAT32),
    "renoir": (PACKED, WIDENING),
    "navi21": (DOT, INT8_DOT),
    "navi31": (MATRICES, INT8_MATRICES),
    "phoenix": (MATRICES, INT8_MATRICES),
    "strix1": (MATRICES, INT8_MATRICES),
    "gfx1201": (MATRICES, INT8_MATRICES),
    "tgl": (PACKED, INT8_DOT),
    "dg2": (PACKED, INT8_DOT),
    "bmg": (MATRICES, INT8_MATRICES),
    "lnl": (MATRICES, INT8_MATRICES),
    "m1": (WIDENING, WIDENING),
    "a750": (FLOAT32, FLOAT32),
    "mali": (PACKED, INT8_DOT),
    "v3d": (FLOAT32, FLOAT32),
}


def model_of(nodes, x, weights):
    inputs = [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")], constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ).SerializeToString()


def matmul(x, w, operator="MatMul"):
    return model_of([helper.make_node(operator, ["x", "w"], ["y"])], x, {"w": w})


def attention(head_size):
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "t"], ["s"]),
        helper.make_node("Softmax", ["s"], ["p"]),
        helper.make_node("MatMul", ["p", "x"], ["y"]),
    ]
    return model_of(nodes, np.empty((8, 512, head_size), np.float32), {})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    contents = {
        "matmul": matmul(np.empty((3072, 256), np.float32), np.ones((256, 3072), np.float32)),
        "half": matmul(np.empty((512, 256), np.float16), np.ones((256, 512), np.float16)),
        "int8": matmul(np.empty((512, 256), np.int8), np.ones((256, 512), np.int8), "MatMulInteger"),
        "head64": attention(64),
        "head128": attention(128),
    }
    for name, content in contents.items():
        (folder / f"{name}.onnx").write_bytes(content)
    return folder


def first_choice(path, gpu, precision):
    """The kind, the tile and the unit of the model's first tiled kernel."""
    target = ROOT / f"tests/data/devices/{gpu}.json"
    (schedule,) = cli_json("dump", path, "--after", "schedule", "--target", target, "--precision", precision)
    kind, tile, unit = re.search(r"(\w+) \[.*\] in tiles of \[(.*)\] on ([^,\n]*)", schedule).groups()
    return kind, [int(size) for size in tile.split(",")], unit


def test_every_recorded_device_is_covered():
    assert {path.stem for path in (ROOT / "tests/data/devices").glob("*.json")} == set(UNITS)


@pytest.mark.parametrize("gpu", UNITS)
def test_a_large_matmul_gets_the_best_unit_and_a_large_tile(models, gpu):
    for precision, expected in (("fp16", UNITS[gpu][0]), ("model", FLOAT32)):
        _, tile, unit = first_choice(models / "matmul.onnx", gpu, precision)
        assert unit == expected
        assert min(tile[:2]) >= 64


@pytest.mark.parametrize("gpu", UNITS)
def test_attention_is_fused_for_heads_of_64_and_128(models, gpu):
    for name in ("head64", "head128"):
        kind, _, unit = first_choice(models / f"{name}.onnx", gpu, "fp16")
        assert kind == "attention"
        assert unit.startswith(UNITS[gpu][0].split()[0])


@pytest.mark.parametrize("gpu", [gpu for gpu, (_, unit) in UNITS.items() if unit.startswith("int8")])
def test_quantised_matmuls_get_int8_instructions(models, gpu):
    assert first_choice(models / "int8.onnx", gpu, "model")[2] == UNITS[gpu][1]


def test_partial_sums_in_float16_need_the_users_consent(models):
    assert first_choice(models / "half.onnx", "renoir", "fp16")[2] == PACKED
    assert first_choice(models / "half.onnx", "renoir", "model")[2] == WIDENING


def test_mali_stages_no_operand_in_shared_memory(models):
    arguments = ("--after", "glsl", "--target", ROOT / "tests/data/devices/mali.json", "--precision", "fp16")
    for name in ("matmul", "head64"):
        assert "#define PIPELINE_STAGES 0" in cli_json("dump", models / f"{name}.onnx", *arguments)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("scale", "recoveries"), [(1, 0), (200, 1), (1e-3, 1)])
def test_partial_sums_that_leave_the_range_of_float16_move_to_float32(monkeypatch, dtype, scale, recoveries):
    monkeypatch.setenv("PUMICE_FAMILY", "gcn")
    monkeypatch.setenv("PUMICE_DISABLE_FEATURES", "cooperative_matrix,float16_dot_product")
    random = np.random.default_rng(0)
    x, w = ((random.uniform(-1, 1, shape) * scale).astype(dtype) for shape in ((20, 96), (96, 24)))
    # The division brings the result back into the range of float16.
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Div", ["p", "s"], ["y"])]
    model = model_of(nodes, x, {"w": w, "s": np.full((20, 1), scale, dtype)})
    session = pumice.InferenceSession(model, precision="fp16")
    expected = x.astype(np.float64) @ w.astype(np.float64) / float(dtype(scale))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=4e-3 * np.abs(expected).max())
    assert session.stats()["float16_overflows"] == recoveries
