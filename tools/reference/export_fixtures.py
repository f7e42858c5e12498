#!/usr/bin/env python3
"""Writes the image and checkpoint fixtures of the tests, and the pixels that Pillow decodes.

    export_fixtures.py tests/fixtures                   the files, images.tsv, distortions.tsv
    export_fixtures.py --list DIRECTORY > listing.tsv   the same listing for other images

A listing has one row per file: its name, then "refused" or the width, the height and a checksum of
the RGBA pixels. For formats whose decoders may round differently, "-" and the mean color of each
quadrant replace the checksum.
"""

import argparse
import collections
import io
import os
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

# The counter-clockwise rotation, in degrees, that undoes each EXIF orientation.
UNDO_ORIENTATION = {3: 180, 6: 90, 8: 270}


def write_images(directory: Path) -> None:
    y, x = np.mgrid[:35, :47]
    noise = np.random.default_rng(0).integers(24, size=(35, 47, 3))
    rgb = Image.fromarray((np.stack([4 * x, 6 * y, 220 - 3 * x - 2 * y], -1) + noise).astype("u1"))
    rgba = rgb.copy()
    rgba.putalpha(Image.fromarray(np.clip(12 * x - 60, 0, 255).astype("u1")))
    gray_16_bit = Image.fromarray((1300 * x + 100 * y).astype("u2"))
    palette = rgb.quantize(16)
    frames = {"save_all": True, "append_images": [rgb.rotate(180)]}
    rotation_exif = Image.Exif()
    rotation_exif[0x0112] = 6
    files: dict[str, tuple[Image.Image, dict[str, object]]] = {
        "baseline.jpg": (rgb, {}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "restarts.jpg": (rgb, {"restart_marker_rows": 1}),
        "turned.jpg": (rgb, {"exif": rotation_exif}),
        "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (Image.merge("CMYK", rgba.split()), {}),
        "rgb.png": (rgb, {}),
        "flat_and_noisy.png": (
            Image.composite(rgb, Image.new("RGB", rgb.size, (200, 255, 7)), rgba),
            {},
        ),
        "alpha.png": (rgba, {}),
        "palette.png": (palette, {"transparency": 3}),
        "deep.png": (gray_16_bit, {}),
        "animated.png": (rgb, frames),
        "lossy.webp": (rgb, {}),
        "alpha.webp": (rgba, {"lossless": True}),
        "animated.webp": (rgb, frames | {"lossless": True}),
        "rgb.heic": (rgb, {"quality": 90}),
        "alpha.avif": (rgba, {"quality": 90}),
        "animated.avif": (rgb, frames | {"quality": 90}),
        "lzw.tiff": (rgb, {"compression": "tiff_lzw"}),
        "alpha.tiff": (rgba, {}),
        "cmyk.tiff": (Image.merge("CMYK", rgba.split()), {}),
        "grey_alpha.tiff": (rgba.convert("LA"), {"strip_size": 500, "compression": "packbits"}),
        "jpeg.tiff": (rgb.convert("YCbCr"), {"compression": "jpeg"}),
        "palette.tiff": (palette, {}),
        "deep.tiff": (gray_16_bit, {}),
        "palette.gif": (palette, {"transparency": 3, "interlace": True}),
        "animated.gif": (rgb, frames),
        "rgb.bmp": (rgb, {}),
        "palette.bmp": (palette, {}),
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, (image, options) in files.items():
        image.copy().save(directory / name, None, **options)


def write_irregular_images(directory: Path) -> None:
    """Writes files that a codec library rejects or misreads with its default settings."""
    y, x = np.mgrid[:64, :128]
    gradient = Image.fromarray(np.stack([2 * x, 4 * y, x + y], -1).astype("u1"))
    directory.mkdir(parents=True, exist_ok=True)
    gradient.save(directory / "grid.heic", tile_size=64)
    Image.new("L", (33000, 2), 90).save(directory / "wide.avif", speed=10)

    xmp = b"<x:xmpmeta/>"
    output = io.BytesIO()
    gradient.save(output, "AVIF", xmp=xmp)
    content = output.getvalue()
    extent = struct.pack(">II", content.index(xmp), len(xmp))
    assert content.count(extent) == 1
    (directory / "xmp_outside_file.avif").write_bytes(
        content.replace(extent, struct.pack(">II", 2 * len(content), len(xmp)))
    )


def compute_checksum(pixels: np.typing.NDArray[np.uint8]) -> int:
    weights = np.arange(pixels.size, dtype=np.uint64) % 65521 + 1
    return int(np.dot(pixels.ravel().astype(np.uint64), weights))


def format_distortion_table(path: Path) -> str:
    """Returns rows of: distortion, its two parameters, input width and height, checksum."""
    random = np.random.default_rng(0)
    rows = []
    for size in ((47, 35), (16, 17), (3, 2), (1, 1)):
        source = Image.open(path).crop((0, 0, *size))
        results: dict[tuple[str, float, float], Image.Image] = {}
        for width, height in [(32, 32), size, *random.integers(1, 60, size=(12, 2)).tolist()]:
            results["resize", width, height] = source.resize(
                (width, height), Image.Resampling.BILINEAR
            )
        for width, height in ((13, 9), (31, 34), (58, 40)):
            results["lanczos", width, height] = source.resize(
                (width, height), Image.Resampling.LANCZOS
            )
        for sigma in [0, 0.1, 0.5, 1, 3, *random.uniform(size=12).tolist()]:
            results["blur", sigma, 0] = Image.fromarray(
                gaussian_filter(np.array(source), (sigma, sigma, 0))
            )
        for quality in (5, 70, 85, 95, 100):
            file = io.BytesIO()
            source.save(file, "JPEG", quality=quality)
            results["jpeg", quality, 0] = Image.open(file)
        rows += [[*key, *size, compute_checksum(np.array(image))] for key, image in results.items()]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


class CommandPayload:
    """Runs a shell command if it is unpickled, which the weight reader must never do."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return os.system, ("touch pickle-was-executed",)


def write_checkpoints(directory: Path) -> None:
    numbers = torch.arange(12.0)
    state = collections.OrderedDict(
        transposed=numbers.reshape(3, 4).T,
        sliced=numbers[3:9:2],
        expanded=numbers[5:6].expand(2),
        half=torch.tensor([1.5, -0.25]).half(),
        bfloat=torch.tensor([1.5, -0.25]).bfloat16(),
        parameter=torch.nn.Parameter(torch.tensor([0.1], dtype=torch.float64)),
        counter=torch.tensor(7),
    )
    prefixed = {f"module.{key}": tensor for key, tensor in state.items()}
    extras = {"epoch": 3, "best": np.float64(0.9), "options": argparse.Namespace(lr=1e-3)}
    directory.mkdir(parents=True, exist_ok=True)
    torch.save(state, directory / "bare.pth")
    torch.save({"netC": prefixed}, directory / "wrapped.pth")
    torch.save({"model": prefixed} | extras, directory / "with_extras.pth")
    torch.save({"state_dict": state} | extras, directory / "protocol4.pth", pickle_protocol=4)
    torch.save({"model": state, "trap": CommandPayload()}, directory / "trap.pth")
    torch.save(torch.nn.Linear(1, 1), directory / "whole_module.pth")


def describe_image(path: Path) -> list[object]:
    with Image.open(path) as image:
        image.load()
        png_depth = path.read_bytes()[24] if image.format == "PNG" else 8
        if image.mode == "L" and "transparency" in image.info:  # Pillow leaves it unscaled.
            image.info["transparency"] *= 255 // (2**png_depth - 1)
        is_16_bit = image.mode.startswith("I") or png_depth == 16
        is_16_bit |= image.format == "TIFF" and 16 in np.atleast_1d(image.getexif().get(258, 1))
        is_exact = not is_16_bit and image.format not in ("HEIF", "AVIF")
        if image.mode.startswith("I"):  # Pillow clips these.
            values = np.array(image)
            opaque = values != image.info.get("transparency", -1)
            pixels = np.stack([np.round(values / 257)] * 3 + [255 * opaque], -1).astype("u1")
        else:
            angle = UNDO_ORIENTATION.get(image.info.get("original_orientation") or 1, 0)
            pixels = np.array(image.convert("RGBA").rotate(angle, expand=True))
    pixels[pixels[..., 3] == 0] = 0
    height, width = pixels.shape[:2]
    if is_exact:
        return [width, height, compute_checksum(pixels)]
    halves = np.array_split(pixels, 2)
    quadrants = [part for half in halves for part in np.array_split(half, 2, axis=1)]
    return [width, height, "-", *(f"{mean:.1f}" for q in quadrants for mean in q.mean(axis=(0, 1)))]


def format_listing(directory: Path) -> str:
    rows = []
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() not in Image.registered_extensions():
            continue
        try:
            fields = describe_image(path)
        except (OSError, SyntaxError):
            fields = ["refused"]
        rows.append("\t".join(map(str, [path.relative_to(directory), *fields])) + "\n")
    return "".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--list", action="store_true", help="only list the images in the directory")
    arguments = parser.parse_args()
    pillow_heif.register_heif_opener()
    if arguments.list:
        print(format_listing(arguments.directory), end="")
        return
    write_images(arguments.directory / "images")
    write_irregular_images(arguments.directory / "irregular_images")
    (arguments.directory / "distortions.tsv").write_text(
        format_distortion_table(arguments.directory / "images/flat_and_noisy.png")
    )
    write_checkpoints(arguments.directory / "checkpoints")
    (arguments.directory / "images.tsv").write_text(format_listing(arguments.directory / "images"))


if __name__ == "__main__":
    main()
