"""Ranks sentences against a question with MiniLM, and checks the embeddings against ONNX Runtime."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import pumice
import tiny_encoder

MODEL = "Xenova/all-MiniLM-L6-v2"
QUESTION = "Which rock can float on water?"
SENTENCES = [
    "The night train to Vienna leaves at nine.",
    "Granite is a hard, heavy stone used for kitchen counters.",
    "Pumice is a volcanic rock so full of air that it floats on water.",
    "Graphics cards multiply matrices very quickly.",
    "Ducks spend most of the day swimming on the pond.",
]


def load_model() -> tuple[str | bytes, Callable[[str], Sequence[int]]]:
    try:
        model = hf_hub_download(MODEL, "onnx/model.onnx")
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    except Exception as error:  # The hub's client lets its HTTP library's errors through, too.
        print(f"Could not fetch {MODEL} from Hugging Face ({type(error).__name__}).")
        print("Model:    a small untrained encoder instead, which ranks by shared words alone")
        return tiny_encoder.make_model(), tiny_encoder.tokenize
    print(f"Model:    {MODEL}")
    return model, lambda text: [token for token in tokenizer.encode(text).ids if token != 0]  # 0 is padding.


def make_feeds(texts: list[Sequence[int]]) -> dict[str, np.ndarray]:
    ids = np.zeros((len(texts), max(map(len, texts))), np.int64)
    mask = np.zeros_like(ids)
    for row, tokens in enumerate(texts):
        ids[row, : len(tokens)] = tokens
        mask[row, : len(tokens)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def timed_run(session: pumice.InferenceSession, feeds: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    (states,) = session.run(None, feeds)
    return states, (time.perf_counter() - start) * 1e3


def print_ranking(question: str, states: np.ndarray, mask: np.ndarray) -> None:
    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print(f"\n{question}")
    for score, sentence in sorted(zip(embeddings[1:] @ embeddings[0], SENTENCES, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--precision", choices=["model", "fp16"], default="model")
    arguments = parser.parse_args()
    fp16 = arguments.precision == "fp16"

    model, tokenize = load_model()
    feeds = make_feeds([tokenize(text) for text in [arguments.question, *SENTENCES]])
    session = pumice.InferenceSession(model, precision="fp16" if fp16 else None)
    print(f"Device:   {session.device_name()}", flush=True)
    states, first = timed_run(session, feeds)
    print_ranking(arguments.question, states, feeds["attention_mask"])
    median = np.median([timed_run(session, feeds)[1] for _ in range(5)])
    print(f"Time:     {median:.2f} ms for {len(states)} texts (the first run compiles: {first:.0f} ms)")

    (expected,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    difference = np.abs(states - expected).max() / np.ptp(expected)
    print(f"Accuracy: differs from ONNX Runtime by at most {difference:.1e} of the output's range")
    if not difference <= (1e-2 if fp16 else 1e-4):
        sys.exit("That is too much. Please report it, with the output of `pumice devices`.")


if __name__ == "__main__":
    try:
        main()
    except pumice.Error as error:
        sys.exit(f"pumice: {error}")
