"""Writes one layer of each 4-bit Llama that is benchmarked, with the inputs of a prefill and of steps.

A script, since it needs onnx. Its argument is the folder to write to.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
from decoder_cases import Model

MODELS = ("llama_1b_4bit", "llama_8b_4bit")
VOCABULARY = 4096
# The rows of the batch, the new tokens, and the tokens in the cache.
RUNS = {"prefill": (1, 512, 0), **{f"step{rows}": (rows, 1, 128) for rows in (1, 2, 4, 8)}}


def write(name: str, folder: Path) -> None:
    whole = Model.named(name, folder, is_small=False)
    shape = dataclasses.replace(whole.shape, layers=1, tokens=VOCABULARY)
    model = dataclasses.replace(whole, shape=shape)
    model.folder.mkdir(parents=True, exist_ok=True)
    model.write_onnx(model.weights())
    for run, (rows, new, past) in RUNS.items():
        cache = np.zeros((rows, shape.key_heads, past, shape.head), np.float16)
        feeds: dict[str, np.ndarray] = {
            "input_ids": np.zeros((rows, new), np.int64),
            "attention_mask": np.ones((rows, past + new), np.int64),
            "past_key_values.0.key": cache,
            "past_key_values.0.value": cache,
        }
        np.savez(model.folder / f"{run}.npz", allow_pickle=False, **feeds)


if __name__ == "__main__":
    for each in MODELS:
        write(each, Path(sys.argv[1]))
