"""Keeps a model's parameters packed on the device, and notices when they change.

A tensor's version counter misses writes through `.data`, NumPy and fused optimisers, so each call checksums
every parameter whole. After a change the model is opened again with the new constants. The device finds
weights by their contents, so only those that changed are uploaded.
"""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pumice import _core
from pumice._engine import Engine
from pumice._torch.tensors import to_numpy
from pumice._values import tensor_to_native


class Options(NamedTuple):
    precision: str | None = None
    device: int | str | None = None
    keep_fp32: Sequence[str] = ()
    freeze: bool = False


class _HostCopy:
    """A parameter's elements at one time. A session reads them again whenever it packs for new kernels."""

    def __init__(self, name: str, parameter: torch.Tensor) -> None:
        self.constant = _core.Constant(tensor_to_native(name, to_numpy(parameter)))


_Fingerprint = tuple[Any, ...]
# All graphs that read one parameter share its copy.
_host_copies: weakref.WeakValueDictionary[_Fingerprint, _HostCopy] = weakref.WeakValueDictionary()


def _fingerprints(parameters: Sequence[torch.Tensor]) -> list[_Fingerprint]:
    """Two parameters with the same fingerprint have the same elements."""
    arrays = [to_numpy(parameter) for parameter in parameters]
    # In the order of memory, so that a channels-last parameter is not copied.
    checksums = _core.checksums([array.ravel("K").view(np.uint8) for array in arrays])
    return [
        (checksum, array.dtype, array.shape, array.strides)
        for checksum, array in zip(checksums, arrays, strict=True)
    ]


@dataclass
class _Session:
    engine: Engine
    fingerprints: list[_Fingerprint]
    host_copies: list[_HostCopy]
    # Their callbacks drop the session when one of its parameters is freed.
    parameters: list[weakref.ref[torch.Tensor]]


class BoundModel:
    """An exported model with a session for each set of parameters, as modules of a class share a graph."""

    def __init__(self, model: _core.Model, weight_names: Sequence[str], options: Options) -> None:
        self._model = model
        self._names = weight_names
        self._options = options
        self._sessions: dict[tuple[int, ...], _Session] = {}

    def run(self, parameters: Sequence[torch.Tensor], feeds: Mapping[str, Any]) -> list[np.ndarray]:
        key = tuple(map(id, parameters))
        # `previous` keeps the unchanged weights on the device until the new session has taken them over.
        session = previous = self._sessions.get(key)
        if previous is None or not self._options.freeze:
            fingerprints = _fingerprints(parameters)
            if previous is None or previous.fingerprints != fingerprints:
                session = self._sessions[key] = self._open(key, parameters, fingerprints)
        assert session is not None
        return session.engine.run(None, feeds, None)

    def _open(
        self, key: tuple[int, ...], parameters: Sequence[torch.Tensor], fingerprints: list[_Fingerprint]
    ) -> _Session:
        copies = [
            _host_copies.get(fingerprint) or _host_copies.setdefault(fingerprint, _HostCopy(name, parameter))
            for name, parameter, fingerprint in zip(self._names, parameters, fingerprints, strict=True)
        ]
        constants = {name: copy.constant for name, copy in zip(self._names, copies, strict=True)}
        options = self._options
        engine = Engine(
            self._model.with_constants(constants), options.precision, options.device, options.keep_fp32
        )
        watched = [weakref.ref(each, lambda _: self._sessions.pop(key, None)) for each in parameters]
        return _Session(engine, fingerprints, copies, watched)
