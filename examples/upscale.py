"""Enlarges a picture three times, with ESPCN.

The model is super-resolution-10.onnx of the ONNX Model Zoo, or another export of that network. Needs Pillow.
"""

import argparse

import numpy as np
from PIL import Image, ImageOps

import pumice

TILE = 224
SCALE = 3
# The model sees five pixels each way, so tiles that overlap by more leave no seam.
MARGIN = 8
STEP = TILE - 2 * MARGIN


def upscale(session: pumice.InferenceSession, brightness: np.ndarray) -> np.ndarray:
    height, width = brightness.shape
    padded = np.pad(brightness, (MARGIN, TILE), mode="edge")
    name = session.get_inputs()[0].name
    inner = slice(MARGIN * SCALE, -MARGIN * SCALE)

    def enlarged(top: int, left: int) -> np.ndarray:
        (tile,) = session.run(None, {name: padded[None, None, top : top + TILE, left : left + TILE]})
        return tile[0, 0, inner, inner]

    tiles = [[enlarged(top, left) for left in range(0, width, STEP)] for top in range(0, height, STEP)]
    return np.block(tiles)[: height * SCALE, : width * SCALE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("picture")
    parser.add_argument("--out", default="upscaled.png")
    arguments = parser.parse_args()

    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
    luma, *colours = picture.convert("YCbCr").split()
    session = pumice.InferenceSession(arguments.model)
    sharp = upscale(session, np.asarray(luma, np.float32) / 255)
    large = Image.fromarray((sharp.clip(0, 1) * 255).round().astype(np.uint8))
    # The eye sees little detail in colour, so plain interpolation does for that.
    bands = [large, *(band.resize(large.size, Image.Resampling.BICUBIC) for band in colours)]
    Image.merge("YCbCr", bands).convert("RGB").save(arguments.out)
    print(f"Wrote {arguments.out}, {large.width}x{large.height}; ran on {session.device_name()}")


if __name__ == "__main__":
    main()
