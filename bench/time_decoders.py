"""Checks and times decoders on Pumice and on each peer that is installed, side by side.

python bench/time_decoders.py                                           everything
python bench/time_decoders.py gpt2 --peers                              Pumice alone
python bench/time_decoders.py llama_1b_4bit --matrices khr none --prompts 512 --batches
python bench/time_decoders.py --models-dir models --write-only          the files, for later runs

The weights are random, and the same for every engine. Each picks greedy tokens after random prompts, and
hands each step's tokens to the host. Logits and tokens are first checked against PyTorch in float32.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from decoder_cases import MODELS, Model, Prompt, Workload
from decoder_engines import ENGINES, MATRICES, what_is_missing
from decoder_trial import CHECKED_PROMPT, CHECKED_STEPS, Row, Trial
from decoders import Weights

FIGURES = {
    "prefill, tokens/s": "prompt_tokens_per_second",
    "decoding, tokens/s": "tokens_per_second",
    "device MB": "device_megabytes",
}


@dataclass(frozen=True)
class Job:
    model: Model
    matrices: str
    engine: str
    workloads: list[Workload]


def processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def write_expected(model: Model, weights: Weights, prompts: list[Prompt]) -> None:
    from decoder_reference import Reference

    texts = [prompt.tokens(model.shape) for prompt in prompts]
    found = Reference(model.shape, weights).greedy_logits(texts, CHECKED_STEPS)
    for prompt, logits in zip(prompts, found, strict=True):
        np.save(model.expected_path(prompt), logits)


def write_what_is_missing(model: Model, jobs: list[Job]) -> None:
    prompts = {CHECKED_PROMPT, *(prompt for workload in jobs[0].workloads for prompt in workload.prompts)}
    unknown = [prompt for prompt in prompts if not model.expected_path(prompt).exists()]
    lacks_onnx = not model.onnx_path.exists()
    lacks_gguf = not model.gguf_path.exists() and any(job.engine == "llama.cpp" for job in jobs)
    if not (unknown or lacks_onnx or lacks_gguf):
        return
    model.folder.mkdir(parents=True, exist_ok=True)
    weights = model.weights()
    with ThreadPoolExecutor() as threads:
        writes = [threads.submit(model.write_onnx, weights)] if lacks_onnx else []
        if lacks_gguf:
            import decoder_gguf

            writes.append(threads.submit(decoder_gguf.write, model.shape, weights, model.gguf_path))
        if unknown:
            write_expected(model, weights, unknown)
        for write in writes:
            write.result()


# Each job has a process of its own, so that a peer may crash, and its memory is freed. This is its trial.
trial: Trial


def start_trial(job: Job) -> None:
    global trial
    os.environ.update(MATRICES[job.matrices])
    trial = Trial(job.engine, job.model, job.workloads)


def measure(workload: Workload, rounds: int) -> Row:
    return trial.measure(workload, rounds)


def rows_of(jobs: list[Job], rounds: int) -> Iterator[Row]:
    """The jobs load and warm up together. They are then timed one by one, while the others are idle."""
    with ExitStack() as stack:
        workers = [stack.enter_context(processes(1)) for _ in jobs]
        starts = [worker.submit(start_trial, job) for worker, job in zip(workers, jobs, strict=True)]
        wait(starts)
        for job, worker, start in zip(jobs, workers, starts, strict=True):
            for workload in job.workloads:
                try:
                    start.result()
                    row = worker.submit(measure, workload, rounds).result()
                except Exception as error:
                    row = {"failure": f"{type(error).__name__}: {error}"[:300]}
                if row:
                    names = {"model": job.model.name, "matrices": job.matrices, "engine": job.engine}
                    yield names | {"workload": workload.label} | row


def line_of(row: Row) -> str:
    cells = [row[key] for key in ("model", "matrices", "engine", "workload")]
    cells += [f"{row[key]:.0f}" if row.get(key) else "" for key in FIGURES.values()]
    cells += [f"{row['error']:.1e}" if "error" in row else "", " ".join(row.get("failure", "").split())]
    return f"| {' | '.join(cells)} |"


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    add("--peers", nargs="*", choices=list(ENGINES)[1:], default=list(ENGINES)[1:])
    add("--peers-only", action="store_true", help="leaves Pumice out")
    add("--llama-cpp", type=Path, help="the folder of its programs, if they are not on PATH")
    add("--matrices", nargs="+", choices=MATRICES, default=["all"], help="the matrix units to allow")
    add("--prompts", nargs="*", type=int, default=[512, 8192], help="lengths, each timed as a batch of 1")
    add("--batches", nargs="*", type=int, default=[1, 2, 8, 32], help="sizes of batches of unequal prompts")
    add("--batch-prompt", type=int, default=128, help="the length of a batch's longest prompt")
    add("--tokens", type=int, default=64, help="how many to generate for each prompt")
    add("--rounds", type=int, default=3)
    add("--at-once", type=int, default=1, help="how many models to write, or engines to load, in parallel")
    add("--models-dir", type=Path, help="keeps the models and their expected logits for later runs")
    add("--write-only", action="store_true", help="fills --models-dir, and times nothing")
    add("--small", action="store_true", help="two narrow layers, to try this script out")
    add("--json", type=Path, help="a file for the rows")
    arguments = parser.parse_args()
    if not set(arguments.models) <= set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}")
    if arguments.write_only and not arguments.models_dir:
        parser.error("--write-only needs --models-dir")
    if min(*arguments.prompts, *arguments.batches, arguments.rounds, arguments.at_once) < 1:
        parser.error("--prompts, --batches, --rounds and --at-once must be at least 1")
    if arguments.tokens < 2 or arguments.batch_prompt < 4:
        parser.error("--tokens must be at least 2, and --batch-prompt at least 4")
    return arguments


def jobs_of(model: Model, engines: list[str], arguments: argparse.Namespace) -> list[Job]:
    workloads = [Workload.single(length, arguments.tokens) for length in arguments.prompts]
    workloads += [
        Workload.batch(rows, arguments.batch_prompt, arguments.tokens) for rows in arguments.batches
    ]
    fitting = [each for each in workloads if each.positions + CHECKED_STEPS <= model.shape.positions]
    return [
        Job(model, matrices, engine, fitting)
        for matrices, engine in product(arguments.matrices, engines)
        if ENGINES[engine].takes(model) and (matrices == "all" or ENGINES[engine].obeys_matrices)
    ]


def main() -> None:
    arguments = parsed_arguments()
    if arguments.llama_cpp:
        os.environ["LLAMA_CPP_FOLDER"] = str(arguments.llama_cpp)
    engines = []
    for engine in ["pumice"] * (not arguments.peers_only) + arguments.peers:
        if missing := what_is_missing(engine):
            print(f"{engine} is left out: {missing}", file=sys.stderr)
        else:
            engines.append(engine)

    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.models_dir or Path(temporary)
        models = [Model.named(name, folder, arguments.small) for name in arguments.models]
        by_model = {model: jobs for model in models if (jobs := jobs_of(model, engines, arguments))}
        with processes(arguments.at_once) as writers:
            list(writers.map(write_what_is_missing, by_model, by_model.values()))
        if arguments.write_only:
            return
        columns = ["model", "matrices", "engine", "workload", *FIGURES, "error", "failure"]
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        jobs = [job for each in by_model.values() for job in each]
        for first in range(0, len(jobs), arguments.at_once):
            for row in rows_of(jobs[first : first + arguments.at_once], arguments.rounds):
                rows.append(row)
                print(line_of(row), flush=True)
                if arguments.json:
                    arguments.json.write_text(json.dumps(rows, indent=2))
    sys.exit(any("failure" in row and row["engine"] == "pumice" for row in rows))


if __name__ == "__main__":
    main()
