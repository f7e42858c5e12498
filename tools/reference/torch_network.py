"""The PatchCraft network in PyTorch. This file needs only torch."""

import torch
from torch import Tensor, nn

DIRECTIONS = {
    "NW": (-1, -1), "N": (-1, 0), "NE": (-1, 1), "W": (0, -1),
    "E": (0, 1), "SW": (1, -1), "S": (1, 0), "SE": (1, 1),
}  # fmt: skip


def make_srm_filters() -> Tensor:
    """The 30 high-pass filters, as [30, 1, 5, 5]."""

    def make_line(direction: str, taps: dict[int, int]) -> Tensor:
        kernel = torch.zeros(5, 5)
        dy, dx = DIRECTIONS[direction]
        for distance, value in taps.items():
            kernel[2 + distance * dy, 2 + distance * dx] = value
        return kernel

    def make_edge(square: Tensor, direction: str) -> Tensor:
        kernel = square.clone()
        opposite = {"N": kernel[3:], "E": kernel[:, :2], "S": kernel[:2], "W": kernel[:, 3:]}
        opposite[direction].zero_()
        return kernel

    square3 = nn.functional.pad(torch.tensor([[-1.0, 2, -1], [2, -4, 2], [-1, 2, -1]]), [1] * 4)
    top = [[-1.0, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2]]
    square5 = torch.tensor([*top, top[1], top[0]])
    third_order = {-1: 1, 0: -3, 1: 3, 2: -1}
    filters = [
        *(make_line(d, {0: -1, 1: 1}) for d in ("NW", "N", "NE", "W", "E", "SW", "S", "SE")),
        *(make_line(d, {-1: 1, 0: -2, 1: 1}) / 2 for d in ("NW", "N", "NE", "W")),
        *(make_line(d, third_order) / 3 for d in ("NW", "N", "NE", "E", "SE", "S", "SW", "W")),
        *(make_edge(square3, d) / 4 for d in "NESW"),
        *(make_edge(square5, d) / 12 for d in "NESW"),
        square3 / 4,
        square5 / 12,
    ]
    return torch.stack(filters).unsqueeze(1)


class FilterBank(nn.Module):
    """Applies each filter to each channel: output channel = 30 * input channel + filter.

    If `tile_size` is not 0, each square tile of that size is filtered as a separate image.
    """

    weight: Tensor

    def __init__(self, tile_size: int = 0) -> None:
        super().__init__()
        self.tile_size = tile_size
        self.register_buffer("weight", make_srm_filters())

    def filter(self, image: Tensor) -> Tensor:
        return nn.functional.conv2d(image, self.weight.repeat(3, 1, 1, 1), padding=2, groups=3)

    def forward(self, image: Tensor) -> Tensor:
        if not self.tile_size:
            return self.filter(image)
        rows = (row.split(self.tile_size, dim=3) for row in image.split(self.tile_size, dim=2))
        return torch.cat([torch.cat(list(map(self.filter, tiles)), dim=3) for tiles in rows], dim=2)


def make_conv_blocks(count: int, in_channels: int = 32, out_channels: int = 32) -> nn.Sequential:
    layers: list[nn.Module] = []
    for i in range(count):
        conv = nn.Conv2d(out_channels if i else in_channels, out_channels, 3, padding=1)
        layers += [conv, nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(*layers)


class PatchCraft(nn.Module):
    """Maps mosaics or patches [batch, 3, height, width] in 0..1 to logits [batch]."""

    def __init__(self, ablation: str = "none", patch: int = 32, patchwise: bool = False) -> None:
        super().__init__()
        self.has_contrast = not patchwise and ablation not in ("no-smash", "no-contrast")
        feature_count = 64 if patchwise else 32
        self.group1 = nn.Sequential()
        if ablation != "no-hpf":
            self.group1.add_module("hpf", FilterBank(patch if ablation == "no-boundary" else 0))
        self.group1_b = nn.Sequential(
            nn.Conv2d(90 if self.group1 else 3, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.Hardtanh(0 if patchwise else -5, 5),
        )
        self.fingerprint = nn.Identity()  # Makes this tensor visible to forward hooks.
        self.group2 = make_conv_blocks(1 if patchwise else 4)
        self.pool2 = nn.AvgPool2d(3, stride=2, padding=1)
        self.group3 = make_conv_blocks(2)
        self.pool3 = nn.AvgPool2d(3, stride=2, padding=1)
        self.group4 = make_conv_blocks(2, 32, feature_count)
        self.pool4 = nn.AvgPool2d(3, stride=2, padding=1)
        self.group5 = make_conv_blocks(3 if patchwise else 2, feature_count, feature_count)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.fc2 = nn.Linear(feature_count, 1)

    def forward(self, poor: Tensor, rich: Tensor | None = None) -> Tensor:
        x = self.group1_b(self.group1(poor))
        if rich is not None:
            x = x - self.group1_b(self.group1(rich))
        x = self.fingerprint(x)
        x = self.pool2(self.group2(x))
        x = self.pool3(self.group3(x))
        x = self.pool4(self.group4(x))
        logits: Tensor = self.fc2(self.average(self.group5(x)).flatten(1))
        return logits.flatten()
