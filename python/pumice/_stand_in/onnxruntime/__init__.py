"""Pumice in onnxruntime's place; see pumice.as_onnxruntime."""

from pumice import *  # noqa: F403
from pumice._process import ONNXRUNTIME_VERSION
from pumice._stand_in import real_folders
from pumice._stand_in_classes import InferenceSession as InferenceSession
from pumice._stand_in_classes import SessionOptions as SessionOptions

from . import capi as capi

__version__ = ONNXRUNTIME_VERSION
# The real package's tools, such as onnxruntime.quantization, stay within reach.
__path__ += real_folders()  # noqa: F405
