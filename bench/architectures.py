"""The headline architectures as PyTorch modules, with random weights unless a trained one is named."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import nn

import zoo
from model_specs import Spec
from swinir import SwinIr
from unet import UNet


def resnet50(small: bool) -> nn.Module:
    from torchvision.models.resnet import Bottleneck, ResNet

    if small:
        return ResNet(Bottleneck, [2, 1, 1, 1], num_classes=10, width_per_group=8)
    return ResNet(Bottleneck, [3, 4, 6, 3])


def trained_resnet50(_small: bool) -> nn.Module:
    import timm

    return timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True)


def mobilenet_v2(small: bool) -> nn.Module:
    from torchvision.models import MobileNetV2

    if small:
        blocks = [[1, 16, 1, 1], [6, 24, 2, 2], [6, 32, 2, 2]]
        return MobileNetV2(num_classes=10, width_mult=0.5, inverted_residual_setting=blocks)
    return MobileNetV2()


def vit_b_16(small: bool) -> nn.Module:
    from torchvision import models

    if small:
        model = models.VisionTransformer(
            64, 16, num_layers=2, num_heads=2, hidden_dim=64, mlp_dim=128, num_classes=10
        )
    else:
        model = models.vit_b_16()
    model.heads.head.weight.normal_(std=0.02)  # It starts as zero, and so would every output.
    return model


class Bert(nn.Module):
    """Hugging Face's BertModel, taking and returning plain tensors."""

    def __init__(self, small: bool) -> None:
        import transformers

        super().__init__()
        config = transformers.BertConfig()
        if small:
            config = transformers.BertConfig(
                vocab_size=1000,
                hidden_size=64,
                num_hidden_layers=2,
                num_attention_heads=2,
                intermediate_size=128,
                initializer_range=0.1,
            )
        self.bert = transformers.BertModel(config)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.bert(input_ids, attention_mask, token_type_ids).pooler_output


class EncoderLayer(nn.Module):
    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.head_shape = (width // head_width, head_width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attention_norm, self.output_norm = (nn.LayerNorm(width, eps=1e-12) for _ in range(2))

    def heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.view(x.size()[:-1] + self.head_shape).permute(0, 2, 1, 3)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        query, key, value = (self.heads(project(x)) for project in (self.query, self.key, self.value))
        scores = query @ key.transpose(-1, -2) / math.sqrt(self.head_shape[1]) + mask
        context = (scores.softmax(-1) @ value).permute(0, 2, 1, 3).contiguous()
        x = self.attention_norm(self.mix(context.view(*context.size()[:-2], self.mix.in_features)) + x)
        return self.output_norm(self.narrow(nn.functional.gelu(self.widen(x))) + x)


class MiniLm(nn.Module):
    """Exports to the graph of Xenova/all-MiniLM-L6-v2, which today's transformers no longer writes."""

    position_ids: torch.Tensor

    def __init__(self, small: bool) -> None:
        super().__init__()
        vocabulary, width, depth = (1000, 64, 2) if small else (30522, 384, 6)
        self.words, self.types, self.positions = (nn.Embedding(rows, width) for rows in (vocabulary, 2, 512))
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width, head_width=32) for _ in range(depth))
        self.register_buffer("position_ids", torch.arange(512)[None])

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        dtype = self.words.weight.dtype
        mask = (1.0 - attention_mask[:, None, None].to(dtype)) * torch.finfo(dtype).min
        positions = self.positions(self.position_ids[:, : input_ids.size(1)])
        x = self.norm(self.words(input_ids) + self.types(token_type_ids) + positions)
        for layer in self.layers:
            x = layer(x, mask)
        return x


BUILDERS: dict[str, Callable[[bool], nn.Module]] = {
    "resnet50": resnet50,
    "resnet50_trained": trained_resnet50,
    "mobilenet_v2": mobilenet_v2,
    "vit_b_16": vit_b_16,
    "bert_base": Bert,
    "minilm": MiniLm,
    "swinir": SwinIr,
    "sd15_unet": UNet,
    **zoo.BUILDERS,
}


def example_inputs(spec: Spec, batch: int) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(array) for array in spec.feeds(batch).values())


def make_outputs_meaningful(model: nn.Module, spec: Spec) -> None:
    """As initialised, MobileNetV2's logits underflow fp16, ResNet magnifies rounding, and biases are zero."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or name.endswith("class_token"):
            # Also keeps exporters from merging equal weights, which a trained model does not have.
            parameter += 0.02 * torch.randn_like(parameter)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        norm.weight *= 0.2
        norm.bias += 0.2
    if norms:
        model.train()(*example_inputs(spec, batch=4))


@lru_cache(maxsize=1)
@torch.no_grad()
def initialised(spec: Spec) -> nn.Module:
    torch.set_num_threads(2)  # Many processes build at once.
    torch.manual_seed(0)
    # The fused attention operator of this path has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    model = BUILDERS[spec.name](spec.small)
    if not spec.is_trained:
        make_outputs_meaningful(model, spec)
    return model.eval().requires_grad_(False)


def build(spec: Spec) -> nn.Module:
    """The same spec always gets the same weights."""
    return copy.deepcopy(initialised(spec))


def fastest_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def eager_output(spec: Spec, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """In true float32."""
    device = fastest_device()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        output = build(spec).to(device)(*(torch.from_numpy(x).to(device) for x in feeds.values()))
    return output.cpu().numpy()
