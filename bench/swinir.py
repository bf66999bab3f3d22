"""A SwinIR-type upscaler: windowed attention with a relative bias, shifted in every other layer."""

import torch
from torch import nn

WINDOW = 8


def to_windows(x: torch.Tensor) -> torch.Tensor:
    """From [batch, side, side, width] to [batch * windows, WINDOW ** 2, width]."""
    _, side, _, width = x.shape
    tiles = x.reshape(-1, side // WINDOW, WINDOW, side // WINDOW, WINDOW, width)
    return tiles.transpose(2, 3).reshape(-1, WINDOW**2, width)


def from_windows(x: torch.Tensor, side: int) -> torch.Tensor:
    tiles = x.reshape(-1, side // WINDOW, side // WINDOW, WINDOW, WINDOW, x.shape[-1])
    return tiles.transpose(2, 3).reshape(-1, side, side, x.shape[-1])


def seam_mask(side: int) -> torch.Tensor:
    """Keeps apart the pixels that a shift has brought together from opposite edges."""
    wrapped = (torch.arange(side) >= side - WINDOW // 2).float()
    regions = to_windows((2 * wrapped[:, None] + wrapped)[None, :, :, None])
    return -100.0 * (regions != regions.transpose(1, 2)).float()


def relative_positions() -> torch.Tensor:
    pixels = torch.arange(WINDOW**2)
    codes = pixels // WINDOW * (2 * WINDOW - 1) + pixels % WINDOW
    return codes[:, None] - codes + codes[-1]


class Layer(nn.Module):
    mask: torch.Tensor
    positions: torch.Tensor

    def __init__(self, side: int, width: int, heads: int, shift: int) -> None:
        super().__init__()
        self.side, self.width, self.heads, self.shift = side, width, heads, shift
        self.norm, self.split, self.mix = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.bias = nn.Parameter(0.5 * torch.randn((2 * WINDOW - 1) ** 2, heads))
        self.register_buffer("mask", seam_mask(side))
        self.register_buffer("positions", relative_positions())

    def attend(self, windows: torch.Tensor) -> torch.Tensor:
        size, pixels = self.width // self.heads, WINDOW**2
        query, key, value = (
            self.split(windows).reshape(-1, pixels, 3, self.heads, size).permute(2, 0, 3, 1, 4)
        )
        scores = (query * size**-0.5) @ key.transpose(-1, -2) + self.bias[self.positions].permute(2, 0, 1)
        if self.shift:
            masked = scores.reshape(-1, len(self.mask), self.heads, pixels, pixels) + self.mask[:, None]
            scores = masked.reshape(-1, self.heads, pixels, pixels)
        return self.mix((scores.softmax(-1) @ value).transpose(1, 2).reshape(-1, pixels, self.width))

    def rolled(self, image: torch.Tensor, direction: int) -> torch.Tensor:
        return image.roll((direction * self.shift,) * 2, (1, 2)) if self.shift else image

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        image = self.rolled(self.norm(x).reshape(-1, self.side, self.side, self.width), -1)
        image = self.rolled(from_windows(self.attend(to_windows(image)), self.side), 1)
        x = x + image.flatten(1, 2)
        return x + self.mlp(x)


class SwinIr(nn.Module):
    """The classical model, which enlarges a picture of a fixed size four times."""

    def __init__(self, small: bool) -> None:
        super().__init__()
        self.side, self.width, heads, groups, depth = (16, 60, 2, 1, 2) if small else (64, 180, 6, 6, 6)
        self.first = nn.Conv2d(3, self.width, 3, padding=1)
        self.first_norm, self.last_norm = nn.LayerNorm(self.width), nn.LayerNorm(self.width)
        self.groups = nn.ModuleList(
            nn.Sequential(*(Layer(self.side, self.width, heads, i % 2 * WINDOW // 2) for i in range(depth)))
            for _ in range(groups)
        )
        self.convolutions = nn.ModuleList(
            nn.Conv2d(self.width, self.width, 3, padding=1) for _ in range(groups + 1)
        )
        doublings = [
            part for _ in range(2) for part in (nn.Conv2d(64, 256, 3, padding=1), nn.PixelShuffle(2))
        ]
        self.enlarge = nn.Sequential(
            nn.Conv2d(self.width, 64, 3, padding=1),
            nn.LeakyReLU(),
            *doublings,
            nn.Conv2d(64, 3, 3, padding=1),
        )

    def as_image(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens.transpose(1, 2).reshape(-1, self.width, self.side, self.side)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        shallow = self.first(image)
        x = self.first_norm(shallow.flatten(2).transpose(1, 2))
        for group, convolution in zip(self.groups, self.convolutions, strict=False):
            x = x + convolution(self.as_image(group(x))).flatten(2).transpose(1, 2)
        return self.enlarge(self.convolutions[-1](self.as_image(self.last_norm(x))) + shallow)
