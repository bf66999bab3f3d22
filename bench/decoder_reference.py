"""The logits that time_decoders.py takes as right, from plain PyTorch in float32, on a GPU if there is one.

A weight is unpacked each time that it is used, so a large model needs little more memory than its file.
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from decoders import EPSILON, ROPE_BASE, Quantised, Shape, Weights

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
QUERIES_AT_A_TIME = 512


def on_device(weight: np.ndarray | Quantised) -> Any:
    if isinstance(weight, Quantised):
        return Quantised(on_device(weight.codes), on_device(weight.scales))
    return torch.from_numpy(weight).to(DEVICE)


def in_float32(weight: Any) -> Any:
    """Of a weight on the device."""
    if not hasattr(weight, "codes"):
        return weight.float()
    codes = torch.stack([weight.codes & 15, weight.codes >> 4], -1).flatten(-2)
    return ((codes.float() - 8) * weight.scales.float()[..., None]).flatten(-2)


class Reference:
    """Takes several sequences at once. Their tokens are the rows of one matrix, except in attention."""

    def __init__(self, shape: Shape, weights: Weights) -> None:
        self.shape = shape
        self.weights = {name: on_device(weight) for name, weight in weights.items()}

    def greedy_logits(self, prompts: list[list[int]], steps: int) -> np.ndarray:
        """As [prompts, steps, vocabulary]."""
        self.caches: dict[tuple[int, int], tuple[Any, Any]] = {}
        self.lengths = [0] * len(prompts)
        found = [self.logits_after(prompts)]
        while len(found) < steps:
            found.append(self.logits_after(found[-1].argmax(1, keepdim=True).tolist()))
        return torch.stack(found, 1).cpu().numpy()

    def logits_after(self, parts: list[list[int]]) -> Any:
        self.counts = [len(part) for part in parts]
        spans = [range(start, start + count) for start, count in zip(self.lengths, self.counts, strict=True)]
        self.lengths = [span.stop for span in spans]
        self.positions = torch.tensor([position for span in spans for position in span], device=DEVICE)
        tokens = torch.tensor([token for part in parts for token in part], device=DEVICE)
        is_llama = self.shape.family == "llama"
        table = in_float32(self.weights["embed_tokens.weight" if is_llama else "wte.weight"])
        x = (self.llama if is_llama else self.gpt2)(table[tokens])
        return x[(np.cumsum(self.counts) - 1).tolist()] @ table.T

    def weight(self, name: str, kind: str = "weight") -> Any:
        return in_float32(self.weights[f"{name}.{kind}"])

    def gpt2(self, x: Any) -> Any:
        def norm(name: str, x: Any) -> Any:
            return functional.layer_norm(x, x.shape[1:], self.weight(name), self.weight(name, "bias"))

        def linear(name: str, x: Any) -> Any:
            return x @ self.weight(name) + self.weight(name, "bias")

        x = x + self.weight("wpe")[self.positions]
        for i in range(self.shape.layers):
            projected = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
            heads = projected.unflatten(1, (3, -1, self.shape.head)).unbind(1)
            x = x + linear(f"h.{i}.attn.c_proj", self.attention(i, *heads))
            inner = linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))
            x = x + linear(f"h.{i}.mlp.c_proj", functional.gelu(inner, approximate="tanh"))
        return norm("ln_f", x)

    def llama(self, x: Any) -> Any:
        head = self.shape.head
        speeds = ROPE_BASE ** -(torch.arange(0, head, 2, device=DEVICE).double() / head)
        angles = self.positions[:, None, None] * speeds
        cos, sin = angles.cos().float(), angles.sin().float()

        def rotated(x: Any) -> Any:
            first, second = x.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        def norm(name: str, x: Any) -> Any:
            return functional.rms_norm(x, x.shape[1:], self.weight(name), EPSILON)

        def linear(name: str, x: Any) -> Any:
            return x @ self.weight(f"{name}_proj").T

        for i in range(self.shape.layers):
            normed = norm(f"layers.{i}.input_layernorm", x)
            queries, keys, values = (
                linear(f"layers.{i}.self_attn.{name}", normed).unflatten(1, (-1, head)) for name in "qkv"
            )
            attended = self.attention(i, rotated(queries), rotated(keys), values)
            x = x + linear(f"layers.{i}.self_attn.o", attended)
            normed, mlp = norm(f"layers.{i}.post_attention_layernorm", x), f"layers.{i}.mlp"
            if self.shape.experts:
                x = x + self.mixture_of_experts(mlp, normed)
            else:
                gate, up = linear(f"{mlp}.gate", normed), linear(f"{mlp}.up", normed)
                x = x + linear(f"{mlp}.down", functional.silu(gate) * up)
        return norm("norm", x)

    def mixture_of_experts(self, name: str, x: Any) -> Any:
        scores = x @ self.weight(f"{name}.router").T
        best, chosen = scores.topk(self.shape.active_experts)
        shares = torch.zeros_like(scores).scatter(1, chosen, best.softmax(1))
        gate_up, down = (self.weight(f"{name}.{part}_proj") for part in ("gate_up", "down"))
        result = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            (rows,) = shares[:, expert].nonzero(as_tuple=True)
            both = x[rows] @ gate_up[expert].T
            inner = functional.silu(both[:, ::2]) * both[:, 1::2]
            result[rows] += shares[rows, expert, None] * (inner @ down[expert].T)
        return result

    def attention(self, layer: int, *heads: Any) -> Any:
        """Takes the queries, keys and values, each as [tokens, heads, head]."""
        results = []
        by_sequence = zip(*(each.split(self.counts) for each in heads), strict=True)
        for sequence, (queries, keys, values) in enumerate(by_sequence):
            if past := self.caches.get((layer, sequence)):
                keys, values = torch.cat([past[0], keys]), torch.cat([past[1], values])
            self.caches[layer, sequence] = keys, values
            end = len(keys) - len(queries)
            for part in queries.unflatten(1, (self.shape.key_heads, -1)).split(QUERIES_AT_A_TIME):
                end += len(part)
                scores = torch.einsum("qhgd,khd->hgqk", part * self.shape.head**-0.5, keys[:end])
                scores += scores.new_full((len(part), end), -torch.inf).triu(end - len(part) + 1)
                results.append(torch.einsum("hgqk,khd->qhgd", scores.softmax(-1), values[:end]).flatten(1))
        return torch.cat(results)
