"""Pictures as the command's inputs and outputs."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from launching import fed, refused, run, save_copier
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

from common import make_model

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("clean.png")


# Smooth enough for JPEG, and different under every turn, mirror and swap of channels.
ROWS, COLUMNS = np.mgrid[:12, :16]
PIXELS = np.stack([COLUMNS * 15, ROWS * 20, 250 - COLUMNS * 5 - ROWS * 9], -1).astype(np.uint8)
CLEAN = Image.fromarray(PIXELS)
GREY = np.asarray(CLEAN.convert("L"))
GREY_AS_RGB = np.dstack([GREY] * 3)
CHW = PIXELS.transpose(2, 0, 1)
BYTES = "uint8[h, w, 3]"


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[n, 3, h, w]", (CHW[None] / 255).astype(np.float32)),
        ("float16[n, h, w, 3]", (PIXELS[None] / 255).astype(np.float16)),
        ("uint8[n, c, h, w]", CHW[None]),
        ("uint8[n, h, w, num_channels]", PIXELS[None]),
        ("uint8[2, 3, 12, 16]", np.stack([CHW, CHW])),
        ("uint8[3, h, w]", CHW),
        ("uint8[1, 1, h, w]", GREY[None, None]),
        ("uint8[n, 12, 16]", GREY[None]),
        ("uint8[h, w, 4]", np.asarray(CLEAN.convert("RGBA"))),
        ("uint8[]", CHW[None]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_each_layout(declared, expected):
    assert_array_equal(fed(declared, "clean.png"), expected, strict=True)


def test_scale_mean_deviation_and_order(capfd):
    words = ["--scale", "2/255", "--mean", "[0.1, 0.2, -0.3]", "--deviation", "0.5", "--bgr"]
    expected = (PIXELS[..., ::-1] * (2 / 255) - [0.1, 0.2, -0.3]) / 0.5
    assert_allclose(fed("float[h, w, 3]", "clean.png", *words), expected, rtol=1e-6, atol=1e-6)
    said = "the input 'x' is 'clean.png': 16x12, as BGR, times 0.00784314, minus 0.1,0.2,-0.3, over 0.5"
    assert said in capfd.readouterr().err


def test_each_way_to_fit(capfd):
    assert_array_equal(fed("uint8[12, 12, 3]", "clean.png"), PIXELS[:, 2:14])
    assert "cropped at the centre to 12x12" in capfd.readouterr().err
    assert_array_equal(
        fed("uint8[16, 16, 3]", "clean.png", "--fit=pad"), np.pad(PIXELS, [(2, 2), (0, 0), (0, 0)])
    )
    halved = PIXELS.reshape(12, 8, 2, 3).mean(axis=2)
    assert_allclose(fed("uint8[12, 8, 3]", "clean.png", "--fit=stretch"), halved, atol=2)


def test_a_dynamic_side_keeps_the_proportions_unless_a_shape_is_given():
    assert fed("float[n, 3, 6, w]", "clean.png").shape == (1, 3, 6, 8)
    for shape in ("2,3,5,7", "x=2,3,5,7"):
        assert fed("float[n, 3, h, w]", "clean.png", "--shape", shape).shape == (2, 3, 5, 7)


def save_turned(path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path, exif=exif, quality=100, subsampling=0)


def save_colour_of_16_bits(path):
    """Pillow writes none."""

    def chunk(kind, contents):
        return (
            struct.pack(">I", len(contents))
            + kind
            + contents
            + struct.pack(">I", zlib.crc32(kind + contents))
        )

    rows = b"".join(b"\0" + (row.astype(int) * 257).astype(">u2").tobytes() for row in PIXELS)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 12, 16, 2, 0, 0, 0))
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def save_with_profile(path):
    """Its profile has sRGB's red and blue the other way round, and so have its pixels."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    Image.fromarray(PIXELS[..., ::-1]).save(path, icc_profile=swapped)


def save_grey_of_16_bits(path, order="<"):
    Image.fromarray((GREY.astype(int) * 257).astype(f"{order}u2")).save(path)


BEST = {"quality": 100, "subsampling": 0}
# Each has how it is saved, what it shows, and the error that its format brings.
AS_SAVED = {
    "portrait.jpg": (lambda path: save_turned(path, 6, np.rot90(PIXELS)), PIXELS, 4),
    "upside down.JPEG": (lambda path: save_turned(path, 3, np.rot90(PIXELS, 2)), PIXELS, 4),
    "mirrored.png": (lambda path: save_turned(path, 2, PIXELS[:, ::-1]), PIXELS, 0),
    "portrait.tif": (lambda path: save_turned(path, 8, np.rot90(PIXELS, -1)), PIXELS, 0),
    "progressive.jpg": (lambda path: CLEAN.save(path, progressive=True, **BEST), PIXELS, 4),
    "cmyk.jpg": (lambda path: CLEAN.convert("CMYK").save(path, **BEST), PIXELS, 4),
    "two views.jpg": (
        lambda path: CLEAN.save(path, "MPO", save_all=True, append_images=[CLEAN.rotate(9)], **BEST),
        PIXELS,
        4,
    ),
    "really a png.jpg": (lambda path: CLEAN.save(path, "PNG"), PIXELS, 0),
    "palette.png": (lambda path: CLEAN.quantize().save(path), PIXELS, 0),
    "opaque.png": (lambda path: CLEAN.convert("RGBA").save(path), PIXELS, 0),
    "lossless.webp": (lambda path: CLEAN.save(path, lossless=True), PIXELS, 0),
    "profile.png": (save_with_profile, PIXELS, 1),
    "16 bits.png": (save_colour_of_16_bits, PIXELS, 0),
    "grey.jpg": (lambda path: CLEAN.convert("L").save(path, quality=100), GREY_AS_RGB, 1),
    "grey with alpha.png": (lambda path: CLEAN.convert("LA").save(path), GREY_AS_RGB, 0),
    "grey of 16 bits.png": (save_grey_of_16_bits, GREY_AS_RGB, 0),
    "grey of 16 bits.pgm": (save_grey_of_16_bits, GREY_AS_RGB, 0),
    "grey of 16 bits.tif": (lambda path: save_grey_of_16_bits(path, ">"), GREY_AS_RGB, 0),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_picture_as_cameras_and_editors_save_it(name):
    save, expected, error = AS_SAVED[name]
    save(name)
    assert_allclose(fed(BYTES, name).astype(int), expected, atol=error)


@pytest.mark.parametrize("has_palette", [False, True])
def test_what_is_transparent_is_white(has_palette, capfd):
    if has_palette:
        picture = CLEAN.quantize()
        picture.save("cut out.png", transparency=picture.getpixel((0, 0)))
    else:
        Image.fromarray(np.dstack([PIXELS, np.uint8(255 * (ROWS + COLUMNS > 0))])).save("cut out.png")
    assert_array_equal(fed(BYTES, "cut out.png"), np.where((ROWS + COLUMNS > 0)[..., None], PIXELS, 255))
    assert "laid on white" in capfd.readouterr().err


def test_a_profile_that_cannot_be_used_is_left_out(capfd):
    CLEAN.save("damaged.png", icc_profile=b"damaged")
    assert_array_equal(fed(BYTES, "damaged.png"), PIXELS)
    assert "without its colour profile" in capfd.readouterr().err


BAD_PICTURES = {
    "absent.png": (lambda path: None, "No such file"),
    "phone.heic": (
        lambda path: path.write_bytes(b"\0\0\0\x18ftypheic" + bytes(50)),
        "save it as JPEG or PNG",
    ),
    "page.jpg": (lambda path: CLEAN.save(path, "EPS"), "no picture that Pillow knows"),
    "cut.png": (lambda path: path.write_bytes(Path("clean.png").read_bytes()[:-40]), "truncated"),
    "floats.tif": (lambda path: CLEAN.convert("F").save(path), "32-bit values"),
}


@pytest.mark.parametrize("name", BAD_PICTURES)
def test_a_bad_picture_is_named_with_the_cause(name):
    save, cause = BAD_PICTURES[name]
    save(Path(name))
    with refused(cause) as error:
        fed(BYTES, name)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("declared", "words", "phrase"),
    [
        ("float[n, 784]", "", r"(?s)fits no input.*'x', float32 \['n', 784\]"),
        (BYTES, "--mean 100", "cannot hold the values"),
        (BYTES, "--mean 1,2", "2 numbers, but the input 'x' has 3 channels"),
        (BYTES, "--mean 0,5;0,5", "write it like"),
        (BYTES, "--scale 1/0", "write it like"),
        (BYTES, "--std 1,0,1", "has a 0"),
        (BYTES, "--shape 5x5", "not a shape"),
        (BYTES, "--rate 8000", "--rate needs a sound"),
        (BYTES, "-i z=clean.png", "no input 'z'"),
        (BYTES, "-i clean.png", "no input is left"),
        (BYTES, "-o y=./clean.png", "would destroy it"),
        (BYTES, "-o y=a.png -o y=./a.png", "can hold one output"),
        (BYTES, "-o a.png", "no output is left for 'a.png'"),
        (BYTES, "-o y=absent/a.png", "cannot write .*No such file"),
        (BYTES, "-o y=a.heic", "use .png"),
        (BYTES, "-o y=a.png --range 1,1", "the same value"),
        ("uint8[2, 3, h, w]", "-o y=a.png", "not one picture"),
    ],
)
def test_what_does_not_fit_is_refused(declared, words, phrase):
    with refused(phrase):
        fed(declared, "clean.png", *words.split())


def test_pictures_go_beside_tensors_whatever_the_models_names():
    graph = """g (float[2] a, uint8[3, h, w] "b=c") => (float[2] d, uint8[3, h, w] "e=f") {
        d = Neg(a) "e=f" = Identity("b=c") }"""
    Path("model.onnx").write_bytes(make_model(graph))
    np.save("a.npy", np.float32([1, 2]))
    run("-i", "clean.png", "-i", "a.npy", "-o", "d.npy", "-o", "out.png")
    assert np.load("d.npy").tolist() == [-1, -2]
    assert_array_equal(Image.open("out.png"), PIXELS)


@pytest.mark.parametrize(
    ("declared", "words", "expected"),
    [
        ("float[1, 3, h, w]", "", PIXELS),
        ("float16[1, h, w, 3]", "--bgr", PIXELS),
        ("float[1, 3, h, w]", "--mean 0.5 --std 0.5 --range -1,1", PIXELS),
        ("float[1, 1, h, w]", "", GREY),
        ("int64[1, h, w, 1]", "", GREY),
    ],
    ids=["planes", "blue first", "range", "grey", "integers"],
)
def test_an_output_is_written_as_a_picture(declared, words, expected):
    fed(declared, "clean.png", "-o", "y=out.png", *words.split())
    assert_array_equal(Image.open("out.png"), expected, strict=True)


def test_values_beyond_black_and_white_are_clipped_and_counted(capfd):
    save_copier("float[2, 2]")
    np.save("x.npy", np.float32([[-3, 0.2], [200, np.nan]]))
    run("-i", "x.npy", "-o", "out.png")
    assert_array_equal(Image.open("out.png"), [[0, 51], [255, 0]])
    assert "75% of the values are not between those, which --range sets" in capfd.readouterr().err
