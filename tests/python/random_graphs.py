"""Runs seeded random graphs and compares the GPU, the GPU unoptimised and ONNX Runtime with the evaluator.

    python tests/python/random_graphs.py 0 1000 --processes 8 [--large] [--show]

prints each seed that fails. It does not need pytest.
"""

import argparse
import math
import multiprocessing
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import pumice

# Mostly around the widths of vectors and tiles.
SIZES = (1, 2, 3, 4, 5, 8, 8, 12, 16, 17, 32, 33, 64)
LARGE_SIZES = (*SIZES, 56, 96, 128, 129, 200, 256, 384, 1024)
# As a part of an output's largest magnitude.
FULL_TOLERANCE, HALF_TOLERANCE = 1e-4, 3e-2


def ints(*values):
    return np.array(values, np.int64)


class RandomGraph:
    """Grows by random steps, and drops a step that does not fit or makes values too large to compare."""

    def __init__(self, seed, large):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.sizes, self.most_elements = (LARGE_SIZES, 2_000_000) if large else (SIZES, 100_000)
        self.dtype = self.pick(np.float32, np.float32, np.float32, np.float16)
        self.nodes, self.constants, self.feeds, self.values = [], {}, {}, {}
        shape = [self.size() for _ in range(self.pick(2, 3, 3, 4, 4, 4, 5))]
        while math.prod(shape) > self.most_elements // 4:
            shape[shape.index(max(shape))] = self.size()
        self.add_input(shape)
        steps = self.random.randint(2, 9)
        while len(self.values) - len(self.feeds) < steps:
            self.try_step()

    def pick(self, *choices):
        return self.random.choice(choices)

    def size(self):
        return self.pick(*self.sizes)

    def axis(self, shape):
        return self.pick(self.random.randrange(len(shape)), len(shape) - 1)

    def noise(self, shape, fan_in=1):
        return np.asarray(self.numbers.standard_normal(shape) / math.sqrt(fan_in), self.dtype)

    def add_input(self, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.values[name] = self.noise(shape)
        return name

    def add(self, operator, *inputs, **attributes):
        """An input is a name, or an array that becomes a constant."""
        names = [
            name if isinstance(name, str) else f"c{len(self.nodes)}_{k}" for k, name in enumerate(inputs)
        ]
        self.constants |= {name: v for name, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, outputs, dynamic_axes=(), nodes=None, feeds=None):
        nodes, feeds = nodes or self.nodes, feeds or self.feeds
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [
            helper.make_tensor_value_info(
                name,
                element_type,
                [None if axis in dynamic_axes else n for axis, n in enumerate(value.shape)],
            )
            for name, value in feeds.items()
        ]
        used = {name for node in nodes for name in node.input}
        constants = [numpy_helper.from_array(v, name) for name, v in self.constants.items() if name in used]
        graph = helper.make_graph(
            nodes, "random", inputs, [onnx.ValueInfoProto(name=n) for n in outputs], constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def try_step(self):
        x = self.pick(*[list(self.values)[-1]] * 3, self.pick(*self.values))
        step, least_rank = self.pick(*STEPS)
        if self.values[x].ndim < least_rank:
            return
        first = len(self.nodes)
        y = step(self, x, self.values[x].shape)
        model = self.model([y], nodes=self.nodes[first:], feeds=self.values)
        try:
            (value,) = evaluator(model.SerializeToString()).run(None, self.values)
        except pumice.ModelError:
            value = np.zeros(0)
        if 0 < value.size <= self.most_elements and np.abs(value).max() < 100:
            self.values[y] = value
        else:
            del self.nodes[first:]

    def partner(self, shape, axis=None):
        """An earlier value with this shape, apart from `axis`."""

        def fits(other):
            return len(other) == len(shape) and all(other[k] == n for k, n in enumerate(shape) if k != axis)

        return self.pick(*(name for name, value in self.values.items() if fits(value.shape)))


def activation(graph, x, shape):
    return graph.add(graph.pick("Relu", "Tanh", "Sigmoid", "Neg", "Erf", "Abs", "HardSwish", "Identity"), x)


def arithmetic(graph, x, shape):
    constant = graph.noise([graph.pick(1, size) for size in shape[graph.random.randint(0, len(shape)) :]])
    other = graph.pick(graph.partner(shape), graph.pick(*graph.values), constant)
    return graph.add(graph.pick("Add", "Mul", "Sub", "Max"), x, other)


def where(graph, x, shape):
    return graph.add("Where", graph.noise(shape[graph.axis(shape) :]) > 0, x, graph.partner(shape))


def dense(graph, x, shape):
    columns = graph.pick(graph.size(), shape[-1])
    product = graph.add("MatMul", x, graph.noise((shape[-1], columns), shape[-1]))
    return graph.add("Add", product, graph.noise(columns)) if graph.pick(True, False) else product


def matrix_product(graph, x, shape):
    kind = graph.pick("weights first", "input", "transposed")
    if kind == "weights first":
        return graph.add("MatMul", graph.noise((graph.size(), shape[-2]), shape[-2]), x)
    if kind == "input":
        return graph.add("MatMul", x, graph.add_input((*shape[:-2], shape[-1], graph.pick(*SIZES))))
    swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    scores = graph.add("MatMul", x, graph.add("Transpose", graph.partner(shape), perm=swapped))
    weights = graph.add("Softmax", graph.add("Div", scores, np.array(shape[-1], graph.dtype)))
    return graph.add("MatMul", weights, graph.partner(shape))


def window(graph, shape):
    kernel = [graph.pick(1, 1, 2, 3, 3, 5) for _ in shape[2:]]
    pads = [graph.pick(0, size // 2) for size in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": [graph.pick(1, 1, 2) for _ in kernel]}


def convolution(graph, x, shape):
    channels = shape[1]
    group = graph.pick(1, 1, 1, channels, math.gcd(channels, 2))
    filters = group * graph.pick(1, 2) if group > 2 else graph.pick(channels, group * graph.size())
    placement = window(graph, shape)
    kernel = placement["kernel_shape"]
    operator = graph.pick("Conv", "Conv", "Conv", "ConvTranspose")
    leading = (filters, channels // group) if operator == "Conv" else (channels, filters // group)
    weights = graph.noise((*leading, *kernel), channels // group * math.prod(kernel))
    bias = graph.pick([], [graph.noise(filters)])
    dilations = [graph.pick(1, 1, 1, 2) for _ in kernel]
    return graph.add(operator, x, weights, *bias, group=group, dilations=dilations, **placement)


def pooling(graph, x, shape):
    operator = graph.pick("MaxPool", "AveragePool", "GlobalAveragePool")
    return graph.add(operator, x, **({} if operator == "GlobalAveragePool" else window(graph, shape)))


def reduction(graph, x, shape):
    axes = ints(*sorted({graph.axis(shape), graph.axis(shape)}))
    operator = graph.pick("ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2")
    return graph.add(operator, x, axes, keepdims=graph.pick(1, 1, 0))


def normalization(graph, x, shape):
    # A large epsilon keeps rows that are nearly constant from magnifying rounding errors.
    operator = graph.pick("Softmax", "LayerNormalization", "BatchNormalization")
    if operator == "Softmax":
        return graph.add(operator, x, axis=graph.axis(shape))
    if operator == "LayerNormalization":
        return graph.add(operator, x, graph.noise(shape[-1]), graph.noise(shape[-1]), epsilon=0.5)
    parameters = [graph.noise(shape[1]) for _ in range(4)]
    return graph.add(operator, x, *parameters[:3], np.abs(parameters[3]), epsilon=0.5)


def transpose(graph, x, shape):
    return graph.add("Transpose", x, perm=graph.random.sample(range(len(shape)), len(shape)))


def reshape(graph, x, shape):
    kept = [0] * graph.axis(shape)
    shuffled = graph.random.sample(shape, len(shape))
    return graph.add(
        "Reshape", x, ints(*graph.pick([*kept, -1], [*kept, graph.pick(2, 4), -1], [-1, shape[-1]], shuffled))
    )


def concat(graph, x, shape):
    axis = graph.axis(shape)
    return graph.add(
        "Concat", x, *(graph.partner(shape, axis) for _ in range(graph.pick(1, 1, 2, 8))), axis=axis
    )


def cut(graph, x, shape):
    start, end, step = graph.pick(
        (graph.pick(0, 1, 4), graph.pick(-1, 8, 9999), graph.pick(1, 1, 2)), (-1, -9999, -1)
    )
    return graph.add("Slice", x, ints(start), ints(end), ints(graph.axis(shape)), ints(step))


def pad(graph, x, shape):
    axis = graph.axis(shape)
    pads = ints(*(min(graph.pick(0, 1, 3, 4), shape[axis] - 1) for _ in range(2)))
    return graph.add(
        "Pad", x, pads, "", ints(axis), mode=graph.pick("constant", "constant", "edge", "reflect")
    )


def gather(graph, x, shape):
    axis = graph.axis(shape)
    indices = graph.numbers.integers(-shape[axis], shape[axis], graph.pick((), (5,), (8,)))
    return graph.add("Gather", x, np.asarray(indices), axis=axis)


def accumulate(graph, x, shape):
    options = {"exclusive": graph.pick(0, 1), "reverse": graph.pick(0, 1)}
    return graph.add("CumSum", x, np.array(graph.axis(shape), np.int64), **options)


def scatter(graph, x, shape):
    rows = graph.numbers.integers(-shape[0], shape[0], (graph.size(), 1))
    updates = graph.add("Gather", graph.partner(shape), rows[:, 0] // 2)
    return graph.add("ScatterND", x, rows, updates, reduction=graph.pick("add", "max"))


def recurrence(graph, x, shape):
    if len(shape) != 3:
        return activation(graph, x, shape)
    operator, gates = graph.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = graph.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    units = graph.pick(*SIZES)
    weights = [graph.noise((count, gates * units, depth), 4 * depth) for depth in (shape[2], units)]
    return graph.add(operator, x, *weights, hidden_size=units, direction=direction)


def enlarge(graph, x, shape):
    if 1 in shape:
        return graph.add("Expand", x, ints(*(graph.pick(3, 8) if size == 1 else 1 for size in shape)))
    scales = np.float32([1] * (len(shape) - 1) + [2])
    return graph.add(
        "Resize", x, "", scales, mode=graph.pick("nearest", "linear") if len(shape) < 5 else "nearest"
    )


# Each with the least rank that it takes. The common ones are listed more than once.
STEPS = (
    *[(activation, 0), (arithmetic, 0), (arithmetic, 0), (dense, 1), (transpose, 2), (reshape, 1)] * 2,
    *[(convolution, 3)] * 4,
    *[(matrix_product, 2), (reduction, 1), (normalization, 2)] * 2,
    *[(where, 1), (pooling, 3), (concat, 1), (cut, 1), (pad, 1), (gather, 1), (enlarge, 2)],
    *[(accumulate, 1), (scatter, 1), (recurrence, 3)],
)


def evaluator(model):
    return pumice.InferenceSession(model, device="reference")


def assert_near(actual, expected, tolerance, who):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{who} gave {got.dtype}{got.shape}"
        finite = np.isfinite(wanted)
        scale = np.abs(wanted[finite]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * float(scale), err_msg=who)


def resized_feeds(graph, dynamic_axes):
    """The first feeds, then some with one dynamic axis longer, or empty."""
    yield graph.feeds
    for axis in dynamic_axes:
        growth = graph.pick(1, 3, 8, 37, None)
        yield {
            name: graph.noise(
                [n if k != axis else n + growth if growth else 0 for k, n in enumerate(value.shape)]
            )
            for name, value in graph.feeds.items()
        }


def check_seed(seed, large=False, show=False):
    """Raises an error if anything disagrees."""
    graph = RandomGraph(seed, large)
    results = [name for name in graph.values if name not in graph.feeds]
    dynamic_axes = graph.pick((), (0,), (0, 2, 3), (0, 1, 2, 3, 4))
    model = graph.model(sorted({results[-1], graph.pick(*results), graph.pick(*results)}), dynamic_axes)
    precision = graph.pick(None, "fp16")
    if show:
        print(f"seed {seed}, precision {precision}: {helper.printable_graph(model.graph)}", flush=True)
    model = model.SerializeToString()
    reference, gpu = evaluator(model), pumice.InferenceSession(model, precision=precision)
    with mock.patch.dict(os.environ, PUMICE_UNOPTIMISED="1"):
        unoptimised = pumice.InferenceSession(model)
    is_half = graph.dtype == np.float16
    for feeds in resized_feeds(graph, dynamic_axes):
        try:
            expected = reference.run(None, feeds)
        except (pumice.ArgumentError, pumice.ModelError):
            if feeds is graph.feeds:
                raise
            continue  # The graph's constants do not fit the new sizes.
        who = f"the GPU, on {[value.shape for value in feeds.values()]},"
        assert_near(
            gpu.run(None, feeds), expected, HALF_TOLERANCE if is_half or precision else FULL_TOLERANCE, who
        )
        tolerance = HALF_TOLERANCE if is_half else FULL_TOLERANCE
        assert_near(unoptimised.run(None, feeds), expected, tolerance, f"without fusion, {who}")
    if not is_half:
        assert_near(
            run_peer(model, graph.feeds), reference.run(None, graph.feeds), FULL_TOLERANCE, "ONNX Runtime"
        )


def run_peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def count_failures(seeds, large, show):
    # While one session lives, the others share its device rather than open their own.
    keeper = pumice.InferenceSession(RandomGraph(0, large=False).model(["x0"]).SerializeToString())
    failures = 0
    for seed in seeds:
        try:
            check_seed(seed, large, show)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}", flush=True)
    del keeper
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="one more than the last seed")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--large", action="store_true", help="sizes that fill a real GPU's largest tiles")
    parser.add_argument("--show", action="store_true", help="print each graph before it runs")
    arguments = parser.parse_args()
    seeds, count = range(arguments.first, arguments.end), arguments.processes
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(count_failures, seeds[k::count], arguments.large, arguments.show)
            for k in range(count)
        ]
        failures = sum(job.result() for job in jobs)
    print(f"{failures} of {len(seeds)} graphs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
