"""The tests and schemas that ship with the onnx package. Each is right, or refused for a known reason."""

import copy
import fnmatch
import functools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import pumice
from common import ROOT
from operator_testing import TARGETS, assert_same, session_opener

DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
# Those of ONNX's own test runner.
TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}
OPSETS = range(6, onnx.defs.onnx_opset_version() + 1)
TYPES = {TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE} | {
    TensorProto.DataType.Value(f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
# Tests that have only supported operators and types, and yet are refused: with a part of the message.
REFUSED = {
    "test_batchnorm_*_training_mode": "training_mode",
    "test_training_dropout": "training mode",
    "test_training_dropout_default*": "training mode",
    "test_training_dropout_mask": "training mode",
    "test_resize_downsample_scales_*_align_corners": "align_corners in two ways",
}
FLOAT64_ON_GPU = "float64 cannot be computed on the GPU"
SHAPE_FROM_DATA = "must follow from constants and shapes"


def documented_operators():
    section = (ROOT / "docs/operators.md").read_text().split("## ")[1]
    rows = re.findall(r"^\| .+ \| ([A-Z].+) \|$", section, re.MULTILINE)
    return {name for row in rows for name in row.split(", ")}


OPERATORS = documented_operators()
MODELS = {
    f"{suite}/{folder.name}": onnx.load(folder / "model.onnx")
    for suite in SUITES
    for folder in sorted((DATA / suite).iterdir())
}


def is_in_reach(model):
    graph = model.graph
    return all(node.op_type in OPERATORS and not node.domain for node in graph.node) and all(
        value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output)
    )


def refusal_of(name):
    return next((why for pattern, why in REFUSED.items() if fnmatch.fnmatch(name, f"*/{pattern}")), None)


def read_case(name):
    """Returns a copy of the model, its feeds and the expected outputs."""

    def read(kind):
        files = (DATA / name / "test_data_set_0").glob(f"{kind}_*.pb")
        ordered = sorted(files, key=lambda file: int(file.stem.split("_")[1]))
        return [numpy_helper.to_array(onnx.load_tensor(file)) for file in ordered]

    model = onnx.load(DATA / name / "model.onnx")
    defaulted = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in defaulted]
    return model, dict(zip(names, read("input"), strict=True)), read("output")


def run_with_constant_shapes(open_session, model, feeds):
    """ONNX's tests feed shapes as data. Where that is refused, the last feeds become initializers."""
    model, feeds = copy.deepcopy(model), dict(feeds)
    while True:
        try:
            return open_session(model).run(None, feeds)
        except pumice.UnsupportedError as error:
            if SHAPE_FROM_DATA not in str(error) or not feeds:
                raise
        name, value = feeds.popitem()
        model.graph.initializer.append(numpy_helper.from_array(value, name))


def make_dynamic(model):
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()


def names_float64(model):
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    return any(
        TensorProto.DOUBLE in (attribute.t.data_type, attribute.name in ("to", "dtype") and attribute.i)
        for attribute in attributes
    )


def narrowed(array):
    return array.astype(np.float32) if array.dtype == np.float64 else array


def narrow_declarations(model):
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


@functools.cache
def sample():
    """For each operator, the last of its own tests; the first is often the plainest."""
    nodes = {name: model.graph.node for name, model in MODELS.items() if name.startswith("node/")}
    own = [name for name in nodes if len(nodes[name]) == 1 and is_in_reach(MODELS[name])]
    return set({nodes[name][0].op_type: name for name in own}.values())


def cases():
    names = [name for name, model in MODELS.items() if is_in_reach(model)]
    for target in TARGETS:
        for shapes in ("static", "dynamic"):
            for name in names:
                is_quick = target == "reference" or (name in sample() and shapes == "static")
                yield pytest.param(target, shapes, name, marks=() if is_quick else pytest.mark.slow)


@pytest.fixture(scope="module")
def target(request):
    return request.param


@pytest.fixture(scope="module")
def open_session(target):
    with session_opener(target) as opener:
        yield opener


@pytest.mark.parametrize(("target", "shapes", "name"), list(cases()), indirect=["target"], scope="module")
def test_case(open_session, target, shapes, name):
    model, feeds, expected = read_case(name)
    if shapes == "dynamic":
        make_dynamic(model)
    if reason := refusal_of(name):
        with pytest.raises(pumice.UnsupportedError, match=reason):
            run_with_constant_shapes(open_session, model, feeds)
        return
    try:
        outputs = run_with_constant_shapes(open_session, model, feeds)
    except pumice.UnsupportedError as error:
        if target == "reference" or FLOAT64_ON_GPU not in str(error):
            raise
        if names_float64(model):
            return
        # The same test in float32 must pass.
        narrow_declarations(model)
        outputs = run_with_constant_shapes(open_session, model, {k: narrowed(v) for k, v in feeds.items()})
        expected = list(map(narrowed, expected))
    assert_same(outputs, expected, **TOLERANCES)


def test_all_other_cases_are_refused_on_loading():
    for model in MODELS.values():
        if not is_in_reach(model):
            with pytest.raises(pumice.UnsupportedError, match="does not support"):
                pumice.InferenceSession(model.SerializeToString(), device="reference")


def node_with_everything(schema):
    """Has every input and attribute of the schema, with values that only need to be of the right kind."""
    node = helper.make_node(schema.name, ["unknown"] * len(schema.inputs), [schema.name])
    for name, attribute in schema.attributes.items():
        node.attribute.add(name=name, type=attribute.type.value)
    return node


def objections_at(opset):
    """Checks one node of each operator. Returns the reasons for refusal, by operator."""
    newest = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain and schema.since_version <= opset:
            newest[schema.name] = schema
    nodes = [node_with_everything(schema) for schema in newest.values() if not schema.deprecated]
    graph = helper.make_graph(
        [helper.make_node("Unknown", [], ["unknown"]), *nodes],
        "all",
        [],
        [onnx.ValueInfoProto(name="unknown")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    with pytest.raises(pumice.UnsupportedError) as refusal:
        pumice.InferenceSession(model.SerializeToString(), device="reference")
    objections = {node.op_type: [] for node in nodes}
    for operator, reason in re.findall(r"'(\w+)' \(opset \d+\) at node '\1': (.*)", str(refusal.value)):
        objections[operator].append(reason)
    return objections


@pytest.mark.parametrize("opset", OPSETS)
def test_the_documented_operators_are_those_of_the_registry_and_fit_their_schemas(opset):
    about_a_value = re.compile(
        "but only .* is supported|is undefined|must be a tensor|value_string|sparse_value"
    )
    objections = objections_at(opset)
    accepted = {name for name, reasons in objections.items() if all(map(about_a_value.search, reasons))}
    experimental = {"Upsample"} if opset == 6 else set()
    assert accepted == (OPERATORS & objections.keys()) - experimental


def test_only_operators_of_onnx_are_documented():
    assert OPERATORS
    assert all(map(onnx.defs.has, OPERATORS))


def test_a_newer_opset_is_refused():
    objections = objections_at(OPSETS.stop)
    assert all("only at opsets" in objections[name][0] for name in OPERATORS & objections.keys())
