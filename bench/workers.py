"""Processes that make engines ready side by side, and then time them when they are asked to."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import numpy as np

from cases import TOLERANCES, Case, error_of, median_milliseconds
from engines import ENGINES, Runner, Setting
from report import Row

# In a worker: what it has made ready for each engine and case, or why a setting failed.
started: dict[tuple[str, Case], list[tuple[Setting, Runner | str]]] = {}


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def start(engine: str, case: Case, precisions: list[str]) -> None:
    ready = started[engine, case] = []
    for setting in ENGINES[engine].settings(case, precisions):
        try:
            runner = setting.start()
            runner.run()
            ready.append((setting, runner))
        except Exception as error:
            ready.append((setting, described(error)))


def check_and_time(
    setting: Setting, runner: Runner, expected: list[np.ndarray], seconds: float, resident_only: bool
) -> Row:
    """A wrong result's time counts in no comparison. It is kept, since a peer may miss by a hair."""
    error = error_of(runner.run(), expected)
    runs: dict[str, Callable[[], object]] = {"ms": runner.run}
    if runner.run_resident:
        runs = ({} if resident_only else runs) | {"resident_ms": runner.run_resident}
    times = {key: median_milliseconds(run, seconds) for key, run in runs.items()}
    if not error <= TOLERANCES[setting.precision]:
        return {"failure": f"wrong by {error:.1e} of an output's range, in {max(times.values()):.3g} ms"}
    return {"error": error, **times}


def time_started(engine: str, case: Case, seconds: float, resident_only: bool) -> list[Row]:
    rows = []
    for setting, runner in started.pop((engine, case)):
        row = (
            {"failure": runner}
            if isinstance(runner, str)
            else check_and_time(setting, runner, case.expected(), seconds, resident_only)
        )
        rows.append({"engine": setting.column, "settings": setting.details, **row})
    return rows


class Worker:
    """Does its tasks in order. It is a process, so that a peer may crash or hang."""

    def __init__(self) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.last_task: Future[Any] = self.process.submit(os.getpid)
        self.pid = self.last_task

    def submit(self, task: Callable[..., Any], *arguments: object) -> Future[Any]:
        try:
            self.last_task = self.process.submit(task, *arguments)
        except BrokenProcessPool as error:
            self.last_task = Future()
            self.last_task.set_exception(error)
        return self.last_task

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid.result(), signal.SIGTERM)


class Workers(contextlib.AbstractContextManager["Workers"]):
    def __init__(self, cases: list[Case]) -> None:
        # Each case compiles in a process already. PyTorch may read this as early as the export.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        self.cases = cases
        self.by_job: dict[tuple[str, int], Worker] = {}

    def of(self, engine: str, case: Case) -> Worker:
        position = self.cases.index(case) % (ENGINES[engine].most_processes or len(self.cases))
        job = (ENGINES[engine].shares_process_with or engine, position)
        if job not in self.by_job:
            self.by_job[job] = Worker()
        return self.by_job[job]

    def finish(self, seconds: float) -> None:
        """Ends those that are still busy after that long, since they would disturb the timing."""
        wait([worker.last_task for worker in self.by_job.values()], max(seconds, 0))
        for worker in self.by_job.values():
            if not worker.last_task.done():
                worker.end()

    def __exit__(self, *_: object) -> None:
        for worker in self.by_job.values():
            worker.end()
