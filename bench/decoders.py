"""GPT-2 and Llama decoders with random weights, written as ONNX graphs without an exporter.

GPT-2 spells its attention out, as optimum does. A Llama has the operators that onnxruntime-genai writes. The
weights have transformers' names and shapes, so that it can load them too.
"""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Weights = dict[str, Any]
"""Each is an array, or a `Quantised` matrix."""
BLOCK = 32
EPSILON = 1e-5
ROPE_BASE = 10000.0


@dataclass(frozen=True)
class Shape:
    family: str
    layers: int
    width: int
    heads: int
    key_heads: int
    inner: int
    tokens: int
    positions: int = 1024
    experts: int = 0
    active_experts: int = 0

    @property
    def head(self) -> int:
        return self.width // self.heads

    def small(self) -> "Shape":
        key_heads = 4 if self.heads == self.key_heads else 2
        return dataclasses.replace(
            self, layers=2, width=64, heads=4, key_heads=key_heads, inner=128, tokens=200
        )


@dataclass(frozen=True)
class Quantised:
    """Matrices of 4 bits in MatMulNBits' layout. The code 8 means 0."""

    codes: np.ndarray
    """[..., rows, blocks, BLOCK / 2]. Each byte has two neighbouring codes, the first in its low half."""
    scales: np.ndarray
    """[..., rows, blocks], in float16."""

    def __getitem__(self, index: Any) -> "Quantised":
        return Quantised(self.codes[index], self.scales[index])


SHAPES = {
    "gpt2": Shape("gpt2", 12, 768, 12, 12, 3072, 50257),
    "smollm2_135m": Shape("llama", 30, 576, 9, 3, 1536, 49152),
    "llama_1b": Shape("llama", 16, 2048, 32, 8, 8192, 128256),
    "llama_8b": Shape("llama", 32, 4096, 32, 8, 14336, 128256),
    # These have the layers, the width and the experts of gpt-oss-20b.
    "moe_4_of_32": Shape("llama", 24, 2880, 45, 9, 2880, 128256, experts=32, active_experts=4),
    "moe_32_of_32": Shape("llama", 24, 2880, 45, 9, 2880, 128256, experts=32, active_experts=32),
}


def weight_shapes(shape: Shape) -> dict[str, tuple[int, ...]]:
    width, inner, keys = shape.width, shape.inner, shape.key_heads * shape.head
    found: dict[str, tuple[int, ...]]
    if shape.family == "llama":
        layer: dict[str, tuple[int, ...]]
        if shape.experts:
            # The rows of an expert's gate and up projections alternate.
            layer = {"mlp.gate_up_proj": (shape.experts, 2 * inner, width)}
            layer |= {"mlp.down_proj": (shape.experts, width, inner), "mlp.router": (shape.experts, width)}
        else:
            layer = {"mlp.down_proj": (width, inner)}
        layer = {"input_layernorm": (width,), "post_attention_layernorm": (width,)} | layer
        layer |= {f"self_attn.{name}_proj": (width if name in "qo" else keys, width) for name in "qkvo"}
        layer |= {f"mlp.{name}_proj": (inner, width) for name in ("gate", "up") if not shape.experts}
        found = {
            f"layers.{i}.{name}.weight": size for i in range(shape.layers) for name, size in layer.items()
        }
        return found | {"embed_tokens.weight": (shape.tokens, width), "norm.weight": (width,)}
    layer = {
        "ln_1": (width,),
        "ln_2": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
    }
    layer |= {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    modules = {f"h.{i}.{name}": size for i in range(shape.layers) for name, size in layer.items()} | {
        "ln_f": (width,)
    }
    found = {f"{name}.weight": size for name, size in modules.items()}
    found |= {f"{name}.bias": size[-1:] for name, size in modules.items()}
    return found | {"wte.weight": (shape.tokens, width), "wpe.weight": (shape.positions, width)}


def random_weights(shape: Shape) -> Weights:
    """In float16. The embeddings are small, or a tied head would only repeat its input."""
    random = np.random.default_rng(0)
    weights = {}
    for name, size in weight_shapes(shape).items():
        noise = random.random(size, np.float32) * 2 - 1
        is_gain = len(size) == 1 and name.endswith("weight")
        scale = 0.1 if len(size) == 1 or name.startswith(("embed", "wte", "wpe")) else 2 / shape.width**0.5
        weights[name] = (noise * scale + is_gain).astype(np.float16)
    return weights


def quantised(matrix: np.ndarray | Quantised) -> Quantised:
    if isinstance(matrix, Quantised):
        return matrix
    blocks = matrix.astype(np.float32).reshape(*matrix.shape[:-1], -1, BLOCK)
    scales = (np.abs(blocks).max(axis=-1) / 7).clip(1e-4).astype(np.float16)
    codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    return Quantised(codes[..., ::2] | codes[..., 1::2] << 4, scales)


class ExternalData:
    """A model's large tensors, which go straight to a file: protobuf would copy them, and holds only 2 GB."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0
        self.arrays: dict[int, np.ndarray] = {}

    def tensor(self, array: np.ndarray, name: str) -> onnx.TensorProto:
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in {"location": self.path.name, "offset": self.size, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.arrays[self.size] = array
        self.size += array.nbytes + -array.nbytes % 4096
        return tensor

    def write(self) -> None:
        def write_at(offset: int) -> None:
            with self.path.open("r+b") as file:
                file.seek(offset)
                file.write(np.ascontiguousarray(self.arrays[offset]).data)

        self.path.write_bytes(b"")
        with ThreadPoolExecutor() as threads:
            list(threads.map(write_at, self.arrays))


class Builder:
    def __init__(self, shape: Shape, weights: Weights, dtype: type, external: ExternalData | None) -> None:
        self.shape, self.weights, self.dtype, self.external = shape, weights, np.dtype(dtype), external
        self.type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.model = helper.make_model(
            helper.make_graph([], "decoder", [], []),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        self.graph = self.model.graph
        self.declare(self.graph.input, "input_ids", onnx.TensorProto.INT64, "batch", "length")
        self.declare(self.graph.input, "attention_mask", onnx.TensorProto.INT64, "batch", "total")
        self.declare(self.graph.output, "logits", self.type, "batch", "length", shape.tokens)

    @staticmethod
    def declare(values: Any, name: str, element_type: int, *sizes: int | str) -> str:
        values.append(helper.make_tensor_value_info(name, element_type, sizes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant{len(self.graph.initializer)}"
        array = array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
        store = self.external.tensor if self.external and array.nbytes >= 1024 else numpy_helper.from_array
        self.graph.initializer.append(store(array, name))
        return name

    def nodes(
        self, operator: str, inputs: list[Any], outputs: int | list[str], **attributes: Any
    ) -> list[str]:
        """An input that is no name is a constant."""
        domain, _, name = operator.rpartition(".")
        if isinstance(outputs, int):
            outputs = [f"{name}{len(self.graph.node)}_{i}" for i in range(outputs)]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.graph.node.append(helper.make_node(name, names, outputs, domain=domain, **attributes))
        return outputs

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.nodes(operator, list(inputs), 1, **attributes)[0]

    def cache(self, layer: int, kind: str) -> tuple[str, str]:
        heads, head = self.shape.key_heads, self.shape.head
        return (
            self.declare(
                self.graph.input, f"past_key_values.{layer}.{kind}", self.type, "batch", heads, "past", head
            ),
            self.declare(
                self.graph.output, f"present.{layer}.{kind}", self.type, "batch", heads, "total", head
            ),
        )

    def finish(self, logits: str) -> onnx.ModelProto:
        self.nodes("Identity", [logits], ["logits"])
        return self.model


class Gpt2(Builder):
    def build(self) -> onnx.ModelProto:
        node, weights = self.node, self.weights
        positions = self.declare(self.graph.input, "position_ids", onnx.TensorProto.INT64, "batch", "length")
        table = self.constant(weights["wte.weight"])
        x = node("Add", node("Gather", table, "input_ids"), node("Gather", weights["wpe.weight"], positions))
        bias = self.mask_bias()
        for i in range(self.shape.layers):
            attended = self.attention(i, self.linear(f"h.{i}.attn.c_attn", self.norm(f"h.{i}.ln_1", x)), bias)
            x = node("Add", x, self.linear(f"h.{i}.attn.c_proj", attended))
            inner = node(
                "Gelu", self.linear(f"h.{i}.mlp.c_fc", self.norm(f"h.{i}.ln_2", x)), approximate="tanh"
            )
            x = node("Add", x, self.linear(f"h.{i}.mlp.c_proj", inner))
        return self.finish(node("MatMul", self.norm("ln_f", x), node("Transpose", table)))

    def norm(self, name: str, x: str) -> str:
        return self.node(
            "LayerNormalization", x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )

    def linear(self, name: str, x: str) -> str:
        return self.node(
            "Add", self.node("MatMul", x, self.weights[f"{name}.weight"]), self.weights[f"{name}.bias"]
        )

    def mask_bias(self) -> str:
        node = self.node
        total, length = (node("Gather", node("Shape", name), 1) for name in ("attention_mask", "input_ids"))
        queries = node("Unsqueeze", node("Range", node("Sub", total, length), total, 1), [1])
        is_real = node("Unsqueeze", node("Cast", "attention_mask", to=onnx.TensorProto.BOOL), [1, 2])
        is_seen = node("And", node("LessOrEqual", node("Range", 0, total, 1), queries), is_real)
        return node("Where", is_seen, 0.0, np.finfo(self.dtype).min / 2)

    def attention(self, layer: int, projected: str, bias: str) -> str:
        node, shape = self.node, self.shape
        queries, *added = (
            node("Transpose", node("Reshape", part, [0, 0, shape.heads, shape.head]), perm=[0, 2, 1, 3])
            for part in self.nodes("Split", [projected], 3, axis=2, num_outputs=3)
        )
        caches = [self.cache(layer, kind) for kind in ("key", "value")]
        keys, values = (
            self.nodes("Concat", [past, new], [present], axis=2)[0]
            for (past, present), new in zip(caches, added, strict=True)
        )
        scores = node(
            "Mul", node("MatMul", queries, node("Transpose", keys, perm=[0, 1, 3, 2])), shape.head**-0.5
        )
        means = node("MatMul", node("Softmax", node("Add", scores, bias)), values)
        return node("Reshape", node("Transpose", means, perm=[0, 2, 1, 3]), [0, 0, shape.width])


class Llama(Builder):
    def __init__(
        self,
        shape: Shape,
        weights: Weights,
        dtype: type,
        external: ExternalData | None,
        has_4_bits: bool,
        accuracy_level: int,
    ) -> None:
        super().__init__(shape, weights, dtype, external)
        self.has_4_bits, self.accuracy_level = has_4_bits, accuracy_level

    def build(self) -> onnx.ModelProto:
        node = self.node
        x = self.embed()
        shared = self.lengths_and_angles()
        for i in range(self.shape.layers):
            attended = self.attention(i, self.norm(f"layers.{i}.input_layernorm", x), shared)
            x = node("Add", x, self.linear(attended, f"layers.{i}.self_attn.o_proj"))
            normed = self.norm(f"layers.{i}.post_attention_layernorm", x)
            mlp = self.mixture_of_experts if self.shape.experts else self.mlp
            x = node("Add", x, mlp(f"layers.{i}.mlp", normed))
        return self.finish(self.linear(self.norm("norm", x), "embed_tokens"))

    def mlp(self, name: str, x: str) -> str:
        node = self.node
        gate, up = (self.linear(x, f"{name}.{part}_proj") for part in ("gate", "up"))
        return self.linear(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), f"{name}.down_proj")

    def mixture_of_experts(self, name: str, x: str) -> str:
        """The experts always have 4 bits, and the router never."""
        node = self.node
        scores = node("MatMul", x, self.weights[f"{name}.router.weight"].T)
        inputs: list[Any] = [x, node("Reshape", scores, [-1, self.shape.experts])]
        for part in ("gate_up", "down"):
            matrices = quantised(self.weights[f"{name}.{part}_proj.weight"])
            inputs += [matrices.codes.reshape(*matrices.codes.shape[:2], -1), matrices.scales, ""]
        return node(
            "com.microsoft.QMoE",
            *inputs,
            k=self.shape.active_experts,
            normalize_routing_weights=1,
            activation_type="swiglu",
            swiglu_fusion=1,
            activation_alpha=1.0,
            activation_beta=0.0,
            expert_weight_bits=4,
            block_size=BLOCK,
        )

    def embed(self) -> str:
        table = self.weights["embed_tokens.weight"]
        if not self.has_4_bits:
            return self.node("Gather", table, "input_ids")
        table = quantised(table)
        codes = table.codes.reshape(len(table.codes), -1)
        return self.node(
            "com.microsoft.GatherBlockQuantized", codes, "input_ids", table.scales, block_size=BLOCK
        )

    def linear(self, x: str, *names: str) -> str:
        def joined(arrays: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]

        matrices = [self.weights[f"{name}.weight"] for name in names]
        if not self.has_4_bits:
            return self.node("MatMul", x, joined(matrices).T)
        parts = [quantised(matrix) for matrix in matrices]
        codes, scales = joined([part.codes for part in parts]), joined([part.scales for part in parts])
        return self.node(
            "com.microsoft.MatMulNBits",
            x,
            codes,
            scales,
            K=codes.shape[1] * BLOCK,
            N=len(codes),
            block_size=BLOCK,
            accuracy_level=self.accuracy_level,
        )

    def norm(self, name: str, x: str) -> str:
        return self.node("SimplifiedLayerNormalization", x, self.weights[f"{name}.weight"], epsilon=EPSILON)

    def lengths_and_angles(self) -> list[str]:
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", [1], keepdims=0), 1)
        total = self.node("Gather", self.node("Shape", "attention_mask"), 1)
        speeds = ROPE_BASE ** -(np.arange(0, self.shape.head, 2) / self.shape.head)
        angles = np.outer(np.arange(self.shape.positions), speeds)
        lengths = [self.node("Cast", each, to=onnx.TensorProto.INT32) for each in (last, total)]
        return [*lengths, self.constant(np.cos(angles)), self.constant(np.sin(angles))]

    def attention(self, layer: int, x: str, shared: list[str]) -> str:
        projected = self.linear(x, *(f"layers.{layer}.self_attn.{name}_proj" for name in "qkv"))
        pasts, presents = zip(*(self.cache(layer, kind) for kind in ("key", "value")), strict=True)
        return self.nodes(
            "com.microsoft.GroupQueryAttention",
            [projected, "", "", *pasts, *shared],
            [f"attended{layer}", *presents],
            num_heads=self.shape.heads,
            kv_num_heads=self.shape.key_heads,
            do_rotary=1,
        )[0]


def build(
    shape: Shape,
    weights: Weights,
    dtype: type = np.float32,
    has_4_bits: bool = False,
    accuracy_level: int = 0,
    external: ExternalData | None = None,
) -> onnx.ModelProto:
    if shape.family == "llama":
        return Llama(shape, weights, dtype, external, has_4_bits, accuracy_level).build()
    return Gpt2(shape, weights, dtype, external).build()


class HostLoop:
    """A decoder's steps through a session's plain `run`, with the cache on the host."""

    def __init__(self, session: Any, head: int = 0) -> None:
        """`head` is the size of one, for a model that does not declare it."""
        self.session, self.length = session, 0
        self.inputs = {each.name: each for each in session.get_inputs()}
        self.past = {
            name: np.zeros(
                (1, each.shape[1], 0, head or each.shape[3]), np.float16 if "16" in each.type else np.float32
            )
            for name, each in self.inputs.items()
            if name.startswith("past_key_values")
        }

    def feeds(self, tokens: list[int]) -> dict[str, np.ndarray]:
        """All but the past. The tokens then count as seen."""
        positions = np.arange(self.length, self.length + len(tokens))
        self.length += len(tokens)
        offered = {"input_ids": [tokens], "position_ids": [positions], "attention_mask": [[1] * self.length]}
        return {name: np.array(value, np.int64) for name, value in offered.items() if name in self.inputs}

    def logits(self, tokens: list[int]) -> np.ndarray:
        names = ["logits", *(name.replace("past_key_values", "present") for name in self.past)]
        logits, *presents = self.session.run(names, self.feeds(tokens) | self.past)
        self.past = dict(zip(self.past, presents, strict=True))
        return logits[0, -1]

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < count:
            tokens.append(int(self.logits(tokens[-1:] or prompt).argmax()))
        return tokens
