"""The tests and schemas that ship with the onnx package. Each is right, or refused for a known reason."""

import re
import sys

import onnx
import pytest
from onnx import helper

import onnx_suite
import pumice
from common import ROOT, cli, output_of
from operator_testing import TARGETS, session_opener
from tools import workspace

pytestmark = pytest.mark.early

OPSETS = range(6, onnx.defs.onnx_opset_version() + 1)
NAMES = list(onnx_suite.all_cases(onnx_suite.DATA))


def cases():
    sampled = onnx_suite.one_case_of_each_operator()
    quick_on_a_device = {"vulkan": sampled | set(NAMES[::4])}
    for target in TARGETS:
        for shapes in ("static", "dynamic"):
            for name in NAMES:
                is_quick = target == "reference" or (
                    shapes == "static" and name in quick_on_a_device.get(target, sampled)
                )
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
    outcome = onnx_suite.run_case(name, open_session, dynamic=shapes == "dynamic")
    assert onnx_suite.is_as_listed(name, outcome), f"{outcome.verdict}: {outcome.detail}"


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_suites_from_pytorch_that_older_releases_of_onnx_have(target):
    data = workspace.folder_with("onnx==1.21.0") / "onnx/backend/test/data"
    output_of(sys.executable, onnx_suite.__file__, "pytorch-", "--target", target, "--data", data)


def test_each_exception_names_a_test():
    for pattern in onnx_suite.EXCEPTIONS | onnx_suite.FAULTY:
        assert any(onnx_suite.is_named(name, pattern) for name in NAMES), pattern


# What the schemas allow and Pumice does not.
NOT_SUPPORTED = {"ImageDecoder"}
LEFT_OUT_TYPES = re.compile(r"complex|'(Resize|Upsample|Col2Im|GridSample)'.* is string")


def declared_type(spelled):
    """A TypeProto from a text such as "seq(tensor(float))"."""
    kind, inner = spelled[:-1].split("(", 1)
    if kind == "tensor":
        return helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), None)
    return (helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto)(
        declared_type(inner)
    )


def nodes_with_everything(schema):
    """Each has every input and attribute of the schema, and together they have every type of every input."""
    allowed = [sorted(one.types) for one in schema.inputs]
    for choice in range(max(map(len, allowed), default=1)):
        node = helper.make_node(
            schema.name, [types[choice % len(types)] for types in allowed], [f"{schema.name} {choice}"]
        )
        for name, attribute in schema.attributes.items():
            node.attribute.add(name=name, type=attribute.type.value)
        yield node


def schemas_at(opset):
    """Those of the default domain that are not deprecated."""
    newest = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain and schema.since_version <= opset:
            newest[schema.name] = schema
    return [schema for schema in newest.values() if not schema.deprecated]


def objections_at(opset):
    """Checks nodes of each operator of the default domain. Returns the lines of the refusal."""
    nodes = [node for schema in schemas_at(opset) for node in nodes_with_everything(schema)]
    types = sorted({name for node in nodes for name in node.input})
    inputs = [helper.make_value_info(name, declared_type(name)) for name in types]
    graph = helper.make_graph(nodes, "all", inputs, [onnx.ValueInfoProto(name=types[0])])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    with pytest.raises(pumice.UnsupportedError) as refusal:
        pumice.InferenceSession(model.SerializeToString(), device="reference")
    _heading, *objections, _advice, _way_out = str(refusal.value).splitlines()
    return objections


@pytest.mark.parametrize("opset", OPSETS)
def test_every_operator_takes_every_input_type_and_attribute_of_its_schema(opset):
    # The attributes above have only the right kind, and no sensible value.
    about_a_value = re.compile("but only .* is supported|is undefined|must be a (tensor|graph)$")
    absent = NOT_SUPPORTED | ({"Upsample"} if opset == 6 else set())  # It was experimental then.
    unexpected = [
        line
        for line in objections_at(opset)
        if not (about_a_value.search(line) or LEFT_OUT_TYPES.search(line) or line.split("'")[1] in absent)
    ]
    assert unexpected == []


def test_a_newer_opset_is_refused():
    refused = {line.split("'")[1] for line in objections_at(OPSETS.stop) if "only at opsets" in line}
    assert refused == {schema.name for schema in schemas_at(OPSETS.stop)} - NOT_SUPPORTED


def test_the_documented_operators_are_in_the_registry():
    """A new one needs no edit there: `./dev format` writes that table."""

    def entries(table):
        rows = [
            line.strip("| ").split(" | ")
            for line in table.splitlines()
            if line.startswith(("| ai.", "| com."))
        ]
        return {(domain, place, name) for domain, place, names in rows for name in names.split(", ")}

    documented = entries((ROOT / "docs/operators.md").read_text())
    assert ("ai.onnx", "device", "Abs 6") in documented
    assert documented <= entries(cli("operators").stdout), "run `./dev format`"
