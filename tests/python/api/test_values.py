"""Strings, sequences, maps, optionals and the types that NumPy lacks, through Python and the command."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import pumice
from common import assert_refused, cli, cli_json, identity_model, make_model
from operator_testing import build, floats, ints, noise, run

OPSETS = '"": 18, "ai.onnx.ml": 3'
APPEND = make_model("""
    g (seq(float[n]) list, optional(float[n]) extra) => (seq(float[n]) longer, optional(float[n]) same) {
        same = Identity(extra)
        has = OptionalHasElement(extra)
        longer = If(has) <
            then_branch = a () => (seq(float[n]) r) {
                e = OptionalGetElement(extra)
                d = Add(e, e)
                r = SequenceInsert(list, d)
            },
            else_branch = b () => (seq(float[n]) s) { s = Identity(list) }>
    }""")
ZIP = make_model(
    """g (float[n, 2] x) => (seq(map(string, float)) y) {
        [squash] s = Sigmoid(x)
        [label] y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "sí"]>(s)
    }""",
    OPSETS,
)


def test_sequences_are_lists_and_empty_optionals_are_none():
    session = pumice.InferenceSession(APPEND)
    assert [one.type for one in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    first = floats(1, 2)
    longer, same = session.run(None, {"list": [first], "extra": floats(3)})
    assert ([one.tolist() for one in longer], same.tolist()) == ([[1, 2], [6]], [3])
    assert not np.shares_memory(longer[0], first)
    assert session.run(None, {"list": [], "extra": None}) == session.run(None, {"list": ()}) == [[], None]


def test_outputs_share_no_memory_with_each_other_or_the_model():
    session = pumice.InferenceSession(
        make_model("g () => (seq(float[1]) y) <float[1] w = {5}> { y = SequenceConstruct(w, w) }")
    )
    (items,) = session.run(None, {})
    items[0][0] = 9
    assert items[1][0] == session.run(None, {})[0][0][0] == 5


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"list": floats(1)}, "pass a list"),
        ({"list": None}, "is none, but the model takes seq"),
        ({"list": [ints(1)]}, r"is seq\(int64\), but the model takes seq\(float32\)"),
        ({"list": [floats(1), ints(1)]}, "cannot hold"),
        ({"list": [], "extra": np.array([object()])}, "holds a object"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(feeds, message):
    with pytest.raises(pumice.ArgumentError, match=message):
        pumice.InferenceSession(APPEND, device="reference").run(None, feeds)


def test_maps_are_dicts():
    session = pumice.InferenceSession(ZIP)
    assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"
    assert session.run(None, {"x": floats([0, 99])}) == [[{"no": 0.5, "sí": 1.0}]]
    assert session.stats()["host_ops"] == 1
    text = """g (map(string, float) x) => (float[1, 2] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
    }"""
    session = pumice.InferenceSession(make_model(text, OPSETS))
    assert session.run(None, {"x": {"b": 2, "other": 7}})[0].tolist() == [[0, 2]]
    assert session.run(None, {"x": {}})[0].tolist() == [[0, 0]]


def test_strings_keep_every_character_and_byte(open_session):
    words = np.array([["a\0b", "日本語"], ["", b"\xff".decode(errors="surrogateescape")]], object)
    (result,) = run(open_session, 18, "y = Transpose(x)", {"x": words})
    assert (result.dtype, result.tolist()) == (object, words.T.tolist())
    session = open_session(build(18, "y = Identity(x)", {"x": words}, {}))
    assert session.run(None, {"x": np.array([["one", "three"]])})[0].tolist() == [["one", "three"]]


@pytest.mark.parametrize(
    ("nodes", "x", "expected"),
    [
        ("y = Cast<to = 8>(x)", floats(0.1, -3, np.inf, np.nan), ["0.1", "-3", "INF", "NaN"]),
        ("y = Cast<to = 7>(x)", ["9007199254740993", " +2.9", "1e3"], [9007199254740993, 2, 1000]),
        ("y = Cast<to = 1>(x)", ["-INF", "1.5"], [-np.inf, 1.5]),
        ("y = Unique(x)", ["b", "ab", "b", ""], ["", "ab", "b"]),
        ('c = Constant<value_string = "b">() y = Equal(x, c)', ["a", "b"], [False, True]),
        (
            'y = StringNormalizer<case_change_action = "UPPER", stopwords = ["ÜBER"]>(x)',
            ["über", "éa"],
            ["ÉA"],
        ),
        ('y = StringNormalizer<case_change_action = "UPPER", locale = "tr_TR">(x)', ["i\u0131"], ["\u0130I"]),
        ('y = StringNormalizer<case_change_action = "LOWER", locale = "az">(x)', ["\u0130I"], ["i\u0131"]),
    ],
)
def test_operators_on_strings(open_session, nodes, x, expected):
    feeds = {"x": np.array(x, object) if isinstance(x, list) else x}
    assert run(open_session, 20, nodes, feeds)[0].tolist() == expected


def test_a_string_that_is_no_number_is_quoted(open_session):
    with pytest.raises(pumice.ArgumentError, match=r"'1\\x1b' is not a number"):
        run(open_session, 18, "y = Cast<to = 1>(x)", {"x": np.array(["1\x1b"], object)})


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn", "int4", "uint2"]
)
def test_types_of_ml_dtypes_move_and_convert(open_session, name):
    x = np.abs(noise(3, 7) * 2).clip(0, 3).astype(getattr(ml_dtypes, name)).T
    nodes = "t = Transpose(x) f = Cast<to = 1>(t) y = CastLike(f, x)"
    (result,) = run(open_session, 25, nodes, {"x": x})
    assert (result.dtype, result.flags.writeable) == (x.dtype, True)
    assert result.astype(float).tolist() == x.T.astype(float).tolist()


def test_without_ml_dtypes_the_error_names_the_package(monkeypatch):
    session = pumice.InferenceSession(
        make_model("g (float[1] x) => (bfloat16[1] y) { y = Cast<to = 16>(x) }")
    )
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(pumice.UnsupportedError, match="pip install ml_dtypes"):
        session.run(None, {"x": floats(1)})


def saved(folder, name, contents):
    (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    return folder / name


def test_check_says_what_runs_on_the_host(tmp_path):
    model = saved(tmp_path, "zip.onnx", ZIP)
    assert [(use["operator"], use["nodes"]) for use in cli_json("check", model)["on_host"]] == [
        ("ai.onnx.ml.ZipMap", ["label"])
    ]
    assert "on the host: 'ai.onnx.ml.ZipMap' at node 'label'" in cli("check", model).stdout
    (use,) = cli_json("check", saved(tmp_path, "double.onnx", identity_model(np.float64, 1)))["on_host"]
    assert "lacks float64" in use["reason"]


def test_the_command_reads_and_writes_sequences_maps_and_optionals(tmp_path):
    inputs = [
        saved(tmp_path, "list.pb", numpy_helper.from_list([floats(1)])),
        saved(tmp_path, "extra.pb", numpy_helper.from_optional(floats(4))),
    ]
    cli_json(
        "run",
        saved(tmp_path, "append.onnx", APPEND),
        "-i",
        inputs[0],
        "-i",
        inputs[1],
        "-o",
        tmp_path / "a.pb",
        "-o",
        tmp_path / "b.pb",
    )
    assert numpy_helper.to_list(onnx.SequenceProto.FromString((tmp_path / "a.pb").read_bytes())) == [1, 8]
    assert numpy_helper.to_optional(onnx.OptionalProto.FromString((tmp_path / "b.pb").read_bytes())) == 4

    command = [
        "run",
        saved(tmp_path, "zip.onnx", ZIP),
        "-i",
        saved(tmp_path, "x.pb", numpy_helper.from_array(floats([0, 99]))),
    ]
    cli_json(*command, "-o", tmp_path / "y.pb")
    (row,) = onnx.SequenceProto.FromString((tmp_path / "y.pb").read_bytes()).map_values
    assert numpy_helper.to_dict(row) == {b"no": 0.5, "sí".encode(): 1}
    assert_refused(cli(*command, "-o", tmp_path / "y.npy"), "write it to a .pb file")


def test_verify_compares_the_parts_of_a_sequence(tmp_path):
    saved(tmp_path, "model.onnx", ZIP)
    (data_set := tmp_path / "test_data_set_0").mkdir()
    saved(data_set, "input_0.pb", numpy_helper.from_array(floats([0, 99])))
    for second, passes in ((1, True), (0.9, False)):
        values = numpy_helper.from_list([np.array(0.5, np.float32), np.array(second, np.float32)])
        row = onnx.helper.make_map("", onnx.TensorProto.STRING, [b"no", "sí".encode()], values)
        saved(data_set, "output_0.pb", onnx.SequenceProto(elem_type=onnx.SequenceProto.MAP, map_values=[row]))
        assert (cli("verify", tmp_path).returncode == 0) == passes


def test_a_list_must_fit_a_type_of_4_bits():
    session = pumice.InferenceSession(identity_model(ml_dtypes.int4, 1), device="reference")
    assert session.run(None, {"x": [7, -8]})[0].tolist() == [7, -8]
    with pytest.raises(pumice.ArgumentError, match="int4 cannot"):
        session.run(None, {"x": [100]})


def test_an_unnamed_file_is_read_as_the_input_that_is_left(tmp_path):
    extra = saved(tmp_path, "extra.pb", numpy_helper.from_optional(floats(4)))
    rest = saved(tmp_path, "list.pb", numpy_helper.from_list([floats(1)]))
    cli_json(
        "run",
        saved(tmp_path, "append.onnx", APPEND),
        "-i",
        f"extra={extra}",
        "-i",
        rest,
        "-o",
        tmp_path / "a.pb",
    )
    assert numpy_helper.to_list(onnx.SequenceProto.FromString((tmp_path / "a.pb").read_bytes())) == [1, 8]
