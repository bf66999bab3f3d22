"""Checks and times decoders in float16 on Pumice and on each peer that is installed, side by side.

python bench/time_decoders.py                       every shape, and the largest with 4 bits too
python bench/time_decoders.py gpt2 --peers          Pumice alone

Each engine picks greedy tokens after a random prompt, and hands each to the host before the next.
"""

import argparse
import importlib.util
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import decoders
from cases import TOLERANCES, relative_error
from decoders import SHAPES, HostLoop, Shape
from engines import webgpu_session

# The check feeds this many tokens one by one, so that it covers the cache and the kernels of a step.
CHECKED_STEPS = 3
NAMES = [*SHAPES, "llama_1b_4bit"]


@dataclass(frozen=True)
class Case:
    shape: Shape
    has_4_bits: bool
    path: Path
    prompt: list[int]
    tokens: int

    @property
    def checked_parts(self) -> list[list[int]]:
        return [self.prompt[:-CHECKED_STEPS], *([token] for token in self.prompt[-CHECKED_STEPS:])]


@dataclass
class Decoder:
    logits_after: Callable[[list[list[int]]], np.ndarray]
    generate: Callable[[], Iterator[int]]
    device_bytes: Callable[[], int] | None = None


def in_transformers(case: Case) -> Any:
    import torch
    import transformers

    shape, weights = case.shape, decoders.random_weights(case.shape)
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
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    weights = decoders.as_quantised(weights) if case.has_4_bits else weights
    model.base_model.load_state_dict({name: torch.from_numpy(weight) for name, weight in weights.items()})
    return model


def prepare(case: Case) -> np.ndarray:
    """Writes the model, and returns the logits after the prompt from eager transformers in float32."""
    import torch

    model = decoders.build(case.shape, decoders.random_weights(case.shape), np.float16, case.has_4_bits)
    decoders.save(model, case.path)
    reference = in_transformers(case)
    return reference(torch.tensor([case.prompt], device=reference.device)).logits[0, -1].cpu().numpy()


def on_pumice(case: Case) -> Decoder:
    import pumice

    session = pumice.InferenceSession(case.path)

    def logits_after(parts: list[list[int]]) -> np.ndarray:
        loop = HostLoop(session)
        state = pumice.RunState({name.replace("past_key_values", "present"): name for name in loop.past})
        for position, part in enumerate(parts):
            (logits,) = session.run(None, loop.feeds(part) | ({} if position else loop.past), state=state)
        return logits[0, -1]

    return Decoder(
        logits_after,
        lambda: pumice.generate(session, case.prompt, max_tokens=case.tokens),
        lambda: session.stats()["device_bytes"],
    )


def on_transformers(case: Case) -> Decoder:
    """With a static cache. On a GPU each step is compiled, and replayed as a CUDA graph."""
    import torch
    import transformers

    model = in_transformers(case).half()
    cache = transformers.StaticCache(config=model.config, max_cache_len=len(case.prompt) + case.tokens)

    def forward(tokens: Any, positions: Any) -> Any:
        outputs = model(tokens, position_ids=positions[None], past_key_values=cache, logits_to_keep=1)
        return outputs.logits[0, -1]

    step = torch.compile(forward, mode="reduce-overhead") if torch.cuda.is_available() else forward

    def all_logits(prompt: list[int], following: Callable[[Any], Any]) -> Iterator[Any]:
        cache.reset()
        positions = torch.arange(len(prompt), device=model.device)
        logits = forward(torch.tensor([prompt], device=model.device), positions)
        while True:
            yield logits
            positions = positions[-1:] + 1
            logits = step(following(logits).view(1, 1), positions)

    def logits_after(parts: list[list[int]]) -> np.ndarray:
        later = iter(parts[1:])
        steps = all_logits(parts[0], lambda _: torch.tensor(next(later), device=model.device))
        return next(islice(steps, len(parts) - 1, None)).float().cpu().numpy()

    return Decoder(
        logits_after,
        lambda: (int(each.argmax()) for each in islice(all_logits(case.prompt, torch.argmax), case.tokens)),
    )


def on_webgpu(case: Case) -> Decoder:
    """The cache stays on the device, through an IOBinding."""
    session = webgpu_session(case.path)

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

    def generate() -> Iterator[int]:
        step, tokens = stepper(), case.prompt
        for _ in range(case.tokens):
            tokens = [int(step(tokens).argmax())]
            yield tokens[0]

    return Decoder(lambda parts: list(map(stepper(), parts))[-1], generate)


ENGINES = {
    "pumice": ("pumice", on_pumice),
    "transformers": ("transformers", on_transformers),
    "webgpu": ("onnxruntime_ep_webgpu", on_webgpu),
}


def measure(engine: str, case: Case, expected: np.ndarray, rounds: int) -> dict[str, Any]:
    decoder = ENGINES[engine][1](case)
    error = relative_error(decoder.logits_after(case.checked_parts), expected)
    if not error <= TOLERANCES["fp16"]:
        return {"failure": f"wrong by {error:.1e} of the logits' range"}
    prompts, steps = [], []
    for _ in range(rounds + 1):  # The first round warms up.
        start = time.perf_counter()
        times = [time.perf_counter() for _token in decoder.generate()]
        prompts.append(len(case.prompt) / (times[0] - start))
        steps.append((len(times) - 1) / (times[-1] - times[0]))
    return {
        "error": error,
        "prompt_tokens_per_second": statistics.median(prompts[1:]),
        "tokens_per_second": statistics.median(steps[1:]),
        "device_megabytes": decoder.device_bytes() / 1e6 if decoder.device_bytes else None,
    }


def apart(task: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, so that a peer may crash, and its memory is freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(task, *arguments).result()


def rows_of(
    name: str, folder: Path, engines: list[str], arguments: argparse.Namespace
) -> Iterator[dict[str, Any]]:
    shape = SHAPES[name.removesuffix("_4bit")]
    shape = shape.small() if arguments.small else shape
    prompt = np.random.default_rng(0).integers(shape.tokens, size=arguments.prompt).tolist()
    case = Case(shape, name.endswith("_4bit"), folder / "model.onnx", prompt, arguments.tokens)
    expected = apart(prepare, case)
    for engine in engines:
        if engine == "transformers" and case.has_4_bits:
            continue
        try:
            result = apart(measure, engine, case, expected, arguments.rounds)
        except Exception as error:
            result = {"failure": f"{type(error).__name__}: {error}"[:300]}
        yield {"model": name, "engine": engine, **result}


def line_of(row: dict[str, Any]) -> str:
    figures = [row.get(key) for key in ("tokens_per_second", "prompt_tokens_per_second", "device_megabytes")]
    cells = [f"{figure:.0f}" if figure else "" for figure in figures]
    return (
        "| "
        + " | ".join([row["model"], row["engine"], *cells, " ".join(row.get("failure", "").split())])
        + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--peers", nargs="*", choices=list(ENGINES)[1:], default=list(ENGINES)[1:])
    parser.add_argument("--prompt", type=int, default=128, help="its length")
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="two narrow layers, to try this script out")
    parser.add_argument("--json", type=Path, help="a file for the rows")
    arguments = parser.parse_args()
    if not set(arguments.models) <= set(NAMES):
        parser.error(f"the models are {', '.join(NAMES)}")

    engines = [name for name in ["pumice", *arguments.peers] if importlib.util.find_spec(ENGINES[name][0])]
    rows = []
    print("| model | engine | tokens/s | prompt tokens/s | device MB | failure |\n" + "|---" * 6 + "|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            for row in rows_of(name, Path(folder), engines, arguments):
                rows.append(row)
                print(line_of(row), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2))
    sys.exit(any("failure" in row and row["engine"] == "pumice" for row in rows))


if __name__ == "__main__":
    main()
