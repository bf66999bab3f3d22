"""The UNet of Stable Diffusion 1.5: 860 million weights, with the shapes of the published model."""

import torch
from torch import nn
from torch.nn import functional

HEADS = 8


def normed_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.head_size = width // HEADS
        self.query, self.mix = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(context_width, width, bias=False) for _ in range(2))

    def forward(self, x: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        parts = (self.query(x), self.key(context), self.value(context))
        heads = (part.view(x.shape[0], -1, HEADS, self.head_size).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads)
        return self.mix(attended.transpose(1, 2).reshape(x.shape[0], -1, HEADS * self.head_size))


class Transformer(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(32, width, eps=1e-6), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_itself, self.to_text = Attention(width, width), Attention(width, text_width)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, image: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        batch, width, rows, columns = image.shape
        x = self.enter(image).permute(0, 2, 3, 1).reshape(batch, rows * columns, width)
        normed = self.norms[0](x)
        x = x + self.to_itself(normed, normed)
        x = x + self.to_text(self.norms[1](x), text)
        value, gate = self.widen(self.norms[2](x)).chunk(2, -1)
        x = x + self.narrow(value * functional.gelu(gate))
        return self.leave(x.reshape(batch, rows, columns, width).permute(0, 3, 1, 2)) + image


class Block(nn.Module):
    """A residual block, and a transformer if there is a width of text."""

    def __init__(self, inputs: int, outputs: int, time_width: int, text_width: int | None) -> None:
        super().__init__()
        self.first, self.second = normed_convolution(inputs, outputs), normed_convolution(outputs, outputs)
        self.from_time = nn.Linear(time_width, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.transformer = Transformer(outputs, text_width) if text_width else None

    def forward(self, x: torch.Tensor, time: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        x = self.shortcut(x) + self.second(self.first(x) + self.from_time(time)[:, :, None, None])
        return self.transformer(x, text) if self.transformer else x


class UNet(nn.Module):
    frequencies: torch.Tensor

    def __init__(self, small: bool) -> None:
        super().__init__()
        widths, depth, text = ([64, 64], 1, 32) if small else ([320, 640, 1280, 1280], 2, 768)
        width, time = widths[0], 4 * widths[0]
        self.register_buffer("frequencies", 10000 ** -(torch.arange(width // 2) / (width // 2)))
        self.embed = nn.Sequential(nn.Linear(width, time), nn.SiLU(), nn.Linear(time, time), nn.SiLU())
        self.down, self.up = nn.ModuleList([nn.Conv2d(4, width, 3, padding=1)]), nn.ModuleList()
        skipped = [width]
        for level, outputs in enumerate(widths):
            is_lowest = level == len(widths) - 1
            for _ in range(depth):
                self.down.append(Block(skipped[-1], outputs, time, None if is_lowest else text))
                skipped.append(outputs)
            if not is_lowest:
                self.down.append(nn.Conv2d(outputs, outputs, 3, stride=2, padding=1))
                skipped.append(outputs)
        width = widths[-1]
        self.middle = nn.ModuleList([Block(width, width, time, text), Block(width, width, time, None)])
        for level, outputs in reversed(list(enumerate(widths))):
            for _ in range(depth + 1):
                self.up.append(
                    Block(width + skipped.pop(), outputs, time, None if level == len(widths) - 1 else text)
                )
                width = outputs
            if level > 0:
                self.up.append(
                    nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1))
                )
        self.last = normed_convolution(width, 4)

    def forward(self, sample: torch.Tensor, timestep: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        angles = timestep[:, None] * self.frequencies.float()
        time = self.embed(torch.cat([angles.cos(), angles.sin()], -1).to(sample.dtype))
        x, skipped = sample, []
        for part in self.down:
            x = part(x, time, text) if isinstance(part, Block) else part(x)
            skipped.append(x)
        for block in self.middle:
            x = block(x, time, text)
        for part in self.up:
            x = part(torch.cat([x, skipped.pop()], 1), time, text) if isinstance(part, Block) else part(x)
        return self.last(x)
