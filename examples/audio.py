"""What the speech examples share: wav files, and spectrograms as Whisper takes them."""

import wave
from pathlib import Path

import numpy as np

WINDOW = 400
HOP = 160


def read_wav(path: str | Path, rate: int) -> np.ndarray:
    """One channel from -1 to 1, at this sample rate."""
    try:
        with wave.open(str(path)) as file:
            channels, width, own_rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            raw = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    except (wave.Error, EOFError, OSError) as error:
        raise SystemExit(f"cannot read {path} as a wav file of integer samples: {error}") from None
    words = np.zeros((len(raw) // width, 4), np.uint8)
    words[:, -width:] = raw.reshape(-1, width) ^ (128 if width == 1 else 0)  # Only 8 bits are unsigned.
    samples = words.view("<i4").reshape(-1, channels).mean(axis=1) / 2**31
    if own_rate == rate or len(samples) == 0:
        return samples
    count = round(len(samples) * rate / own_rate)
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def write_wav(path: str | Path, samples: np.ndarray, rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def mel_filters(rate: int, bands: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    per_mel = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / per_mel, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(per_mel * (mels - 15)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(WINDOW, 1 / rate)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return triangles.clip(0) * 2 / (high - low)


def log_mel(samples: np.ndarray, rate: int, bands: int = 80) -> np.ndarray:
    """The power in bels, as [band, frame], down to 8 below the loudest."""
    padded = np.pad(samples, WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    bels = np.log10((mel_filters(rate, bands) @ power.T).clip(1e-10))
    return bels.clip(bels.max() - 8)
