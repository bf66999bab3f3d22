"""The examples that end in something to see."""

import json
import re
import sys

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import chat
from common import ROOT, output_of, shared_path

pytestmark = pytest.mark.thorough


def example(name, *words):
    return output_of(sys.executable, ROOT / f"examples/{name}.py", *words)


def model(name):
    return shared_path(f"models/{name}/model.onnx")


def test_find_faces(tmp_path):
    output = example(
        "find_faces", model("yunet"), shared_path("samples/astronaut.jpg"), "--out", tmp_path / "out.png"
    )
    ((left, top, right, bottom),) = map(json.loads, re.findall(r"\[.*\]", output))
    np.testing.assert_allclose([(left + right) / 2, (top + bottom) / 2], [228, 120], atol=10)
    assert Image.open(tmp_path / "out.png").getpixel((left, top)) == (0, 255, 0)


def test_upscale_comes_closer_to_the_original_than_interpolation(tmp_path):
    original = Image.open(shared_path("samples/coffee.jpg")).crop((0, 0, 600, 399)).resize((660, 438))
    small = original.resize((220, 146))  # Two tiles wide.
    small.save(tmp_path / "small.png")
    example("upscale", model("super_resolution"), tmp_path / "small.png", "--out", tmp_path / "out.png")

    def error(picture):
        return np.square(np.asarray(picture.convert("L"), float) - original.convert("L")).mean()

    assert error(Image.open(tmp_path / "out.png")) < error(small.resize(original.size))


def test_read_text():
    samples = [shared_path(f"samples/{name}") for name in ("ppocr_keys_v1.txt", "text.png")]
    lines = example("read_text", model("ppocr_det"), model("ppocr_rec"), *samples).splitlines()
    assert lines == ["Pumice runs on any GPU", "Invoice 2041", "Total $37.50"]


@pytest.mark.parametrize("is_in_own_file", [False, True])
def test_chat_takes_its_turns_from_the_models_template(tmp_path, is_in_own_file):
    words = ["?", "user", "assistant", "hi", "<", ">", "end"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<s>", "<end>"])
    template = """{{ bos_token }}{% for message in messages %}
{{ message.role }} {{ message.content | trim }}<end>{% endfor %}
{% if add_generation_prompt %}assistant {% endif %}"""
    config = {"bos_token": {"content": "<s>"}, "eos_token": "<end>"}
    files = {"tokenizer.json": tokenizer.to_str(), "generation_config.json": '{"eos_token_id": [0]}'}
    files |= {"chat_template.jinja": template} if is_in_own_file else {}
    files["tokenizer_config.json"] = json.dumps(
        config if is_in_own_file else config | {"chat_template": template}
    )
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    form = chat.ChatFormat(tmp_path)
    assert form.stop == [8, 0]
    assert form.encode(form.first_turn, "hi") == [7, 1, 3, 8, 2]
    assert form.encode(form.later_turn, "<end>") == [8, 1, 4, 6, 5, 8, 2]
