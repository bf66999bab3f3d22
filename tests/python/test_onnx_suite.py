"""The tests and schemas that ship with the onnx package. Each is right, or refused for a known reason."""

import re

import onnx
import pytest
from onnx import helper

import onnx_suite
import pumice
from common import ROOT
from operator_testing import TARGETS, session_opener

OPSETS = range(6, onnx.defs.onnx_opset_version() + 1)
NAMES = onnx_suite.case_names()


def documented_operators():
    section = (ROOT / "docs/operators.md").read_text().split("## ")[1]
    rows = re.findall(r"^\| .+ \| ([A-Z].+) \|$", section, re.MULTILINE)
    return {name for row in rows for name in row.split(", ")}


OPERATORS = documented_operators()


def sample():
    """For each operator, the last of its own tests; the first is often the plainest."""
    graphs = {name: onnx.load(onnx_suite.DATA / name / "model.onnx").graph for name in NAMES}
    own = [name for name in NAMES if name.startswith("node/") and len(graphs[name].node) == 1]
    return set({graphs[name].node[0].op_type: name for name in own}.values())


def cases():
    sampled = sample()
    for target in TARGETS:
        for shapes in ("static", "dynamic"):
            for name in NAMES:
                is_quick = target == "reference" or (name in sampled and shapes == "static")
                yield pytest.param(target, shapes, name, marks=() if is_quick else pytest.mark.slow)


@pytest.fixture(scope="module")
def target(request):
    return request.param


@pytest.fixture(scope="module")
def open_session(target):
    with session_opener(target) as opener:
        yield opener


@pytest.mark.parametrize(("target", "shapes", "name"), list(cases()), indirect=["target"], scope="module")
def test_case(open_session, shapes, name):
    outcome = onnx_suite.run_case(onnx_suite.DATA / name, open_session, dynamic=shapes == "dynamic")
    assert onnx_suite.is_as_listed(name, outcome), f"{outcome.verdict}: {outcome.detail}"


def test_each_exception_names_a_test():
    for pattern in onnx_suite.EXCEPTIONS:
        assert any(onnx_suite.is_named(name, pattern) for name in NAMES), pattern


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
