#!/usr/bin/env python3
"""Times the paper's network on a GPU, in the program and in PyTorch, both in bf16.

    compare_gpu.py --model model.safetensors

Both start from inputs that are on the GPU. PyTorch has channels last, cuDNN's benchmark
mode, fused Adam, BatchNorm folded for inference, and its fastest filters of the filter bank.
The exit status is 1 unless the program is twice as fast as the faster of eager and compiled.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from peers import (
    Settings,
    Step,
    fold_batch_norms,
    list_candidates,
    make_pytorch_step,
    make_pytorch_training_step,
    set_filter_implementation,
)
from torch_network import PatchCraft

DEVICE = "cuda"
MOSAIC_SIZE = 256
BATCH_SIZES = {"inference": 64, "training": 32}
REQUIRED_SPEEDUP = 2


def print_row(name: str, result: str) -> None:
    print(f"{name:<48}{result}", flush=True)


def measure_milliseconds(step: Step, seconds: float) -> float:
    def time_steps(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        getattr(torch, DEVICE).synchronize()
        return (time.perf_counter() - start) / count

    time_steps(5)  # Warm-up: compilation and cuDNN's algorithm search.
    return 1000 * time_steps(max(1, round(seconds / time_steps(3))))


def time_peer(arguments: argparse.Namespace, peer: str, task: str, filters: str) -> float:
    settings = Settings(peer, task == "training", "bf16", filters, "threads", BATCH_SIZES[task])
    network = set_filter_implementation(PatchCraft().eval(), filters).to(DEVICE)
    inputs = [
        torch.rand(settings.batch, 3, MOSAIC_SIZE, MOSAIC_SIZE, device=DEVICE) for _ in range(2)
    ]
    with torch.set_grad_enabled(settings.training):
        if settings.training:
            step = make_pytorch_training_step(network, inputs, settings)
        else:
            step = make_pytorch_step(fold_batch_norms(network), inputs, settings, 1)
        return measure_milliseconds(step, arguments.seconds)


def time_program(arguments: argparse.Namespace) -> dict[str, str]:
    """Runs `bench`, and maps the name of each output row to its result."""
    command = [arguments.program, "bench", "--model", arguments.model, "--device", "cuda"]
    command += ["--precision", "bf16", "--seconds", str(arguments.seconds)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(re.findall(r"^  (\S.*?)  +(\d.*)$", output, re.MULTILINE))


def compare_task(arguments: argparse.Namespace, task: str, program_result: float) -> bool:
    candidates = list_candidates("PyTorch eager", task == "training", False)["filters"]
    eager, filters = min(
        (time_peer(arguments, "PyTorch eager", task, filters), filters) for filters in candidates
    )
    print_row(f"PyTorch eager: {task}", f"{eager:.3f} ms, with {filters} filters")
    try:
        compiled = time_peer(arguments, "PyTorch compiled", task, filters)
    except RuntimeError as error:  # The other task can still be timed.
        print_row(f"PyTorch compiled: {task}", f"FAILED: {error}")
        return False
    print_row(f"PyTorch compiled: {task}", f"{compiled:.3f} ms")
    speedup = min(eager, compiled) / program_result
    print_row(
        f"speedup: {task}",
        f"{speedup:.2f} times, {'ok' if speedup >= REQUIRED_SPEEDUP else 'TOO SLOW'}",
    )
    return speedup >= REQUIRED_SPEEDUP


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, required=True, help="with a mosaic size of 256")
    parser.add_argument("--program", type=Path, default=Path("build/patchcraft"))
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    arguments = parser.parse_args()
    arguments.program = arguments.program.absolute()
    torch.backends.cudnn.benchmark = True

    program_result = time_program(arguments)
    for name, result in program_result.items():
        print_row(f"patchcraft: {name}", result)
    fast_enough = [
        compare_task(arguments, task, float(program_result[f"{task}, batch {batch}"].split()[0]))
        for task, batch in BATCH_SIZES.items()
    ]
    sys.exit(0 if all(fast_enough) else 1)


if __name__ == "__main__":
    main()
