"""Speaks a text into a wav file, with a Piper voice. Needs piper-tts, which turns the text into phonemes.

A voice is an .onnx file from the Hugging Face repository rhasspy/piper-voices, with its .onnx.json beside it.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from piper.phonemize_espeak import EspeakPhonemizer

import pumice
from audio import write_wav


def feeds_for(phonemes: list[str], settings: dict[str, Any], noise: float) -> dict[str, np.ndarray]:
    """A voice expects a pad after each phoneme, and marks for the start and the end."""
    known = settings["phoneme_id_map"]
    ids = [each for phoneme in ["^", *phonemes] if phoneme in known for each in known[phoneme] + known["_"]]
    ids += known["$"]
    usual = settings["inference"]
    scales = [usual["noise_scale"] * noise, usual["length_scale"], usual["noise_w"] * noise]
    feeds = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
    }
    return feeds | ({"sid": np.array([0])} if settings["num_speakers"] > 1 else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("text")
    parser.add_argument("--noise", type=float, default=1, help="0 gives the same sound every time")
    parser.add_argument("--out", default="speech.wav")
    arguments = parser.parse_args()

    settings = json.loads(Path(f"{arguments.voice}.json").read_bytes())
    sentences = EspeakPhonemizer().phonemize(settings["espeak"]["voice"], arguments.text)
    if not sentences:
        raise SystemExit("the text has nothing to say")
    session = pumice.InferenceSession(arguments.voice)
    samples = np.concatenate(
        [session.run(None, feeds_for(each, settings, arguments.noise))[0].ravel() for each in sentences]
    )
    rate = settings["audio"]["sample_rate"]
    write_wav(arguments.out, samples, rate)
    print(f"Wrote {arguments.out}, {len(samples) / rate:.1f} s; ran on {session.device_name()}")


if __name__ == "__main__":
    main()
