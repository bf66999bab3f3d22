"""Old opsets, dynamic shapes and corner cases, against ONNX Runtime or the right answer."""

import itertools

import numpy as np
import pytest

import pumice
from operator_testing import (
    assert_agrees,
    assert_same,
    attributes,
    build,
    case,
    floats,
    ints,
    noise,
    run,
    session_opener,
)

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
INF, NAN = np.inf, np.nan


LINES = [(1,), (7,), (2,), (0,), (40,)]
BOXES = [(1, 3, 4), (2, 5, 1), (3, 4, 37)]
IMAGES = [(1, 4, 8, 8), (2, 4, 5, 11), (1, 4, 6, 7)]
CHANNELS = {"s": noise(4), "b": noise(4) * 2}
STATISTICS = {"m": noise(4) / 2, "v": np.abs(noise(4))}

OLD_OPSETS = [
    case(7, "y = Clip<min = -0.5>(x)", x=BOXES),
    case(7, "y = Softmax(x)", x=BOXES),
    case(11, "y = LogSoftmax<axis = -2>(x)", x=BOXES),
    case(11, "y = Hardmax<axis = 0>(x)", x=BOXES),
    case(9, "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [0, 2]>(x)", x=BOXES),
    case(7, "y = Pad<pads = [0, 1, 2, 1, 0, -1], value = 1.5>(x)", x=BOXES),
    case(7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect">(x)', x=IMAGES),
    case(11, "y, z = Split<axis = 1, split = [1, 3]>(x)", x=IMAGES),
    case(7, "y, z = Split<axis = 1>(x)", x=IMAGES),
    case(11, "u = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(u)", x=BOXES),
    case(11, "y = ReduceSum<axes = [0, -1], keepdims = 0>(x)", x=BOXES),
    case(13, "y = ReduceMean<axes = [1]>(x)", x=BOXES),
    case(7, "y = ReduceLogSumExp(x)", x=BOXES),
    case(7, "y = Dropout<ratio = 0.3>(x)", x=BOXES),
    case(7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", x=IMAGES),
    case(9, 'y = Upsample<mode = "linear">(x, s)', x=IMAGES, s=floats(1, 1, 2, 3)),
    case(10, "y = Resize(x, s)", x=IMAGES, s=floats(1, 1, 0.6, 2.5)),
    case(10, 'y = Resize<mode = "linear">(x, s)', x=IMAGES, s=floats(1, 1, 0.5, 1.7)),
    case(11, "y = Resize(x, none, none, n)", x=IMAGES[::2], none=floats(), n=ints(1, 4, 3, 10)),
    case(7, "y = BatchNormalization<epsilon = 0.01>(x, s, b, m, v)", x=IMAGES, **CHANNELS, **STATISTICS),
    case(7, "y = BatchNormalization<spatial = 0>(x, p, p, p, p)", x=[(2, 3, 4)], p=np.abs(noise(3, 4))),
    case(7, "y = Gemm<transA = 1, beta = 0.5>(x, w, c)", x=[(3, 1), (3, 9)], w=noise(3, 5), c=noise(5)),
    case(18, "y = GroupNormalization<num_groups = 2>(x, s, s)", x=IMAGES, s=noise(2)),
]

DYNAMIC_SHAPES = [
    case(18, "y = Mul(a, b)", a=[(1, 1), (3, 4), (3, 1), (1, 4), (0, 4)], b=[(1,), (4,), (5,), (1,), (4,)]),
    case(18, "y = Concat<axis = 0>(a, c, b)", a=LINES, b=LINES[::-1], c=floats(1, 2)),
    case(18, "y = MatMul(a, b)", a=[(1, 1, 2, 3), (2, 1, 9, 7)], b=[(1, 3, 4), (3, 7, 5)]),
    case(18, "y = MatMul(a, b)", a=[(3,), (8,)], b=[(2, 3, 4), (1, 8, 1)]),
    case(18, "y = Squeeze(x)", x=BOXES),
    case(18, "y = Reshape(x, s)", x=BOXES, s=ints(0, -1)),
    case(18, "s = Shape(b) y = Reshape(a, s)", a=[(2, 3), (4, 1), (0, 5)], b=[(3, 2), (2, 2), (0, 7)]),
    case(18, "s = Shape(b) y = Expand(a, s)", a=[(1,), (4,), (4,)], b=[(2, 3), (2, 4), (3, 1)]),
    case(18, "n = Shape(b) m = Neg(n) y = Slice(a, m, n)", a=LINES, b=[(1,), (5,), (9,), (1,), (0,)]),
    case(18, "n = Size(x) y = Range(n, e, d)", x=LINES, e=np.int64(3), d=np.int64(-2)),
    case(18, "n = Size(x) f = Cast<to = 1>(n) y = Range(d, f, d)", x=LINES, d=np.float32(0.75)),
    case(18, "n = Shape(x) p = Concat<axis = 0>(n, k) y = Pad(x, p)", x=LINES, k=ints(2)),
    case(18, "n = Shape(x) y = Tile(x, n)", x=LINES),
    case(18, "n = Shape(x) y = ConstantOfShape<value = int32[1] {7}>(n)", x=BOXES),
    case(18, "a, b, c = Split<num_outputs = 3>(x)", x=[(3,), (8,), (7,)]),
    case(18, "s = Shape(x) n = Mul(s, k) y = Resize(x, , , n)", x=IMAGES, k=ints(1, 1, 2, 3)),
    case(
        18, 's = Shape(b) y = Resize<mode = "cubic", antialias = 1>(x, , , s)', x=IMAGES[:1], b=[(1, 4, 3, 5)]
    ),
    case(18, "y = Gather<axis = 2>(x, i)", x=BOXES, i=[ints(0), ints(-1, 0), ints(36, -37, 5)]),
    case(18, "y = GatherND(x, i)", x=BOXES, i=ints(0, -1, -1, 2).reshape(2, 2)),
    case(18, "y = ArgMin<axis = 1, select_last_index = 1>(x)", x=[floats([2, 1, 1, 3]), noise(5, 70)]),
    case(18, "y = ReduceSum(x)", x=LINES),
    case(18, "y = LayerNormalization<axis = 1>(x, s)", x=[(1, 4), (9, 4), (0, 4)], s=noise(4)),
    case(18, "y = InstanceNormalization(x, s, b)", x=IMAGES, **CHANNELS),
    case(18, "y = GlobalLpPool<p = 3>(x)", x=IMAGES),
    case(18, 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', x=IMAGES),
    case(18, 'y = Einsum<equation = "...ij,jk,k->i...">(x, w, v)', x=IMAGES[:1], w=noise(8, 3), v=noise(3)),
    case(18, 'y = Einsum<equation = "bjc, bja">(x, x)', x=BOXES),
]


@pytest.mark.parametrize(("model", "runs"), OLD_OPSETS + DYNAMIC_SHAPES)
def test_agrees_with_onnxruntime(open_session, model, runs):
    assert_agrees(open_session, model, runs)


def random_window(random, operator):
    """A convolution or a pooling with attributes that ONNX Runtime accepts."""
    rank = int(random.integers(1, 4))
    kernel = random.integers(1, 4, rank)
    chosen = {"kernel_shape": kernel.tolist(), "strides": random.integers(1, kernel + 1).tolist()}
    if random.random() < 0.3:
        chosen["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        chosen["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
        chosen["dilations"] = random.integers(1, 3, rank).tolist()
    shapes = [(batch, 4, *random.integers(6, 10, rank).tolist()) for batch in (1, 2)]
    if operator.startswith("Conv"):
        group = int(random.choice([1, 2, 4]))
        channels = (8, 4 // group) if operator == "Conv" else (4, 8 // group)
        nodes = f"y = {operator}{attributes(**chosen, group=group)}(x, w, b)"
        return case(19, nodes, x=shapes, w=noise(*channels, *kernel.tolist()), b=noise(8))
    choice = {"MaxPool": "storage_order", "AveragePool": "count_include_pad"}[operator]
    chosen |= {"ceil_mode": int(random.integers(2)), choice: int(random.integers(2))}
    outputs = "y, i" if operator == "MaxPool" else "y"
    return case(19, f"{outputs} = {operator}{attributes(**chosen)}(x)", x=shapes)


def random_resize(random, mode):
    coordinates = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    chosen = {"mode": mode, "coordinate_transformation_mode": str(random.choice(coordinates))}
    if mode == "nearest":
        chosen["nearest_mode"] = str(
            random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
        )
        # Other coordinates are inexact in floats, so that ONNX Runtime may round a tie either way.
        scales = random.choice([0.25, 0.5, 2, 4], 2)
    else:
        chosen["exclude_outside"] = int(mode == "cubic" and random.integers(2))
        scales = random.choice([0.3, 0.5, 0.77, 1.2345, 2, 2.5], 2)
    return case(18, f"y = Resize{attributes(**chosen)}(x, , s)", x=IMAGES, s=floats(1, 1, *scales))


def random_cases(seeds):
    for seed in seeds:
        random = np.random.default_rng(seed)
        yield from (
            random_window(random, name) for name in ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
        )
        yield from (random_resize(random, mode) for mode in ("nearest", "linear", "cubic"))


@pytest.mark.parametrize(("model", "runs"), list(random_cases(range(2))))
def test_random_attributes(open_session, model, runs):
    assert_agrees(open_session, model, runs)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "runs"), list(random_cases(range(2, 30))))
def test_more_random_attributes(open_session, model, runs):
    assert_agrees(open_session, model, runs)


@pytest.mark.parametrize("step", [1, 2, -1, -3, HIGHEST, LOWEST])
def test_slices_clamp_their_ends(step):
    ends = [LOWEST, -9, -2, 0, 1, 4, 9, HIGHEST]
    with session_opener("reference") as open_session:
        for start, end in itertools.product(ends, ends):
            constants = {"s": ints(start), "e": ints(end), "a": ints(0), "t": ints(step)}
            session = open_session(build(18, "y = Slice(x, s, e, a, t)", {"x": noise(1)}, constants))
            for x in (noise(5), noise(0), noise(1), noise(12)):
                # Going backwards, ONNX clamps a start to the first element where Python goes past it.
                first = max(start, -len(x)) if step < 0 else start
                assert_same(session.run(None, {"x": x}), [x[first:end:step]], 0, 0)


X = noise(2, 3, 4)
HALVES = np.full((1, 1, 300), 300, np.float16)
SMALL_AND_LARGE = floats(1e-6, -3e-3, 0.5, -20, 1e30)
RIGHT_ANSWERS = [
    (6, "y = Sub<broadcast = 1, axis = 1>(x, c)", X, X[0, :, 0], X - X[0, :, :1]),
    (6, "y = Less<broadcast = 1>(x, c)", X, X[0, 0], np.less(X, X[0, 0])),
    (6, "y = PRelu(x, c)", -np.abs(X), floats(1, 2, 3), -np.abs(X) * floats([1], [2], [3])),
    (7, "d, y = Dropout(x) z = Identity(y)", X, 0, np.ones_like(X)),
    (18, "y = Div(x, c)", ints(7, -7, 2**40 + 1), ints(2), ints(3, -3, 2**39)),
    (18, "y = Mod(x, c)", ints(7, -7, 2**40 + 1), ints(-4), ints(-1, -3, -3)),
    (18, "y = Pow(x, c)", ints(3, 7, 10), floats(2, 20, 0.5), ints(9, 7**20, 3)),
    (18, "y = Relu(x)", floats(NAN, -INF, INF), 0, floats(NAN, 0, INF)),
    (18, "y = Sigmoid(x)", floats(-1e4, -89, 89, INF), 0, floats(0, 0, 1, 1)),
    (18, "y = Softplus(x)", floats(-20, 0, 1e4), 0, floats(np.exp(-20), np.log(2), 1e4)),
    (18, "y = Mish(x)", floats(-1e4, 0, 1e4), 0, floats(0, 0, 1e4)),
    (18, "y = Asinh(x)", SMALL_AND_LARGE, 0, np.arcsinh(SMALL_AND_LARGE)),
    (18, "y = Cosh(x)", floats(0, -89), 0, floats(1, np.cosh(89.0))),
    (18, "y = Softmax(x)", floats(1e4, -INF, 1e4), 0, floats(0.5, 0, 0.5)),
    (18, "y = ReduceLogSumExp(x, c)", floats([-INF, -INF], [1e4, 0]), ints(1), floats([-INF], [1e4])),
    (18, "y = Sub(x, x)", floats(INF, 1), 0, floats(NAN, 0)),
    (18, "y = Mul(x, c)", floats(INF, 1), np.float32(0), floats(NAN, 0)),
    (18, "y = Div(x, x)", floats(0, 2), 0, floats(NAN, 1)),
    (18, "y = Shrink<bias = 1.0, lambd = 2.0>(x)", ints(-5, 1, 7), 0, ints(-4, 0, 6)),
    (18, "y = Gemm<alpha = 2.0>(x, x, c)", ints([2**30]), ints(1), ints([2**61 + 1])),
    (18, "y = ReduceL2(x)", np.int32([3, 4]), 0, np.int32([5])),
    # Float32 cannot hold these integers.
    (18, "y = ReduceL2(x)", np.int32([0, 2**24 + 1]), 0, np.int32([2**24 + 1])),
    (18, "y = ReduceLogSumExp(x)", np.int32([0, 2**24 + 1]), 0, np.int32([2**24 + 1])),
    (18, "y = ReduceLogSum(x)", np.int32([2**24 + 9, -(2**24) - 1]), 0, np.int32([2])),
    (18, "y = Shrink<bias = 2.0>(x)", ints(2**40 + 1), 0, ints(2**40 - 1)),
    (
        18,
        'y = Resize<mode = "linear">(x, , c)',
        ints(2**30 + 1, 2**30 + 5),
        floats(2),
        ints(1, 2, 4, 5) + 2**30,
    ),
    (
        20,
        'y = GridSample<mode = "nearest">(x, c)',
        ints([[[2**24 + 1]]]),
        floats([[[0, 0]]]),
        ints([[[2**24 + 1]]]),
    ),
    (18, 'y = Resize<mode = "linear">(x, , c)', np.uint8([0, 255]), floats(2), np.uint8([0, 64, 191, 255])),
    (18, "y = NonZero(x)", np.array(3.0, np.float32), 0, np.zeros((0, 1), np.int64)),
    (18, "v, i = TopK(x, c) y = Identity(i)", floats(1, NAN, INF, 1), ints(4), ints(1, 2, 0, 3)),
    (
        18,
        "i = ConstantOfShape<value = int64[1] {1}>(c) y = ScatterElements(x, i, x)",
        floats(5, 6, 7),
        ints(3),
        floats(5, 7, 7),
    ),
    (18, "y = Det(x)", floats([0, 2, 0], [0, 0, 3], [5, 0, 0]), 0, np.array(30, np.float32)),
    (18, "y = Det(x)", floats([0, 2], [0, 4]), 0, np.array(0, np.float32)),
    (18, "y = ArgMax(x)", floats(1, NAN, 5), 0, ints(1)),
    (18, "y = Cast<to = 3>(x)", floats(-1.9, 300, -1e20, NAN), 0, np.int8([-1, 127, -128, 0])),
    (18, "y = GlobalAveragePool(x)", HALVES, 0, HALVES[..., :1]),
    (18, "y = ReduceL2(x)", HALVES[..., :4], 0, HALVES[..., :1] * 2),
    (18, 'y = Pad<mode = "reflect">(x, c)', floats(1, 2, 3), ints(5, 0), floats(2, 1, 2, 3, 2, 1, 2, 3)),
    (19, 'y = Pad<mode = "wrap">(x, c)', floats(1, 2, 3), ints(-1, 3), floats(2, 3, 2, 3, 2)),
    (18, "y = Trilu(x, c)", X, np.int64(LOWEST), X),
    (18, "y = Resize(x, , , c)", ints(*range(50000)), ints(100000), ints(*range(50000)).repeat(2)),
]


@pytest.mark.parametrize(
    ("opset", "nodes", "x", "c", "expected"), RIGHT_ANSWERS, ids=[c[1] for c in RIGHT_ANSWERS]
)
def test_gives_the_right_answer(open_session, opset, nodes, x, c, expected):
    assert_same(run(open_session, opset, nodes, {"x": x}, c=c), [expected], rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_fails_only_that_run(open_session, operator):
    x = floats(1, 2, 3)
    session = open_session(build(18, f"[lookup] y = {operator}(x, i)", {"x": x, "i": ints(0)}, {}))
    for index in (3, -4, 2**32):
        with pytest.raises(pumice.ArgumentError, match=r"'lookup'.*out of range"):
            session.run(None, {"x": x, "i": ints(index)})
    assert session.run(None, {"x": x, "i": ints(-3)})[0].item() == 1


@pytest.mark.parametrize(
    ("nodes", "c", "message"),
    [
        ("y = Add(x, c)", noise(5), "cannot be broadcast"),
        ("y = Gather(x, c)", ints(2), "index 2 is out of range"),
        ("y = Reshape(x, c)", ints(5, -1), r"cannot take the shape \[5, -1\]"),
        ("y = Reshape(x, c)", ints(-1, -1), "cannot take the shape"),
        ("y = Squeeze(x, c)", ints(1), "does not have the size 1"),
        ("y = Expand(x, c)", ints(-1), "negative size"),
        ("y = Transpose<perm = [0, 0, 1]>(x)", 0, "twice"),
        ("y = Softmax<axis = 3>(x)", 0, "axis 3 is out of range"),
        ("y = Concat<axis = 0>(x, c)", noise(2, 3, 5), r"\[2, 3, 4\] is needed"),
        ("y, z = Split(x, c)", ints(1, 2), "do not add up"),
        ("y = Slice(x, c, c, c, c)", ints(0), "step is 0"),
        ("y = Pad(x, c)", ints(0, 0, -3, 0, 0, -2), "cut more"),
        ("y = Conv(x, c)", noise(1, 2, 1), "for 2 input channels"),
        ("y = Conv(x, c)", noise(1, 3, 5), "does not fit"),
        ("y = Conv<strides = [0]>(x, c)", noise(1, 3, 1), "strides"),
        ("y = Conv<group = 0>(x, c)", noise(1, 3, 1), "group"),
        ("y = MaxPool<kernel_shape = [2, 2]>(x)", 0, "kernel_shape has 2 values"),
        ("y = Resize(x, , c)", floats(1, 1, 0), "not positive"),
        ("y, i = TopK(x, c)", ints(5), "cannot take 5 elements"),
        ("y = LSTM(x, c, c)", noise(1, 8, 3), r"W has the shape \[1, 8, 3\], but \[1, 12, 4\]"),
        ("y = Det(x)", 0, "is needed"),
        ("y = DFT(x)", 0, "two parts of a complex"),
        ("y = QuantizeLinear(x, c)", noise(5), "y_scale has the shape"),
        ('y = Einsum<equation = "ijk->l">(x)', 0, "no input has"),
    ],
)
def test_a_node_that_does_not_fit_its_inputs_is_refused(nodes, c, message):
    with session_opener("reference") as open_session, pytest.raises(pumice.ModelError, match=message):
        run(open_session, 18, nodes, {}, x=X, c=c)
