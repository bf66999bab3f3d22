"""One model on several devices."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from pumice import _core
from pumice._backend import checked_names
from pumice._core import ArgumentError
from pumice._loading import ModelSource, native_options, opening, path_or_contents, read_model
from pumice._options import RunOptions, terminate_flag
from pumice._ort_value import OrtValue
from pumice._values import from_native, to_native


class SessionPool:
    """
    Gives each request to the first device that has room for it. The requests of a device that is lost go to
    the others. Any number of threads may use it at once.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        *,
        devices: Sequence[int | str] | None = None,
        precision: Literal["model", "fp16"] | None = None,
        keep_fp32: Sequence[str] = (),
    ) -> None:
        """
        devices: each as InferenceSession's `device`. With None, all GPUs of the best kind that PUMICE_DEVICE
            allows. The other arguments are InferenceSession's.
        """
        if isinstance(devices, str | int):
            raise ArgumentError(f"devices must be a list, such as [{devices!r}], or None")
        options = native_options(precision, None, keep_fp32)
        chosen = [index for index, _, _ in _core.best_devices()] if devices is None else devices
        selections = [str(device) for device in chosen]
        model = read_model(path_or_contents(path_or_bytes))
        with opening():
            self.__native = _core.SessionPool(model, options, selections)
        # Also at exit, so that no thread is inside a driver that is shutting down.
        weakref.finalize(self, self.__native.close)
        self.__size = len(selections)
        first = self.__native.session(0)
        self.__inputs = {info.name: info for info in first.inputs() + first.defaulted_inputs()}
        self.__outputs = [info.name for info in first.outputs()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Like InferenceSession's. A call uses one device, so call it from several threads, or use `map`."""
        (outputs,) = self.map(output_names, [input_feed], run_options)
        return outputs

    def map(
        self,
        output_names: Sequence[str] | None,
        input_feeds: Iterable[Mapping[str, Any]],
        run_options: RunOptions | None = None,
    ) -> Iterator[list[Any]]:
        """
        Yields the outputs for each feed, in their order. It takes feeds a few ahead, and copies each as it
        takes it. An error comes in its own place, after the results before it. The requests that are under
        way are cancelled when the iterator is closed or dropped, and on any error, Ctrl-C included.
        """
        if isinstance(input_feeds, Mapping):
            raise ArgumentError("map takes an iterable of feeds; for a single one, call run")
        names, terminate = checked_names(output_names, self.__outputs), terminate_flag(run_options)
        return self.__in_order(self.__submit(names, feed, terminate) for feed in input_feeds)

    def device_names(self) -> list[str]:
        return [self.__native.session(i).device_name() for i in range(self.__size)]

    def stats(self) -> list[dict[str, int]]:
        """InferenceSession's counters for each device; among them are "runs" and "device_lost"."""
        return [self.__native.session(i).stats() for i in range(self.__size)]

    def __submit(
        self, names: list[str], input_feed: Mapping[str, Any], terminate: _core.Flag | None
    ) -> _core.PoolRequest:
        on_host = {
            name: value._on_host() if isinstance(value, OrtValue) else value
            for name, value in input_feed.items()
        }
        feeds = {name: to_native(name, value, self.__inputs.get(name)) for name, value in on_host.items()}
        return self.__native.submit(names, feeds, terminate)

    def __in_order(self, requests: Iterator[_core.PoolRequest]) -> Iterator[list[Any]]:
        pending: deque[_core.PoolRequest] = deque()
        failure = None
        try:
            while True:
                try:
                    while len(pending) < self.__native.capacity() and (request := next(requests, None)):
                        pending.append(request)
                except Exception as error:  # It has ended `requests` too.
                    failure = error
                if not pending:
                    break
                yield [from_native(output) for output in pending[0].get()]
                pending.popleft()
        finally:
            for request in pending:
                request.cancel()
        if failure is not None:
            raise failure
