"""Floats and slices' offsets reach shaders as parameters, so that other values compile nothing."""

import re

import numpy as np
import pytest

import pumice
from common import make_model, output_of, pumice_command, run_onnxruntime
from operator_testing import TOLERANCES, assert_same, attributes, build, floats, ints, noise, run


def compiled(session):
    return session.stats()["lowerings"], session.stats().get("pipelines_created")


def assert_like_constants(open_session, opset, nodes, x, runs, warm_up=1, **constants):
    """Each run gives what its values would as constants, and the later ones compile nothing."""
    session = open_session(build(opset, nodes, {"x": x} | runs[0], constants))
    counts = []
    for values in runs:
        frozen = build(opset, nodes, {"x": x}, constants | values).SerializeToString()
        expected = pumice.InferenceSession(frozen, device="reference").run(None, {"x": x})
        assert_same(session.run(None, {"x": x} | values), expected, **TOLERANCES)
        counts.append(compiled(session))
    assert counts[-1] == counts[warm_up - 1]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_the_region_of_a_crop(open_session, mode):
    options = attributes(
        mode=mode, coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0
    )
    x = noise(2, 3, 9, 8)
    x[0, 1] = np.nan  # It must stay in its own image and channel.
    corners = [(0.1, 0.2, 0.93, 0.8), (0, 0, 1, 1), (-0.3, 0.4, 0.61, 1.3), (0.9, 0.13, 0.2, 0.57)]
    runs = [{"roi": floats(0, 0, top, left, 1, 1, bottom, right)} for top, left, bottom, right in corners]
    assert_like_constants(
        open_session, 19, f"y = Resize{options}(x, roi, , to)", x, runs, to=ints(2, 3, 4, 8)
    )


def test_a_computed_region_is_not_read_back():
    nodes = 'roi = Sigmoid(r) y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, , to)'
    feeds = {"x": noise(9), "r": floats(-1, 2)}
    model = build(19, nodes, feeds, {"to": ints(4)}).SerializeToString()
    session = pumice.InferenceSession(model)
    assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), **TOLERANCES)
    assert session.stats()["lowerings"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "linear"},
        {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
        {"nearest_mode": "round_prefer_ceil"},
        {"mode": "cubic", "coordinate_transformation_mode": "half_pixel_symmetric"},
    ],
)
def test_scales(open_session, options):
    """Simple fractions put many coordinates exactly on a pixel, or halfway between two."""
    pairs = [(2, 3), (0.6, 1.2), (4, 2), (1.7, 0.3), (1.1, 7 / 3), (np.pi, 2), (0.71234, 1.4)]
    runs = [{"scales": floats(1, 1, *pair)} for pair in pairs]
    nodes = f"y = Resize{attributes(**options)}(x, , scales)"
    assert_like_constants(open_session, 19, nodes, noise(1, 2, 30, 45), runs, warm_up=2)


def test_computed_scales(open_session):
    runs = [{"s": floats(each)} for each in (1.5, 0.7, 2.25)]
    assert_like_constants(open_session, 19, "t = Abs(s) y = Resize(x, , t)", noise(20), runs)


@pytest.mark.parametrize("scale", [0, -1.5, np.nan])
def test_a_scale_is_checked_in_every_run(open_session, scale):
    feeds = {"x": noise(4), "s": floats(1.5)}
    session = open_session(build(19, "y = Resize(x, , s)", feeds, {}))
    session.run(None, feeds)
    with pytest.raises(pumice.ArgumentError, match="a scale is not positive"):
        session.run(None, feeds | {"s": floats(scale)})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_ends_and_step_of_a_range(open_session, dtype):
    ranges = [(0.5, 3.25, 0.25), (-1.5, 2, 0.75), (4, -0.5, -1.125), (-0.0, 5, 1), (3, 1.5, 0.5)]
    runs = [dict(zip("abc", map(np.array, np.array(each, dtype)), strict=True)) for each in ranges]
    opset = 27 if dtype is np.float16 else 19
    assert_like_constants(open_session, opset, "y = Range(a, b, c)", noise(1), runs)


def test_the_ratio_of_dropout_and_the_depth_of_one_hot(open_session):
    runs = [{"r": np.array(each, np.float32)} for each in (0.25, 0.5, 0.3)]
    assert_like_constants(
        open_session, 19, "y = Dropout<seed = 1>(x, r, t)", noise(50), runs, t=np.array(True)
    )
    runs = [{"d": floats(each)} for each in (2.5, 4.25, 3)]
    assert_like_constants(open_session, 19, "y = OneHot(x, d, v)", ints(0, 1, 3), runs, v=floats(0, 1))


def split(count, axis):
    return f"{', '.join(f'y{i}' for i in range(count))} = Split<axis = {axis}, num_outputs = {count}>(x)"


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(("shape", "axis"), [((3, 10 * 7), 1), ((10 * 2, 5), 0)])
def test_slices_at_any_offset(open_session, dtype, shape, axis):
    x = (noise(*shape) * 30).astype(dtype)
    assert_same(run(open_session, 18, split(10, axis), {"x": x}), np.split(x, 10, axis), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("declared", "shape", "axis", "most"),
    [("b, 480", (3, 480), 1, 2), ("b, 260", (3, 260), 1, 6), ("20, n", (20, 9), 0, 7)],
)
def test_slices_share_their_shaders(declared, shape, axis, most):
    """Each alignment has a shader, as do the first slice, a last one that needs a clamp, and a slice whose
    offset is the same parameter as its size."""
    outputs = ", ".join(f"float[p, q] y{i}" for i in range(20))
    session = pumice.InferenceSession(
        make_model(f"g (float[{declared}] x) => ({outputs}) {{ {split(20, axis)} }}")
    )
    before, x = compiled(session)[1], noise(*shape)
    assert_same(session.run(None, {"x": x}), np.split(x, 20, axis), rtol=0, atol=0)
    assert compiled(session)[1] - before <= most


def test_slices_share_their_shaders_where_data_decides_a_size():
    outputs = ", ".join(f"float[p, q] y{i}" for i in range(20))
    nodes = f"k = NonZero(keep) rows = Squeeze(k, first) x = Gather(all, rows) {split(20, 1)}"
    graph = f"g (float[b, 480] all, float[b] keep) => ({outputs}) <int64[1] first = {{0}}> {{ {nodes} }}"
    session = pumice.InferenceSession(make_model(graph))
    results = session.run(None, {"all": noise(3, 480), "keep": np.float32([1, 0, 1])})
    assert_same(results, np.split(noise(3, 480)[::2], 20, 1), rtol=0, atol=0)
    assert compiled(session)[1] < 20


def test_a_slice_keeps_its_wide_and_unclamped_loads(tmp_path):
    graph = """g (float[8, 4096] x) => (float[8, 1024] y)
        <int64[1] from = {2048}, int64[1] to = {3072}, int64[1] axis = {1}>
        { y = Slice(x, from, to, axis) }"""
    (tmp_path / "model.onnx").write_bytes(make_model(graph))
    glsl = output_of(*pumice_command(), "dump", tmp_path / "model.onnx", "--after", "glsl")
    assert "int p0;" in glsl
    assert re.fullmatch(r"b1x4\[t\d+\]", re.search(r"= (b1x.*);", glsl)[1])
