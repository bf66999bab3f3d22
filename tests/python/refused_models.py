"""Models that onnxruntime runs and Pumice refuses."""

import numpy as np
import onnxruntime

from common import make_model

LACKING = make_model(
    """lacking (float[n, n] x) => (float[n, n] y) {
        positive = Abs(x)
        [invert] inverse = com.microsoft.Inverse(positive)
        y = Neg(inverse)
    }""",
    opsets='"": 18, "com.microsoft": 1',
)
LACKING_FEEDS = {"x": np.float32([[-2, 1], [0, 4]])}

# Only a run can refuse it, where the size is so small that one element averages over 256 others.
SHRINKS = make_model(
    """shrinks (float[1, 1, 1, 600] x, int64[4] sizes) => (float[1, 1, 1, n] y) {
        y = Resize<mode = "linear", antialias = 1>(x, "", "", sizes)
    }"""
)


def shrinking_to(size):
    return {"x": np.arange(600, dtype=np.float32).reshape(1, 1, 1, -1), "sizes": np.int64([1, 1, 1, size])}


def write_ort_file(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return path
