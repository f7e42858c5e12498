"""Reads the program's models, mosaics and batches into PyTorch."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch_network import PatchCraft


def find_program() -> Path:
    """The checkout's build of the program, or else the installed one."""
    built = Path(__file__).resolve().parents[2] / "build/patchcraft"
    return built if built.exists() else Path(shutil.which("patchcraft") or built)


def run_program(program: Path, *arguments: str | Path) -> str:
    """Returns the standard output. Exits if the program reports a fatal error."""
    try:
        result = subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True)
    except OSError as error:
        sys.exit(f"cannot run {program}: {error.strerror}; run make, or pass --program")
    if result.returncode not in (0, 1):  # Status 1 means that only some inputs failed.
        sys.exit(result.returncode)
    return result.stdout


def read_config(path: Path) -> str | None:
    """The JSON settings of a model file that the program wrote; None for any other file."""
    try:
        return (safe_open(path, "pt").metadata() or {}).get("patchcraft.config")
    except (OSError, SafetensorError):
        return None


def load_network(path: Path, program: Path | None = None) -> PatchCraft:
    """Loads any checkpoint that the program accepts, or "built-in", in evaluation mode."""
    config_json = read_config(path)
    if config_json is None:
        with tempfile.TemporaryDirectory() as directory:
            converted = Path(directory) / "model.safetensors"
            run_program(program or find_program(), "convert", path, converted)
            return load_network(converted)
    config = json.loads(config_json)
    network = PatchCraft(config.get("ablation", "none"), config["patch"], "topology" in config)
    state = {key: t for key, t in load_file(path).items() if not key.startswith("optimizer/")}
    network.load_state_dict(state, strict=True)
    network.eval()
    return network


def read_mosaics(directory: Path, network: PatchCraft) -> list[Tensor]:
    """The output of `patchcraft smash`, as one uint8 tensor [1, 3, height, width] per input."""
    names = ["poor.png", "rich.png"] if network.has_contrast else ["mosaic.png"]
    images = (np.array(Image.open(directory / name).convert("RGB")) for name in names)
    return [torch.from_numpy(image).permute(2, 0, 1)[None] for image in images]


def compute_logits(network: PatchCraft, images: list[Tensor]) -> Tensor:
    """`images` holds one uint8 tensor [batch, 3, height, width] per input."""
    logits: Tensor = network(*(image.to(network.fc2.weight.dtype) / 255 for image in images))
    return logits
