"""Writes small ONNX models with random weights, whose layers have the sizes of BERT's and ResNet-50's.

Each kind of layer appears once, so they need a whole model's kernels but few of its weights.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Its input is `x`. A node has the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int, scale: float = 0.03) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) * np.float32(scale))

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def model(self, input_shape: Sequence[int], output: str) -> onnx.ModelProto:
        inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)]
        outputs = [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "layers", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def transformer_block(batch: int, length: int, width: int, heads: int) -> onnx.ModelProto:
    graph = Graph()
    add, weights = graph.add, graph.weights

    def linear(x: str, inputs: int, outputs: int, name: str) -> str:
        return add("Add", add("MatMul", x, weights(inputs, outputs), name=name), weights(outputs))

    def normalise(x: str) -> str:
        return add("LayerNormalization", x, weights(width, scale=1), weights(width))

    def reshape(x: str, *shape: int) -> str:
        return add("Reshape", x, graph.constant(np.array(shape, np.int64)))

    def project(x: str, name: str, order: list[int]) -> str:
        by_head = reshape(linear(x, width, width, name), batch, length, heads, width // heads)
        return add("Transpose", by_head, perm=order)

    x = normalise("x")
    queries, keys = project(x, "q", [0, 2, 1, 3]), project(x, "k", [0, 2, 3, 1])
    values = project(x, "v", [0, 2, 1, 3])
    scale = graph.constant(np.array((width // heads) ** -0.5, np.float32))
    scores = add("Softmax", add("Mul", add("MatMul", queries, keys, name="qk"), scale))
    attended = add("Transpose", add("MatMul", scores, values, name="pv"), perm=[0, 2, 1, 3])
    x = normalise(add("Add", x, linear(reshape(attended, batch, length, width), width, width, "proj")))
    hidden = add("Gelu", linear(x, width, 4 * width, "up"))
    x = normalise(add("Add", x, linear(hidden, 4 * width, width, "down")))
    return graph.model([batch, length, width], x)


def resnet_stages(batch: int) -> onnx.ModelProto:
    """The stem, the first bottleneck of each stage, and the classifier."""
    graph = Graph()
    add, weights = graph.add, graph.weights

    def convolve(x: str, inputs: int, outputs: int, size: int, stride: int, name: str) -> str:
        filters, bias = weights(outputs, inputs, size, size), weights(outputs)
        return add("Conv", x, filters, bias, name=name, strides=[stride] * 2, pads=[size // 2] * 4)

    channels = 64
    x = add("Relu", convolve("x", 3, channels, 7, 2, "stem"))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inner, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        y = add("Relu", convolve(x, channels, inner, 1, 1, f"in{inner}"))
        y = add("Relu", convolve(y, inner, inner, 3, stride, f"conv3x3_{inner}"))
        y = convolve(y, inner, 4 * inner, 1, 1, f"out{inner}")
        x = add("Relu", add("Add", y, convolve(x, channels, 4 * inner, 1, stride, f"skip{inner}")))
        channels = 4 * inner
    features = add("Flatten", add("GlobalAveragePool", x))
    logits = add("Gemm", features, weights(channels, 1000), weights(1000), name="fc")
    return graph.model([batch, 3, 224, 224], logits)


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "bert8x384": lambda: transformer_block(8, 384, 768, 12),
    "bert1x128": lambda: transformer_block(1, 128, 768, 12),
    "head128": lambda: transformer_block(1, 1024, 1024, 8),
    "resnet8": lambda: resnet_stages(8),
    "resnet1": lambda: resnet_stages(1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in MODELS.items():
        onnx.save(build(), folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
