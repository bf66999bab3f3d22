"""Draws a box around each face in a photo, with YuNet.

The model is onnx/yunet_n_dynamic.onnx of github.com/ShiqiYu/libfacedetection.train. Needs Pillow.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import pumice

STRIDES = (8, 16, 32)
LONGEST_SIDE = 640
LEAST_SCORE = 0.6
MOST_OVERLAP = 0.3


def candidates(session: pumice.InferenceSession, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Boxes as left, top, right and bottom, and their scores: one for each cell of three grids."""
    width, height = (-(-size // STRIDES[-1]) * STRIDES[-1] for size in photo.size)
    bgr = np.asarray(photo.crop((0, 0, width, height)), np.float32)[..., ::-1]
    names = [f"{head}_{stride}" for stride in STRIDES for head in ("cls", "obj", "bbox")]
    outputs = iter(session.run(names, {"input": bgr.transpose(2, 0, 1)[None]}))
    boxes, scores = [], []
    for stride in STRIDES:
        is_face, is_object, offsets = (next(outputs)[0] for _ in range(3))
        cells = np.indices((height // stride, width // stride))[::-1].reshape(2, -1).T
        centres, sizes = (cells + offsets[:, :2]) * stride, np.exp(offsets[:, 2:]) * stride
        boxes.append(np.hstack([centres - sizes / 2, centres + sizes / 2]))
        scores.append(np.sqrt(is_face * is_object)[:, 0])
    return np.vstack(boxes), np.hstack(scores)


def overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def best_of_each_face(boxes: np.ndarray, scores: np.ndarray) -> list[int]:
    kept: list[int] = []
    for index in np.argsort(-scores)[: np.count_nonzero(scores >= LEAST_SCORE)]:
        if all(overlap(boxes[index], boxes[other]) <= MOST_OVERLAP for other in kept):
            kept.append(index)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("--out", default="faces.png")
    arguments = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGB")
    small = photo.copy()
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    session = pumice.InferenceSession(arguments.model)
    boxes, scores = candidates(session, small)
    for index in best_of_each_face(boxes, scores):
        box = [round(edge * photo.width / small.width) for edge in boxes[index]]
        ImageDraw.Draw(photo).rectangle(box, outline="lime", width=max(photo.width // 200, 2))
        print(f"face at {box}, score {scores[index]:.2f}")
    photo.save(arguments.out)
    print(f"Wrote {arguments.out}; ran on {session.device_name()}")


if __name__ == "__main__":
    main()
