"""The builds that `tiny_families.py` writes of each family of language models.

The name of a build begins with its provider. Its value is a precision, and any extra options of the builder.
"""

USUAL = dict.fromkeys(("cpu", "webgpu", "cuda"), "int4")
# Their webgpu builds have the same operators as their cuda builds.
PLAINER_FAMILIES = "ernie gemma gemma2 granite hunyuan mistral nemotron olmo phi2 phi3 qwen2 smollm3"
BUILDS = {
    "llama": USUAL
    | {
        "cpu_int8": "int8",
        "cpu_asymmetric": "int4 is_symmetric=false algo_config=rtn",
        "cpu_qdq": "int4 use_qdq=true op_types_to_quantize=MatMul shared_embeddings=false",
        "cpu_int8_cache": "int4 kv_cache_quant_scheme=int8_per_channel",
        "cpu_int4_cache": "int4 kv_cache_quant_scheme=int4_per_channel",
        "webgpu_graph": "int4 enable_webgpu_graph=true",
    },
    "gptoss": USUAL
    | {
        "cpu_fp32": "fp32",
        "cpu_by_column": "int4 qmoe_block_size=0",
        "cuda_int8": "int4 moe_quant_type=int8",
        "cuda_mxfp4": "int4 moe_quant_type=mxfp4",
    },
    "qwen35": USUAL
    | {"cuda_delta_net": "int4 linear_attn_op=gated_delta_net", "cuda_window": "int4 state_window=3"},
    "whisper": {"cpu": "fp32", "webgpu": "fp16", "cuda": "fp16"},
    **dict.fromkeys(("gemma3", "lfm2", "lfm2_moe", "phi4", "qwen3", "qwen35_moe"), USUAL),
    **{family: {"cpu": "int4", "cuda": "int4"} for family in PLAINER_FAMILIES.split()},
}
