"""Writes an output as a picture. Needs Pillow."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from pumice._command.layouts import PICTURE_CHANNELS
from pumice._command.messages import CommandError, failing_to, quote


def with_channels_last(values: np.ndarray, name: str) -> np.ndarray:
    image = values
    while image.ndim > 2 and len(image) == 1:
        image = image[0]
    if image.ndim == 2 and image.size > 0:
        return image[..., None]
    if image.ndim == 3 and image.size > 0:
        if image.shape[0] in PICTURE_CHANNELS:
            return image.transpose(1, 2, 0)
        if image.shape[2] in PICTURE_CHANNELS:
            return image
    raise CommandError(
        f"the output {quote(name)} has the shape {list(values.shape)}, which is not one picture of 1, 3 or 4 "
        "channels; write it to a .npy file"
    )


def write(path: Path, values: np.ndarray, name: str, limits: list[float] | None, has_blue_first: bool) -> str:
    """`limits` has the values of black and white. Says in words what was done."""
    black, white = limits or ([0, 255] if values.dtype.kind in "iu" else [0, 1])
    image = with_channels_last(values, name).astype(np.float64)
    height, width, channels = image.shape
    if has_blue_first and channels > 1:
        image = image[..., [2, 1, 0, 3][:channels]]
    levels = ((image - black) / (white - black) * 255).round()
    pixels = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    encoded = io.BytesIO()  # A format that refuses the picture then leaves an older file as it is.
    with failing_to(f"write {quote(path)}", ValueError):
        file_format = Image.registered_extensions().get(path.suffix.lower())
        if file_format not in Image.SAVE:
            raise ValueError("Pillow does not write that format; use .png")
        Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(encoded, file_format, quality=95)
        path.write_bytes(encoded.getvalue())

    words = f"wrote {quote(path)} from the output {quote(name)}: {width}x{height}"
    words += f", with {black:g} as black and {white:g} as white"
    if clipped := np.mean(levels != pixels):
        words += f"; {100 * clipped:.2g}% of the values are not between those, which --range sets"
    return words
