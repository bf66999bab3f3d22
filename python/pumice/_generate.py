"""Generation with a decoder. The loop itself is native; see <pumice/generate.hpp>."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, overload

import numpy as np

from pumice import _core
from pumice._core import ArgumentError
from pumice._engine import Engine
from pumice._session import InferenceSession

if TYPE_CHECKING:
    from typing_extensions import Unpack

TokenIds = Sequence[int] | np.ndarray
_LARGEST_INT64 = 2**63 - 1


class Token(NamedTuple):
    """
    row: the position of the token's prompt in the batch.
    logprob: the logarithm of the model's own probability for the token, or None unless it was asked for.
    """

    row: int
    id: int
    logprob: float | None


class _Keywords(TypedDict, total=False):
    max_tokens: int
    stop: Collection[int]
    stop_sequences: Collection[TokenIds]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    prefill_chunk: int
    feeds: Mapping[str, Any] | None
    encoder: InferenceSession | None


@overload
def generate(
    session: InferenceSession,
    prompt: TokenIds,
    *,
    logprobs: Literal[False] = ...,
    **keywords: "Unpack[_Keywords]",
) -> Iterator[int]: ...
@overload
def generate(
    session: InferenceSession, prompt: TokenIds, *, logprobs: Literal[True], **keywords: "Unpack[_Keywords]"
) -> Iterator[Token]: ...
def generate(
    session: InferenceSession, prompt: TokenIds, *, logprobs: bool = False, **keywords: "Unpack[_Keywords]"
) -> Iterator[int | Token]:
    """
    Yields the tokens that follow `prompt`, for a decoder that optimum or onnxruntime-genai exported.

    max_tokens: the most to yield; 256 by default.
    stop: tokens that end the text, and are not yielded.
    stop_sequences: lists of tokens that end the text, and are not yielded.
    temperature: 0, the default, takes the likeliest token. Otherwise one is drawn from the softmax of the
        logits over it.
    top_k: draws only among so many of the likeliest tokens.
    top_p: draws only among the likeliest tokens that together have this probability.
    min_p: draws only among the tokens that have this share of the likeliest token's probability.
    repetition_penalty: above 1, makes the tokens in the text so far less likely.
    seed: makes the draws repeatable on one device.
    logprobs: yields a `Token`, with its log-probability, in place of each id.
    prefill_chunk: the most tokens of the prompt in one run. By default the device's memory decides.
    feeds: further inputs of the decoder or the encoder.
    encoder: a session that runs first, on the feeds, and whose outputs the decoder attends to.
    """
    engine = _engine_of(session, "session")
    prompts = [_token_ids(prompt, "the prompt")]
    generation = _core.Generation(engine.native, prompts, *_arguments(engine, logprobs, **keywords))
    return _tokens(engine, generation) if logprobs else _ids(engine, generation)


def generate_batch(
    session: InferenceSession,
    prompts: Iterable[TokenIds],
    *,
    logprobs: bool = False,
    **keywords: "Unpack[_Keywords]",
) -> Iterator[Token]:
    """
    Like `generate`, for several prompts of any lengths at once. Yields a `Token` for each token of each row,
    step by step.
    """
    engine = _engine_of(session, "session")
    if not isinstance(prompts, Iterable):
        raise ArgumentError(f"prompts must be a list of lists of token ids, not {prompts!r:.80}")
    lists = [_token_ids(prompt, "each prompt") for prompt in prompts]
    return _tokens(engine, _core.Generation(engine.native, lists, *_arguments(engine, logprobs, **keywords)))


class Conversation:
    """One text that grows turn by turn. It keeps the decoder's cache, so a turn runs only its own tokens."""

    def __init__(self, session: InferenceSession) -> None:
        self._engine = _engine_of(session, "session")
        self._native = _core.Conversation(self._engine.native)

    @property
    def tokens(self) -> list[int]:
        """The text so far: the tokens that each turn was given, and those that it yielded."""
        return self._native.tokens()

    @overload
    def generate(
        self, tokens: TokenIds, *, logprobs: Literal[False] = ..., **keywords: "Unpack[_Keywords]"
    ) -> Iterator[int]: ...
    @overload
    def generate(
        self, tokens: TokenIds, *, logprobs: Literal[True], **keywords: "Unpack[_Keywords]"
    ) -> Iterator[Token]: ...
    def generate(
        self, tokens: TokenIds, *, logprobs: bool = False, **keywords: "Unpack[_Keywords]"
    ) -> Iterator[int | Token]:
        """Like `pumice.generate` for the text so far and then `tokens`. It ends the turn before."""
        ids = _token_ids(tokens, "a turn", may_be_empty=True)
        generation = self._native.generate(ids, *_arguments(self._engine, logprobs, **keywords))
        return _tokens(self._engine, generation) if logprobs else _ids(self._engine, generation)


def _ids(engine: Engine, generation: _core.Generation) -> Iterator[int]:
    while token := engine.measured(generation.next):
        yield token[1]


def _tokens(engine: Engine, generation: _core.Generation) -> Iterator[Token]:
    while token := engine.measured(generation.next):
        yield Token._make(token)


def _engine_of(session: InferenceSession, name: str) -> Engine:
    if not isinstance(session, InferenceSession):
        raise ArgumentError(f"{name} must be a pumice.InferenceSession, not {type(session)}")
    return session._pumice_engine()


def _token_ids(given: object, what: str, may_be_empty: bool = False) -> list[int]:
    try:
        ids = np.asarray(given)
    except ValueError:  # NumPy refuses lists of unequal lengths.
        ids = np.empty(())
    if ids.ndim != 1 or (ids.dtype.kind not in "iu" if ids.size else not may_be_empty):
        raise ArgumentError(f"{what} must be a list of one token id or more, not {given!r:.80}")
    if ids.size and int(ids.max()) > _LARGEST_INT64:
        raise ArgumentError(f"a token id in {what} does not fit the type of input_ids")
    return list(ids.tolist())


def _count(name: str, value: Any) -> int:
    """A larger number than int64 holds, such as math.inf, is as good as no limit."""
    if (number := _real(name, value)) >= _LARGEST_INT64:
        return _LARGEST_INT64
    if not (number >= 0 and number.is_integer()):
        raise ArgumentError(f"{name} is {value!r}, but must be a whole number, 0 or more")
    return int(number)


def _real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise ArgumentError(f"{name} is {value!r}, but must be a number")
    return float(value)


def _arguments(
    engine: Engine,
    logprobs: bool,
    *,
    max_tokens: int = 256,
    stop: Collection[int] = (),
    stop_sequences: Collection[TokenIds] = (),
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    repetition_penalty: float = 1.0,
    seed: int | None = None,
    prefill_chunk: int = 0,
    feeds: Mapping[str, Any] | None = None,
    encoder: InferenceSession | None = None,
) -> tuple[_core.GenerateOptions, dict[str, Any], _core.Session | None]:
    """Converts the keywords for the native half, which checks their ranges."""
    if not isinstance(stop, Collection) or not all(isinstance(each, int | np.integer) for each in stop):
        raise ArgumentError(f"stop must be a list of token ids, not {stop!r:.80}")
    if not isinstance(stop_sequences, Collection):
        raise ArgumentError(
            f"stop_sequences must be a list of lists of token ids, not {stop_sequences!r:.80}"
        )
    options = _core.GenerateOptions()
    options.max_tokens = _count("max_tokens", max_tokens)
    options.stop = [int(each) for each in stop if 0 <= each <= _LARGEST_INT64]
    options.stop_sequences = [_token_ids(each, "each stop sequence") for each in stop_sequences]
    options.temperature = _real("temperature", temperature)
    options.top_k = _count("top_k", top_k)
    options.top_p = _real("top_p", top_p)
    options.min_p = _real("min_p", min_p)
    options.repetition_penalty = _real("repetition_penalty", repetition_penalty)
    if seed is not None:
        options.seed = int(seed) % 2**64
    options.logprobs = bool(logprobs)
    options.prefill_chunk = _count("prefill_chunk", prefill_chunk)

    first = engine if encoder is None else _engine_of(encoder, "encoder")
    on_host: dict[str, Any] = {}
    for name, value in (feeds or {}).items():
        on_host |= (first if first.has_input(name) else engine).on_host({name: value})
    return options, on_host, None if encoder is None else first.native
