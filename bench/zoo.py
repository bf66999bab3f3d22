"""Further kinds of model that people run, as PyTorch modules. Each takes one tensor and returns one."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from detector import Detector
from unet import normed_convolution


def convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(convolution(64 + 32 * i, 32) for i in range(4))
        self.last = convolution(192, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [x]
        for grow in self.growing:
            parts.append(functional.leaky_relu(grow(torch.cat(parts, 1)), 0.2))
        return self.last(torch.cat(parts, 1)) * 0.2 + x


class Esrgan(nn.Module):
    """Real-ESRGAN's generator of six blocks, which enlarges four times."""

    def __init__(self, small: bool) -> None:
        super().__init__()
        self.first, self.body = convolution(3, 64), convolution(64, 64)
        self.blocks = nn.ModuleList(
            nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(1 if small else 6)
        )
        self.up = nn.ModuleList([convolution(64, 64), convolution(64, 64)])
        self.last = nn.Sequential(convolution(64, 64), nn.LeakyReLU(0.2), convolution(64, 3))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        y = x = self.first(image)
        for block in self.blocks:
            y = block(y) * 0.2 + y
        x = x + self.body(y)
        for up in self.up:
            x = functional.leaky_relu(up(functional.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(x)


class SegmentationUNet(nn.Module):
    """With instance norms, as nnU-Net has."""

    def __init__(self, small: bool) -> None:
        super().__init__()
        widths = (8, 16) if small else (32, 64, 128, 256, 512)
        self.down = nn.ModuleList(self.block(a, b) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise(widths[::-1]))
        self.join = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.last = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width in (inputs, outputs):
            layers += [convolution(width, outputs), nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped: list[torch.Tensor] = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skipped else x)
            skipped.append(x)
        for up, join, skip in zip(self.up, self.join, skipped[-2::-1], strict=True):
            x = join(torch.cat([up(x), skip], 1))
        return self.last(x)


class VaeBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.path = nn.Sequential(normed_convolution(inputs, outputs), normed_convolution(outputs, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.shortcut(x) + self.path(x)


class VaeAttention(nn.Module):
    """One head, as wide as the image has channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width)
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(self.norm(x).flatten(2).transpose(1, 2))[:, None].chunk(3, -1)
        attended = functional.scaled_dot_product_attention(*parts)[:, 0]
        return x + self.mix(attended).transpose(1, 2).reshape(x.shape)


def vae_decoder(small: bool) -> nn.Module:
    """Stable Diffusion's, from latents to an image."""
    widths = (64, 32) if small else (512, 512, 256, 128)
    width = widths[0]
    layers = [convolution(4, width), VaeBlock(width, width), VaeAttention(width), VaeBlock(width, width)]
    for level, outputs in enumerate(widths):
        if level > 0:
            layers += [nn.Upsample(scale_factor=2.0), convolution(width, width)]
        layers += [VaeBlock(width, outputs), VaeBlock(outputs, outputs), VaeBlock(outputs, outputs)]
        width = outputs
    return nn.Sequential(*layers, normed_convolution(width, 3))


def vocoder(small: bool) -> nn.Module:
    import transformers

    narrow = {"upsample_initial_channel": 64, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[3]]}
    config = transformers.SpeechT5HifiGanConfig(normalize_before=False, **(narrow if small else {}))
    model = transformers.SpeechT5HifiGan(config)
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
            module.reset_parameters()  # With the weights that transformers gives, the output underflows fp16.
    return model


class Lstm(nn.Module):
    def __init__(self, small: bool) -> None:
        super().__init__()
        self.lstm = nn.LSTM(256, 16 if small else 512, 2, batch_first=True, bidirectional=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


class WhisperEncoder(nn.Module):
    """That of whisper-small."""

    def __init__(self, small: bool) -> None:
        from transformers.models.whisper import modeling_whisper

        super().__init__()
        width, depth, positions = (128, 1, 16) if small else (768, 12, 1500)
        config = modeling_whisper.WhisperConfig(
            d_model=width,
            encoder_layers=depth,
            encoder_attention_heads=width // 64,
            encoder_ffn_dim=4 * width,
            max_source_positions=positions,
        )
        self.encoder = modeling_whisper.WhisperEncoder(config)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.encoder(features).last_hidden_state


class MeanPooledBert(nn.Module):
    def __init__(self, small: bool) -> None:
        import transformers

        super().__init__()
        narrow = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 64}
        self.bert = transformers.BertModel(transformers.BertConfig(**(narrow if small else {})))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids).last_hidden_state.mean(1)


def from_timm(name: str, options: dict[str, Any], small_options: dict[str, Any], small: bool) -> nn.Module:
    import timm

    return timm.create_model(name, **options, **(small_options if small else {}))


# As timm initialises them, residual branches add nothing or next to it, and a wrong one would pass the check.
BUILDERS: dict[str, Callable[[bool], nn.Module]] = {
    "detector": Detector,
    "esrgan": Esrgan,
    "unet": SegmentationUNet,
    "vae_decoder": vae_decoder,
    "vocoder": vocoder,
    "lstm": Lstm,
    "convnext_t": partial(
        from_timm, "convnext_tiny", {"ls_init_value": 0.3}, {"depths": [1] * 4, "dims": [16] * 4}
    ),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0", {}, {}),
    "resnext50": partial(from_timm, "resnext50_32x4d", {"zero_init_last": False}, {"layers": [1] * 4}),
    "dinov2_s": partial(
        from_timm, "vit_small_patch14_dinov2", {"init_values": 0.3}, {"depth": 1, "img_size": 56}
    ),
    "whisper_encoder": WhisperEncoder,
    "bert_512": MeanPooledBert,
}
