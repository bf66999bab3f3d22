"""How each engine runs a decoder. Every step picks each row's likeliest token, and gives it to the host."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import decoders
import libllama
from decoder_cases import Model, Workload
from decoders import HostLoop
from engines import webgpu_session

Steps = Callable[[], Iterator[list[int]]]
"""Generates from the start each time that it is called, and yields the rows' tokens for each step."""

# The environment that restricts Pumice and llama.cpp to each set of matrix instructions.
MATRICES = {
    "all": {},
    "khr": {"PUMICE_DISABLE_FEATURES": "lane_layout", "GGML_VK_DISABLE_COOPMAT2": "1"},
    "none": {
        "PUMICE_DISABLE_FEATURES": "cooperative_matrix",
        "GGML_VK_DISABLE_COOPMAT2": "1",
        "GGML_VK_DISABLE_COOPMAT": "1",
    },
}


@dataclass
class Decoder:
    logits_after: Callable[[list[list[int]]], np.ndarray]
    """Is given the parts of one text, and feeds them one after another."""
    settings: Callable[[Workload], dict[str, Steps]]
    """The ways to run a workload, by name, of which the fastest counts. Empty if the engine has none."""
    device_bytes: Callable[[], int] | None = None


def tokens_of(model: Model, workload: Workload) -> list[list[int]]:
    return [prompt.tokens(model.shape) for prompt in workload.prompts]


def for_one_row(model: Model, generate: Callable[[list[int], int], Iterator[int]]) -> Any:
    def settings(workload: Workload) -> dict[str, Steps]:
        prompt, *others = tokens_of(model, workload)
        return {} if others else {"": lambda: ([token] for token in generate(prompt, workload.tokens))}

    return settings


def on_pumice(model: Model) -> Decoder:
    import pumice

    session = pumice.InferenceSession(model.onnx_path, precision="fp16" if model.has_4_bits else "model")
    caches = {name.replace("past_key_values", "present"): name for name in HostLoop(session).past}

    def logits_after(parts: list[list[int]]) -> np.ndarray:
        loop, state = HostLoop(session), pumice.RunState(caches)
        for position, part in enumerate(parts):
            (logits,) = session.run(None, loop.feeds(part) | ({} if position else loop.past), state=state)
        return logits[0, -1]

    def generate(prompts: list[list[int]], count: int) -> Iterator[list[int]]:
        tokens = pumice.generate_batch(session, prompts, max_tokens=count)
        while step := [token.id for token in islice(tokens, len(prompts))]:
            yield step

    def settings(workload: Workload) -> dict[str, Steps]:
        return {"": partial(generate, tokens_of(model, workload), workload.tokens)}

    return Decoder(logits_after, settings, lambda: session.stats()["device_bytes"])


def llama_library() -> Path | None:
    folder = os.environ.get("LLAMA_CPP_FOLDER")
    return libllama.find_library(Path(folder) if folder else None)


def on_llama_cpp(model: Model) -> Decoder:
    """It can pick tokens on the device, as Pumice does, or from logits that it copies to the host."""
    library = llama_library()
    assert library
    loaded = libllama.Model(library, model.gguf_path, model.shape.tokens)

    def logits_after(parts: list[list[int]]) -> np.ndarray:
        return libllama.Context(loaded, 1, sum(map(len, parts)), picks_on_device=False).logits_after(parts)

    def settings(workload: Workload) -> dict[str, Steps]:
        prompts = tokens_of(model, workload)
        context = partial(libllama.Context, loaded, len(prompts), workload.positions)
        return {
            f"picks on the {place}": partial(context(place == "device").generate, prompts, workload.tokens)
            for place in ("device", "host")
        }

    return Decoder(logits_after, settings)


def in_transformers(model: Model) -> Any:
    import torch
    import transformers

    shape = model.shape
    sizes = {
        "vocab_size": shape.tokens,
        "max_position_embeddings": shape.positions,
        "hidden_size": shape.width,
    }
    sizes |= {"num_hidden_layers": shape.layers, "num_attention_heads": shape.heads}
    if shape.family == "llama":
        config = transformers.LlamaConfig(
            intermediate_size=shape.inner,
            num_key_value_heads=shape.key_heads,
            rms_norm_eps=decoders.EPSILON,
            tie_word_embeddings=True,
            **sizes,
        )
    else:
        config = transformers.GPT2Config(n_inner=shape.inner, bos_token_id=0, eos_token_id=0, **sizes)
    torch.set_grad_enabled(False)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        module = transformers.AutoModelForCausalLM.from_config(config).eval()
    module.base_model.load_state_dict(
        {name: torch.from_numpy(each) for name, each in model.weights().items()}
    )
    return module.half()


def on_transformers(model: Model) -> Decoder:
    """With a static cache. On a GPU each step is compiled, and replayed as a CUDA graph."""
    import torch
    import transformers

    module, caches = in_transformers(model), {}

    def forward(tokens: Any, positions: Any, cache: Any) -> Any:
        outputs = module(tokens, position_ids=positions[None], past_key_values=cache, logits_to_keep=1)
        return outputs.logits[0, -1]

    step = torch.compile(forward, mode="reduce-overhead") if torch.cuda.is_available() else forward

    def all_logits(prompt: list[int], count: int, following: Callable[[Any], Any]) -> Iterator[Any]:
        if (length := len(prompt) + count) not in caches:
            caches[length] = transformers.StaticCache(config=module.config, max_cache_len=length)
        caches[length].reset()
        positions = torch.arange(len(prompt), device=module.device)
        yield (logits := forward(torch.tensor([prompt], device=module.device), positions, caches[length]))
        for _ in range(count - 1):
            positions = positions[-1:] + 1
            yield (logits := step(following(logits).view(1, 1), positions, caches[length]))

    def logits_after(parts: list[list[int]]) -> np.ndarray:
        later = iter(parts[1:])
        steps = all_logits(parts[0], len(parts), lambda _: torch.tensor(next(later), device=module.device))
        return next(islice(steps, len(parts) - 1, None)).float().cpu().numpy()

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        return (int(logits.argmax()) for logits in all_logits(prompt, count, torch.argmax))

    return Decoder(logits_after, for_one_row(model, generate))


def on_webgpu(model: Model) -> Decoder:
    """The cache stays on the device, through an IOBinding."""
    session = webgpu_session(model.onnx_path)

    def stepper() -> Callable[[list[int]], np.ndarray]:
        loop, binding = HostLoop(session), session.io_binding()
        for name, empty in loop.past.items():
            binding.bind_cpu_input(name, empty)

        def step(tokens: list[int]) -> np.ndarray:
            for name, array in loop.feeds(tokens).items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("logits")
            for name in loop.past:
                binding.bind_output(name.replace("past_key_values", "present"), "webgpu")
            session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            for name, present in zip(loop.past, presents, strict=True):
                binding.bind_ortvalue_input(name, present)
            return logits.numpy()[0, -1]

        return step

    def generate(tokens: list[int], count: int) -> Iterator[int]:
        step = stepper()
        for _ in range(count):
            tokens = [int(step(tokens).argmax())]
            yield tokens[0]

    return Decoder(lambda parts: list(map(stepper(), parts))[-1], for_one_row(model, generate))


@dataclass(frozen=True)
class Engine:
    package: str
    start: Callable[[Model], Decoder]
    takes: Callable[[Model], bool] = lambda _: True
    obeys_matrices: bool = False


ENGINES = {
    "pumice": Engine("pumice", on_pumice, obeys_matrices=True),
    "llama.cpp": Engine("gguf", on_llama_cpp, lambda model: model.shape.family == "llama", True),
    "transformers": Engine("transformers", on_transformers, lambda model: not model.has_4_bits),
    "webgpu": Engine("onnxruntime_ep_webgpu", on_webgpu),
}


def what_is_missing(engine: str) -> str | None:
    if engine == "llama.cpp" and not llama_library():
        return "libllama.so is not beside a llama-bench on PATH, nor where --llama-cpp says"
    package = ENGINES[engine].package
    return None if importlib.util.find_spec(package) else f"the package {package} is not installed"
