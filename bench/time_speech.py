"""Times Piper and Kokoro beside ONNX Runtime on the CPU, from NumPy to NumPy, on ever new sentences."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import pumice
from cases import Feeds, relative_error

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


def error_of(path: Path, feeds: Feeds) -> float:
    """Kokoro reads the phases of STFT bins that hold only rounding errors, so no two engines agree across
    that node. Pumice is therefore given ONNX Runtime's result for it."""
    model = onnx.load(path)
    transforms = [node for node in model.graph.node if node.op_type == "STFT"]
    spectra = [
        onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
        for node in transforms
    ]
    model.graph.output.extend(spectra)
    expected, *values = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for node in transforms:
        model.graph.node.remove(node)
    model.graph.input.extend(spectra)
    given = {spectrum.name: value for spectrum, value in zip(spectra, values, strict=True)}
    actual = pumice.InferenceSession(model.SerializeToString()).run(None, feeds | given)[0]
    return relative_error(actual, expected)


def measure(path: Path, feeds_of: Callable[[int], Feeds], samples_per_second: int) -> str:
    sentences = [feeds_of(phonemes) for phonemes in RANDOM.permutation(np.arange(50, 75))]
    engines = pumice.InferenceSession(path), onnxruntime.InferenceSession(path)
    medians, lengths = [], []
    for engine in engines:
        times, samples = [], []
        for feeds in sentences:
            start = time.perf_counter()
            samples.append(engine.run(None, feeds)[0].size)
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times[WARM_UP:]) * 1e3)
        lengths.append(samples)
    if lengths[0] != lengths[1]:
        raise SystemExit(f"{path} speaks for another time than in ONNX Runtime")
    seconds = statistics.median(lengths[0]) / samples_per_second
    waits, error = engines[0].stats()["waits"], error_of(path, sentences[0])
    return f"{seconds:.1f} | {medians[0]:.3g} | {medians[1]:.3g} | {waits} | {error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--piper", type=Path, help="a medium voice of rhasspy/piper-voices")
    parser.add_argument("--kokoro", type=Path, help="model.onnx of onnx-community/Kokoro-82M-v1.0-ONNX")
    arguments = parser.parse_args()
    print("| model | seconds of speech | ms | ONNX Runtime on the CPU, ms | waits | error |")
    print("|---|---|---|---|---|---|")
    if arguments.piper:
        print(f"| Piper | {measure(arguments.piper, piper_feeds, 22050)} |", flush=True)
    if arguments.kokoro:
        print(f"| Kokoro | {measure(arguments.kokoro, kokoro_feeds, 24000)} |")


if __name__ == "__main__":
    main()
