"""Writes a Llama of decoders.py as a GGUF file for llama.cpp, with exactly the same weights."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from decoders import EPSILON, ROPE_BASE, Quantised, Shape, Weights


def renamed(shape: Shape, weights: Weights) -> Weights:
    def for_rotation(matrix: Any, heads: int) -> Any:
        """llama.cpp rotates neighbouring elements, where transformers pairs the two halves of a head."""
        return matrix[np.arange(heads * shape.head).reshape(heads, 2, -1).swapaxes(1, 2).ravel()]

    found = {"token_embd": weights["embed_tokens.weight"], "output_norm": weights["norm.weight"]}
    for i in range(shape.layers):
        prefix = f"layers.{i}."
        own = {name.split(".")[-2]: each for name, each in weights.items() if name.startswith(prefix)}
        layer = {
            "attn_norm": own["input_layernorm"],
            "attn_q": for_rotation(own["q_proj"], shape.heads),
            "attn_k": for_rotation(own["k_proj"], shape.key_heads),
            "attn_v": own["v_proj"],
            "attn_output": own["o_proj"],
            "ffn_norm": own["post_attention_layernorm"],
        }
        if shape.experts:
            layer["ffn_gate_inp"] = own["router"].astype(np.float32)
            layer["ffn_gate_exps"] = own["gate_up_proj"][:, ::2]
            layer["ffn_up_exps"] = own["gate_up_proj"][:, 1::2]
            layer["ffn_down_exps"] = own["down_proj"]
        else:
            layer |= {f"ffn_{name}": own[f"{name}_proj"] for name in ("gate", "up", "down")}
        found |= {f"blk.{i}.{name}": each for name, each in layer.items()}
    return found


def stored(weight: np.ndarray | Quantised) -> np.ndarray:
    """A block of Q4_0 is a scale and 16 bytes, of which byte i has the codes i and i + 16."""
    if not isinstance(weight, Quantised):
        return weight.astype(np.float32) if weight.ndim == 1 else weight
    halves, low = weight.codes.view(np.uint64), np.uint64(0x0F0F0F0F0F0F0F0F)
    first, second = halves[..., :1], halves[..., 1:]
    blocks = np.empty((*weight.scales.shape, 18), np.uint8)
    blocks.view(np.float16)[..., 0] = weight.scales
    blocks[..., 2::2] = (first & low | (second & low) << 4).view(np.uint8)
    blocks[..., 3::2] = (first >> 4 & low | second & ~low).view(np.uint8)
    return blocks.reshape(*blocks.shape[:-2], -1)


def write(shape: Shape, weights: Weights, path: Path) -> None:
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_context_length(shape.positions)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_dimension_count(shape.head)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_vocab_size(shape.tokens)
    writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.active_experts)
    tensors = renamed(shape, weights)
    with ThreadPoolExecutor() as threads:
        for name, array in zip(tensors, threads.map(stored, tensors.values()), strict=True):
            kind = gguf.GGMLQuantizationType.Q4_0 if array.dtype == np.uint8 else None
            writer.add_tensor(f"{name}.weight", array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(path)
