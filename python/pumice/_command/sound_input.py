"""Reads a sound, and fits it to an input. Needs soundfile and soxr."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from pumice._command.layouts import Layout
from pumice._command.messages import CommandError, failing_to, printable, quote


def decoded(path: Path) -> tuple[np.ndarray, int]:
    with failing_to(f"read {quote(path)}"), path.open("rb") as file:
        try:
            samples, rate = soundfile.read(file, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise CommandError(
                f"cannot read {quote(path)} as a sound: {printable(error.error_string)}"
            ) from None
    return samples, rate


def read(path: Path, layout: Layout, rate: int) -> tuple[np.ndarray, list[str]]:
    """Samples from -1 to 1 as [time, channels], and the steps that were taken, in words."""
    samples, own_rate = decoded(path)
    steps = [f"{len(samples) / own_rate:.4g} s at {own_rate} Hz"]
    channels = layout.sizes.get("C", 1)
    if samples.shape[1] != channels:
        steps.append("mixed to one channel" if channels == 1 else "mixed to equal channels")
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if own_rate != rate:
        samples = soxr.resample(samples, own_rate, rate)
        steps.append(f"resampled to {rate} Hz")
    if len(samples) == 0 or not np.isfinite(samples).all():
        raise CommandError(
            f"{quote(path)} has {'samples that are not finite' if len(samples) else 'no samples'}"
        )
    length = layout.sizes.get("T", len(samples))
    if length < len(samples):
        steps.append(f"cut to its first {length / rate:.4g} s")
    elif length > len(samples):
        steps.append(f"padded with silence to {length / rate:.4g} s")
    return np.pad(samples[:length], [(0, max(length - len(samples), 0)), (0, 0)]), steps
