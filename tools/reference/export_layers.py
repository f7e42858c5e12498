#!/usr/bin/env python3
"""Writes the fixture of tests/layers/verification_test.cc, which defines the same network.

export_layers.py tests/fixtures/layers_reference.safetensors
"""

import sys

import torch
from reference_export import export_module
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, image: Tensor) -> Tensor:
        output: Tensor = self.body(image) + self.shortcut(image)
        return output


class SmallResNet(nn.Module):
    """`stem` is frozen, and `relu` is called three times and works in place."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1).requires_grad_(False)
        self.relu = nn.ReLU(inplace=True)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.block1 = Residual(
            nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)),
            nn.Sequential(),
        )
        self.block2 = Residual(
            nn.Sequential(nn.Conv2d(4, 6, 3, stride=2, padding=1), nn.BatchNorm2d(6)),
            nn.Sequential(nn.Conv2d(4, 6, 1, stride=2, bias=False)),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(6 * 2 * 3, 5))

    def forward(self, image: Tensor) -> Tensor:
        features = self.pool(self.relu(self.stem(image)))
        features = self.relu(self.block1(features))
        logits: Tensor = self.head(self.relu(self.block2(features)))
        return logits


if __name__ == "__main__":
    torch.manual_seed(0)
    network = SmallResNet()
    for name, tensor in network.state_dict().items():
        if ".body.1." in name and tensor.is_floating_point():  # No BatchNorm is the identity.
            tensor.uniform_(0.5, 1.5)
    export_module(network, [torch.randn(2, 3, 7, 10)], sys.argv[1])
