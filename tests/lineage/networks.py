"""PyTorch networks with seeded weights, to be converted."""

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
    """Of YOLOv8's kind: split blocks, a pooled pyramid and decoded boxes. It gives [1, 4 + classes, anchors]."""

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


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 8, 7, 2, 3), nn.MaxPool2d(3, 2, 1)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.stem(image).relu())
        return self.head((x + self.block(x)).relu())


class Transformer(nn.Module):
    """One block of BERT's kind, with two heads."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.softmax = nn.Embedding(30, 16), nn.Softmax(-1)
        self.query, self.key, self.value, self.joined = (nn.Linear(16, 16) for _ in range(4))
        self.first, self.second = nn.LayerNorm(16), nn.LayerNorm(16)
        self.wide = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.words(ids)
        q, k, v = (part(x).view(1, -1, 2, 8).transpose(1, 2) for part in (self.query, self.key, self.value))
        weights = self.softmax(q @ k.transpose(2, 3) / 8**0.5 + (1 - mask[:, None, None].float()) * -10000)
        x = self.first(x + self.joined((weights @ v).transpose(1, 2).flatten(2)))
        return self.second(x + self.wide(x))


def small(name: str) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """Return the network "residual", "detector" or "transformer", and its inputs."""
    torch.manual_seed(0)
    if name == "transformer":
        return Transformer().eval(), {"ids": torch.randint(30, (1, 7)), "mask": (torch.arange(7) < 5).long()[None]}
    image = torch.randn(1, 3, 64, 64)
    return detector(image, width=4, classes=5, bins=6) if name == "detector" else Residual().eval(), {"image": image}
