"""Prints what is said in a wav file, with Whisper. Needs tokenizers.

The folder is from `optimum-cli export onnx --model openai/whisper-tiny FOLDER`, or from onnxruntime-genai's
builder. The sound is taken in pieces of 30 seconds, so a word that straddles two of them may be lost.
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pumice
from audio import log_mel, read_wav

RATE = 16000
PIECE = 30 * RATE
LONGEST_TEXT = 440


def features_of(samples: np.ndarray, bands: int = 80) -> np.ndarray:
    bels = log_mel(np.pad(samples, (0, PIECE - len(samples))), RATE, bands)
    return ((bels + 4) / 4)[None].astype(np.float32)


def special_token(tokenizer: Tokenizer, word: str) -> int:
    token = tokenizer.token_to_id(f"<|{word}|>")
    if token is None:
        raise SystemExit(f"the model does not know {word!r}; for a language, give a code such as en or de")
    return int(token)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("wav")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args()

    samples = read_wav(arguments.wav, RATE)
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    words = ("startoftranscript", arguments.language, "transcribe", "notimestamps")
    prompt, stop = [special_token(tokenizer, word) for word in words], [special_token(tokenizer, "endoftext")]
    is_genai = (arguments.folder / "genai_config.json").exists()
    files = ("encoder", "decoder") if is_genai else ("encoder_model", "decoder_model_merged")
    encoder, decoder = (pumice.InferenceSession(arguments.folder / f"{name}.onnx") for name in files)
    (sound,) = encoder.get_inputs()
    bands = sound.shape[1]
    for start in range(0, len(samples), PIECE):
        features = features_of(samples[start : start + PIECE], bands if isinstance(bands, int) else 80)
        feeds = {sound.name: features.astype(np.float16) if sound.type == "tensor(float16)" else features}
        tokens = pumice.generate(
            decoder, prompt, max_tokens=LONGEST_TEXT, stop=stop, encoder=encoder, feeds=feeds
        )
        print(tokenizer.decode(list(tokens)).strip())


if __name__ == "__main__":
    main()
