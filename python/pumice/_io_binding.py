"""IOBinding: the inputs and outputs of a run, given ahead of it."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from pumice._backend import Destination
from pumice._core import ArgumentError
from pumice._memory import OrtDevice
from pumice._metadata import NodeArg
from pumice._ort_value import OrtValue, dtype_of, value_at


class Session(Protocol):
    """What a binding asks of an InferenceSession."""

    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...


def _value_at(device_type: str, element_type: Any, shape: Sequence[int] | None, pointer: int) -> OrtValue:
    dtype = dtype_of(element_type)
    if shape is None or min(shape, default=0) < 0 or dtype.hasobject:
        raise ArgumentError(f"memory is bound with a type of numbers and a shape, not {dtype} and {shape}")
    shape = [int(size) for size in shape]
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return OrtValue(np.empty(shape, dtype))
    if not pointer:
        raise ArgumentError("the pointer to bind is null")
    if device_type == "cpu":
        return OrtValue(np.frombuffer((ctypes.c_char * size).from_address(pointer), dtype).reshape(shape))
    value = value_at(pointer)
    if value._form() != f"{dtype.name} {list(shape)}":
        raise ArgumentError(f"the value at that pointer is {value._form()}, not {dtype.name} {list(shape)}")
    return value


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise ArgumentError(
            f"an OrtValue is needed, not {type(value).__name__}; see OrtValue.ortvalue_from_numpy"
        )
    return value


class IOBinding:
    """Bound memory is read and written during `run_with_iobinding`, and must live until then."""

    def __init__(self, session: Session) -> None:
        self._input_names = [
            each.name for each in session.get_inputs() + session.get_overridable_initializers()
        ]
        self._output_names = [each.name for each in session.get_outputs()]
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Destination] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        _require_among(self._input_names, "input", name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, _checked(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """`buffer_ptr` is an address on the CPU, and otherwise the `data_ptr()` of an OrtValue."""
        self.bind_cpu_input(name, _value_at(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new value on that device, of whatever shape it has."""
        self._bind(
            name, _value_at(device_type, element_type, shape, buffer_ptr) if buffer_ptr else device_type
        )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes into this value."""
        self._bind(name, _checked(ortvalue))

    def get_outputs(self) -> list[OrtValue]:
        """Those of the latest run, in the order in which they were bound."""
        for name in self._outputs.keys() - self._results.keys():
            raise ArgumentError(f"the output {name!r} has no value yet; call run_with_iobinding first")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = [value._on_host() for value in self.get_outputs()]
        return [each.copy() if isinstance(each, np.ndarray) else each for each in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for: a run follows all earlier work on the device."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for: a run has ended when it returns."""

    @property
    def _iobinding(self) -> "SessionIOBinding":
        """Private in onnxruntime too, but programs need it to bind by an OrtDevice."""
        return SessionIOBinding(self)

    def _bind(self, name: str, destination: Destination) -> None:
        _require_among(self._output_names, "output", name)
        self._outputs[name] = destination
        self._results.pop(name, None)
        if isinstance(destination, OrtValue):
            self._results[name] = destination


class SessionIOBinding:
    """The lower level of onnxruntime's IOBinding, which takes an OrtDevice in place of a type and an id."""

    def __init__(self, session: Session | IOBinding, /) -> None:
        self._binding = binding = session if isinstance(session, IOBinding) else IOBinding(session)
        self.bind_ortvalue_input = binding.bind_ortvalue_input
        self.bind_ortvalue_output = binding.bind_ortvalue_output
        self.get_outputs = binding.get_outputs
        self.copy_outputs_to_cpu = binding.copy_outputs_to_cpu
        self.clear_binding_inputs = binding.clear_binding_inputs
        self.clear_binding_outputs = binding.clear_binding_outputs
        self.synchronize_inputs = binding.synchronize_inputs
        self.synchronize_outputs = binding.synchronize_outputs

    def bind_input(self, name: str, array_or_device: Any, /, *type_shape_and_pointer: Any) -> None:
        if isinstance(array_or_device, OrtDevice):
            self._binding.bind_input(name, array_or_device._type_name(), 0, *type_shape_and_pointer)
        else:
            self._binding.bind_cpu_input(name, array_or_device)

    def bind_output(self, name: str, device: OrtDevice, /, *type_shape_and_pointer: Any) -> None:
        self._binding.bind_output(name, device._type_name(), 0, *type_shape_and_pointer)


def _require_among(names: list[str], role: str, name: str) -> None:
    if name not in names:
        raise ArgumentError(f"the model has no {role} {name!r}; use the names of its {role}s: {names}")
