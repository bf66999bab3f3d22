"""The top classes that the command shows with a file of labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from launching import refused, run, save_copier

from common import make_model

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_copier("float[]")
    np.save("scores.npy", np.float32([0.125, 0.25, 0, 0.5]).reshape(1, 4, 1, 1))


# The third class has no label, and U+2028 ends no line.
TEXT = "tabby, cat\ncrème\u2028brûlée\n\n猫\n"


def run_with(contents, *words, labels="labels.txt"):
    Path("labels.txt").write_bytes(contents)
    run("-i", "scores.npy", "--labels", labels, *words)


@pytest.mark.parametrize(
    "contents",
    [
        TEXT.encode(),
        TEXT.rstrip().encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        (TEXT.replace("\n", " \n") + "\n \r\n").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + TEXT).encode("utf-16-be"),
    ],
    ids=["clean", "no last break", "BOM and CRLF", "CR", "blank last lines", "UTF-16", "big-endian"],
)
def test_labels_as_people_save_them(contents, capfd):
    run_with(contents, "--json", "--top", 3)
    result = json.loads(capfd.readouterr().out)
    top = [(3, "猫", 0.5), (1, "crème\u2028brûlée", 0.25), (0, "tabby, cat", 0.125)]
    rows = [[{"index": index, "label": label, "score": score} for index, label, score in top]]
    assert (result["classes"], result["shapes"]) == ({"output": "y", "rows": rows}, {"x": [1, 4, 1, 1]})


def test_each_row_has_its_classes_and_a_label_stays_text(capfd):
    np.save("scores.npy", np.float32([[np.nan, 2], [3, 1]]))
    run_with("a\x1b[2J\nb\u00a0c\n".encode(), "--top", 1)
    printed = capfd.readouterr().out
    assert printed.split("top classes of 'y', ")[1:] == [
        "row 0:\n         2      1  b\u00a0c\n",
        "row 1:\n         3      0  a\\x1b[2J\n",
    ]


def test_the_output_with_a_score_for_each_label_is_chosen(capfd):
    graph = """g (float[1, 4, 1, 1] x) => (float[1, 1, 1, 1] most, float[1, 4, 1, 1] y, float[1, 4, 1, 1] z) {
        most = ReduceMax(x) y = Identity(x) z = Neg(x) }"""
    Path("model.onnx").write_bytes(make_model(graph))
    for labels, output, best in [("labels.txt", "y", 3), ("z=labels.txt", "z", 2)]:
        run_with(TEXT.encode(), "--json", labels=labels)
        classes = json.loads(capfd.readouterr().out)["classes"]
        assert (classes["output"], classes["rows"][0][0]["index"]) == (output, best)


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (f"background\n{TEXT}".encode(), "5 labels, but the output 'y' has 4 classes"),
        ("a\ncrème\nc\nd\n".encode("cp1252"), "save it as UTF-8"),
        (b"\r\n", "has no labels"),
    ],
    ids=["one too many", "code page", "empty"],
)
def test_labels_that_cannot_be_used_are_refused(contents, phrase):
    with refused(phrase):
        run_with(contents)
