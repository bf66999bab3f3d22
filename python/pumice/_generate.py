"""A decoder's loop, with its keys, values, mask and logits on the device."""

import math
import random
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pumice import _core
from pumice._core import ArgumentError, Error, UnsupportedError
from pumice._engine import Engine
from pumice._session import InferenceSession
from pumice._values import dtype_named

# A longer prompt is prefilled in chunks, which bounds the memory for its logits.
_PROMPT_PART = 256
# The host prepares one step while the device works on another.
_STEPS_IN_FLIGHT = 2
_PAST = "past_key_values."
_PRESENT = "present."
_MASK = "attention_mask"
# What passes between a decoder and the sampler.
_LINKS = {"logits": "logits", "longer_mask": _MASK, "next_ids": "input_ids"}


def generate(
    session: InferenceSession,
    prompt: Sequence[int] | np.ndarray,
    *,
    max_tokens: int = 256,
    stop: Collection[int] = (),
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    feeds: Mapping[str, Any] | None = None,
) -> Iterator[int]:
    """
    Yields the tokens that follow `prompt`, for a decoder that optimum or onnxruntime-genai exported.

    stop: tokens that end the text, and are not yielded.
    temperature: 0 takes the likeliest token. Otherwise one is drawn from the softmax of the logits over it.
    top_p: draws only among the likeliest tokens that together have this probability.
    seed: makes the draws repeatable on one device.
    feeds: further inputs, such as `encoder_hidden_states`.
    """
    tokens = np.asarray(prompt)
    if tokens.ndim != 1 or tokens.size == 0 or tokens.dtype.kind not in "iu":
        raise ArgumentError(f"the prompt must be a list of one token id or more, not {prompt!r:.80}")
    if not (math.isfinite(temperature) and temperature >= 0):
        raise ArgumentError(f"temperature is {temperature}, but must be 0 or more")
    if not 0 < top_p <= 1:
        raise ArgumentError(f"top_p is {top_p}, but must be above 0 and at most 1")
    if max_tokens < 0:
        raise ArgumentError(f"max_tokens is {max_tokens}, but must be 0 or more")
    if not isinstance(stop, Collection) or not all(isinstance(each, int | np.integer) for each in stop):
        raise ArgumentError(f"stop must be a list of token ids, not {stop!r:.80}")
    decoder = _Decoder(session._pumice_engine(), feeds or {})
    if not np.array_equal(tokens.astype(decoder.ids_type), tokens):
        raise ArgumentError("a token id in the prompt does not fit the type of input_ids")
    sampler = _Sampler(decoder, temperature, top_p, seed)
    return _stream_with_recovery(decoder, sampler, tokens.astype(decoder.ids_type), max_tokens, set(stop))


def _stream_with_recovery(
    decoder: "_Decoder", sampler: "_Sampler", prompt: np.ndarray, max_tokens: int, stop: set[int]
) -> Iterator[int]:
    """
    A step that overflows float16 has spoilt the steps in flight after it. The session is wider by then, so
    the text so far becomes the prompt of a new start.
    """
    given: list[int] = []
    while True:
        try:
            text = np.append(prompt, np.array(given, prompt.dtype))
            for token in _stream(decoder, sampler, text, max_tokens - len(given), stop):
                given.append(token)
                yield token
            return
        except _core.Float16Overflow:
            decoder.start_over()
            sampler.go_back_to(len(given))


def _stream(
    decoder: "_Decoder", sampler: "_Sampler", prompt: np.ndarray, max_tokens: int, stop: set[int]
) -> Iterator[int]:
    if max_tokens == 0:
        return
    # The half of a merged model that has a past may have been traced for one token, without a causal mask.
    part = len(prompt) if "use_cache_branch" in decoder.inputs else _PROMPT_PART
    for start in range(0, len(prompt), part):
        decoder.start_prompt(prompt[start : start + part]).get()
    steps = deque([sampler.start(is_first=True)])
    for count in range(1, max_tokens + 1):
        if (token := steps.popleft()()) in stop:
            return
        yield token
        while len(steps) < min(_STEPS_IN_FLIGHT, max_tokens - count):
            steps.append(_start_step(decoder, sampler))


def _start_step(decoder: "_Decoder", sampler: "_Sampler") -> Callable[[], int]:
    """Returns a function that waits for its token. Any error waits too, since the text may end before."""
    try:
        step = decoder.start_step()
        token = sampler.start()
    except Error as error:
        failure = error

        def fail() -> int:
            raise failure

        return fail

    def finish() -> int:
        step.get()
        return token()

    return finish


class _Decoder:
    def __init__(self, engine: Engine, feeds: Mapping[str, Any]) -> None:
        self.engine = engine
        self.inputs = {info.name: info for info in engine.native.inputs()}
        outputs = {info.name: info for info in engine.native.outputs()}
        self._cache = {
            _PRESENT + name.removeprefix(_PAST): name for name in self.inputs if name.startswith(_PAST)
        }
        if (
            "input_ids" not in self.inputs
            or not self._cache
            or not {"logits", *self._cache} <= outputs.keys()
        ):
            raise UnsupportedError(
                f"generate needs a decoder with the inputs input_ids and {_PAST}*, and the outputs logits "
                f"and {_PRESENT}* for each of those; export it with its past, and take the merged model if "
                "there is one"
            )
        self.logits_type = outputs["logits"].element_type
        self.mask_type = self.inputs[_MASK].element_type if _MASK in self.inputs else "int64"
        self.ids_type = self.inputs["input_ids"].element_type
        self._feeds = engine.on_host(feeds)
        self.start_over()

    def start_over(self) -> None:
        self.state = _core.RunState()
        self.length = 0

    def mask(self) -> np.ndarray:
        return np.ones((1, self.length), self.mask_type)

    def start_prompt(self, tokens: np.ndarray) -> _core.PendingRun:
        """Leaves the logits in the state."""
        is_first = self.length == 0
        feeds = self._positions(len(tokens)) | {"input_ids": tokens[None].astype(self.ids_type)}
        if _MASK in self.inputs:
            feeds[_MASK] = self.mask()
        if is_first:
            feeds |= self.engine.on_host(
                {name: _empty_past(self.inputs[name]) for name in self._cache.values()}
            )
            self.state.carry(self._cache | _LINKS)
        run = self.engine.native.start_unpadded(feeds | self._feeds, self.state)
        # A merged model gives the encoder's keys and values only once.
        self.state.carry({new: past for new, past in self._cache.items() if ".encoder." not in past} | _LINKS)
        return run

    def start_step(self) -> _core.PendingRun:
        """The same for the token and the mask that the sampler has left there."""
        run = self.engine.native.start_unpadded(self._positions(1) | self._feeds, self.state)
        self.state.forget("input_ids")  # The next then gets the same buffer, and so the same recording.
        return run

    def _positions(self, count: int) -> dict[str, Any]:
        positions = np.arange(self.length, self.length + count)
        offered = {"position_ids": positions[None], "cache_position": positions}
        offered["use_cache_branch"] = np.array([self.length])
        self.length += count
        return {
            name: value.astype(self.inputs[name].element_type, copy=False)
            for name, value in offered.items()
            if name in self.inputs
        }


def _empty_past(info: _core.ValueInfo) -> np.ndarray:
    if not info.shape:
        raise UnsupportedError(f"the model does not declare the shape of {info.name!r}; export it with one")
    return np.zeros([1, *(axis.size or 0 for axis in info.shape[1:])], dtype_named(info.element_type))


class _Sampler:
    def __init__(self, decoder: _Decoder, temperature: float, top_p: float, seed: int | None) -> None:
        self._decoder = decoder
        self._is_greedy = bool(temperature < np.finfo(np.float32).tiny)
        self._session = decoder.engine.sampler(
            decoder.logits_type, decoder.mask_type, decoder.ids_type, self._is_greedy
        )
        self._settings = {
            "temperature": np.array(temperature, np.float32),
            "top_p": np.array(top_p, np.float32),
        }
        self._seed = random.SystemRandom().getrandbits(64) if seed is None else int(seed)
        self.go_back_to(0)

    def go_back_to(self, draws: int) -> None:
        """The next draw is the one that follows so many."""
        self._random = random.Random(self._seed)
        for _ in range(draws):
            self._random.getrandbits(32)

    def start(self, is_first: bool = False) -> Callable[[], int]:
        """Returns a function that waits for the token."""
        feeds: dict[str, Any] = {_MASK: self._decoder.mask()} if is_first else {}
        if not self._is_greedy:
            feeds |= self._settings | {"seed": np.array(self._random.getrandbits(32), np.uint32)}
        run = self._session.start_unpadded(feeds, self._decoder.state)
        self._decoder.state.forget("logits")  # As for the ids.
        return lambda: int(np.asarray(run.get()[0])[0])
