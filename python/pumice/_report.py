"""With PUMICE_REPORT=1, a process says as it exits where each of its sessions ran."""

import atexit
import os
import sys
import threading


class Usage:
    """A line of the report. It outlives its session, and holds nothing of it."""

    def __init__(self, model: str, place: str) -> None:
        self._title = f"{model} {place}"
        self._runs, self._seconds = 0, 0.0
        self._lock = threading.Lock()
        _lines.append(self)

    def add(self, runs_so_far: int, seconds: float) -> None:
        with self._lock:
            self._runs = max(self._runs, runs_so_far)
            self._seconds += seconds

    def __str__(self) -> str:
        return f"{self._title}: {self._runs} {'run' if self._runs == 1 else 'runs'} in {self._seconds:.3f} s"


_lines: list[Usage] = []


@atexit.register
def _print_report() -> None:
    if _lines and sys.stderr is not None:
        sys.stderr.write("".join(f"pumice: {line}\n" for line in _lines))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_lines.clear)
