"""What pumice check and pumice profile say of waits."""

import pytest

from common import cli, cli_json, make_model

pytestmark = pytest.mark.thorough

LOOP = "y = Loop(three, yes, x) <body = b (int64 i, bool go, float[8] a) => (bool on, float[?] z) {{ {} }}>"
# Each has the nodes at which a run waits, and how often it does so.
GRAPHS = {
    "none": ("s = Shape(x) y = Reshape(x, s)", [], 0),
    "a count": ("c = Greater(x, zero) i = NonZero(c) j = NonZero(c) y = Gather(x, j)", ["i"], 1),
    "a shape": ("m = ArgMax(x) y = ConstantOfShape(m)", ["y"], 1),
    "a branch": (
        """m = ReduceMax<keepdims = 0>(x) c = Greater(m, zero)
           y = If(c) <then_branch = t () => (p) { p = Sin(x) }, else_branch = e () => (q) { q = Cos(x) }>""",
        ["y"],
        1,
    ),
    "a host operator": ("n = Neg(x) s = SequenceConstruct(n) y = ConcatFromSequence<axis = 0>(s)", ["s"], 1),
    "a loop with a trip count": (LOOP.format("on = Identity(go) z = Sin(a)"), [], 0),
    "a loop with a condition": (
        LOOP.format("z = Exp(a) m = ReduceMax<keepdims = 0>(z) on = Greater(m, zero)"),
        ["y"],
        3,
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_check_predicts_the_waits_that_profile_shows(tmp_path, name):
    nodes, waiting, count = GRAPHS[name]
    path = tmp_path / "model.onnx"
    constants = "<float zero = {0}, int64 three = {3}, bool yes = {1}>"
    path.write_bytes(make_model(f"g (float[8] x) => (y) {constants} {{ {nodes} }}"))
    certain = [each for each in cli_json("check", path)["waits"] if not each["reason"].startswith("only if")]
    assert [node for each in certain for node in each["nodes"]] == waiting

    profile = cli_json("profile", path, "--runs", 1)
    waits = [each for each in profile["host"] if each["work"] == "wait" and each["node"] is not None]
    assert [each["node"] for each in waits] == waiting
    assert sum(each["count"] for each in waits) == profile["stats"]["waits"] == count


def test_the_tables_show_waits_copies_and_host_work(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(make_model(f"g (float[8] x) => (y) {{ {GRAPHS['a host operator'][0]} }}"))
    assert "the device waits for the host: 'SequenceConstruct' at node 's'" in cli("check", path).stdout
    table = cli("profile", path, "--runs", 1).stdout
    for row in (
        "32  submit: 's'",
        "wait: 's'",
        "32  download: 's'",
        "host operator: 'y'",
        "segments: 1, waits",
    ):
        assert row in table
