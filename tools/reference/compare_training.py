#!/usr/bin/env python3
"""Trains with the program and with PyTorch, from the same weights on the same batches.

    compare_training.py --photos DIRECTORY

The fakes are the photographs halved and enlarged again. Every fourth photograph is held out.
It prints both loss curves, and both models' AUC on the held-out images.
"""

import argparse
import json
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from model_files import compute_logits, find_program, load_network, read_mosaics, run_program
from PIL import Image
from safetensors.torch import load_file
from torch_network import PatchCraft


def write_dataset(photo_directory: Path, output_directory: Path) -> None:
    for index, path in enumerate(sorted(photo_directory.iterdir())):
        real = Image.open(path).convert("RGB")
        half = real.resize((real.width // 2, real.height // 2), Image.Resampling.BICUBIC)
        fake = half.resize(real.size, Image.Resampling.BICUBIC)
        split_directory = output_directory / ("test" if index % 4 == 3 else "train")
        for label, image in (("real", real), ("fake", fake)):
            (split_directory / label).mkdir(parents=True, exist_ok=True)
            image.save(split_directory / label / f"{index}.png")


def compute_auc(logits: dict[Path, float]) -> float:
    fakes, reals = (
        [v for path, v in logits.items() if path.parent.name == label] for label in ("fake", "real")
    )
    return sum((f > r) + (f == r) / 2 for f in fakes for r in reals) / (len(fakes) * len(reals))


def train_on_saved_batches(network: PatchCraft, batch_directory: Path) -> list[float]:
    """Returns the loss of each step."""
    network.train()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.Adam(network.parameters())
    losses = []
    for batch in map(load_file, sorted(batch_directory.iterdir())):
        optimizer.zero_grad()
        logits = compute_logits(network, [batch[k].permute(0, 3, 1, 2) for k in ("poor", "rich")])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["labels"])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    network.eval()
    return losses


def compare_training(arguments: argparse.Namespace, directory: Path) -> None:
    run = partial(run_program, arguments.program)
    write_dataset(arguments.photos, directory / "data")
    train = partial(run, "train", "--recipe=paper", f"--data={directory}/data")
    train = partial(train, f"--batch={arguments.batch}", f"--seed={arguments.seed}")
    train(f"--out={directory}/initial", "--steps=1", "--lr=0")  # Writes the initial weights.
    initial_model = directory / "initial/model.safetensors"
    train(
        f"--out={directory}/run",
        f"--steps={arguments.steps}",
        f"--init={initial_model}",
        f"--save-batches={directory}/batches",
    )
    log = map(json.loads, (directory / "run/log.jsonl").read_text().splitlines())
    losses = [record["loss"] for record in log if "loss" in record]
    network = load_network(initial_model)
    torch_losses = train_on_saved_batches(network, directory / "batches")

    print(f"{'mean loss of steps':<20}{'patchcraft':>12}{'PyTorch':>12}")
    begins = [begin for begin in (0, 1, 5, *range(10, len(losses), 20)) if begin < len(losses)]
    for begin, end in pairwise([*begins, len(losses)]):
        means = [torch.tensor(curve[begin:end]).mean().item() for curve in (losses, torch_losses)]
        print(f"{f'{begin + 1} to {end}':<20}{means[0]:>12.6f}{means[1]:>12.6f}")

    model_option = f"--model={directory}/run/model.safetensors"
    lines = run("detect", directory / "data/test", model_option, "--views=1", "--format=jsonl")
    records = map(json.loads, lines.splitlines())
    logits = {Path(record["path"]): record["logit"] for record in records}
    torch_logits = {}
    for path in logits:
        run("smash", path, "--out", directory / "mosaics")
        images = read_mosaics(directory / "mosaics", network)
        with torch.no_grad():
            torch_logits[path] = compute_logits(network, images).item()
    print(f"{'held-out AUC':<20}{compute_auc(logits):>12.3f}{compute_auc(torch_logits):>12.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--program", type=Path, default=find_program())
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as directory:
        compare_training(parser.parse_args(), Path(directory))


if __name__ == "__main__":
    main()
