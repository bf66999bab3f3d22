"""Large images: norms, windows, layouts, concatenations and convolutions to few channels."""

import numpy as np
import onnx
import pytest

import pumice
from common import TOLERANCES, assert_close, output_of, pumice_command, run_onnxruntime
from operator_testing import build, ints, noise

# A 1x1 convolution makes the image channels last, and another keeps the result from being a model's output.
ENTER = "image = Conv(x, enter)"
LEAVE = "y = Conv(result, leave)"


def weights(*shape):
    return noise(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def mixing(inputs, outputs, rank=2):
    return {"enter": weights(inputs, 4, *[1] * rank), "leave": weights(5, outputs, *[1] * rank)}


class Case:
    """A model of one input `x`, compiled for its first shape. With several shapes, its image is dynamic."""

    def __init__(self, folder, nodes, shapes, constants, precision=None):
        self.shapes, self.precision, self.path = shapes, precision, folder / "model.onnx"
        model = build(21, nodes, {"x": noise(*shapes[0])}, constants)
        for i, axis in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            if len(shapes) == 1 or i == 1:
                axis.dim_value = shapes[0][i]
        onnx.save(model, self.path)
        self.session = pumice.InferenceSession(self.path, precision=precision or "model")

    def run(self, x):
        return self.session.run(None, {"x": x})[0]

    def expected(self, x):
        return run_onnxruntime(self.path.read_bytes(), {"x": x})[0]

    def assert_right(self):
        for shape in self.shapes:
            assert_close(self.run(noise(*shape)), self.expected(noise(*shape)), TOLERANCES[self.precision])

    def assert_contains_infinity(self, x):
        """Only the results that depend on the infinite element of `x` may be other than finite."""
        actual, expected = self.run(x), self.expected(x)
        assert 0 < np.isfinite(expected).sum() < expected.size
        np.testing.assert_array_equal(np.isfinite(actual), np.isfinite(expected))

    def dump(self, after):
        np.save(self.path.with_name("x.npy"), noise(*self.shapes[0]))
        words = [self.path, "-i", self.path.with_name("x.npy"), "--precision", self.precision or "model"]
        return output_of(*pumice_command(), "dump", *words, "--after", after)


@pytest.fixture
def case(tmp_path):
    return lambda *arguments: Case(tmp_path, *arguments)


both_precisions = pytest.mark.parametrize("precision", [None, "fp16"])

# ---- Norms ----

NORMS = {
    "instance": ("result = InstanceNormalization(image, scale, bias)", 24),
    "group": ("result = GroupNormalization<num_groups = 4>(image, scale, bias)", 4),
    "exported group": (
        """groups = Reshape(image, grouped)  normed = InstanceNormalization(groups, ones, zeros)
        shape = Shape(image)  result = Reshape(normed, shape)""",
        4,
    ),
}
NORM_CONSTANTS = {
    "scale": np.ones(24, np.float32),
    "bias": np.zeros(24, np.float32),
    "ones": np.ones(4, np.float32),
    "zeros": np.zeros(4, np.float32),
    "grouped": ints(0, 4, -1),
    "identity": np.eye(24, dtype=np.float32)[:, :, None, None],
}
LAYOUTS = {
    "channels last": "image = Conv(x, identity)",
    "row-major": "image = Identity(x)",
    "padded rows": "image = MaxPool<kernel_shape = [1, 1]>(x)",
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shapes",
    [[(1, 24, 183, 181)], [(1, 24, 184, 184), (2, 24, 3, 5), (2, 24, 33, 71)]],
    ids=["fixed", "dynamic"],
)
def test_a_large_norm_reads_its_image_once_for_both_statistics(case, norm, layout, shapes):
    nodes, groups = NORMS[norm]
    model = case(f"{LAYOUTS[layout]} {nodes}", shapes, NORM_CONSTANTS)
    assert model.dump("split").count("counts splits of") == 1
    for shape in shapes:
        # The slope gives each split another mean, and E[x^2] - E[x]^2 would lose every digit to the offset.
        x = noise(*shape) + np.linspace(3000, 3010, shape[2], dtype=np.float32)[:, None]
        rows = x.astype(np.float64).reshape(shape[0], groups, -1)
        expected = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
        actual = model.run(x).reshape(rows.shape)
        # Float32 holds the mean only to 2.4e-4, but that shifts all of a group alike.
        np.testing.assert_allclose(actual, expected, atol=1e-3)
        np.testing.assert_allclose(actual.std(2, dtype=np.float64), expected.std(2), rtol=1e-4)


def test_a_norm_with_many_results_is_split_too(case):
    nodes = f"image = Identity(x) {NORMS['exported group'][0]}"
    model = case(nodes, [(20, 24, 20, 21)], NORM_CONSTANTS)
    assert model.dump("split").count("counts splits of") == 1
    model.assert_right()


def test_an_infinity_spoils_only_its_own_group_of_a_norm(case):
    model = case(f"image = Identity(x) {NORMS['group'][0]}", [(1, 24, 64, 65)], NORM_CONSTANTS)
    x = noise(1, 24, 64, 65)
    x[0, 7, 63, 64] = np.inf
    model.assert_contains_infinity(x)


def test_deviations_from_the_mean_of_another_tensor_are_not_merged(case):
    nodes = """other = Abs(x)  mean = ReduceMean(other, axes)  d = Sub(x, mean)  s = Mul(d, d)
        y = ReduceMean(s, axes)"""
    case(nodes, [(1, 3, 200, 200)], {"axes": ints(2, 3)}).assert_right()


def test_the_image_before_a_norm_is_narrowed(case):
    constants = mixing(24, 24) | {"scale": noise(24), "bias": weights(24)}
    model = case(f"{ENTER} {NORMS['instance'][0]} {LEAVE}", [(2, 4, 47, 61)], constants, "fp16")
    assert model.dump("layout").count("[2, 24, 47, 61], stored as float16") == 2
    model.assert_right()


# ---- Windows ----

WINDOWS = {
    "depthwise 7x7": ("Conv<group = 48, pads = [3, 3, 3, 3]>(image, w)", (48, 1, 7, 7), 48),
    "strided depthwise": (
        "Conv<group = 48, pads = [1, 2, 0, 2], strides = [2, 2]>(image, w)",
        (48, 1, 3, 5),
        48,
    ),
    "dilated depthwise": (
        "Conv<group = 46, pads = [2, 2, 2, 2], dilations = [2, 2]>(image, w)",
        (46, 1, 3, 3),
        46,
    ),
    "groups of 4": ("Conv<group = 12, pads = [1, 1, 1, 1]>(image, w)", (48, 4, 3, 3), 48),
    "groups of 8 to 12": (
        "Conv<group = 6, pads = [1, 1, 1, 1], strides = [1, 2]>(image, w)",
        (72, 8, 3, 3),
        48,
    ),
    "max pool": ("MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(image)", (48,), 48),
}


@both_precisions
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    "shapes", [[(4, 4, 59, 61)], [(2, 4, 60, 56), (1, 4, 5, 3), (1, 4, 64, 129)]], ids=["fixed", "dynamic"]
)
def test_neighbouring_pixels_share_the_rows_of_a_window(case, window, shapes, precision):
    node, shape, channels = WINDOWS[window]
    constants = mixing(channels, shape[0]) | {"w": weights(*shape)}
    model = case(f"{ENTER} result = {node} {LEAVE}", shapes, constants, precision)
    assert "row by row" in model.dump("schedule")
    model.assert_right()


def test_one_tile_may_take_a_whole_row_of_the_image(case):
    constants = mixing(512, 512) | {"w": weights(512, 1, 3, 3)}
    nodes = f"{ENTER} result = Conv<group = 512, pads = [1, 1, 1, 1]>(image, w) {LEAVE}"
    model = case(nodes, [(40, 4, 7, 7)], constants)
    assert "7 points each" in model.dump("schedule")
    model.assert_right()


def test_an_infinity_stays_in_its_group_of_a_convolution(case):
    nodes = """mixed = Conv(x, enter)  image = Div(mixed, divisors)
        y = Conv<group = 12, pads = [1, 1, 1, 1]>(image, w)"""
    divisors = np.ones((48, 59, 61), np.float32)
    divisors[5, 7, 60] = 0
    model = case(nodes, [(2, 4, 59, 61)], mixing(48, 48) | {"w": weights(48, 4, 3, 3), "divisors": divisors})
    assert "row by row" in model.dump("schedule")
    model.assert_contains_infinity(noise(2, 4, 59, 61))


# ---- Layouts ----


@both_precisions
@pytest.mark.parametrize("channels", [32, 35])
def test_an_invocation_transposes_a_block_of_an_input_or_an_output(case, channels, precision):
    nodes = "a = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Concat<axis = 0>(a, a)"
    model = case(nodes, [(2, channels, 50, 92)], {"w": weights(channels, channels, 3, 3)}, precision)
    assert model.dump("schedule").count("by default\n    loops") == 2
    assert model.dump("schedule").count("4 points each") >= 2
    model.assert_right()


# ---- Concatenations ----

PADDED = "Conv<pads = [1, 1, 1, 1]>"
JOINS = {
    # The nodes, the channels of the result, and how many kernels still copy.
    "dense block": (
        f"""a = {PADDED}(image, w16)  first = Concat<axis = 1>(image, a)  b = {PADDED}(first, w32)
        result = Concat<axis = 1>(image, a, b)""",
        40,
        0,
    ),
    "nested": (
        f"""a = {PADDED}(image, w16)  first = Concat<axis = 1>(a, image)  b = {PADDED}(first, w32)
        result = Concat<axis = 1>(b, first)""",
        40,
        0,
    ),
    "split and activation": (
        f"""low, high = Split<axis = 1, num_outputs = 2>(image)  a = {PADDED}(high, w8)  s = Sigmoid(a)
        silu = Mul(a, s)  sum = Add(high, silu)  result = Concat<axis = 1>(low, high, sum)""",
        24,
        0,
    ),
    "pools": (
        """a = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(image)
        b = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)  result = Concat<axis = 1>(image, a, b)""",
        48,
        0,
    ),
    "one piece twice": (f"a = {PADDED}(image, w16)  result = Concat<axis = 1>(image, a, image)", 48, 1),
    "two orders": (
        f"""a = {PADDED}(image, w16)  first = Concat<axis = 1>(a, image)  b = {PADDED}(first, w32)
        result = Concat<axis = 1>(image, a, b)""",
        40,
        1,
    ),
    "an input": (f"a = {PADDED}(image, w16)  result = Concat<axis = 1>(a, x, x)", 24, 1),
    "unaligned": (f"a = {PADDED}(image, w16)  result = Concat<axis = 1>(x, a, image)", 36, 1),
}


@both_precisions
@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("shapes", [[(2, 4, 9, 11)], [(2, 4, 8, 8), (3, 4, 5, 13)]], ids=["fixed", "dynamic"])
def test_pieces_are_written_into_their_concatenation(case, join, shapes, precision):
    nodes, channels, copies = JOINS[join]
    filters = {"w8": weights(8, 8, 3, 3), "w16": weights(16, 16, 3, 3), "w32": weights(8, 32, 3, 3)}
    constants = mixing(16, channels) | filters | {"leave": weights(5, channels, 3, 3)}
    model = case(f"{ENTER} {nodes} {LEAVE}", shapes, constants, precision)
    dump = model.dump("concatenations")
    assert dump.count("\n  for ") - dump.count(" = contract") - dump.count(" = reduce") == copies
    model.assert_right()


@both_precisions
def test_a_concatenation_of_rows(case, precision):
    nodes = f"{ENTER} a = {PADDED}(image, w) result = Concat<axis = 2>(a, image) {LEAVE}"
    model = case(nodes, [(2, 4, 5, 7)], mixing(6, 6) | {"w": weights(6, 6, 3, 3)}, precision)
    assert ", at [0, 0, 5, 0] in " in model.dump("concatenations")
    model.assert_right()


# ---- Convolutions to few channels ----


@both_precisions
@pytest.mark.parametrize(
    ("shapes", "filters", "pads"),
    [
        ([(1, 4, 65, 67)], (3, 16, 3, 3), [1, 1, 1, 1]),
        ([(1, 4, 72, 72), (2, 4, 4, 9)], (2, 20, 2, 5), [0, 3, 1, 0]),
        ([(2, 4, 2101)], (1, 16, 7), [3, 3]),
    ],
)
def test_the_taps_of_a_convolution_to_few_channels_become_columns(case, shapes, filters, pads, precision):
    constants = mixing(filters[1], 1, len(filters) - 2) | {"w": weights(*filters), "b": noise(filters[0])}
    model = case(f"{ENTER} y = Conv<pads = {pads}>(image, w, b)", shapes, constants, precision)
    assert "reduce add" in model.dump("layout")
    model.assert_right()
