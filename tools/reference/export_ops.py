#!/usr/bin/env python3
"""Exports PyTorch's results for the engine's ops and optimizers, in f64.

    export_ops.py tests/fixtures/op_reference.safetensors

tests/engine/op_reference_test.cc and optimizer_test.cc compare the engine with them.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

IMAGE_SHAPE = (2, 5, 4, 3)  # Channels-last, as in the engine.
OPTIMIZER_STEP_COUNT = 4


def to_nchw(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def to_nhwc(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def apply_max_pool(images: Tensor) -> Tensor:
    return to_nhwc(functional.max_pool2d(to_nchw(images), 3, stride=2, padding=1))


def apply_residual_blocks(images: Tensor, weight: Tensor) -> Tensor:
    """Two residual blocks that share one weight."""
    x = to_nchw(images)
    for _ in range(2):
        x = x + functional.conv2d(x, weight, padding=1).relu()
    return to_nhwc(x)


# Each op's function and input shapes.
OPS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
    "add": (torch.add, [(2, 3), (2, 3)]),
    "mul": (torch.mul, [(2, 3), (2, 3)]),
    "negate": (torch.neg, [(5,)]),
    "sigmoid": (torch.sigmoid, [(5,)]),
    "sum": (torch.sum, [(2, 3)]),
    "mean": (torch.mean, [(2, 3)]),
    "sum_axis": (lambda x: x.sum(1), [(2, 3, 4)]),
    "mean_axis": (lambda x: x.mean(-1), [(2, 3, 4)]),
    "matmul": (torch.matmul, [(3, 4), (4, 2)]),
    "transpose": (lambda x: x.transpose(-2, -1), [(2, 3, 4)]),
    "concat": (lambda *inputs: torch.cat(inputs, 1), [(2, 1, 3), (2, 3, 3), (2, 2, 3)]),
    "flatten": (lambda x: to_nchw(x).flatten(1), [(2, 2, 3, 4)]),
    "cross_entropy": (lambda x: functional.cross_entropy(x, torch.tensor([3, 0, 1])), [(3, 4)]),
    "max_pool2d": (apply_max_pool, [IMAGE_SHAPE]),
    "max_pool2d_ties": (apply_max_pool, [IMAGE_SHAPE]),  # The inputs are rounded to integers.
    "conv2d_without_bias": (
        lambda x, weight: to_nhwc(functional.conv2d(to_nchw(x), weight, stride=2, padding=1)),
        [IMAGE_SHAPE, (2, 3, 3, 3)],
    ),
    "residual": (apply_residual_blocks, [(1, 3, 4, 2), (2, 2, 3, 3)]),
    "dropout": (lambda x: functional.dropout(x, 0.25), [(40,)]),
}

OPTIMIZERS: dict[str, Callable[[list[Tensor]], torch.optim.Optimizer]] = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1),
    "sgd_momentum": lambda parameters: torch.optim.SGD(
        parameters, lr=0.1, momentum=0.9, weight_decay=0.05
    ),
    "adamw": lambda parameters: torch.optim.AdamW(
        parameters, lr=0.1, betas=(0.8, 0.99), weight_decay=0.05
    ),
}


def export_op(name: str) -> dict[str, Tensor]:
    function, shapes = OPS[name]
    inputs = [torch.randn(shape) for shape in shapes]
    if name.endswith("_ties"):
        inputs = [x.round() for x in inputs]
    output = function(*(x.requires_grad_() for x in inputs))
    grad_output = torch.randn(output.shape)
    tensors = {"output": output, "grad_output": grad_output}
    for index, gradient in enumerate(torch.autograd.grad(output, inputs, grad_output)):
        tensors |= {f"input{index}": inputs[index], f"grad_input{index}": gradient}
    return tensors


def export_optimizer(name: str) -> dict[str, Tensor]:
    """The weight before and after each step, and the gradients."""
    weight = torch.randn(2, 3, requires_grad=True)
    optimizer = OPTIMIZERS[name]([weight])
    tensors = {"weight0": weight.clone()}
    for step in range(1, OPTIMIZER_STEP_COUNT + 1):
        weight.grad = torch.randn(weight.shape)
        tensors[f"gradient{step}"] = weight.grad.clone()
        optimizer.step()
        tensors[f"weight{step}"] = weight.clone()
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    output_path = parser.parse_args().output_path
    torch.set_default_dtype(torch.float64)
    tensors: dict[str, Tensor] = {}
    for name in [*OPS, *OPTIMIZERS]:
        torch.manual_seed(0)
        case = export_op(name) if name in OPS else export_optimizer(name)
        tensors |= {f"{name}/{key}": x.detach().contiguous().clone() for key, x in case.items()}
    save_file(tensors, output_path)


if __name__ == "__main__":
    main()
