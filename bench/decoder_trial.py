"""Checks one engine's answers on one decoder, and then times it."""

import statistics
import time
from typing import Any

import numpy as np

from cases import TOLERANCES, relative_error
from decoder_cases import Model, Prompt, Workload
from decoder_engines import ENGINES, Steps

Row = dict[str, Any]
TOLERANCE = TOLERANCES["fp16"]
# The reference gives the logits of so many steps after each prompt.
CHECKED_STEPS = 6
# The logits after this prompt are compared too. Its last tokens are fed singly, to cover a step's kernels.
CHECKED_PROMPT = Prompt(35)
FED_SINGLY = 3


def wrong_token(tokens: list[int], expected: np.ndarray) -> str | None:
    """After a near tie that went the other way, the texts differ and nothing more can be compared."""
    for step, (token, logits) in enumerate(zip(tokens, expected, strict=False)):
        if not 0 <= token < len(logits):
            return f"token {step} is {token}, which is not in the vocabulary"
        if token != logits.argmax():
            # The two logits may each be off by the tolerance.
            gap = (logits.max() - logits[token]) / np.ptp(logits)
            return None if gap <= 2 * TOLERANCE else f"token {step} is {gap:.1%} of the range below the best"
    return None


def speeds(steps: Steps, workload: Workload) -> tuple[float, float]:
    """Tokens a second, in prefill and in decoding."""
    start = time.perf_counter()
    times = [time.perf_counter() for _tokens in steps()]
    prefilled = sum(prompt.length for prompt in workload.prompts)
    return prefilled / (times[0] - start), len(workload.prompts) * (len(times) - 1) / (times[-1] - times[0])


class Trial:
    """Making one loads the model, and checks each workload, which also warms it up."""

    def __init__(self, engine: str, model: Model, workloads: list[Workload]) -> None:
        start = time.perf_counter()
        self.model, self.decoder = model, ENGINES[engine].start(model)
        text = CHECKED_PROMPT.tokens(model.shape)
        logits = self.decoder.logits_after([text[:-FED_SINGLY], *([token] for token in text[-FED_SINGLY:])])
        self.error = relative_error(logits, np.load(model.expected_path(CHECKED_PROMPT))[0])
        self.settings: dict[Workload, dict[str, Steps]] = {}
        self.failures: dict[Workload, str] = {}
        for workload in workloads:
            try:
                self.check(workload)
            except Exception as error:
                self.failures[workload] = f"{type(error).__name__}: {error}"[:300]
        self.warm_up_seconds = time.perf_counter() - start

    def check(self, workload: Workload) -> None:
        settings = self.decoder.settings(workload)
        for steps in settings.values():
            texts = zip(*steps(), strict=True)
            for row, (prompt, tokens) in enumerate(zip(workload.prompts, texts, strict=True)):
                if fault := wrong_token(list(tokens), np.load(self.model.expected_path(prompt))):
                    self.failures[workload] = f"wrong: in row {row}, {fault}"
        if not self.error <= TOLERANCE:
            self.failures[workload] = f"wrong by {self.error:.1e} of the logits' range"
        if settings:
            self.settings[workload] = settings

    def measure(self, workload: Workload, rounds: int) -> Row:
        """Empty if the engine has no way to run the workload."""
        row: Row = {"failure": self.failures[workload]} if workload in self.failures else {}
        if workload not in self.settings:
            return row
        medians = {}
        for name, steps in self.settings[workload].items():
            figures = zip(*(speeds(steps, workload) for _ in range(rounds)), strict=True)
            medians[name] = [statistics.median(each) for each in figures]
        prefill, decoding = map(max, zip(*medians.values(), strict=True))
        return row | {
            "error": self.error,
            "prompt_tokens_per_second": prefill,
            "tokens_per_second": decoding,
            "device_megabytes": self.decoder.device_bytes() / 1e6 if self.decoder.device_bytes else None,
            "warm_up_seconds": self.warm_up_seconds,
            "settings": medians,
        }
