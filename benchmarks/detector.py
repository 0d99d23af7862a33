"""A detector with the structure of YOLOv8n's kind, and seeded weights: split blocks, pooled pyramid, decoded boxes."""

import torch
from torch import nn


def unit(inputs: int, width: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width, momentum=None), nn.SiLU())


class Split(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        half = width // 2
        self.first, self.last = unit(inputs, width), unit(3 * half, width)
        self.inner = nn.Sequential(unit(half, half, 3), unit(half, half, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a, b = self.first(x).chunk(2, 1)
        return self.last(torch.cat([a, b, b + self.inner(b)], 1))


class Detector(nn.Module):
    """Gives [1, 4 + classes, anchors] for a square picture."""

    def __init__(self, size: int, width: int = 16, classes: int = 80, bins: int = 16) -> None:
        super().__init__()
        w, self.bins = width, bins
        self.fine = nn.Sequential(unit(3, w, 3, 2), unit(w, 2 * w, 3, 2), unit(2 * w, 4 * w, 3, 2), Split(4 * w, 4 * w))
        self.coarse = nn.Sequential(unit(4 * w, 8 * w, 3, 2), Split(8 * w, 8 * w), unit(8 * w, 4 * w))
        self.pool, self.pyramid = nn.MaxPool2d(5, 1, 2), unit(12 * w, 8 * w)
        self.up, self.neck = nn.Upsample(scale_factor=2), Split(12 * w, 4 * w)
        heads = (nn.Sequential(unit(n * w, 4 * w, 3), nn.Conv2d(4 * w, 4 * bins + classes, 1)) for n in (4, 8))
        self.heads, self.expectation = nn.ModuleList(heads), nn.Conv2d(bins, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(bins)).view(1, bins, 1, 1)
        cells = [(x + 0.5, y + 0.5, s) for s in (8, 16) for y in range(size // s) for x in range(size // s)]
        self.register_buffer("centres", torch.tensor(cells).T[None, :2].contiguous())
        self.register_buffer("strides", torch.tensor(cells).T[None, 2:].contiguous())

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        pooled = self.pool(coarse := self.coarse(fine))
        coarse = self.pyramid(torch.cat([coarse, pooled, self.pool(pooled)], 1))
        maps = self.neck(torch.cat([self.up(coarse), fine], 1)), coarse
        rows = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, maps, strict=True)], 2)
        sides = rows[:, : 4 * self.bins].view(1, 4, self.bins, -1).transpose(1, 2).softmax(1)
        before, after = self.expectation(sides).view(1, 4, -1).chunk(2, 1)
        low, high = self.centres - before, self.centres + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, rows[:, 4 * self.bins :].sigmoid()], 1)


def detector(image: torch.Tensor, **sizes: int) -> nn.Module:
    """Return the detector, with its normalizations fitted to the picture."""
    torch.manual_seed(0)
    net = Detector(image.shape[-1], **sizes)
    with torch.no_grad():
        net(image)
    return net.eval()
