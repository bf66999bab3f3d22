"""The examples in the README and in docs/, and small stand-ins for the files that they name."""

import dataclasses
import re
import shlex
import textwrap
import wave

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import decoders
from common import ROOT, make_model

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPENINGS = {"python": "import ", "cpp": "#include ", "c": "#include "}


@dataclasses.dataclass
class Example:
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def fenced_blocks(page):
    """Yields the language and the example of each block."""
    text = page.read_text("utf-8")
    for match in re.finditer(r"^ *```(\w*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
        yield match[1], Example(page.name, text.count("\n", 0, match.start(2)) + 1, textwrap.dedent(match[2]))


def blocks(language):
    return [
        block for page in PAGES for its_language, block in fenced_blocks(page) if its_language == language
    ]


def programs(language):
    """A block that opens with an import or an include begins a program, and any other continues the last."""
    found = []
    for block in blocks(language):
        if block.text.startswith(OPENINGS[language]):
            found.append(block)
        else:
            assert found[-1].page == block.page, f"{block} continues no program of its page"
            found[-1].text += block.text
    return found


def commands():
    return [
        Example(block.page, block.line + number, line)
        for block in blocks("sh")
        for number, line in enumerate(block.text.splitlines())
        if shlex.split(line, comments=True)
    ]


CLASSIFIER = """(float[batch, 3, 224, 224] image) => (float[batch, 3] logits)
        <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    pooled = GlobalAveragePool(image)
    flat = Flatten(pooled)
    logits = MatMul(flat, w)
}"""
GRAPHS = {
    **dict.fromkeys(["model", "resnet50", "models/first/model", "models/second/model"], CLASSIFIER),
    "detector": "(float[1, 3, height, width] image) => (float[1, 3, 1, 1] y) { y = GlobalMaxPool(image) }",
    "super_resolution": "(float[1, 1, 8, 8] small) => (float[1, 1, 8, 8] large) { large = Relu(small) }",
    "wav2vec2": "(float[1, samples] sound) => (float[1, samples] y) { y = Abs(sound) }",
    "ppocr_rec": "(float[1, 3, 48, width] x) => (float[1, 3, 48, width] y) { y = Relu(x) }",
    "minilm": "(int64[1, tokens] x) => (float[1, tokens] y) { y = Cast<to = 1>(x) }",
    "stream": """(float[1, 512] frame, float[1, 128] state) => (float[1, 1] y, float[1, 128] next_state) {
        y = ReduceMean(frame)
        next_state = Add(state, y)
    }""",
    "step": """(int64[1] token, float[1, 2, length, 64] past)
            => (float[1] logits, float[1, 2, total, 64] present) <int64[4] slice = {1, 2, 1, 64}> {
        logits = Cast<to = 1>(token)
        new = Expand(logits, slice)
        present = Concat<axis = 2>(past, new)
    }""",
    "whisper/encoder": """(float[1, 80, 3000] audio_features) => (float[1, 80, 3000] present_key_cross_0) {
        present_key_cross_0 = Abs(audio_features)
    }""",
    # It counts down from the last token of the prompt, until it reaches the one that ends a text.
    "whisper/decoder": """(int32[1, n] input_ids, int32[1, old] past_key_self_0,
            float[1, 80, 3000] past_key_cross_0)
            => (float[1, n, 51865] logits, int32[1, total] present_key_self_0)
            <int32 step = {53}, int32 tokens = {51865}, float[2] values = {0, 1}> {
        present_key_self_0 = Concat<axis = 1>(past_key_self_0, input_ids)
        next = Sub(input_ids, step)
        logits = OneHot(next, tokens, values)
    }""",
}
APPLICATION = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
session.run(None, {"image": np.zeros((1, 3, 224, 224), np.float32)})
assert session.stats()["runs"] == 1
"""


def write_files(folder):
    shape = dataclasses.replace(decoders.SHAPES["smollm2_135m"].small(), layers=1)
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "<|im_start|>": 1, "<|im_end|>": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    files = {f"{name}.onnx": make_model(f"g {graph}") for name, graph in GRAPHS.items()} | {
        "SmolLM2-135M-Instruct/model.onnx": decoders.build(
            shape, decoders.random_weights(shape)
        ).SerializeToString(),
        "SmolLM2-135M-Instruct/tokenizer.json": tokenizer.to_str().encode(),
        "labels.txt": b"cat\ndog\nfox\n",
        "app.py": APPLICATION.encode(),
        "some/module.py": APPLICATION.encode(),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    (folder / "photos").mkdir()
    for name in ("cat", "photo", "small", "photos/first", "photos/second"):
        Image.new("RGB", (64, 48), "orange").save(folder / f"{name}.jpg")
    image = np.ones((1, 3, 224, 224), np.float32)
    np.save(folder / "cat.npy", image)
    np.savez(folder / "inputs.npz", image=image)
    np.save(folder / "log_mel.npy", np.ones((1, 80, 3000), np.float32))
    with wave.open(str(folder / "speech.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(np.arange(1600, dtype="<i2").tobytes())
