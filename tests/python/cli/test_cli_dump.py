"""`pumice dump`."""

import pytest

from common import assert_refused, cli, cli_json, make_model

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / "model.onnx"
    text = """g (float[n, 8] x, float[8, 8] w) => (int64[2, m] y) <float a = {2}> {
        b = Add(a, a)
        [dense] p = MatMul(x, w)
        [scale] s = Mul(p, b)
        [again] q = MatMul(s, w)
        [find] y = NonZero(q)
    }"""
    path.write_bytes(make_model(text))
    return path


@pytest.mark.parametrize(
    ("stage", "present", "absent"),
    [
        ("lower", "contract over [8]", "for ["),
        ("int8", "contract over [8]", "for ["),
        ("simplify", "map 4", "for ["),
        ("unread", "map 4", "for ["),
        ("int8-activations", "map 4", "for ["),
        ("polyphase", "map 4", "for ["),
        ("copy-inputs", "map 4", "for ["),
        ("winograd", "map 4", "for ["),
        *((stage, "reduce add for", "stored as") for stage in ("fuse", "repeats")),
        ("narrow", "stored as float16", "innermost"),
        *(
            (stage, "axis 1 innermost", "#version")
            for stage in ("layout", "inline-operands", "split", "gates", "prologues")
        ),
        ("schedule", "if the driver fails", "#version"),
        ("glsl", "'dense', 'scale'", "arena"),
        ("memory", "barrier group 1: shader", "#version"),
    ],
)
def test_each_stage_is_shown_for_each_segment(model, stage, present, absent):
    first, second = cli_json("dump", model, "--after", stage, "--precision", "fp16", "--shape", "x=3,8")
    assert present in first
    assert absent not in first
    assert "'find'" in second


def test_it_needs_a_device(model):
    assert "void main()" in cli("dump", model, "--after", "glsl").stdout
    assert_refused(cli("dump", model, "--device", "reference"), "choose a Vulkan device")
