"""Chats with a model that speaks ChatML, as SmolLM2 and Qwen do. Needs tokenizers.

The folder has model.onnx and tokenizer.json. This makes one:
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct FOLDER
"""

import argparse
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import pumice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-tokens", type=int, default=256)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # What the user types stays text, and cannot end a turn.
    start, end = tokenizer.token_to_id("<|im_start|>"), tokenizer.token_to_id("<|im_end|>")
    if start is None or end is None:
        sys.exit("this model does not speak ChatML")

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    session = pumice.InferenceSession(arguments.folder / "model.onnx")
    print(f"Running on {session.device_name()}. Type a line; Ctrl-D ends the chat.", file=sys.stderr)
    end_of_turn = [end, *encode("\n")]
    history: list[int] = []
    for line in sys.stdin:
        history += [start, *encode(f"user\n{line.strip()}"), *end_of_turn, start, *encode("assistant\n")]
        text = DecodeStream(skip_special_tokens=True)
        for token in pumice.generate(
            session,
            history,
            max_tokens=arguments.max_tokens,
            stop=[end],
            temperature=arguments.temperature,
            top_p=0.9,
        ):
            history.append(token)
            print(text.step(tokenizer, token) or "", end="", flush=True)
        history += end_of_turn
        print()


if __name__ == "__main__":
    main()
