"""Reads a picture, and fits it to an input. Needs Pillow."""

import io
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from pumice._command.layouts import Layout
from pumice._command.messages import CommandError, failing_to, printable, quote

ORIENTATION_TAG = 0x0112
RESAMPLING = Image.Resampling.BICUBIC
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def decoded(path: Path, suffixes: Collection[str]) -> Image.Image:
    """In any of the formats of `suffixes`. Some of Pillow's others would start a program."""
    formats = [name for suffix, name in Image.registered_extensions().items() if suffix in suffixes]
    # Pillow raises all of these for damaged files.
    errors = (ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
    with failing_to(f"read {quote(path)}", *errors), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # A phone's photo may be so large.
        try:
            picture = Image.open(file, formats=formats)
        except UnidentifiedImageError:
            raise ValueError("it is no picture that Pillow knows; save it as JPEG or PNG") from None
        picture.load()
        return picture


def in_plain_colours(picture: Image.Image, path: Path, steps: list[str]) -> Image.Image:
    """Upright, as RGBA of 8 bits in sRGB."""
    is_16_bits = picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM"))
    if picture.mode in ("I", "F") and not is_16_bits:
        raise CommandError(
            f"{quote(path)} has signed or 32-bit values, whose white is unknown; save it with 8 or 16 bits"
        )
    profile = picture.info.get("icc_profile")
    with failing_to(f"read {quote(path)}", ValueError, SyntaxError):
        if picture.getexif().get(ORIENTATION_TAG) in range(2, 9):
            picture = ImageOps.exif_transpose(picture)
            steps.append("turned upright")
        if is_16_bits:  # Pillow's own conversion would clip them.
            picture = Image.fromarray((np.asarray(picture) / 257).round().astype(np.uint8))
            steps.append("reduced to 8 bits")
        plain = picture.convert("RGBA")
    if not profile or picture.mode not in ("RGB", "RGBA", "CMYK"):
        return plain
    source, srgb = picture if picture.mode == "CMYK" else plain, ImageCms.createProfile("sRGB")
    try:
        converted = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError as error:  # Editors leave the old profile behind when they change the mode.
        steps.append(f"without its colour profile ({printable(error)})")
        return plain
    assert converted is not None
    steps.append("converted to sRGB")
    return Image.merge("RGBA", [*converted.split(), plain.getchannel("A")])


def wanted_size(picture: Image.Image, layout: Layout) -> tuple[int, int]:
    """A dynamic side keeps the picture's proportions."""
    width, height = layout.sizes.get("W"), layout.sizes.get("H")
    factor = width / picture.width if width else height / picture.height if height else 1
    return width or max(round(picture.width * factor), 1), height or max(round(picture.height * factor), 1)


def resized(picture: Image.Image, layout: Layout, fit: str, steps: list[str]) -> Image.Image:
    width, height = size = wanted_size(picture, layout)
    if size == picture.size:
        return picture
    if width * picture.height == height * picture.width or not {"W", "H"} <= layout.sizes.keys():
        steps.append(f"resized to {width}x{height}")
        return picture.resize(size, RESAMPLING)
    if fit == "stretch":
        steps.append(f"stretched to {width}x{height}")
        return picture.resize(size, RESAMPLING)
    if fit == "pad":
        steps.append(f"resized and padded with black to {width}x{height}")
        return ImageOps.pad(picture, size, RESAMPLING)
    steps.append(f"resized and cropped at the centre to {width}x{height}")
    return ImageOps.fit(picture, size, RESAMPLING)


def read(
    path: Path, suffixes: Collection[str], layout: Layout, fit: str, has_blue_first: bool
) -> tuple[np.ndarray, list[str]]:
    """Bytes as [height, width, channels], and the steps that were taken, in words."""
    picture = decoded(path, suffixes)
    steps = [f"{picture.width}x{picture.height}"]
    picture = in_plain_colours(picture, path, steps)
    channels = layout.sizes.get("C", 3)
    if channels < 4 and np.asarray(picture.getchannel("A")).min() < 255:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        steps.append("laid on white")
    with failing_to(f"resize {quote(path)}", ValueError):
        pixels = np.atleast_3d(np.asarray(resized(picture.convert(MODES[channels]), layout, fit, steps)))
    if has_blue_first and channels > 1:
        return pixels[..., [2, 1, 0, 3][:channels]], [*steps, f"as {'BGRA'[:channels]}"]
    return pixels, [*steps, f"as {MODES[channels] if channels > 1 else 'grey'}"]
