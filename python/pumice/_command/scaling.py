"""Turns pixels or samples into the numbers that a model takes: (value * scale - mean) / deviation."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pumice._command.messages import CommandError, UsageError, quote
from pumice._command.native import Declared

FLOATS = ("float16", "float32", "float64")


def numbers(option: str, text: str, example: str, count: int | None = None) -> list[float]:
    """Each may be a fraction. Brackets around the list, as a Python program has them, do no harm."""
    try:
        parsed = [float(Fraction(each)) for each in text.strip("[]() ").split(",")]
    except (ValueError, ArithmeticError):
        parsed = []
    if not parsed or count not in (None, len(parsed)):
        raise UsageError(f"{option} is {quote(text)}; write it like {example}")
    return parsed


def listed(values: list[float]) -> str:
    return ",".join(f"{each:g}" for each in values)


@dataclass(frozen=True)
class Scaling:
    scale: float | None = None
    mean: list[float] | None = None
    deviation: list[float] | None = None

    @classmethod
    def parse(cls, scale: str | None, mean: str | None, deviation: str | None) -> "Scaling":
        scaling = cls(
            None if scale is None else numbers("--scale", scale, "1/255 or 0.5", 1)[0],
            None if mean is None else numbers("--mean", mean, "0.5 or 0.485,0.456,0.406"),
            None if deviation is None else numbers("--std", deviation, "0.5 or 0.229,0.224,0.225"),
        )
        if 0 in (scaling.deviation or []):
            raise UsageError("--std has a 0, by which nothing can be divided")
        return scaling

    def apply(self, values: np.ndarray, usual_scale: float, target: Declared) -> tuple[np.ndarray, str]:
        """`values` has its channels last. Also says in words what was done."""
        for option, given in {"--mean": self.mean, "--std": self.deviation}.items():
            if given and len(given) not in (1, values.shape[-1]):
                raise CommandError(
                    f"{option} has {len(given)} numbers, but the input {quote(target.name)} has "
                    f"{values.shape[-1]} channel{'s' * (values.shape[-1] > 1)}"
                )
        scale = usual_scale if self.scale is None else self.scale
        words = "times 1/255" if scale == 1 / 255 else f"times {scale:g}"
        words += f", minus {listed(self.mean)}" if self.mean else ""
        words += f", over {listed(self.deviation)}" if self.deviation else ""
        scaled = (values.astype(np.float64) * scale - (self.mean or 0)) / (self.deviation or 1)
        if target.type not in FLOATS:
            scaled = scaled.round()
        limits = np.finfo(target.type) if target.type in FLOATS else np.iinfo(target.type)
        low, high = scaled.min(), scaled.max()
        words += f", which gives {low:.4g} to {high:.4g}"
        if not float(limits.min) <= low <= high <= float(limits.max):
            raise CommandError(f"the input {target} cannot hold the values {words}; change --scale")
        return scaled.astype(target.type), words
