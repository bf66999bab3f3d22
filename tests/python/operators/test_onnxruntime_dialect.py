"""Models that are outside ONNX's specification, but that everyday tools write and ONNX Runtime runs."""

import itertools

import numpy as np
import onnx
import pytest

import pumice
from common import run_onnxruntime
from operator_testing import (
    TOLERANCES,
    assert_agrees,
    assert_same,
    attributes,
    build,
    case,
    floats,
    ints,
    noise,
    run,
)

IMAGES = [(2, 3, 5, 6)]
STATISTICS = {"s": noise(3), "b": noise(3) + 1, "m": noise(3) * 2, "v": noise(3) ** 2}
TEXTS = np.array([["The  cat, the hat", "a-b--c"], ["", "naïve café 猫"]], object)


def listed(*shape):
    return noise(*shape).astype(float).round(3).ravel().tolist()


def experimental_cases():
    for node in (
        "Affine<alpha = 1.5, beta = -2.0>",
        "Affine",
        "ScaledTanh<alpha = 1.5, beta = 0.25>",
        "ParametricSoftplus<alpha = 1.5, beta = 3.0>",
        "Scale<scale = 3.0>",
        "ImageScaler<scale = 0.25, bias = [1.0, -2.0, 3.0]>",
        "Crop<border = [1, 2, 3, 0]>",
        "Crop<border = [2, 1, 0, 0], scale = [2, 3]>",
        "ThresholdedRelu<alpha = 0.5>",
        "MeanVarianceNormalization",
        "MeanVarianceNormalization<across_channels = 1>",
        "MeanVarianceNormalization<normalize_variance = 0>",
    ):
        yield case(8, f"y = {node}(x)", x=IMAGES)
    yield case(9, "y = DynamicSlice(x, s, e, a)", x=IMAGES, s=[ints(1, -4)], e=[ints(99, -1)], a=ints(1, 3))
    yield case(9, "y = DynamicSlice(x, s, e)", x=IMAGES, s=ints(1), e=ints(2))


def contrib_cases():
    def contrib(node, outputs="y", **values):
        return case(13, f"{outputs} = com.microsoft.{node}", **values)

    for mode in ("bilinear", "nearest", "bicubic"):
        yield contrib(
            f'GridSample<mode = "{mode}", padding_mode = "border">(x, g)', x=IMAGES, g=[(2, 3, 3, 2)]
        )
    yield contrib("Trilu<upper = 0>(x, k)", x=IMAGES, k=np.array(1))
    yield contrib("GatherND(x, i)", x=IMAGES, i=np.int32([[1, 2], [0, 1]]))
    yield contrib("ExpandDims(x, a)", x=IMAGES, a=np.int32(-1))
    yield contrib('Pad<mode = "reflect">(x, p)', x=[(3, 4)], p=ints(1, 2, 0, 1))
    yield contrib("Range(a, b)", a=[np.array(2)], b=np.array(7))
    yield contrib("UnfoldTensor<dim = 2, size = 2, step = 3>(x)", x=IMAGES)
    for metric in ("sqeuclidean", "euclidean"):
        yield contrib(f'CDist<metric = "{metric}">(a, b)', a=[(5, 7)], b=noise(4, 7))
    for keys in (TEXTS, ints(0, -1, 2**40), np.int32([3, -3]), floats(0.5, -1)):
        yield contrib(f"MurmurHash3<seed = 7, positive = {int(keys.ndim == 1)}>(x)", x=[keys])
    patterns = [{"tokenexp": each} for each in (r"\\b\\w\\w+\\b", "t|th|[^ ]e", ".", "xyz", r"\\pL+", "a*")]
    patterns += [{"separators": each} for each in ([" ", "-+"], [""], [r"\\PL"])]
    for pattern, mark in itertools.product(patterns, (0, 1)):
        given = attributes(mark=mark, mincharnum=1, pad_value="#", **pattern)
        yield contrib(f"Tokenizer{given}(x)", x=[TEXTS, TEXTS[:, :0]])
    for pattern in ({"tokenexp": "[^ ]+"}, {"separators": [" ", ","]}):
        yield contrib(f"Tokenizer{attributes(mark=0, mincharnum=4, pad_value='', **pattern)}(x)", x=[TEXTS])


def svm_cases():
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": listed(7, 4)}
        given = attributes(
            **shared, n_supports=7, coefficients=listed(7), rho=[0.25], one_class=int(kernel == "RBF")
        )
        yield case(13, f"y = ai.onnx.ml.SVMRegressor{given}(x)", x=[(9, 4)])
        for counts, calibrated in itertools.product(([3, 4], [2, 1, 3, 1]), (False, True)):
            pairs = len(counts) * (len(counts) - 1) // 2
            own = {"prob_a": listed(pairs), "prob_b": listed(1, pairs)} if calibrated else {}
            own |= {"classlabels_strings": list("abcd"[: len(counts)]), "vectors_per_class": counts}
            given = attributes(**shared, **own, coefficients=listed(len(counts) - 1, 7), rho=listed(pairs, 1))
            yield case(13, f"label, scores = ai.onnx.ml.SVMClassifier{given}(x)", x=[(9, 4)])
    yield case(
        13,
        "y = ai.onnx.ml.SVMRegressor"
        + attributes(coefficients=listed(4), rho=[2.0], kernel_params=[0.0] * 3)
        + "(x)",
        x=[(9, 4)],
    )


CASES = [
    *experimental_cases(),
    *contrib_cases(),
    *svm_cases(),
    case(12, "y, mean, inverse = LayerNormalization<axis = 2>(x, s)", x=IMAGES, s=noise(5, 6)),
    case(12, "y, rm, rv, sm, sv = BatchNormalization(x, s, b, m, v)", x=IMAGES, **STATISTICS),
    case(13, 'y = Conv<auto_pad = "", pads = [0, 1, 1, 0]>(x, w)', x=IMAGES, w=noise(2, 3, 2, 2)),
    *(
        case(
            19,
            f"y = {pool} kernel_shape = [4, 2], strides = [3, 2]>(x)",
            x=[(1, 2, 2, 5), *IMAGES, (1, 1, 3, 1)],
        )
        for pool in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,", "LpPool<")
    ),
    case(13, "y = Concat<axis = 1>(e, x, e)", e=[(1, 0), (5, 0), (2, 1)], x=[(2, 3)] * 3),
    case(14, "y = Reshape<allowzero = 1>(x, s)", x=[(0, 3, 4)] * 2, s=[ints(0, -1, 1), ints(-1, 0, 6)]),
    *(
        case(
            23,
            f"y, pk, pv, scores = Attention<softcap = 1.5, qk_matmul_output_mode = {mode}>(q, k, k, mask)",
            q=[(2, 4, 3, 8)],
            k=[(2, 2, 9, 8)],
            mask=[noise(3, 9) * 4],
        )
        for mode in range(4)
    ),
    case(
        20,
        'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", s)',
        x=[(1, 2, 7, 9)],
        s=floats(1, 1, 0.5, 1.3),
    ),
    case(
        22,
        """p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) s = Shape(x)
           y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s)""",
        x=[(2, 3, 5, 7)],
    ),
]


@pytest.mark.parametrize(("model", "runs"), CASES)
def test_agrees_with_onnxruntime(open_session, model, runs):
    assert_agrees(open_session, model, runs)


def test_a_separator_that_matches_nothing_does_not_split(open_session):
    node = (
        f"y = com.microsoft.Tokenizer{attributes(mark=0, mincharnum=1, pad_value='', separators=['-*'])}(x)"
    )
    assert run(open_session, 13, node, {"x": np.array(["-é猫--b"], object)})[0].tolist() == [["é猫", "b"]]


def test_tokenizer_refuses_invalid_utf8(open_session):
    node = f"y = com.microsoft.Tokenizer{attributes(mark=0, mincharnum=1, pad_value='', tokenexp='.+')}(x)"
    with pytest.raises(pumice.ArgumentError, match="not valid UTF-8"):
        run(open_session, 13, node, {"x": np.array([b"caf\xe9"], object)})


def test_concat_skips_only_what_adds_nothing(open_session):
    x, node = noise(2, 3), "y = Concat<axis = 1>(e, x)"
    assert_same(run(open_session, 13, node, {"e": noise(0), "x": x}), [x], 0, 0)
    with pytest.raises(pumice.ArgumentError, match="has the shape"):
        run(open_session, 13, node, {"e": noise(0, 7), "x": x})


def test_layer_norm_before_opset_17_gives_the_type_of_its_scale(open_session):
    x = noise(2, 8).astype(np.float16)
    (y,) = run(open_session, 14, "y = LayerNormalization(x, s)", {"x": x}, s=noise(8))
    (expected,) = run(open_session, 17, "y = LayerNormalization(x, s)", {"x": x.astype("f")}, s=noise(8))
    assert_same([y], [expected], **TOLERANCES)


def test_skip_layer_norm_gives_its_statistics(open_session):
    x, node = noise(1, 2, 8), "y, mean, inverse, sum = com.microsoft.SkipLayerNormalization(x, x, s)"
    _, mean, inverse, _ = run(open_session, 13, node, {"x": x}, s=noise(8))
    assert_same(
        [mean, inverse], [2 * x.mean(-1, keepdims=True), 0.5 / x.std(-1, keepdims=True)], **TOLERANCES
    )


def test_dropout_in_training_mode(open_session):
    x = noise(100, 100)
    model = build(13, "y, kept = Dropout(x, r, t)", {"x": x}, {"r": np.float32(0.25), "t": np.array(True)})
    session = open_session(model)
    (y, kept), (_, kept_next) = (session.run(None, {"x": x}) for _ in range(2))
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    assert kept.mean() == pytest.approx(0.75, abs=0.03)
    assert (kept == kept_next).mean() == pytest.approx(0.625, abs=0.03)


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("skip_shape", [None, (2, 6, 3, 4), (2, 6, 1, 1), (2, 6)])
@pytest.mark.parametrize("is_last", [0, 1])
def test_group_norm_for_diffusion(open_session, skip_shape, is_last):
    """ONNX Runtime has these operators only for GPUs."""
    x, gamma, beta, bias = noise(2, 6, 3, 4), noise(6), noise(1, 6)[0], noise(6, 1, 1)
    skip = noise(*skip_shape or (1,)) * 3
    total = x + skip.reshape(skip.shape + (1,) * (4 - skip.ndim)) + bias if skip_shape else x
    groups = total.reshape(2, 3, -1)
    y = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    arranged = last if is_last else np.asarray
    given = attributes(groups=3, activation=1, channels_last=is_last)
    feeds = {"x": arranged(x), "g": gamma, "b": beta}
    node = f"y = com.microsoft.GroupNorm{given}(x, g, b)"
    if skip_shape:
        feeds |= {"skip": arranged(skip), "bias": bias.ravel()}
        node = f"y, s = com.microsoft.SkipGroupNorm{given}(x, g, b, skip, bias)"
    expected = [arranged(y / (1 + np.exp(-y))), arranged(total)][: 2 if skip_shape else 1]
    assert_same(run(open_session, 17, node, feeds), expected, **TOLERANCES)


def test_nhwc_conv_and_bias_add(open_session):
    x, w, b = noise(2, 4, 6, 7), noise(6, 2, 3, 2), noise(6)
    given = attributes(group=2, pads=[1, 0, 1, 1], strides=[2, 1])
    (expected,) = run_onnxruntime(
        build(17, f"y = Conv{given}(x, w, b)", {"x": x}, {"w": w, "b": b}).SerializeToString(), {"x": x}
    )
    nodes = f"c = com.microsoft.NhwcConv{given}(x, w, b) y = com.microsoft.BiasAdd(c, b, c)"
    actual = run(open_session, 17, nodes, {"x": last(x)}, w=last(w), b=b)
    assert_same(actual, [2 * last(expected) + b], **TOLERANCES)


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')


def test_a_loop_body_gets_its_counter_in_the_declared_rank(open_session):
    model = parsed("""main (int64[1] n, bool[1] go) => (y, flags) { y, flags = Loop(n, go) <
        body = body (int64[1] i, bool[1] c) => (bool[1] again, int64[1] a, bool[1] b) {
            again = Identity(c) a = Neg(i) b = Not(c) }> }""")
    assert_agrees(open_session, model, [{"n": ints(3), "go": np.array([True])}])


def test_what_no_turn_collects_has_the_shape_of_a_turn(open_session):
    model = parsed("""main (int64 n, float[2, 3] x) => (y) { y = Loop(n, "") <
        body = body (int64 i, bool c) => (bool again, item) { again = Identity(c) item = Transpose(x) }> }""")
    assert_agrees(open_session, model, [{"n": np.array(count), "x": noise(2, 3)} for count in (0, 2)])
    model = parsed("""main (float[N, 2, 3] x) => (y) { y = Scan(x) <num_scan_inputs = 1,
        body = body (one) => (item) { item = Transpose(one) }> }""")
    assert open_session(model).run(None, {"x": noise(0, 2, 3)})[0].shape == (0, 3, 2)


def test_a_loop_without_a_turn_does_not_fail_on_what_a_turn_would_read(open_session):
    model = parsed("""main (int64 n, float[N] x) => (y) { y = Loop(n, "") <
        body = body (int64 i, bool c) => (bool again, float[] item) {
            again = Identity(c) item = Gather(x, i)
        }> }""")
    assert_agrees(open_session, model, [{"n": np.array(count), "x": noise(count)} for count in (0, 2)])


def test_a_scalar_may_be_fed_as_one_element(open_session):
    model = parsed("main (float rate, float[2] x) => (y, z) { y = Mul(x, rate) z = Neg(rate) }")
    assert_agrees(
        open_session, model, [{"rate": rate, "x": noise(2)} for rate in (floats(3), np.array(2, "f"))]
    )
    with pytest.raises(pumice.ArgumentError, match=r"has the shape \[2\], but the model takes \[\]"):
        open_session(model).run(None, {"rate": floats(1, 2), "x": noise(2)})


@pytest.mark.parametrize(
    "node", ["y = com.microsoft.QuickGelu(x)", 'y = ai.onnx.ml.Normalizer<norm = "L1">(x)']
)
def test_a_domain_that_is_not_imported(open_session, node):
    model = build(13, node, {"x": noise(2, 3)}, {})
    del model.opset_import[1:]
    assert_agrees(open_session, model, [{"x": noise(2, 3)}])


def test_the_last_of_two_initializers_of_one_name_holds(open_session):
    model = build(13, "y = Add(x, c)", {"x": noise(3)}, {"c": floats(1)})
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(2), "c"))
    assert_agrees(open_session, model, [{"x": noise(3)}])


def with_an_input_of_a_newer_kind():
    model = build(13, "y = Identity(x)", {"x": noise(1)}, {})
    model.graph.input[0].type.ParseFromString(bytes([15 << 3 | 2, 0]))  # An empty message as field 15.
    return model


@pytest.mark.parametrize(
    "model",
    [
        build(13, "y = com.microsoft.Gelu(x, x)", {"x": noise(1)}, {}),
        build(13, "y = com.microsoft.BiasGelu(x)", {"x": noise(1)}, {}),
        build(13, "y = com.microsoft.BiasGelu(x, b)", {"x": noise(1)}, {"b": np.float16([1])}),
        build(onnx.defs.onnx_opset_version() + 1, "y = Relu(x)", {"x": noise(1)}, {}),
        with_an_input_of_a_newer_kind(),
    ],
)
def test_a_model_that_may_only_be_newer_is_not_called_invalid(model):
    with pytest.raises(pumice.UnsupportedError, match="needs what Pumice does not support"):
        pumice.InferenceSession(model.SerializeToString(), device="reference")
