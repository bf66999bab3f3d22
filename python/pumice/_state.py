"""RunState: values that pass from one run to the next."""

from collections.abc import Mapping
from typing import Any

from pumice import _core
from pumice._core import ArgumentError
from pumice._values import from_native


class RunState:
    """
    Keeps some outputs on the device, as inputs for the next run: `session.run(None, feeds, state=state)`.

    Several sessions may take turns with one state. `copy.copy` is cheap, and the copy goes its own way.
    """

    def __init__(self, carried: Mapping[str, str] | None = None) -> None:
        self._native = _core.RunState()
        self.carry(carried or {})

    def carry(self, carried: Mapping[str, str]) -> None:
        """Says, for each output to keep from now on, which input it becomes. The values so far stay."""
        if not isinstance(carried, Mapping) or not all(
            isinstance(name, str) for name in (*carried, *carried.values())
        ):
            raise ArgumentError(f"a state maps the names of outputs to those of inputs, not {carried!r}")
        self._carried = dict(carried)
        self._native.carry(self._carried)

    def read(self, input_name: str, /) -> Any:
        """A copy of what is held for this input."""
        return from_native(self._native.read(input_name))

    def forget(self, input_name: str, /) -> None:
        self._native.forget(input_name)

    def __copy__(self) -> "RunState":
        other = RunState(self._carried)
        other._native = _core.RunState(self._native)
        return other

    def __deepcopy__(self, memo: object) -> "RunState":
        return self.__copy__()
