"""Prints the lines of text in a picture of one upright column, with PaddleOCR's PP-OCRv4 models.

It takes ch_PP-OCRv4_det_infer.onnx, ch_PP-OCRv4_rec_infer.onnx and ppocr_keys_v1.txt. Needs Pillow.
For text at any place and angle, run RapidOCR through pumice.as_onnxruntime.
"""

import argparse
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import pumice

LONGEST_SIDE = 960
LINE_HEIGHT = 48
IS_TEXT = 0.3


def run(session: pumice.InferenceSession, picture: Image.Image) -> np.ndarray:
    bgr = np.asarray(picture, np.float32)[..., ::-1] / 127.5 - 1
    return session.run(None, {"x": bgr.transpose(2, 0, 1)[None]})[0][0]


def find_lines(detector: pumice.InferenceSession, picture: Image.Image) -> Iterator[Image.Image]:
    width, height = (-(-size // 32) * 32 for size in picture.size)
    is_text = run(detector, picture.resize((width, height)))[0] > IS_TEXT
    is_text = np.asarray(Image.fromarray(is_text).resize(picture.size))
    edges = np.flatnonzero(np.diff(is_text.any(axis=1), prepend=False, append=False))
    for top, bottom in edges.reshape(-1, 2).tolist():
        left, right = np.flatnonzero(is_text[top:bottom].any(axis=0))[[0, -1]].tolist()
        margin = (bottom - top) * 3 // 4  # The detector marks only the core of a line.
        corner = (min(right + margin, picture.width), min(bottom + margin, picture.height))
        yield picture.crop((max(left - margin, 0), max(top - margin, 0), *corner))


def read_line(recogniser: pumice.InferenceSession, line: Image.Image, alphabet: list[str]) -> str:
    width = max(line.width * LINE_HEIGHT // line.height, LINE_HEIGHT)
    likeliest = run(recogniser, line.resize((width, LINE_HEIGHT))).argmax(axis=1)
    # A character spans several steps, and a blank parts two that are the same.
    return "".join(alphabet[index] for index, _ in groupby(likeliest)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "recogniser", "keys", "picture"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    alphabet = ["", *arguments.keys.read_text(encoding="utf-8-sig").splitlines(), " "]
    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    recogniser = pumice.InferenceSession(arguments.recogniser)
    for line in find_lines(pumice.InferenceSession(arguments.detector), picture):
        print(read_line(recogniser, line, alphabet))


if __name__ == "__main__":
    main()
