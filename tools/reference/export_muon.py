#!/usr/bin/env python3
"""Exports five steps of torch.optim.Muon, which tests/engine/muon_test.cc replays.

export_muon.py tests/fixtures/muon_steps.safetensors
"""

import argparse
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import save_file
from torch import Tensor

SHAPES = {"wide": (8, 4, 3, 3), "square": (12, 12), "tall": (20, 6)}
STEP_COUNT = 5


def compute_trajectory(
    initial: Tensor, gradients: list[Tensor], dtype: torch.dtype
) -> list[Tensor]:
    """Returns the weight after each step, with the Newton-Schulz iteration in `dtype`."""
    weight = torch.nn.Parameter(initial.flatten(1).double())
    optimizer = torch.optim.Muon(
        [weight], lr=0.02, momentum=0.95, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    trajectory = []
    for gradient in gradients:
        weight.grad = gradient.flatten(1).double()
        with mock.patch("torch.bfloat16", dtype):  # The optimizer has no argument for it.
            optimizer.step()
        trajectory.append(weight.detach().float().reshape(initial.shape))
    return trajectory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    output_path = parser.parse_args().output_path
    torch.manual_seed(0)
    tensors = {}
    for name, shape in SHAPES.items():
        initial = tensors[f"{name}/initial"] = 0.1 * torch.randn(shape)
        gradients = [2.0**-step * torch.randn(shape) for step in range(STEP_COUNT)]
        series = {
            "gradient": gradients,
            "weight_f64": compute_trajectory(initial, gradients, torch.float64),
            "weight_bf16": compute_trajectory(initial, gradients, torch.bfloat16),
        }
        for key, values in series.items():
            tensors |= {f"{name}/{step}/{key}": value for step, value in enumerate(values, 1)}
    save_file(tensors, output_path)


if __name__ == "__main__":
    main()
