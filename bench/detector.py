"""A detector with the shapes of YOLOv8s: split and concatenated blocks, a pooling pyramid, three scales."""

import torch
from torch import nn
from torch.nn import functional

# Each side of a box is a distribution over this many distances.
BINS = 16
CLASSES = 80


def unit(inputs: int, outputs: int, window: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def head(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))


def joined(*images: torch.Tensor) -> torch.Tensor:
    return torch.cat(images, 1)


def doubled(image: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(image, scale_factor=2.0)


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, is_residual: bool) -> None:
        super().__init__()
        self.half_width, self.is_residual = outputs // 2, is_residual
        half = self.half_width
        self.enter, self.leave = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.enter(x).split(self.half_width, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.is_residual else step(parts[-1]))
        return self.leave(joined(*parts))


def stage(inputs: int, depth: int) -> nn.Module:
    """Halves the image and doubles its channels."""
    return nn.Sequential(unit(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs, depth, True))


class Detector(nn.Module):
    def __init__(self, small: bool) -> None:
        super().__init__()
        fine = 16 if small else 128
        middle, coarse = 2 * fine, 4 * fine
        self.to_fine = nn.Sequential(unit(3, fine // 4, 3, 2), stage(fine // 4, 1), stage(fine // 2, 2))
        self.to_middle = stage(fine, 2)
        self.to_coarse = nn.Sequential(stage(middle, 1), unit(coarse, middle))
        self.pyramid = unit(4 * middle, coarse)
        self.down = nn.ModuleList(unit(width, width, 3, 2) for width in (fine, middle))
        joins = [
            (coarse, middle, middle),
            (middle, fine, fine),
            (fine, middle, middle),
            (middle, coarse, coarse),
        ]
        self.neck = nn.ModuleList(CrossStage(a + b, outputs, 1, False) for a, b, outputs in joins)
        self.boxes = nn.ModuleList(head(width, fine // 2, 4 * BINS) for width in (fine, middle, coarse))
        self.labels = nn.ModuleList(head(width, fine, CLASSES) for width in (fine, middle, coarse))

    def scales(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        fine = self.to_fine(image)
        middle = self.to_middle(fine)
        pooled = [self.to_coarse(middle)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.pyramid(joined(*pooled))
        middle = self.neck[0](joined(doubled(coarse), middle))
        fine = self.neck[1](joined(doubled(middle), fine))
        middle = self.neck[2](joined(self.down[0](fine), middle))
        return fine, middle, self.neck[3](joined(self.down[1](middle), coarse))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        heads = zip(self.scales(image), self.boxes, self.labels, strict=True)
        y = torch.cat([joined(box(x), label(x)).flatten(2) for x, box, label in heads], 2)
        distances = torch.arange(BINS, dtype=y.dtype, device=y.device)[:, None] / BINS
        sides = (y[:, : 4 * BINS].unflatten(1, (4, BINS)).softmax(2) * distances).sum(2)
        return joined(sides, y[:, 4 * BINS :].sigmoid())
