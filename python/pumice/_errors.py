"""Pumice's errors under the names by which programs written for onnxruntime catch them."""

from pumice import _core

# onnxruntime raises Fail for all that has no class of its own, a terminated run included.
Fail = _core.Error
InvalidArgument = _core.ArgumentError
EPFail = _core.DeviceError
RuntimeException = _core.InternalError


class NoSuchFile(_core.ModelError):
    """There is no file at the model's path."""


class InvalidProtobuf(_core.ModelError):
    """The model cannot be read: it is damaged, incomplete, or something else."""


class InvalidGraph(_core.ModelError):
    """The model can be read, but its nodes break the ONNX specification."""
