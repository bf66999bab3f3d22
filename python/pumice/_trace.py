"""The file that SessionOptions.enable_profiling asks for, in Chrome's trace event format."""

import json
import os
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from pumice import _core
from pumice._core import ArgumentError

_HOST, _DEVICE = 0, 1
# As in onnxruntime, so that a program that never ends its profile does not fill the memory.
_MOST_RUNS = 1_000_000


class Trace:
    """Like onnxruntime's, the file is a list of events, and the runs are called model_run."""

    def __init__(self, prefix: str) -> None:
        self.timings = _core.Timings()
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter() - self.timings.now() / 1e6
        self._runs: list[tuple[float, float]] = []
        self._process, self._folder = os.getpid(), Path.cwd()
        self._stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
        self._is_written = False

    def add_run(self, start: float, end: float) -> None:
        """Both are times of `time.perf_counter`."""
        if not self._is_written and len(self._runs) < _MOST_RUNS:
            self._runs.append(((start - self._origin) * 1e6, (end - start) * 1e6))

    def write(self, device_name: str) -> str:
        """Returns the file's name the first time, and then "". A forked child leaves it to its parent."""
        if self._is_written or os.getpid() != self._process:
            return ""
        self._is_written = True
        events = [
            self._event("Session", "thread_name", thread, 0, 0, {"name": name}) | {"ph": "M"}
            for thread, name in ((_HOST, "runs"), (_DEVICE, device_name))
        ]
        events += [self._event("Session", "model_run", _HOST, *times, {}) for times in self._runs]
        events += map(self._kernel_event, self.timings.finish())
        name = f"{self._stem}.json"
        try:
            (self._folder / name).write_text(json.dumps(events), encoding="ascii")
        except OSError as error:
            raise ArgumentError(f"cannot write the profile ({error}); change profile_file_prefix") from None
        return name if Path.cwd() == self._folder else str(self._folder / name)

    def _kernel_event(self, kernel: _core.KernelTiming) -> dict[str, Any]:
        details = {
            "kernel": kernel.summary,
            "nodes": kernel.nodes,
            "barrier_group": kernel.barrier_group,
            "flops": kernel.operations,
            "bytes": kernel.bytes,
        }
        name = kernel.nodes[0] if kernel.nodes else kernel.summary
        return self._event("Kernel", name, _DEVICE, kernel.start_microseconds, kernel.microseconds, details)

    def _event(
        self, category: str, name: str, thread: int, start: float, length: float, details: dict[str, Any]
    ) -> dict[str, Any]:
        place = {"ph": "X", "pid": self._process, "tid": thread, "ts": start, "dur": length}
        return {"cat": category, "name": name, **place, "args": details}
