"""The models in ../shared/models that run both in sessions and through the plugin."""

import numpy as np

from common import TOLERANCES, assert_close

SMALL_MODELS = [
    "g2p_lstm",
    "gpt2_tiny_kv",
    "mnist",
    "silero_vad",
    "sklearn_forest",
    "squeezenet_fp16",
    "super_resolution",
    "yunet",
]
LARGER_MODELS = [
    "basic_pitch",
    "magika",
    "ppocr_cls",
    "ppocr_det",
    "ppocr_rec",
    "selfie_segmentation",
    "yolox_nano_nms",
    "yunet_qoperator",
]


def assert_same_detections(actual, expected):
    """Rows whose scores differ by a rounding error may change places, so each is looked for among those."""
    labels, boxes, scores = actual
    assert_close(scores, expected[2], TOLERANCES[None])
    is_same_row = (
        (labels[:, :, None] == expected[0][:, None])
        & (np.abs(boxes[:, :, None] - expected[1][:, None]).max(axis=-1) < 1e-4 * np.ptp(expected[1]))
        & (np.abs(scores[:, :, None] - expected[2][:, None]) < 1e-4)
    )
    assert is_same_row.any(axis=1).all()
    assert is_same_row.any(axis=2).all()
