"""Times the benchmark's distortions of one image against Pillow and SciPy.

First run: make build/benchmarks/time_distortions
"""

import argparse
import io
import subprocess
import timeit
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


def make_peer_functions(image: Image.Image) -> dict[str, Callable[[], object]]:
    pixels = np.asarray(image)

    def round_trip_jpeg() -> object:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=95)
        return Image.open(file).load()

    half = (image.width // 2, image.height // 2)
    return {
        "jpeg:95": round_trip_jpeg,
        "blur:1": lambda: [gaussian_filter(pixels[..., channel], 1) for channel in range(3)],
        "resize:0.5": lambda: image.resize(half, Image.Resampling.BILINEAR),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--timer", default="build/benchmarks/time_distortions")
    args = parser.parse_args()

    functions = make_peer_functions(Image.open(args.image).convert("RGB"))
    lines = subprocess.check_output([args.timer, args.image, ",".join(functions)], text=True)
    print(f"{'ms':12}{'C++':>8}{'Python':>8}")
    for name, milliseconds in (line.split() for line in lines.splitlines()):
        min_seconds = min(timeit.repeat(functions[name], number=1, repeat=15))
        print(f"{name:12}{float(milliseconds):8.2f}{1000 * min_seconds:8.2f}")


if __name__ == "__main__":
    main()
