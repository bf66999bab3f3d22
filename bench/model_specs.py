"""Names the models that export.py writes, and makes inputs for them. It does not need PyTorch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ZooInput:
    """The one input of a model of zoo.py. The shapes are those of a row."""

    batches: tuple[int, ...]
    shape: tuple[int, ...]
    small_shape: tuple[int, ...]
    is_token_ids: bool = False

    def random(self, batch: int, small: bool) -> np.ndarray:
        random, shape = np.random.default_rng(0), (batch, *(self.small_shape if small else self.shape))
        if self.is_token_ids:
            return random.integers(1000, size=shape)
        return random.standard_normal(shape, np.float32)


ZOO = {
    "detector": ZooInput((1, 8), (3, 640, 640), (3, 64, 64)),
    "esrgan": ZooInput((1,), (3, 256, 256), (3, 8, 8)),
    "unet": ZooInput((1,), (3, 512, 512), (3, 16, 16)),
    "vae_decoder": ZooInput((1,), (4, 64, 64), (4, 8, 8)),
    "vocoder": ZooInput((1,), (400, 80), (4, 80)),
    "lstm": ZooInput((8,), (200, 256), (5, 256)),
    "convnext_t": ZooInput((16,), (3, 224, 224), (3, 32, 32)),
    "efficientnet_b0": ZooInput((16,), (3, 224, 224), (3, 64, 64)),
    "resnext50": ZooInput((16,), (3, 224, 224), (3, 64, 64)),
    "dinov2_s": ZooInput((1,), (3, 518, 518), (3, 56, 56)),
    "whisper_encoder": ZooInput((1,), (80, 3000), (80, 32)),
    "bert_512": ZooInput((8,), (512,), (16,), is_token_ids=True),
}
HEADLINE = ("resnet50", "mobilenet_v2", "vit_b_16", "bert_base", "minilm")
NAMES = (*HEADLINE, "resnet50_trained", "swinir", "sd15_unet", *ZOO)
OUTPUTS = {
    "bert_base": "pooler_output",
    "minilm": "last_hidden_state",
    "swinir": "enlarged",
    "sd15_unet": "noise",
}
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


def diffusion_feeds(batch: int, side: int, text_width: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "sample": random.standard_normal((batch, 4, side, side), np.float32),
        "timestep": random.integers(50, size=batch),
        "text": random.standard_normal((batch, 77, text_width), np.float32),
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
        return self.name in ("bert_base", "minilm")

    @property
    def is_trained(self) -> bool:
        return self.name.endswith("_trained")

    @property
    def output_name(self) -> str:
        return "y" if self.name in ZOO else OUTPUTS.get(self.name, "logits")

    @property
    def file_name(self) -> str:
        size = "-small" if self.small else ""
        shape = f"batch{self.batch}" if self.batch else "dynamic"
        return f"{self.name}{size}-{self.exporter}-{shape}.onnx"

    def feeds(self, batch: int) -> dict[str, np.ndarray]:
        if self.name in ZOO:
            return {"x": ZOO[self.name].random(batch, self.small)}
        if self.is_text:
            return token_feeds(batch, 16 if self.small else 128)
        if self.name == "sd15_unet":
            return diffusion_feeds(batch, *((8, 32) if self.small else (64, 768)))
        small_side, full_side = (16, 64) if self.name == "swinir" else (64, 224)
        side = small_side if self.small else full_side
        random = np.random.default_rng(0)
        noise = random.standard_normal((batch, 3, side, side), np.float32)
        # Pooling averages noise away; a tint for each image keeps their outputs apart.
        return {"image": noise + random.standard_normal((batch, 3, 1, 1), np.float32)}
