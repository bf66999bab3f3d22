"""Names the models that export.py writes, and makes inputs for them. It does not need PyTorch."""

from dataclasses import dataclass

import numpy as np

IMAGE_MODELS = ("resnet50", "mobilenet_v2", "vit_b_16", "resnet50_trained")
TEXT_OUTPUTS = {"bert_base": "pooler_output", "minilm": "last_hidden_state"}
NAMES = (*IMAGE_MODELS, *TEXT_OUTPUTS)
EXPORTERS = ("torchscript", "dynamo")


def token_feeds(batch: int, length: int) -> dict[str, np.ndarray]:
    """Rows after the first end in padding, so that a wrong mask changes the output."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, length, batch, endpoint=True)
    lengths[0] = length
    return {
        "input_ids": random.integers(1000, size=(batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        "token_type_ids": random.integers(2, size=(batch, length)),
    }


@dataclass(frozen=True)
class Spec:
    name: str
    exporter: str = "torchscript"
    # None leaves the batch size, and the length of a text, dynamic.
    batch: int | None = None
    # A few narrow layers, for tests on a software driver.
    small: bool = False

    @property
    def is_text(self) -> bool:
        return self.name in TEXT_OUTPUTS

    @property
    def is_trained(self) -> bool:
        return self.name.endswith("_trained")

    @property
    def output_name(self) -> str:
        return TEXT_OUTPUTS.get(self.name, "logits")

    @property
    def file_name(self) -> str:
        size = "-small" if self.small else ""
        shape = f"batch{self.batch}" if self.batch else "dynamic"
        return f"{self.name}{size}-{self.exporter}-{shape}.onnx"

    def feeds(self, batch: int) -> dict[str, np.ndarray]:
        if self.is_text:
            return token_feeds(batch, 16 if self.small else 128)
        side = 64 if self.small else 224
        random = np.random.default_rng(0)
        noise = random.standard_normal((batch, 3, side, side), np.float32)
        # Pooling averages noise away; a tint for each image keeps their outputs apart.
        return {"image": noise + random.standard_normal((batch, 3, 1, 1), np.float32)}
