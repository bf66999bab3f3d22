"""PyTorch's values and errors, as the backend needs them. A complex number becomes two floats."""

from typing import Any

import numpy as np
import torch

from pumice._values import dtype_named

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16}


def traced_value(node: torch.fx.Node) -> Any:
    """The node's result as Dynamo traced it: fake tensors, with a layout but no elements, or symbols."""
    return node.meta.get("example_value")


def root_cause(error: BaseException) -> str:
    """PyTorch's tracers wrap an error in pages of advice for their own developers."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares the memory of a tensor on the CPU."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    if plain.is_complex():
        plain = torch.view_as_real(plain)
    if plain.is_floating_point() and plain.itemsize <= 2 and plain.dtype != torch.float16:
        bits = plain.view(_INTEGER_OF_SIZE[plain.itemsize]).numpy()
        return bits.view(dtype_named(str(plain.dtype).removeprefix("torch.")))
    return plain.numpy()


def to_torch(array: np.ndarray, is_complex: bool) -> torch.Tensor:
    """Shares the array's memory."""
    if array.dtype.isbuiltin == 2:  # One of ml_dtypes'.
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    tensor = torch.from_numpy(array)
    return torch.view_as_complex(tensor) if is_complex else tensor
