"""Greedy decoding with llama.cpp's library. Its own benchmarks neither pick tokens nor show their logits."""

import ctypes
import shutil
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int8, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# llama.cpp has no stable ABI. These structures are those of llama.h in this build.
BUILD = 9222


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class ModelParams(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "devices tensor_buft_overrides"),
        *fields(c_int32, "n_gpu_layers split_mode main_gpu"),
        *fields(c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        *fields(c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts"),
        *fields(c_bool, "no_host no_alloc"),
    )


class ContextParams(ctypes.Structure):
    _fields_ = (
        *fields(c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch ctx_type"),
        *fields(c_int32, "rope_scaling_type pooling_type attention_type flash_attn_type"),
        *fields(c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor"),
        *fields(c_float, "yarn_beta_fast yarn_beta_slow"),
        ("yarn_orig_ctx", c_int32),
        ("defrag_thold", c_float),
        *fields(c_void_p, "cb_eval cb_eval_user_data"),
        *fields(c_int32, "type_k type_v"),
        *fields(c_void_p, "abort_callback abort_callback_data"),
        *fields(c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
        ("samplers", c_void_p),
        ("n_samplers", c_size_t),
    )


class SamplerConfig(ctypes.Structure):
    _fields_ = (("seq_id", c_int32), ("sampler", c_void_p))


class ChainParams(ctypes.Structure):
    _fields_ = (("no_perf", c_bool),)


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), *fields(c_void_p, "token embd pos n_seq_id seq_id logits"))


# The result and then the arguments of each function.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_backend_dev_by_name": (c_void_p, c_char_p),
    "llama_backend_init": (None,),
    "llama_log_set": (None, c_void_p, c_void_p),
    "llama_model_default_params": (ModelParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_context_default_params": (ContextParams,),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
    "llama_free": (None, c_void_p),
    "llama_get_memory": (c_void_p, c_void_p),
    "llama_memory_clear": (None, c_void_p, c_bool),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
    "llama_get_sampled_token_ith": (c_int32, c_void_p, c_int32),
    "llama_sampler_chain_init": (c_void_p, ChainParams),
    "llama_sampler_chain_add": (None, c_void_p, c_void_p),
    "llama_sampler_init_greedy": (c_void_p,),
}


@ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
def log_errors(level: int, text: bytes, _data: object) -> None:
    if level == 4:
        print(text.decode(errors="replace"), end="")


def find_library(folder: Path | None) -> Path | None:
    """In or beside the folder of llama.cpp's programs, which by default is looked for on PATH."""
    if folder is None and (program := shutil.which("llama-bench")):
        folder = Path(program).resolve().parent
    places = [folder, folder / "lib", folder.parent / "lib"] if folder else []
    return next((path for place in places for path in sorted(place.glob("libllama.so*"))), None)


class Model:
    """Wholly on the first Vulkan device."""

    def __init__(self, library: Path, path: Path, vocabulary: int) -> None:
        self.api, self.vocabulary = ctypes.CDLL(str(library)), vocabulary
        for name, (result, *arguments) in FUNCTIONS.items():
            function = getattr(self.api, name)
            function.restype, function.argtypes = result, arguments
        params, context = self.api.llama_model_default_params(), self.api.llama_context_default_params()
        known = (params.use_mmap, context.n_ubatch, context.flash_attn_type, context.defrag_thold)
        if (*known, context.type_v, context.swa_full) != (True, 512, -1, -1, 1, True):
            raise RuntimeError(f"{library} has other structures than llama.cpp's build {BUILD}")
        self.api.llama_log_set(log_errors, None)
        self.api.ggml_backend_load_all_from_path(bytes(library.parent))
        self.api.llama_backend_init()
        devices = (c_void_p * 2)(self.api.ggml_backend_dev_by_name(b"Vulkan0"), None)
        if not devices[0]:
            raise RuntimeError("llama.cpp finds no Vulkan device; GGML_VK_VISIBLE_DEVICES can name one")
        params.devices, params.n_gpu_layers = ctypes.addressof(devices), -1
        self.handle = self.api.llama_model_load_from_file(bytes(path), params)
        if not self.handle:
            raise RuntimeError(f"llama.cpp cannot load {path}")


class Context:
    """The KV caches of a batch. It has flash attention, and otherwise llama.cpp's defaults."""

    def __init__(self, model: Model, rows: int, positions: int, picks_on_device: bool) -> None:
        self.api, self.model, self.picks_on_device = model.api, model, picks_on_device
        self.handle = None
        params = self.api.llama_context_default_params()
        params.n_ctx, params.n_seq_max = rows * (positions + -positions % 256), rows
        params.n_batch, params.flash_attn_type = params.n_ctx, 1
        if picks_on_device:
            self.samplers = (SamplerConfig * rows)(
                *(SamplerConfig(row, self.greedy_sampler()) for row in range(rows))
            )
            params.samplers, params.n_samplers = ctypes.addressof(self.samplers), rows
        self.handle = self.api.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise RuntimeError("llama.cpp cannot make a context")
        self.row_numbers = np.arange(rows, dtype=np.int32)
        self.lengths = np.zeros(rows, np.int32)

    def __del__(self) -> None:
        self.api.llama_free(self.handle)

    def greedy_sampler(self) -> int:
        chain = self.api.llama_sampler_chain_init(ChainParams(True))
        self.api.llama_sampler_chain_add(chain, self.api.llama_sampler_init_greedy())
        return chain

    def batch(self, parts: list[list[int]]) -> dict[str, np.ndarray]:
        """The arrays of a Batch that continues each row with its part, and asks for its last logits."""
        counts = np.array([len(part) for part in parts])
        rows, ends = np.repeat(self.row_numbers, counts), counts.cumsum()
        self.lengths += counts
        wants_logits = np.zeros(len(rows), c_int8)
        wants_logits[ends - 1] = 1
        return {
            "token": np.concatenate(parts, dtype=np.int32),
            "pos": (np.arange(len(rows)) + (self.lengths - ends)[rows]).astype(np.int32),
            "n_seq_id": np.ones(len(rows), np.int32),
            "seq_id": rows.astype(np.uintp) * 4 + self.row_numbers.ctypes.data,
            "logits": wants_logits,
        }

    def decode(self, batch: Batch) -> None:
        if status := self.api.llama_decode(self.handle, batch):
            raise RuntimeError(f"llama_decode returned {status}")

    def logits(self, index: int) -> np.ndarray:
        pointer = self.api.llama_get_logits_ith(self.handle, index)
        return np.frombuffer(
            (c_float * self.model.vocabulary).from_address(ctypes.addressof(pointer.contents)), c_float
        )

    def logits_after(self, parts: list[list[int]]) -> np.ndarray:
        """For a context of one row, which is given the parts one after another."""
        for part in parts:
            arrays = self.batch([part])
            self.decode(as_batch(arrays))
        return self.logits(-1).copy()

    def picked(self, arrays: dict[str, np.ndarray]) -> list[int]:
        outputs = arrays["logits"].nonzero()[0].tolist()
        if self.picks_on_device:
            return [self.api.llama_get_sampled_token_ith(self.handle, index) for index in outputs]
        return [int(self.logits(index).argmax()) for index in outputs]

    def generate(self, prompts: list[list[int]], count: int) -> Iterator[list[int]]:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.handle), False)
        self.lengths[:] = 0
        arrays = self.batch(prompts)
        self.decode(as_batch(arrays))
        yield (tokens := self.picked(arrays))
        # All steps share one batch, which keeps Python's part of a step to microseconds.
        arrays = self.batch([[token] for token in tokens])
        batch = as_batch(arrays)
        for _ in range(count - 1):
            self.decode(batch)
            yield (tokens := self.picked(arrays))
            arrays["token"][:] = tokens
            arrays["pos"] += 1


def as_batch(arrays: dict[str, np.ndarray]) -> Batch:
    """It points into the arrays, which must outlive it."""
    return Batch(len(arrays["token"]), **{name: array.ctypes.data for name, array in arrays.items()})
