"""The operators of com.microsoft and ai.onnx.ml, and quantised models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import pumice
from common import run_onnxruntime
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

TOKENS = [(2, 5, 8), (1, 1, 8)]
MASKS = [np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), np.int32([[1]])]
NORM = {"g": noise(8), "b": noise(8)[::-1]}
PROJECTION = {"w": noise(8, 24) / 3, "b": noise(24)}


def microsoft(nodes, **values):
    outputs, call = nodes.split(" = ", 1)
    return case(17, f"{outputs} = com.microsoft.{call}", **values)


def octets(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


FUSED = [
    microsoft(
        'y = FusedConv<activation = "Clip", activation_params = [-0.5, 1.0]>(x, w, b, z)',
        x=[(1, 3, 4, 4)],
        z=[(1, 5, 3, 3)],
        w=noise(5, 3, 2, 2),
        b=noise(5),
    ),
    microsoft(
        'y = FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w)',
        x=[(1, 3, 4, 4)],
        w=noise(5, 3, 2, 2),
    ),
    microsoft(
        'y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, transB = 1>(x, w, b)',
        x=[(3, 8)],
        w=noise(5, 8),
        b=noise(5),
    ),
    microsoft(
        "y = FusedMatMul<alpha = 0.5, transA = 1, transBatchB = 1>(a, b)", a=[(2, 3, 4, 5)], b=[(4, 2, 3, 6)]
    ),
    microsoft("y = TransposeMatMul<alpha = 0.5, transB = 1>(a, b)", a=[(2, 3, 4)], b=[(5, 4)]),
    microsoft(
        "y = QuantizeLinear<axis = 1>(x, s, z)", x=[(2, 3)], s=floats(0.1, 0.2, 0.3), z=np.uint8([9, 50, 99])
    ),
    microsoft("y = DequantizeLinear(x, s, z)", x=[octets(2, 3)], s=np.float32(0.1), z=np.uint8(9)),
    microsoft("y = Gelu(x)", x=TOKENS),
    microsoft("y = BiasGelu(x, b)", x=TOKENS, b=noise(8)),
    microsoft("y = FastGelu(x, b)", x=TOKENS, b=noise(8)),
    microsoft("y = QuickGelu<alpha = 1.5>(x)", x=TOKENS),
    microsoft("y = SkipLayerNormalization(x, s, g, b, g)", x=TOKENS, s=[(1, 5, 8), (1, 1, 8)], **NORM),
    microsoft("y = SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, x, g, b)", x=TOKENS, **NORM),
    case(17, "y = SimplifiedLayerNormalization<epsilon = 0.1>(x, g)", x=TOKENS, g=noise(8)),
    microsoft(
        "y, n = EmbedLayerNormalization(i, m, w, p, s, g, b, m)",
        i=[MASKS[0] * 3, MASKS[1]],
        m=MASKS,
        w=noise(4, 8),
        p=noise(6, 8),
        s=noise(2, 8),
        **NORM,
    ),
]

ATTENTION = [
    microsoft("y = Attention<num_heads = 2>(x, w, b, m)", x=TOKENS, m=MASKS, **PROJECTION),
    microsoft(
        "y = Attention<num_heads = 2, scale = 0.3>(x, w, b, m)",
        x=TOKENS[:1] * 3,
        m=[np.int32([3, 5]), np.int32([4, 5, 1, 2]), np.int32([1, 2])],
        **PROJECTION,
    ),
    microsoft(
        "y = Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12]>(x, w, b, , , a)",
        x=TOKENS[:1],
        a=[(1, 2, 5, 5)],
        **PROJECTION,
    ),
    microsoft(
        "y, kept = Attention<num_heads = 4, unidirectional = 1>(x, w, b, , p)",
        x=TOKENS,
        p=[(2, 2, 4, 3, 2), (2, 1, 4, 6, 2)],
        **PROJECTION,
    ),
    microsoft(
        "y = MultiHeadAttention<num_heads = 2>(q, k, k, b, m)",
        q=[(2, 3, 8), (1, 4, 8)],
        k=TOKENS,
        m=MASKS,
        b=noise(24),
    ),
    microsoft(
        "y, pk, pv = MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, q, q, , , , p, r)",
        q=TOKENS[:1],
        r=[-noise(2, 2, 3, 4)],
        p=[(2, 2, 3, 4)],
    ),
    microsoft(
        "y = MultiHeadAttention<num_heads = 2>(q, k, v)",
        q=TOKENS[:1],
        k=[(2, 2, 7, 4)],
        v=[-noise(2, 2, 7, 4)],
    ),
    microsoft(
        "y = QAttention<num_heads = 2>(x, w, b, s, s, , z, z)",
        x=[octets(2, 5, 8)],
        w=octets(8, 24),
        b=noise(24),
        s=np.float32(0.02),
        z=np.uint8(50),
    ),
]

QUANTIZED_PRODUCTS = [
    microsoft(
        """y, h, c = DynamicQuantizeLSTM<hidden_size = 3, direction = "bidirectional">
            (x, w, r, b, , , , , s, z, t, o)""",
        t=floats(0.03, 0.015),
        o=np.uint8([45, 55]),
        x=[(4, 1, 5)],
        w=octets(2, 5, 12),
        r=octets(2, 3, 12),
        b=noise(2, 24),
        s=floats(0.01, 0.02),
        z=np.uint8([50, 40]),
    ),
    microsoft(
        "y = DynamicQuantizeMatMul(x, w, s, z, b)",
        x=TOKENS,
        w=octets(8, 6),
        s=np.abs(noise(6)) / 50,
        z=octets(6),
        b=noise(6),
    ),
    microsoft(
        "y = MatMulIntegerToFloat(x, w, a, s, z, , b)",
        x=[octets(2, 5, 8)],
        w=octets(8, 6),
        a=np.float32(0.1),
        s=noise(6) / 50,
        z=np.uint8(9),
        b=noise(6),
    ),
    microsoft(
        "y = QGemm<transB = 1, alpha = 0.5>(x, a, z, w, s, p, b)",
        x=[octets(5, 8)],
        w=octets(6, 8),
        a=np.float32(0.1),
        s=noise(6) / 50,
        z=np.uint8(9),
        p=octets(6),
        b=octets(6, dtype=np.int32),
    ),
    case(
        10,
        "y = ConvInteger<pads = [1, 1, 1, 1], group = 2>(x, w, z, z)",
        x=[octets(1, 4, 5, 5)],
        w=octets(6, 2, 3, 3),
        z=np.uint8(77),
    ),
]


def ml(operator, outputs="y", x=((3, 4), (1, 4)), **options):
    return case(17, f"{outputs} = ai.onnx.ml.{operator}{attributes(**options)}(x)", x=list(x))


def trees(role, targets, weights, **options):
    """Two trees, each with one test and two leaves."""
    nodes = {
        "treeids": [0, 0, 0, 1, 1, 1],
        "nodeids": [0, 1, 2] * 2,
        "featureids": [0, 0, 0, 3, 0, 0],
        "values": [0.1, 0.0, 0.0, -0.2, 0.0, 0.0],
    }
    nodes |= {
        "modes": ["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"],
        "truenodeids": [1, 0, 0] * 2,
        "falsenodeids": [2, 0, 0] * 2,
    }
    nodes["missing_value_tracks_true"] = [0, 0, 0, 1, 0, 0]
    votes = {"treeids": [0, 0, 1, 1], "nodeids": [1, 2, 1, 2], "ids": targets, "weights": weights}
    options |= {f"nodes_{name}": v for name, v in nodes.items()} | {
        f"{role}_{name}": v for name, v in votes.items()
    }
    operator, outputs = (
        ("TreeEnsembleClassifier", "y, z") if role == "class" else ("TreeEnsembleRegressor", "y")
    )
    return ml(operator, outputs, [(20, 4), np.full((1, 4), np.nan, np.float32)], **options)


WORDS = [np.array(["b", "é", "a", ""], object)]
COEFFICIENTS = noise(12).tolist()
MACHINE_LEARNING = [
    ml("Scaler", offset=[1.0, 2.0, 3.0, 4.0], scale=[0.5, 1.0, 2.0, -1.0]),
    *(ml("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Binarizer", threshold=0.3),
    ml("Imputer", x=[floats([1, 7], [7, 2])], replaced_value_float=7.0, imputed_value_floats=[-1.0, -2.0]),
    ml("FeatureVectorizer", inputdimensions=[6]),
    ml("LinearRegressor", coefficients=COEFFICIENTS, intercepts=[1.0, 2.0, 3.0], targets=3),
    ml(
        "LinearClassifier",
        "y, z",
        coefficients=COEFFICIENTS,
        intercepts=[0.1, 0.2, 0.3],
        classlabels_strings=["a", "b", "c"],
        post_transform="SOFTMAX",
    ),
    ml(
        "LinearClassifier",
        "y, z",
        coefficients=COEFFICIENTS[:8],
        intercepts=[0.1, 0.2],
        classlabels_ints=[4, 9],
        post_transform="LOGISTIC",
    ),
    trees(
        "target",
        [0, 0, 1, 1],
        [1.0, 2.0, 3.0, 4.0],
        n_targets=2,
        base_values=[0.5, -0.5],
        aggregate_function="AVERAGE",
    ),
    trees("target", [0] * 4, [1.0, 2.0, -3.0, 4.0], n_targets=1, aggregate_function="MIN"),
    trees(
        "class",
        [0, 1, 2, 0],
        [0.4, 0.3, 0.35, 0.2],
        classlabels_strings=["a", "b", "c"],
        post_transform="SOFTMAX_ZERO",
    ),
    trees("class", [0] * 4, [0.4, 0.1, 0.3, 0.05], classlabels_int64s=[0, 1]),
    trees(
        "class",
        [0] * 4,
        [0.4, -1.0, 0.3, -0.1],
        classlabels_int64s=[0, 1],
        base_values=[0.2],
        post_transform="LOGISTIC",
    ),
    ml("LabelEncoder", x=WORDS, keys_strings=["a", "b"], values_floats=[1.5, 2.5], default_float=9.0),
    ml("CategoryMapper", x=[ints(3, 5, 4)], cats_int64s=[5, 3], cats_strings=["five", "three"]),
    ml("OneHotEncoder", x=WORDS, cats_strings=["a", "b"]),
    case(17, "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", x=[(3, 4)], i=ints(3, 0)),
]


@pytest.mark.parametrize(("model", "runs"), FUSED + ATTENTION + QUANTIZED_PRODUCTS + MACHINE_LEARNING)
def test_agrees_with_onnxruntime(open_session, model, runs):
    assert_agrees(open_session, model, runs)


def test_probit_inverts_the_normal_distribution(open_session):
    nodes = 'y = ai.onnx.ml.LinearRegressor<coefficients = [1.0], post_transform = "PROBIT">(x)'
    result = run(open_session, 17, nodes, {"x": floats([0.5], [0.975], [0.1586553])})
    assert_same(result, [floats([0], [1.959964], [-1])], rtol=1e-4, atol=1e-5)


def test_probit_of_two_classes_with_one_vote(open_session):
    model, _ = trees(
        "class", [0] * 4, [0.475, 0.0586553, 0.5, 0.1], classlabels_int64s=[0, 1], post_transform="PROBIT"
    ).values
    result = open_session(model).run(None, {"x": floats([0, 0, 0, 0], [1, 0, 0, -1])})
    assert_same(result, [ints(1, 0), floats([-1.959964, 1.959964], [1, -1])], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        (
            'FusedGemm<activation = "Selu", activation_alpha = 1.5, activation_gamma = 0.5>(x, w)',
            "p = Gemm(x, w) y = Selu<alpha = 1.5, gamma = 0.5>(p)",
        ),
        ('FusedGemm<activation = "HardSwish">(x, w)', "p = Gemm(x, w) y = HardSwish(p)"),
        (
            "BiasSplitGelu(t, b)",
            "s = Add(t, b) l, r = Split<axis = 2, num_outputs = 2>(s) g = Gelu(r) y = Mul(l, g)",
        ),
        (
            "QLinearReduceMean<axes = [1], keepdims = 0>(q, k, z, k, z)",
            "d = DequantizeLinear(q, k, z) m = ReduceMean<keepdims = 0>(d, a) y = QuantizeLinear(m, k, z)",
        ),
    ],
)
def test_those_that_onnxruntime_has_only_for_gpus_equal_their_parts(open_session, fused, plain):
    feeds = {"x": noise(3, 4), "t": noise(2, 3, 8), "q": octets(4, 3)}
    constants = {"w": noise(4, 5), "b": noise(8), "k": np.float32(0.1), "z": np.uint8(7), "a": ints(1)}
    expected = run_onnxruntime(build(20, plain, feeds, constants).SerializeToString(), feeds)
    assert_same(
        run(open_session, 20, f"y = com.microsoft.{fused}", feeds, **constants),
        expected,
        rtol=1e-4,
        atol=1e-5,
    )


def test_a_bad_token_is_blamed_on_the_model_s_own_operator(open_session):
    nodes, tokens = (
        "y, n = com.microsoft.EmbedLayerNormalization(i, , w, p, , g, b)",
        {"i": np.int32([[1, 9] * 9])},
    )
    with pytest.raises(pumice.ArgumentError, match="EmbedLayerNormalization"):
        run(open_session, 17, nodes, tokens, w=noise(4, 8), p=noise(20, 8), **NORM)


def test_a_type_that_only_a_run_can_tell_is_checked_too(open_session):
    nodes = 'n = ai.onnx.ml.CategoryMapper<cats_strings = ["a"], cats_int64s = [4]>(x) y = Sqrt(n)'
    with pytest.raises(pumice.UnsupportedError, match=r"Sqrt.*int64"):
        run(open_session, 17, nodes, {"x": WORDS[0]})


def test_packed_attention_inputs_equal_separate_ones(open_session):
    packed = noise(2, 5, 2, 3, 4)
    q, k, v = (packed[:, :, :, which].reshape(2, 5, 8) for which in range(3))

    def attend(**feeds):
        return run(
            open_session,
            17,
            f"y = com.microsoft.MultiHeadAttention<num_heads = 2>({', '.join(feeds)})",
            feeds,
        )

    assert_same(attend(p=packed), attend(q=q, k=k, v=v), rtol=1e-5, atol=1e-6)
    assert_same(attend(q=q, p=packed[:, :, :, 1:]), attend(q=q, k=k, v=v), rtol=1e-5, atol=1e-6)


STEP = {"s": np.float32(0.05), "z": np.uint8(40), "t": np.float32(0.03)}
PIXELS = {"x": [octets(2, 3, 4, 5)], **STEP}


@pytest.mark.parametrize(
    ("model", "runs"),
    [
        microsoft("y = QLinearAdd(x, s, z, c, t, z, s, z)", c=octets(5), **PIXELS),
        microsoft("y = QLinearMul(x, s, z, c, t, z, s, z)", c=octets(5), **PIXELS),
        microsoft("y = QLinearSigmoid(x, s, z, t, z)", **PIXELS),
        microsoft("y = QLinearLeakyRelu<alpha = 0.2>(x, s, z, t, z)", **PIXELS),
        microsoft("y = QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, z)", **PIXELS),
        microsoft(
            "y = QLinearAveragePool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>(x, s, z, t, z)", **PIXELS
        ),
        microsoft(
            "y = QLinearSoftmax<axis = 2, opset = 11>(x, s, z, p, o)",
            p=np.float32(1 / 256),
            o=np.uint8(0),
            **PIXELS,
        ),
        microsoft("y = QLinearConcat<axis = 1>(t, z, x, s, z, x, t, z)", **PIXELS),
        microsoft("y = QLinearWhere(c, x, s, z, x, t, z, t, z)", c=noise(5) > 0, **PIXELS),
    ],
)
def test_quantized_operators_agree_but_for_ties(open_session, model, runs):
    (actual,), (expected,) = (
        open_session(model).run(None, runs[0]),
        run_onnxruntime(model.SerializeToString(), runs[0]),
    )
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    steps = np.abs(actual.astype(int) - expected)
    assert steps.max() <= 1
    assert steps.mean() < 0.1


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.remaining = iter([feeds])

    def get_next(self):
        return next(self.remaining, None)


@pytest.mark.parametrize(
    ("form", "marker"),
    [("QDQ", "DequantizeLinear"), ("QOperator", "QLinearConv"), ("dynamic", "MatMulInteger")],
)
def test_models_from_onnxruntimes_quantiser(tmp_path, form, marker):
    feeds = {"x": noise(2, 3, 8, 8)}
    nodes = """c = Conv<pads = [1, 1, 1, 1]>(x, w, b) r = Relu(c) s = Sigmoid(r) a = Add(r, s)
        p = GlobalAveragePool(a) f = Flatten(p) y = MatMul(f, m)"""
    model = build(17, nodes, feeds, {"w": noise(16, 3, 3, 3), "b": noise(16), "m": noise(16, 10)})
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    file = tmp_path / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(model, file, weight_type=quantization.QuantType.QUInt8)
    else:
        options = {
            "activation_type": quantization.QuantType.QUInt8,
            "per_channel": True,
            "reduce_range": True,
        }
        quantization.quantize_static(
            model, file, Calibration(feeds), quantization.QuantFormat[form], **options
        )
    quantized = onnx.load(file)
    assert marker in {node.op_type for node in quantized.graph.node}
    (expected,) = run_onnxruntime(file, feeds)
    with session_opener("vulkan") as open_session:
        session = open_session(quantized)
        # A tie may round either way, which moves the result by a step of its 255.
        assert_same(session.run(None, feeds), [expected], rtol=0, atol=1.01 * np.ptp(expected) / 255)
        assert session.stats()["host_ops"] == 0
