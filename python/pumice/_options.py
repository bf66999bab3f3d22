"""onnxruntime's options. Those for its CPU kernels, logs or graph passes are kept, and change nothing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, NoReturn

from pumice import _core
from pumice._core import ArgumentError, UnsupportedError
from pumice._ep_devices import OrtEpDevice, OrtExecutionProviderDevicePolicy
from pumice._providers import OWN_PROVIDER


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # The type that onnxruntime raises.
    return entries[key]


_REFUSALS = {
    "add_initializer": ("weights from the options", "save them in the model"),
    "register_custom_ops_library": (
        "onnxruntime's libraries of operators",
        "define the operators with pumice::Registry",
    ),
}
_NO_EXTERNAL_WEIGHTS = ("weights from the options", "load the model by its path, with its data beside it")


@dataclass(frozen=True)
class Call:
    """A call of SessionOptions that only onnxruntime can follow. To ignore it would change the results."""

    method: str
    arguments: tuple[Any, ...]

    def refuse(self) -> NoReturn:
        what, remedy = _REFUSALS.get(self.method, _NO_EXTERNAL_WEIGHTS)
        raise UnsupportedError(f"Pumice does not take {what}; {remedy}")

    def __deepcopy__(self, memo: object) -> "Call":
        """As in onnxruntime, all sessions with these options share the weights."""
        return self


@dataclass(slots=True)  # So that setting what it lacks, such as `precision`, is an error.
class SessionOptions:
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    """The session times each run and kernel, and `end_profiling` writes them to a file."""
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    """The model is copied there, with its external data, for programs that go on to load that file."""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _providers: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)
    _calls: list[Call] = field(default_factory=list, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        options = {option.name: getattr(self, option.name) for option in fields(self)}
        return options | getattr(self, "__dict__", {})  # A subclass may have more.

    def __setstate__(self, state: dict[str, object]) -> None:
        """An option that an earlier release lacked gets its default."""
        SessionOptions.__init__(self)
        for name, value in state.items():
            setattr(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """`get_inputs` and `get_outputs` then report this size. The session still takes any other."""
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Changes nothing: one compile serves all sizes."""

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        """Like an entry of a session's `providers`, which take the place of these if they are given."""
        self._providers.setdefault(name, dict(options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /) -> None:
        """`devices` are from `get_ep_devices`. A session uses the first."""
        if not devices or not all(isinstance(each, OrtEpDevice) for each in devices):
            raise ArgumentError(
                f"devices must be a list of one entry of get_ep_devices() or more, not {devices!r}"
            )
        first = devices[0]
        chosen = {"device": first.ep_metadata["index"]} if first.ep_name == OWN_PROVIDER else {}
        self.add_provider(first.ep_name, {**options, **chosen})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        """Every policy chooses Pumice's default device."""
        self.add_provider(OWN_PROVIDER, {})

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_initializer(self, name: str, value: object) -> None:
        self._leave_to_onnxruntime(Call("add_initializer", (name, value)))

    def add_external_initializers(self, names: object, values: object) -> None:
        self._leave_to_onnxruntime(Call("add_external_initializers", (names, values)))

    def add_external_initializers_from_files_in_memory(
        self, names: object, buffers: object, lengths: object
    ) -> None:
        self._leave_to_onnxruntime(
            Call("add_external_initializers_from_files_in_memory", (names, buffers, lengths))
        )

    def register_custom_ops_library(self, path: object) -> None:
        self._leave_to_onnxruntime(Call("register_custom_ops_library", (path,)))

    def _leave_to_onnxruntime(self, call: Call) -> None:
        call.refuse()


class RunOptions:
    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._terminate = _core.Flag()
        self._followers: list[Any] = []

    @property
    def terminate(self) -> bool:
        """While it is set, from any thread, each run with these options ends in CancelledError."""
        return self._terminate.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.is_set = bool(value)
        for follower in list(self._followers) if value else ():
            follower.terminate = True

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    @contextmanager
    def _forwarded_to(self, follower: Any) -> Iterator[None]:
        """Meanwhile `terminate` reaches these options of the real onnxruntime."""
        self._followers.append(follower)
        try:
            if self.terminate:
                follower.terminate = True
            yield
        finally:
            self._followers.remove(follower)


def terminate_flag(options: RunOptions | None) -> _core.Flag | None:
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise ArgumentError(f"run_options must be a pumice.RunOptions, not {type(options)}")
    return options._terminate
