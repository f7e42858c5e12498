#!/usr/bin/env python3
"""Exports what PyTorch computes with a PatchCraft model, for `patchcraft verify`.

    export_reference.py --checkpoint RPTC.pth --out reference.safetensors
    export_reference.py --checkpoint RPTC.pth --mosaics mosaics/ --out reference.safetensors
    export_reference.py --seed 1 --save-weights random.safetensors --out reference.safetensors

The file holds every layer's output in inference, and training steps on random bytes. For a network
of your own, call export_module() in tools/reference/reference_export.py.
"""

import argparse
import copy
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parent / "reference"))

from model_files import compute_logits, load_network, read_mosaics
from reference_export import Batch, export_module
from torch_network import PatchCraft


@torch.no_grad()
def make_random_network() -> PatchCraft:
    """Weights that expose mistakes: no BatchNorm is the identity, and Hardtanh clips."""
    network = PatchCraft()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        if isinstance(module, nn.BatchNorm2d):
            assert module.running_mean is not None and module.running_var is not None
            module.weight.uniform_(0.5, 1.5).mul_(torch.randn(32).sign())
            module.bias.normal_(0, 0.5)
            module.running_mean.normal_(0, 0.5)
            module.running_var.uniform_(0.5, 2)
    network.get_buffer("group1_b.1.running_var").mul_(0.02)
    network.get_buffer("group1_b.1.running_mean").mul_(0.2)
    network.eval()
    return network


def sample_images(network: PatchCraft, batch_size: int, size: tuple[int, int]) -> list[Tensor]:
    return [
        torch.randint(256, (batch_size, *size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
        for _ in range(2 if network.has_contrast else 1)
    ]


@torch.no_grad()
def compute_threshold_margin(network: PatchCraft, images: list[Tensor]) -> float:
    """The smallest distance of an activation's input from its clipping threshold, in training."""
    network = copy.deepcopy(network).double().train()
    margins: list[float] = []

    def record_margin(module: nn.Module, inputs: tuple[Tensor]) -> None:
        limits = (module.min_val, module.max_val) if isinstance(module, nn.Hardtanh) else (0.0,)
        margins.extend((inputs[0] - limit).abs().min().item() for limit in limits)

    for module in network.modules():
        if isinstance(module, nn.ReLU | nn.Hardtanh):
            module.register_forward_pre_hook(record_margin)
    compute_logits(network, images)
    return min(margins)


def sample_batches(
    network: PatchCraft, step_count: int, batch_size: int, size: tuple[int, int]
) -> list[Batch]:
    """The first batch is the candidate with the largest threshold margin.

    One value that rounds to the other side of a threshold moves a small batch's gradients by 1e-3.
    """
    if step_count == 0:
        return []
    candidate_count = max(1, min(200, 300_000 // (batch_size * size[0] * size[1])))
    candidates = (sample_images(network, batch_size, size) for _ in range(candidate_count))
    inputs = [max(candidates, key=lambda images: compute_threshold_margin(network, images))]
    inputs += [sample_images(network, batch_size, size) for _ in range(step_count - 1)]
    return [Batch(images, (torch.arange(batch_size) % 2).float()) for images in inputs]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the reference file to write")
    add("--checkpoint", type=Path, help="any model that patchcraft loads (default: random weights)")
    add("--program", type=Path, help="converts it (default: build/patchcraft, or on the PATH)")
    add("--save-weights", type=Path, help="also write the weights, as safetensors")
    add("--mosaics", type=Path, help="an output directory of smash (default: random bytes)")
    add("--size", type=int, nargs=2, default=(13, 19), metavar=("HEIGHT", "WIDTH"))
    add("--steps", type=int, default=3, help="the number of training steps; 0 for none")
    add("--batch", type=int, default=3, help="the batch size of those steps")
    add("--seed", type=int, default=0)
    arguments = parser.parse_args()
    checkpoint = arguments.checkpoint
    if not checkpoint and not arguments.save_weights:
        parser.error("give --checkpoint, or --save-weights to keep the random weights")
    for output in (arguments.out, arguments.save_weights):
        if checkpoint and output and output.resolve() == checkpoint.resolve():
            parser.error(f"output path {output} is the same file as --checkpoint")

    torch.manual_seed(arguments.seed)
    network = load_network(checkpoint, arguments.program) if checkpoint else make_random_network()
    if arguments.save_weights:
        save_file(network.state_dict(), arguments.save_weights)
    if arguments.mosaics:
        images = read_mosaics(arguments.mosaics, network)
    else:
        images = sample_images(network, 1, arguments.size)
    tensors = export_module(
        network,
        images,
        arguments.out,
        batches=sample_batches(network, arguments.steps, arguments.batch, arguments.size),
        compute_loss=nn.functional.binary_cross_entropy_with_logits,
        output_name="logit",
        call_labels=("poor", "rich"),
    )
    print(f"wrote {arguments.out}; logit {tensors['logit'].item():.9f}")


if __name__ == "__main__":
    main()
