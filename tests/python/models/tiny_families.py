"""Writes tiny language models with random weights, through onnxruntime-genai's builder. Needs PyTorch.

    python tiny_families.py FOLDER [FAMILY...]

Each family gets a folder for each build, and `reference.npz` with a text and transformers' logits for it.
The weights already lie on the grid of 4-bit quantisation, so those logits hold for the quantised builds too.
"""

import contextlib
import importlib.util
import io
import json
import logging
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as tf
from family_builds import BUILDS
from safetensors.torch import load_file, save_file

# The builder takes any linear layer as wide as the vocabulary for the last one, so no other has this size.
VOCABULARY = 160
BLOCK, TEXT_LENGTH = 32, 38
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "initializer_range": 0.1,
}
LONG_ROPE = {
    "type": "longrope",
    "rope_type": "longrope",
    "short_factor": [1.0] * 24,
    "long_factor": [2.0] * 24,
}
HYBRID = SIZES | {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
CONVOLUTIONAL = {"layer_types": ["conv", "full_attention"]}


def causal(name, **settings):
    model = getattr(tf, f"{name}ForCausalLM")
    return model(model.config_class(**SIZES | settings))


def multimodal(name, **settings):
    model = getattr(tf, f"{name}ForConditionalGeneration")
    return model(model.config_class(text_config=HYBRID | settings, vision_config=VISION))


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "decoder_start_token_id": 1}
    config = tf.WhisperConfig(
        vocab_size=VOCABULARY, d_model=64, begin_suppress_tokens=None, **halves, **tokens
    )
    return tf.WhisperForConditionalGeneration(config)


FAMILIES = {
    "llama": lambda: causal("Llama", tie_word_embeddings=True),
    "qwen3": lambda: causal("Qwen3", tie_word_embeddings=True),
    "gemma3": lambda: causal("Gemma3", num_hidden_layers=6, sliding_window=8, query_pre_attn_scalar=16),
    "phi4": lambda: causal(
        "Phi3",
        hidden_size=256,
        head_dim=64,
        original_max_position_embeddings=32,
        partial_rotary_factor=0.75,
        tie_word_embeddings=True,
        rope_scaling=LONG_ROPE,
    ),
    "gptoss": lambda: causal("GptOss", num_local_experts=4, num_experts_per_tok=2, sliding_window=8),
    "lfm2": lambda: causal("Lfm2", **CONVOLUTIONAL, block_multiple_of=32),
    "qwen35": lambda: multimodal("Qwen3_5"),
    "whisper": whisper,
    "ernie": lambda: causal("Ernie4_5"),
    "gemma": lambda: causal("Gemma"),
    "gemma2": lambda: causal("Gemma2", sliding_window=8, query_pre_attn_scalar=16),
    "granite": lambda: causal("Granite", residual_multiplier=0.5, attention_multiplier=0.2),
    "hunyuan": lambda: causal("HunYuanDenseV1"),
    "lfm2_moe": lambda: causal("Lfm2Moe", **CONVOLUTIONAL, **EXPERTS, num_dense_layers=1),
    "mistral": lambda: causal("Mistral", sliding_window=8),
    "nemotron": lambda: causal("Nemotron", head_dim=32, hidden_size=128),
    "olmo": lambda: causal("Olmo"),
    "phi2": lambda: causal("Phi", head_dim=32, hidden_size=128),
    "phi3": lambda: causal("Phi3", original_max_position_embeddings=128),
    "qwen2": lambda: causal("Qwen2"),
    "qwen35_moe": lambda: multimodal("Qwen3_5Moe", **EXPERTS, shared_expert_intermediate_size=64),
    "smollm3": lambda: causal("SmolLM3"),
}


def on_grid(weights):
    """Rounds each block along the last axis to 4 bits. Its largest element becomes -8 steps of 2 ** -n."""
    blocks = weights.reshape(-1, BLOCK)
    step = 2 ** torch.round(torch.log2(blocks.abs().max() / 8))
    codes = torch.clamp(torch.round(blocks / step), -7, 7)
    codes.scatter_(1, blocks.argmin(1, keepdim=True), -8)
    return (codes * step).reshape(weights.shape)


def randomise(model):
    """Norms, biases and sinks start as constants, which would hide a mistake in their use."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith("bias"):
            parameter += torch.randn_like(parameter) * 0.2
        elif parameter.shape[-1] % BLOCK == 0:
            parameter.copy_(on_grid(parameter))


def mxfp4_experts(model):
    """The builder reads gpt-oss's experts as the published checkpoint has them. Sets the model's to match."""
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]) / 16
    stored = {}
    for name, parameter in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, k, n = parameter.shape
            shape = (experts, n, k // BLOCK, BLOCK)
            # With one -4 in each block and nothing else beyond 3, the values fit 4-bit integers too.
            codes = torch.randint(0, 6, shape) + 8 * torch.randint(0, 2, shape)
            codes[..., 0] = 14
            parameter.copy_(values[codes].reshape(experts, n, k).transpose(1, 2))
            stored[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
            stored[f"{name}_scales"] = torch.full(shape[:3], 127 - 4, dtype=torch.uint8)
    return stored


def text_without_ties(model):
    """The random text whose routing is clearest. In a near tie, float16 may pick another expert."""
    texts = torch.randint(3, VOCABULARY, (64, TEXT_LENGTH))
    margins = []

    def note_margins(router, inputs):
        logits = torch.nn.functional.linear(inputs[0], router.weight, getattr(router, "bias", None))
        ranked = logits.reshape(*texts.shape, -1).sort(descending=True).values
        margins.append((ranked[..., 1] - ranked[..., 2]).amin(1))

    routers = [module for name, module in model.named_modules() if name.endswith((".gate", ".router"))]
    if not routers:
        return texts[:1]
    with contextlib.ExitStack() as hooks:
        for router in routers:
            hooks.enter_context(router.register_forward_pre_hook(note_margins))
        model(input_ids=texts, use_cache=False)
    return texts[torch.stack(margins).amin(0).argmax()][None]


def write_checkpoint(folder, family):
    torch.manual_seed(0)
    model = FAMILIES[family]().eval()
    randomise(model)
    extra = mxfp4_experts(model) if family == "gptoss" else {}
    model.save_pretrained(folder / "hf")
    path = folder / "hf/model.safetensors"
    save_file(load_file(path) | extra, path, metadata={"format": "pt"})
    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, "0")
    tf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder / "hf")

    tokens = text_without_ties(model)
    logits = (
        {} if family == "whisper" else {"logits": model(input_ids=tokens, use_cache=False).logits.numpy()}
    )
    np.savez(folder / "reference.npz", tokens=tokens.numpy(), **logits)


def write_cache_scales(path, bits):
    scales = np.random.default_rng(0).uniform(6, 9, (2, 2, 2 * SIZES["head_dim"])) / 2**bits
    path.write_text(json.dumps({"scales": {"k_scales": scales[0].tolist(), "v_scales": scales[1].tolist()}}))
    return f"kv_cache_scale_file={path}"


def write_build(builder, folder, family, name, words):
    precision, *extra = words.split()
    if name.endswith("_cache"):
        extra.append(write_cache_scales(folder / "scales.json", 4 if "int4" in name else 8))
    arguments = (
        None,
        str(folder / "hf"),
        str(folder / name),
        precision,
        name.split("_")[0],
        str(folder / "cache"),
    )
    options = builder.parse_extra_options(*arguments, ["hf_token=false", *extra])
    if family == "gemma3":  # The builder expects these in the form of transformers 4.
        config = options["hf_details"]["hf_config"]
        config.rope_parameters, config.rope_local_base_freq = {"rope_type": "default", "rope_theta": 1e6}, 1e4
    builder.create_model(*arguments, **options)


def main(folder, *families):
    # The builder imports its modules by their bare names.
    sys.path.insert(
        0, importlib.util.find_spec("onnxruntime_genai").submodule_search_locations[0] + "/models"
    )
    builder = importlib.import_module("builder")
    logging.disable(logging.INFO)
    for family in families or BUILDS:
        with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
            write_checkpoint(Path(folder, family), family)
            for name, words in BUILDS[family].items():
                write_build(builder, Path(folder, family), family, name, words)


if __name__ == "__main__":
    main(*sys.argv[1:])
