"""Sounds as the command's inputs."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from launching import fed, refused
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("clean.wav", tone(16000), 16000, "FLOAT")


def tone(rate):
    """A tenth of a second, which fades in and out."""
    time = np.arange(rate // 10) / rate
    return (0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(10 * np.pi * time) ** 2).astype(np.float32)


@pytest.mark.parametrize(
    ("form", "subtype", "rate", "gains", "error"),
    [
        ("WAV", "PCM_U8", 8000, [1], 2**-6),
        ("WAV", "PCM_16", 44100, [1.5, 0.5], 1e-4),
        ("WAVEX", "PCM_24", 48000, [1, 1, 0, 2, 1, 1], 1e-4),
        ("WAV", "PCM_32", 16000, [1], 1e-7),
        ("WAV", "DOUBLE", 22050, [1], 1e-4),
    ],
)
def test_any_wav_file_gives_the_same_sound(form, subtype, rate, gains, error):
    soundfile.write("SOUND.WAV", np.outer(tone(rate), gains), rate, subtype, format=form)
    assert_allclose(fed("float[n, samples]", "SOUND.WAV"), [tone(16000)], atol=error)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[t]", (1600,)),
        ("float[t, 1]", (1600, 1)),
        ("float[n, 1, t]", (1, 1, 1600)),
        ("float[n, t, 1]", (1, 1600, 1)),
        ("float[n, num_channels, t]", (1, 1, 1600)),
    ],
)
def test_each_layout(declared, shape):
    assert_array_equal(fed(declared, "clean.wav"), tone(16000).reshape(shape), strict=True)


def test_two_channels_stay_apart_for_a_model_that_takes_two():
    stereo = np.stack([tone(16000), -tone(16000)])
    soundfile.write("stereo.wav", stereo.T, 16000, "FLOAT")
    assert_array_equal(fed("float[1, 2, t]", "stereo.wav"), [stereo])
    assert_array_equal(fed("float[1, 2, t]", "clean.wav"), [[tone(16000)] * 2])


def test_a_fixed_length_cuts_or_pads(capfd):
    assert_allclose(fed("float[400]", "clean.wav", "--rate", 8000), tone(8000)[:400], atol=1e-4)
    assert "0.1 s at 16000 Hz, resampled to 8000 Hz, cut to its first 0.05 s" in capfd.readouterr().err
    assert_array_equal(fed("float[t]", "clean.wav", "--shape", 3200), np.pad(tone(16000), (0, 1600)))
    assert "padded with silence to 0.2 s" in capfd.readouterr().err


def test_samples_are_scaled():
    soundfile.write("loud.wav", [-1, 0.5, 1], 16000, "FLOAT")
    assert fed("int16[t]", "loud.wav").tolist() == [-32768, 16384, 32767]
    assert fed("float[t]", "loud.wav", "--scale", 4, "--mean", 2, "--std", 2).tolist() == [-3, 0, 1]


@pytest.mark.parametrize(
    ("declared", "file", "phrase"),
    [
        ("float[n, 80, 3000]", "clean.wav", "spectrogram"),
        ("float[n, frames, 80]", "clean.wav", "spectrogram"),
        ("float[t]", "text.wav", "cannot read 'text.wav' as a sound: Format not recognised"),
        ("float[t]", "empty.wav", "'empty.wav' has no samples"),
        ("float[t]", "absent.wav", "cannot read 'absent.wav': No such file"),
    ],
)
def test_what_is_no_sound_or_takes_none_is_refused(declared, file, phrase):
    Path("text.wav").write_text("<html>Not found</html>")
    soundfile.write("empty.wav", [], 8000)
    with refused(phrase):
        fed(declared, file)
