"""Chats with a language model, in the form of its own chat template. Needs tokenizers and jinja2.

The folder has model.onnx and the tokenizer's files, as optimum and onnxruntime-genai's builder write them:
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct FOLDER
"""

import argparse
import json
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import pumice

# The template is rendered with these in place of the messages, to learn the text that goes around them.
QUESTION, REPLY = "\0question\0", "\0reply\0"


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def refuse(message: str) -> NoReturn:
    sys.exit(f"the chat template says: {message}")


class ChatFormat:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8-sig"))
        self.tokenizer.encode_special_tokens = True  # What the user types stays text, and cannot end a turn.
        added = self.tokenizer.get_added_tokens_decoder()
        self._special = {token.content: number for number, token in added.items() if token.special}

        config, file = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
        source = file.read_text("utf-8-sig") if file.exists() else config.get("chat_template")
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}.get("default")
        if not source:
            sys.exit(f"{folder} has no chat template; take a model that was tuned to chat")
        names = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and token is not None
        }
        names |= {"raise_exception": refuse, "strftime_now": datetime.now().astimezone().strftime}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        template = environment.from_string(source, names)

        user, assistant = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": REPLY}
        self.first_turn = template.render(messages=[user], add_generation_prompt=True)
        both_turns = template.render(messages=[user, assistant, user], add_generation_prompt=True)
        # It begins with what closes the reply, whose own tokens are in the conversation already.
        self.later_turn = both_turns.partition(REPLY)[2]

        self.stop = [self._special[names["eos_token"]]] if names.get("eos_token") in self._special else []
        genai = read_json(folder / "genai_config.json").get("model", {})
        for settings in (genai, read_json(folder / "generation_config.json")):
            ends = settings.get("eos_token_id")
            self.stop += [ends] if isinstance(ends, int) else ends or []

    def encode(self, turn: str, question: str) -> list[int]:
        longest_first = sorted(self._special, key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, longest_first))})", turn) if longest_first else [turn]
        tokens = []
        for piece in pieces:
            if piece in self._special:
                tokens.append(self._special[piece])
            else:
                tokens += self.tokenizer.encode(
                    piece.replace(QUESTION, question), add_special_tokens=False
                ).ids
        return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-tokens", type=int, default=256)
    arguments = parser.parse_args()

    chat = ChatFormat(arguments.folder)
    session = pumice.InferenceSession(arguments.folder / "model.onnx")
    conversation = pumice.Conversation(session)
    print(f"Running on {session.device_name()}. Type a line; Ctrl-D ends the chat.", file=sys.stderr)
    for line in sys.stdin:
        turn = chat.later_turn if conversation.tokens else chat.first_turn
        text = DecodeStream(skip_special_tokens=True)
        for token in conversation.generate(
            chat.encode(turn, line.strip()),
            max_tokens=arguments.max_tokens,
            stop=chat.stop,
            temperature=arguments.temperature,
            top_p=0.9,
        ):
            print(text.step(chat.tokenizer, token) or "", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
