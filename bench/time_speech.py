"""Times Piper and Kokoro beside ONNX Runtime on the CPU, from NumPy to NumPy, on sentences of ever new lengths."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import pumice
from cases import Feeds

RANDOM = np.random.default_rng(0)
WARM_UP = 5


def piper_feeds(phonemes: int) -> Feeds:
    """A pad follows each phoneme. There is no noise, so that the two engines can be compared."""
    ids = np.stack([RANDOM.integers(14, 60, phonemes), np.zeros(phonemes, np.int64)], 1).reshape(1, -1)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_feeds(phonemes: int) -> Feeds:
    return {
        "input_ids": np.pad(RANDOM.integers(43, 90, phonemes), 1)[None],
        "style": RANDOM.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def measure(path: Path, feeds_of: Callable[[int], Feeds], samples_per_second: int) -> str:
    sentences = [feeds_of(phonemes) for phonemes in RANDOM.permutation(np.arange(50, 75))]
    engines = pumice.InferenceSession(path, precision="model"), onnxruntime.InferenceSession(path)
    times: list[list[float]] = [[], []]
    sounds: list[list[np.ndarray]] = [[], []]
    for engine, own_times, own_sounds in zip(engines, times, sounds, strict=True):
        for feeds in sentences:
            start = time.perf_counter()
            own_sounds.append(engine.run(None, feeds)[0])
            own_times.append(time.perf_counter() - start)
    # Kokoro's samples differ between any two engines, so this compares only length and loudness.
    for ours, theirs in zip(*sounds, strict=True):
        if ours.shape != theirs.shape or not np.isclose(ours.std(), theirs.std(), rtol=0.1):
            raise SystemExit(f"{path} sounds different in the two engines")
    seconds = statistics.median(each.size for each in sounds[0]) / samples_per_second
    own, peer = (statistics.median(each[WARM_UP:]) * 1e3 for each in times)
    return f"{seconds:.1f} | {own:.3g} | {peer:.3g} | {engines[0].stats()['waits']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--piper", type=Path, help="a medium voice of rhasspy/piper-voices")
    parser.add_argument("--kokoro", type=Path, help="model.onnx of onnx-community/Kokoro-82M-v1.0-ONNX")
    arguments = parser.parse_args()
    print("| model | seconds of speech | ms | ONNX Runtime on the CPU, ms | waits |\n|---|---|---|---|---|")
    if arguments.piper:
        print(f"| Piper | {measure(arguments.piper, piper_feeds, 22050)} |", flush=True)
    if arguments.kokoro:
        print(f"| Kokoro | {measure(arguments.kokoro, kokoro_feeds, 24000)} |")


if __name__ == "__main__":
    main()
