"""What InferenceSession needs of a loaded model, whether Pumice runs it or onnxruntime does."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pumice import _core
from pumice._core import ArgumentError
from pumice._metadata import ModelMetadata, NodeArg
from pumice._options import RunOptions, SessionOptions
from pumice._ort_value import OrtValue
from pumice._report import Usage

Result = TypeVar("Result")
# A value to write into, or the device type on which each run makes a new one.
Destination = OrtValue | str
Role = Literal["inputs", "defaulted_inputs", "outputs"]


@dataclass(frozen=True)
class Request:
    """What a session was opened with."""

    source: str | bytes
    options: SessionOptions
    settings: dict[str, Any]
    """precision, device and keep_fp32."""
    providers: Mapping[str, Mapping[Any, Any]]

    @property
    def path(self) -> Path:
        """A model without a file is called after its size, so that settings and reports can name it."""
        return (
            Path(self.source).absolute()
            if isinstance(self.source, str)
            else Path(f"{len(self.source)}-bytes")
        )

    @property
    def name(self) -> str:
        return str(self.path)


class Backend(ABC):
    usage: Usage | None = None
    is_measured = False
    """Whether `note_run` has anything to do."""

    @abstractmethod
    def declared(self, role: Role) -> list[NodeArg]: ...

    @abstractmethod
    def metadata(self) -> ModelMetadata: ...

    @abstractmethod
    def device_name(self) -> str: ...

    @abstractmethod
    def place(self) -> str:
        """For the report, such as "on NVIDIA H100, precision fp16"."""

    @abstractmethod
    def provider_options(self) -> dict[str, dict[str, str]]:
        """The providers that are in use, in their order."""

    @abstractmethod
    def stats(self) -> dict[str, int]: ...

    @abstractmethod
    def names_for(self, output_names: Sequence[str] | None) -> Sequence[str]:
        """See `checked_names`."""

    @abstractmethod
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]: ...

    @abstractmethod
    def run_into(
        self,
        destinations: Mapping[str, Destination],
        input_feed: Mapping[str, Any],
        options: RunOptions | None,
    ) -> dict[str, OrtValue]: ...

    @abstractmethod
    def end_profiling(self) -> str: ...

    @abstractmethod
    def profiling_start_time_ns(self) -> int: ...

    def measured(self, run: Callable[[], Result]) -> Result:
        start = time.perf_counter()
        result = run()
        self.note_run(start, time.perf_counter())
        return result

    def note_run(self, start: float, end: float) -> None:
        if self.usage is not None:
            self.usage.add(self.stats()["runs"], end - start)


def checked_names(output_names: Sequence[str] | None, outputs: Collection[str]) -> list[str]:
    """All the outputs, if none is named."""
    if isinstance(output_names, str):
        raise ArgumentError(f"output_names must be a list, such as [{output_names!r}], or None")
    for name in output_names or ():
        if name not in outputs:
            raise ArgumentError(
                f"the model has no output {name!r}; use the names of its outputs: "
                + ", ".join(map(repr, outputs))
            )
    return list(output_names or outputs)


def write_output(name: str, content: Any, place: OrtValue) -> None:
    try:
        if isinstance(content, _core.DeviceTensor):
            place._replace(content)
        else:
            place.update_inplace(content)
    except ValueError as error:
        raise ArgumentError(f"the output {name!r} does not fit what is bound to it: {error}") from None
