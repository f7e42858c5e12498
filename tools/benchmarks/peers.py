"""The network on the frameworks that patchcraft is compared with, and their settings."""

import contextlib
import ctypes
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from torch_network import FilterBank, PatchCraft

Step = Callable[[], Any]  # Runs one batch, and returns its logits.


@dataclass(frozen=True)
class Settings:
    peer: str
    training: bool
    precision: str
    filters: str
    parallel: str
    batch: int


TUNABLE = ("precision", "filters", "parallel", "batch")


def list_candidates(peer: str, training: bool, patchwise: bool) -> dict[str, tuple[Any, ...]]:
    """The candidate values of each setting, with the fastest in docs/performance.md first.

    "threads" is one process on all cores, and "processes" one on each. A batch counts views, or in
    training the recipe's examples.
    """
    parallel = ("threads", "processes") if peer == "OpenVINO" else ("processes", "threads")
    batch = (8, 1, 2) if peer.startswith("PyTorch") else (1, 2, 8)
    return {
        # ONNX Runtime has no bf16 convolution for x86.
        "precision": ("f32",) if peer == "ONNX Runtime" else ("bf16", "f32"),
        "filters": ("dense", "grouped", "batched") if training else ("grouped", "dense", "batched"),
        "parallel": ("threads",) if training else parallel,
        "batch": (128 if patchwise else 32,) if training else batch,
    }


def read_config(model: Path) -> dict[str, Any]:
    """The configuration in the metadata of `model`, with the paper's values as defaults."""
    from safetensors import safe_open  # A GPU host may lack this package.

    metadata = safe_open(model, "pt").metadata() if model.suffix == ".safetensors" else None
    stored = json.loads((metadata or {}).get("patchcraft.config", "{}"))
    return {"patch": 32, "mosaic": 256, "topology": "paper", **stored}


def make_random_inputs(model: Path, settings: Settings) -> list[Tensor]:
    """One batch of poor and rich mosaics, or of patches."""
    config = read_config(model)
    if config["topology"] == "paper":
        shape = (settings.batch, 3, config["mosaic"], config["mosaic"])
        return [0.5 + stddev * torch.randn(shape) for stddev in (0.01, 0.05)]
    patches = settings.batch * (
        1 if settings.training else (config["mosaic"] // config["patch"]) ** 2
    )
    return [0.5 + 0.05 * torch.randn(patches, 3, config["patch"], config["patch"])]


class BatchedFilterBank(FilterBank):
    """Filters each colour channel as a separate one-channel image."""

    def forward(self, image: Tensor) -> Tensor:
        batch, _, height, width = image.shape
        residuals = nn.functional.conv2d(
            image.reshape(-1, 1, height, width), self.weight, padding=2
        )
        return residuals.reshape(batch, 90, height, width)


def make_dense_filter_bank(filters: Tensor) -> nn.Conv2d:
    """The filter bank as one ungrouped convolution; two thirds of its weights are zero."""
    conv = nn.Conv2d(3, 90, 5, padding=2, bias=False)
    conv.weight.data.zero_()
    for colour in range(3):
        conv.weight.data[30 * colour : 30 * colour + 30, colour] = filters[:, 0]
    return conv


def set_filter_implementation(network: PatchCraft, filters: str) -> PatchCraft:
    if filters == "dense":
        network.group1[0] = make_dense_filter_bank(
            network.get_buffer("group1.hpf.weight")
        ).requires_grad_(False)
    elif filters == "batched":
        network.group1[0] = BatchedFilterBank()
    for module in network.modules():
        if isinstance(module, nn.ReLU | nn.Hardtanh):
            module.inplace = True
    return network


def fold_batch_norms(network: PatchCraft) -> nn.Module:
    """Folds each BatchNorm into its convolution, and disables gradients."""
    for group in (network.group1_b, network.group2, network.group3, network.group4, network.group5):
        for i in range(0, len(group), 3):
            conv, norm = group[i : i + 2]
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            group[i], group[i + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network.eval().requires_grad_(False)


def make_pytorch_step(
    network: nn.Module, inputs: list[Tensor], settings: Settings, threads: int
) -> Step:
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    network.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [mosaics.to(dtype, memory_format=torch.channels_last) for mosaics in inputs]
    forward: Callable[..., Tensor] = network
    if settings.peer == "PyTorch compiled":
        forward = torch.compile(network, options={"freezing": True})
    return lambda: forward(*inputs).float()


def make_pytorch_training_step(
    network: nn.Module, inputs: list[Tensor], settings: Settings
) -> Step:
    network.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [mosaics.to(memory_format=torch.channels_last) for mosaics in inputs]
    device = inputs[0].device
    labels = (torch.arange(settings.batch, device=device) % 2).float()
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], fused=True)
    forward: Callable[..., Tensor] = (
        torch.compile(network) if settings.peer == "PyTorch compiled" else network
    )

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=settings.precision == "bf16"):
            logits = forward(*inputs)
        nn.functional.binary_cross_entropy_with_logits(logits.float(), labels).backward()
        optimizer.step()

    return step


def export_onnx(network: nn.Module, inputs: list[Tensor]) -> bytes:
    program = torch.onnx.export(network, tuple(inputs), verbose=False)
    assert program is not None
    return bytes(program.model_proto.SerializeToString())


def make_onnx_runtime_step(
    network: nn.Module, inputs: list[Tensor], _: Settings, threads: int
) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(export_onnx(network, inputs), options)
    feed = {name: x.numpy() for name, x in zip(("poor", "rich"), inputs, strict=False)}
    return lambda: session.run(None, feed)[0]


def make_openvino_step(
    network: nn.Module, inputs: list[Tensor], settings: Settings, threads: int
) -> Step:
    import openvino

    core = openvino.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": settings.precision,
        "INFERENCE_NUM_THREADS": threads,
    }
    model = core.compile_model(core.read_model(export_onnx(network, inputs)), "CPU", config)
    request = model.create_infer_request()
    arrays = [mosaics.numpy() for mosaics in inputs]
    return lambda: request.infer(arrays, share_inputs=True)[0]


PEERS = {
    "PyTorch eager": make_pytorch_step,
    "PyTorch compiled": make_pytorch_step,
    "ONNX Runtime": make_onnx_runtime_step,
    "OpenVINO": make_openvino_step,
}
TRAINING_PEERS = ["PyTorch eager", "PyTorch compiled"]


def disable_malloc_trimming() -> None:
    """Otherwise glibc returns each large tensor to the system, and page faults halve the speed."""
    libc = ctypes.CDLL(None)
    m_trim_threshold, m_mmap_max = -1, -4
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


def run_worker(connection: Connection, model: Path, settings: Settings, threads: int) -> None:
    """Sends the max logit error (0 in training), then images/s for each duration received."""
    from model_files import load_network  # A GPU host may lack its dependencies.

    warnings.simplefilter("ignore")
    disable_malloc_trimming()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(settings.training)
    torch.manual_seed(0)
    inputs = make_random_inputs(model, settings)
    network = set_filter_implementation(load_network(model), settings.filters)
    if settings.training:
        step = make_pytorch_training_step(network, inputs, settings)
        for _ in range(2):
            step()
        connection.send(0.0)
    else:
        expected = network(*inputs)
        step = PEERS[settings.peer](fold_batch_norms(network), inputs, settings, threads)
        step()
        connection.send((torch.as_tensor(step()) - expected).abs().max().item())
    with contextlib.suppress(EOFError):
        while seconds := connection.recv():
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds:
                step()
                count += settings.batch
            connection.send(count / elapsed)
