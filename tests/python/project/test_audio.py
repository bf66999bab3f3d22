"""What the speech examples share."""

import wave

import numpy as np
import pytest

import audio


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate)


@pytest.mark.parametrize(
    ("width", "channels", "rate"), [(1, 1, 8000), (2, 2, 44100), (3, 1, 48000), (4, 2, 16000)]
)
def test_any_wav_file_gives_the_same_sound(tmp_path, width, channels, rate):
    words = (np.repeat(tone(rate), channels) * 2**31).astype("<i4").view(np.uint8).reshape(-1, 4)
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes((words[:, -width:] ^ (128 if width == 1 else 0)).tobytes())
    np.testing.assert_allclose(audio.read_wav(tmp_path / "in.wav", 16000), tone(16000), atol=0.02)


def test_a_file_that_is_no_wav(tmp_path):
    (tmp_path / "in.wav").write_bytes(b"ID3" + bytes(50))
    with pytest.raises(SystemExit, match="as a wav file"):
        audio.read_wav(tmp_path / "in.wav", 16000)
