#!/usr/bin/env python3
"""Times the program beside PyTorch, ONNX Runtime and OpenVINO, on the same cores.

    compare_peers.py --model RPTC.pth --images PNG_DIRECTORY [--tasks detect train]

The program is timed end to end: it reads, decodes, augments and smashes. The peers run only the
network, on preloaded tensors. Each peer's settings are tuned first, one at a time. The measurements
are then interleaved for several rounds, so that noise affects all of them equally.

For the built-in network, give --model patchcraft/built_in_model.safetensors. Its recipe is robust,
so training throughput then counts patches.
"""

import argparse
import dataclasses
import importlib.metadata
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import peers
from PIL import Image

PROGRAM = "patchcraft"
TASKS = ("detect", "train")
CORES = sorted(os.sched_getaffinity(0))


class RunningPeer:
    """A peer with given settings, warmed up and waiting in processes of its own."""

    def __init__(self, model: Path, settings: peers.Settings) -> None:
        self.settings = settings
        self.connections = []
        self.processes = []
        context = multiprocessing.get_context("spawn")
        core_sets = [CORES] if settings.parallel == "threads" else [[core] for core in CORES]
        for cores in core_sets:
            parent_end, child_end = context.Pipe()
            os.sched_setaffinity(0, cores)  # The child inherits it.
            arguments = (child_end, model, settings, len(cores))
            self.processes.append(
                context.Process(target=peers.run_worker, args=arguments, daemon=True)
            )
            self.processes[-1].start()
            child_end.close()
            self.connections.append(parent_end)
        os.sched_setaffinity(0, CORES)
        self.error = max(connection.recv() for connection in self.connections)

    def measure_throughput(self, seconds: float) -> float:
        for connection in self.connections:
            connection.send(seconds)
        return float(sum(connection.recv() for connection in self.connections))

    def stop(self) -> None:
        """Joins the workers, so that their shutdown does not slow the next measurement."""
        for process in self.processes:
            process.kill()
            process.join()


def format_settings(settings: peers.Settings) -> str:
    return (
        f"{settings.precision}, {settings.filters} filters, batch {settings.batch},"
        f" {settings.parallel}"
    )


def is_patchwise(model: Path) -> bool:
    return bool(peers.read_config(model)["topology"] == "patchwise")


def tune_peer(arguments: argparse.Namespace, peer: str, training: bool) -> RunningPeer:
    model, seconds = arguments.model, arguments.seconds
    choices = peers.list_candidates(peer, training, is_patchwise(model))
    best = RunningPeer(
        model,
        peers.Settings(peer, training, **{name: values[0] for name, values in choices.items()}),
    )
    for name in arguments.tune:
        for value in choices[name][1:]:  # `best` starts with the first value.
            candidate = RunningPeer(model, dataclasses.replace(best.settings, **{name: value}))
            throughputs = [
                (best.measure_throughput(seconds / 3), candidate.measure_throughput(seconds / 3))
                for _ in range(3)
            ]
            old, new = map(max, zip(*throughputs, strict=True))
            print(
                f"  {peer}: {new:.1f} with {format_settings(candidate.settings)}; was {old:.1f}",
                flush=True,
            )
            if new > old:
                best, candidate = candidate, best
            candidate.stop()
    return best


def link_images(source: Path, directory: Path, count: int) -> None:
    images = [path for path in sorted(source.rglob("*.png")) if Image.open(path).size == (256, 256)]
    if not images:
        raise SystemExit(f"{source} holds no 256x256 PNG files")
    for i in range(count):  # The labels do not matter.
        link = directory / ("real", "fake")[i % 2] / f"{i:06}.png"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(images[i % len(images)].resolve())


def measure_detect(program: Path, model: Path, directory: Path) -> float:
    start = time.perf_counter()
    command = [program, "detect", directory, "--model", model, "--views", "1", "--format", "jsonl"]
    with tempfile.TemporaryFile() as records:
        subprocess.run([str(argument) for argument in command], stdout=records, check=True)
        seconds = time.perf_counter() - start
        records.seek(0)
        return len(records.readlines()) / seconds


def measure_train(program: Path, model: Path, directory: Path) -> float:
    """Reads the throughput from the training log. Like the peers, it omits two warm-up steps."""
    # A small shuffle buffer makes this short run read images at the rate of a long one.
    recipe = "robust --pool 8 --steps 32" if is_patchwise(model) else "paper --steps 10"
    with tempfile.TemporaryDirectory() as output:
        command = [program, "train", "--data", directory, "--out", output, "--holdout", "0.01"]
        command += ["--recipe", *recipe.split()]
        subprocess.run(
            [str(argument) for argument in command], stdout=subprocess.DEVNULL, check=True
        )
        records = map(json.loads, Path(output, "log.jsonl").read_text().splitlines())
        return float(
            statistics.harmonic_mean([r["images_per_second"] for r in records if "loss" in r][2:])
        )


def compare_task(arguments: argparse.Namespace, training: bool, directory: Path) -> None:
    names = [name for name in arguments.peers if not training or name in peers.TRAINING_PEERS]
    tuned = {name: tune_peer(arguments, name, training) for name in names}
    measure_program = measure_train if training else measure_detect
    throughputs: dict[str, list[float]] = {name: [] for name in (PROGRAM, *names)}
    for _ in range(arguments.rounds):
        throughputs[PROGRAM].append(measure_program(arguments.program, arguments.model, directory))
        for name, peer in tuned.items():
            throughputs[name].append(peer.measure_throughput(arguments.seconds))
    for peer in tuned.values():
        peer.stop()

    medians = {name: statistics.median(values) for name, values in throughputs.items()}
    task = "train" if training else "detect"
    print(f"\n{task:<18}{'images/s':>9}{'range':>14}{'ratio':>8}  settings")
    for name, values in throughputs.items():
        value_range = f"{min(values):.1f}-{max(values):.1f}"
        settings = format_settings(tuned[name].settings) if name in tuned else "f32, from files"
        if name in tuned and not training:
            settings += f"; logit off by {tuned[name].error:.0e}"
        ratio = medians[PROGRAM] / medians[name]
        print(f"{name:<18}{medians[name]:>9.1f}{value_range:>14}{ratio:>7.2f}x  {settings}")
    fastest = max(tuned, key=medians.__getitem__)
    print(f"{medians[PROGRAM] / medians[fastest]:.2f}x the fastest peer, {fastest}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument(
        "--images", type=Path, required=True, help="a directory of 256x256 PNG files"
    )
    parser.add_argument("--program", type=Path, default=Path("build/patchcraft"))
    parser.add_argument("--peers", nargs="+", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument(
        "--tune", nargs="*", choices=peers.TUNABLE, default=peers.TUNABLE, help="none, if empty"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=4, help="for one measurement of a peer")
    arguments = parser.parse_args()

    versions = (
        f"{n} {importlib.metadata.version(n)}" for n in ("torch", "onnxruntime", "openvino")
    )
    print(f"{len(CORES)} cores; {', '.join(versions)}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        link_images(arguments.images, Path(directory), 500 * len(CORES))
        for task in arguments.tasks:
            compare_task(arguments, task == "train", Path(directory))


if __name__ == "__main__":
    main()
