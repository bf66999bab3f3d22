"""What time_decoders.py times: the models, their weights and files, and the prompts."""

import dataclasses
import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import decoders
from decoders import BLOCK, SHAPES, Quantised, Shape, Weights

MODELS = [
    "gpt2",
    "smollm2_135m",
    "llama_1b",
    "llama_1b_4bit",
    "llama_8b_4bit",
    "moe_4_of_32_4bit",
    "moe_32_of_32_4bit",
]
LLAMA_POSITIONS = 16384


@dataclass(frozen=True)
class Prompt:
    """Random tokens. Different rows of a batch have different ones."""

    length: int
    row: int = 0

    def tokens(self, shape: Shape) -> list[int]:
        return (
            np.random.default_rng([self.length, self.row]).integers(shape.tokens, size=self.length).tolist()
        )


@dataclass(frozen=True)
class Workload:
    """A batch of prompts, and how many greedy tokens follow each."""

    label: str
    prompts: tuple[Prompt, ...]
    tokens: int

    @staticmethod
    def single(length: int, tokens: int) -> "Workload":
        return Workload(f"prompt {length}", (Prompt(length),), tokens)

    @staticmethod
    def batch(rows: int, longest: int, tokens: int) -> "Workload":
        """The first prompt is the longest, and the others have at least half its length."""
        lengths = (longest - row * 29 % (longest // 2 + 1) for row in range(rows))
        return Workload(f"batch {rows}", tuple(map(Prompt, lengths, range(rows))), tokens)

    @property
    def positions(self) -> int:
        return max(prompt.length for prompt in self.prompts) + self.tokens


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape
    folder: Path

    @staticmethod
    def named(name: str, models_dir: Path, is_small: bool) -> "Model":
        shape = SHAPES[name.removesuffix("_4bit")]
        if shape.family == "llama":
            shape = dataclasses.replace(shape, positions=LLAMA_POSITIONS)
        return Model(name, shape.small() if is_small else shape, models_dir / (name + "_small" * is_small))

    @property
    def has_4_bits(self) -> bool:
        return self.name.endswith("_4bit")

    @property
    def onnx_path(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def gguf_path(self) -> Path:
        return self.folder / "model.gguf"

    def expected_path(self, prompt: Prompt) -> Path:
        """The reference's logits after the prompt, and after each of the greedy tokens that follow."""
        return self.folder / f"logits_{prompt.length}_{prompt.row}.npy"

    def weights(self) -> Weights:
        """The same in every call. They are drawn as bytes, on all cores, since there may be billions."""
        sizes = decoders.weight_shapes(self.shape)
        with ThreadPoolExecutor() as threads:
            return dict(zip(sizes, threads.map(self._weight, sizes, sizes.values()), strict=True))

    def write_onnx(self, weights: Weights) -> None:
        """An accuracy_level of 4 allows int8 activations, which llama.cpp uses too."""
        external = decoders.ExternalData(self.folder / "model.onnx.data")
        model = decoders.build(self.shape, weights, np.float16, self.has_4_bits, 4, external)
        external.write()
        self.onnx_path.write_bytes(model.SerializeToString())

    def _weight(self, name: str, size: tuple[int, ...]) -> np.ndarray | Quantised:
        # Each tensor has its own seed, since an engine may store equal tensors only once.
        random = np.random.SFC64(zlib.crc32(name.encode()))

        def random_bytes(*sizes: int) -> np.ndarray:
            count = math.prod(sizes)
            return random.random_raw(count // 8 + 1).view(np.uint8)[:count].reshape(sizes)

        def one_of(choices: np.ndarray, *sizes: int) -> np.ndarray:
            return choices.astype(np.float16)[random_bytes(*sizes)]

        either_sign = np.linspace(0.9, 1.1, 256) * np.resize([1, -1], 256)
        if name in ("norm.weight", "ln_f.weight"):
            # With gains of one sign, a head that is tied to the embeddings would only repeat its input.
            return one_of(either_sign * 2 / self.shape.width**0.5, *size)
        if len(size) == 1:
            return one_of(np.linspace(-0.1, 0.1, 256) + name.endswith("weight"), *size)
        deviation = self._deviation(name, size)
        if not self.has_4_bits or "router" in name:
            return one_of(np.linspace(-1, 1, 256) * 3**0.5 * deviation, *size)
        blocks = (*size[:-1], size[-1] // BLOCK)
        scales = either_sign * deviation / np.arange(16).std()
        return Quantised(random_bytes(*blocks, BLOCK // 2), one_of(scales, *blocks))

    def _deviation(self, name: str, size: tuple[int, ...]) -> float:
        """
        As in a trained model, each layer changes the residual stream only a little. Otherwise the layers
        would amplify rounding errors until no tolerance could tell right answers from wrong ones.
        """
        if name.startswith(("embed_tokens", "wte", "wpe")):
            return 1
        depth = size[-1] if self.shape.family == "llama" else size[0]
        if name.endswith(("o_proj.weight", "down_proj.weight", "c_proj.weight")):
            return 0.7 / (depth * self.shape.layers) ** 0.5
        # Attention must favour few keys, or its result over a long prompt would vanish. A router must favour
        # few experts, so that a near tie for the last place does not matter.
        return (4 if "router" in name else 2 if "q_proj" in name else 1) / depth**0.5
