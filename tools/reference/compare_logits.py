#!/usr/bin/env python3
"""Compares `patchcraft detect` with PyTorch in f64, on every back end that this machine can run.

    compare_logits.py --model RPTC.pth photos/ more.jpg

Besides the given images it scores patterns that are hard for Winograd convolutions: on a periodic
or flat image every tile makes the same rounding error, so the errors do not average out.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from model_files import compute_logits, find_program, load_network, read_mosaics, run_program
from PIL import Image

TOLERANCE = 2e-3


def write_patterns(directory: Path) -> None:
    random = np.random.default_rng(0)
    y, x = np.mgrid[:256, :256]
    patterns = {"noise": random.integers(256, size=(256, 256, 3))}
    patterns["binary-noise"] = 255 * random.integers(2, size=(256, 256, 3))
    patterns["ramp"] = np.stack([x, y, 255 - x], axis=-1)
    for period in (1, 2, 4, 8):
        tile = random.integers(256, size=(period, period, 3))[y % period, x % period]
        textures = {
            "checkerboard": 255 * ((x // period + y // period) % 2)[..., None],
            "rows": 255 * (y // period % 2)[..., None],
            "columns": 255 * (x // period % 2)[..., None],
            "tile": tile,
            "faint-tile": 252 + tile // 64,
        }
        for name, texture in textures.items():
            for background in (0, 255):  # Half of the image is flat, so that the mosaics differ.
                pixels = np.where((x < 128)[..., None], texture, np.full(3, background))
                patterns[f"{name}-{period}-on-{background}"] = pixels
    for name, pixels in patterns.items():
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path, help="images or directories")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--program", type=Path, default=find_program())
    arguments = parser.parse_args()
    run = partial(run_program, arguments.program)
    network = load_network(arguments.model, arguments.program).double()

    instruction_sets = run("info").split("instruction sets")[1].splitlines()[0].split()
    backends = [("--kernels", "reference"), *(("--instruction-set", s) for s in instruction_sets)]
    expected: dict[str, float] = {}
    max_error = 0.0
    with tempfile.TemporaryDirectory() as patterns, tempfile.TemporaryDirectory() as mosaics:
        write_patterns(Path(patterns))
        detect = ["detect", patterns, *arguments.paths, "--model", arguments.model, "--views", "1"]
        for option in backends:
            errors = {}
            for line in run(*detect, "--format", "jsonl", *option).splitlines():
                record = json.loads(line)
                path = record["path"]
                if record["logit"] is None:
                    continue
                if path not in expected:
                    run("smash", path, "--out", mosaics, "--model", arguments.model)
                    images = read_mosaics(Path(mosaics), network)
                    with torch.no_grad():
                        expected[path] = compute_logits(network, images).item()
                errors[path] = abs(record["logit"] - expected[path])
            path = max(errors, key=errors.__getitem__)
            max_error = max(max_error, errors[path])
            print(
                f"{option[1]:<10} {len(errors)} images: median error"
                f" {np.median(list(errors.values())):.1e}, largest {errors[path]:.1e}"
                f" ({Path(path).name}, logit {expected[path]:.1f})",
                flush=True,
            )
    sys.exit(0 if max_error <= TOLERANCE else f"the error {max_error:.1e} exceeds {TOLERANCE}")


if __name__ == "__main__":
    main()
