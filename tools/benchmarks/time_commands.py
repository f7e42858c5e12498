#!/usr/bin/env python3
"""Times the commands on small and large inputs, from process start to exit.

    time_commands.py [PROGRAM...]

With several programs, such as the builds before and after a change, their runs are interleaved, and
each time is also given relative to the first program's.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

FILE_COUNT = 200
COMMANDS = {
    "detect, one 256x256 PNG": "detect png/real/0.png",
    "detect, one 12-megapixel JPEG": "detect large.jpg",
    "detect, 200 PNG files, one view": "detect png --views 1",
    "detect, 200 JPEG files, one view": "detect jpg --views 1",
    "eval, 200 JPEG files, one view": "eval --data jpg --views 1",
    "explain, one 12-megapixel JPEG": "explain large.jpg --out explanation.png",
    "audit, 200 JPEG files": "audit jpg",
    "train paper, 4 steps": "train --data png --out paper --force --recipe paper --steps 4",
    "detect, 200 PNG files, paper": "detect png --views 1 --model paper/model.safetensors",
    "train robust, 20 steps": "train --data png --out robust --force --pool 8 --steps 20",
}


def write_inputs(photograph: Path, directory: Path) -> None:
    """Writes large.jpg, and two data sets of 256x256 crops with arbitrary labels."""
    image = Image.open(photograph).convert("RGB").resize((4000, 3000))
    image.save(directory / "large.jpg", quality=90)
    for i in range(FILE_COUNT):
        x, y = 190 * (i % 20), 270 * (i // 20)
        for extension in ("png", "jpg"):
            path = directory / extension / ("real", "fake")[i % 2] / f"{i}.{extension}"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.crop((x, y, x + 256, y + 256)).save(path)


def measure_seconds(program: Path, command: str, directory: Path) -> float:
    start = time.perf_counter()
    result = subprocess.run(
        [program.resolve(), *command.split()], cwd=directory, capture_output=True, text=True
    )
    if result.returncode not in (0, 1):  # 1 reports a finding, such as accuracy at chance.
        raise SystemExit(f"{program} {command} failed: {result.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", nargs="*", type=Path, default=[Path("build/patchcraft")])
    parser.add_argument("--rounds", type=int, default=5, help="the fastest round is reported")
    parser.add_argument(
        "--photograph", type=Path, default="/usr/share/palapeli/collection/citrus-fruits.jpg"
    )
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        write_inputs(arguments.photograph, Path(directory))
        for name, command in COMMANDS.items():
            rounds = [
                [
                    measure_seconds(program, command, Path(directory))
                    for program in arguments.programs
                ]
                for _ in range(arguments.rounds)
            ]
            seconds = [min(column) for column in zip(*rounds, strict=True)]
            cells = "".join(f"{value:10.3f} s ({value / seconds[0]:.2f})" for value in seconds)
            print(f"{name:<36}{cells}", flush=True)


if __name__ == "__main__":
    main()
