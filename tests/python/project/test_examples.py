"""The examples that end in something to see."""

import json
import re
import sys

import numpy as np
import pytest
from PIL import Image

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
