"""Exports what any PyTorch module computes, for `verify_module` in layers/verification.h.

    from reference_export import export_module
    export_module(model, [torch.randn(4, 3, 32, 32)], "reference.safetensors")

This file needs only torch and safetensors, and can be copied into another project.

The results are computed in f64 and stored as f32. Inputs, labels and outputs of rank 4 are stored
channels last. The keys:

    state/KEY              the state dict
    input/NN               the inputs of the inference pass
    NAME, NAME#2, ...      the output of each call of a submodule, and the module's own output
    batchS/NN, .../labels  the inputs and labels of training step S
    lossS                  the loss of step S
    gradient/KEY           the gradient in step 1
    statistics/KEY         a buffer after step 1
    change/KEY             the change in a tensor after all Adam steps
    f32_error/...          PyTorch's own error on that tensor in f32,
    autocast_error/...     and under bf16 autocast

The metadata lists the names in the order in which they are compared.
"""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

Tensors = dict[str, Tensor]
LossFunction = Callable[[Tensor, Tensor], Tensor]


class Batch(NamedTuple):
    inputs: Sequence[Tensor]
    labels: Tensor


def export_module(
    module: nn.Module,
    inputs: Sequence[Tensor],
    path: str | Path,
    *,
    batches: Sequence[Batch] | None = None,
    compute_loss: LossFunction = nn.functional.mse_loss,
    output_name: str = "output",
    call_labels: Sequence[str] = (),
) -> Tensors:
    """Writes the weights, inputs, per-layer outputs and gradients of `module`, and returns them.

    Args:
        module: It must return one tensor. It is not modified.
        inputs: The positional arguments of the inference pass. A uint8 tensor is an image, and is
            divided by 255 first.
        path: The safetensors file to write.
        batches: One Adam step is exported for each, with Dropout layers disabled. The default is
            one batch of `inputs` with random labels; `[]` exports inference only.
        compute_loss: Maps (output, labels) to a scalar. Give `verify_module` the same loss.
        output_name: The name of the module's output. "logit" is compared by its absolute error.
        call_labels: If a submodule is called once for each label, its outputs are named
            "LABEL/NAME" instead of "NAME", "NAME#2" and so on.
    """
    if isinstance(inputs, Tensor):
        raise TypeError("inputs must be a sequence of tensors; pass [tensor]")
    trace = partial(trace_layers, module, inputs, output_name, call_labels)
    outputs, autocast_outputs = trace(torch.float64), trace(torch.bfloat16)
    metadata = {"patchcraft.layers": " ".join(list(outputs)[:-1]), "patchcraft.output": output_name}
    groups = [
        add_prefix("state/", module.state_dict()),
        add_prefix("input/", name_inputs(inputs)),
        {name: to_channels_last(output) for name, output in outputs.items()},
        add_prefix("autocast_error/", compute_max_errors(autocast_outputs, outputs)),
    ]

    if batches is None:
        generator = torch.Generator().manual_seed(0)
        batches = [Batch(inputs, torch.randn(outputs[output_name].shape, generator=generator))]
    if batches:
        train = partial(train_copy, module, batches, compute_loss)
        results = train(torch.float64)
        metadata["patchcraft.training_outputs"] = " ".join(results)
        groups.append({name: result.float() for name, result in results.items()})
        for prefix, dtype in (("f32_error/", torch.float32), ("autocast_error/", torch.bfloat16)):
            groups.append(add_prefix(prefix, compute_l2_errors(train(dtype), results)))
        for step, batch in enumerate(batches, start=1):
            stored = name_inputs(batch.inputs) | {"labels": to_channels_last(batch.labels)}
            groups.append(add_prefix(f"batch{step}/", stored))

    tensors: Tensors = {}
    for group in groups:
        for name, tensor in group.items():
            if name in tensors or name.split() != [name]:
                raise ValueError(f"the name {name!r} is used twice or contains whitespace")
            tensors[name] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    save_file(tensors, path, metadata=metadata)
    return tensors


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def name_inputs(inputs: Sequence[Tensor]) -> Tensors:
    return {f"{index:02}": to_channels_last(tensor) for index, tensor in enumerate(inputs)}


def copy_module(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy on the CPU. For bf16 its weights are f32, and autocast rounds them."""
    return copy.deepcopy(module).to("cpu", torch.promote_types(dtype, torch.float32))


def prepare_input(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    dtype = torch.promote_types(dtype, torch.float32)
    if tensor.dtype == torch.uint8:
        return tensor.to("cpu", dtype) / 255
    return tensor.detach().to("cpu", dtype if tensor.is_floating_point() else None, copy=True)


def run_forward(module: nn.Module, inputs: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        output: Tensor = module(*(prepare_input(tensor, dtype) for tensor in inputs))
    return output


@torch.no_grad()
def trace_layers(
    module: nn.Module,
    inputs: Sequence[Tensor],
    output_name: str,
    call_labels: Sequence[str],
    dtype: torch.dtype,
) -> Tensors:
    """The output of each call of a submodule in execution order, and then the module's output."""
    module = copy_module(module, dtype).eval()
    calls: list[tuple[str, Tensor]] = []

    def record_call(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):  # Copied, because a later layer may work in place.
            calls.append((name, output.to(torch.float32, copy=True)))

    for name, layer in module.named_modules():
        if name and not isinstance(layer, nn.Sequential):  # Its output is its last layer's.
            layer.register_forward_hook(partial(record_call, name))
    module_output = run_forward(module, inputs, dtype)

    total_counts = Counter(name for name, _ in calls)
    if output_name in total_counts:
        raise ValueError(f"a submodule is named {output_name!r}; pass another output_name")
    counts: Counter[str] = Counter()
    outputs = {}
    for name, output in calls:
        counts[name] += 1
        if total_counts[name] == len(call_labels):
            outputs[f"{call_labels[counts[name] - 1]}/{name}"] = output
        else:
            outputs[name if counts[name] == 1 else f"{name}#{counts[name]}"] = output
    return outputs | {output_name: module_output}


def train_copy(
    module: nn.Module, batches: Sequence[Batch], compute_loss: LossFunction, dtype: torch.dtype
) -> Tensors:
    """The losses, gradients, statistics and changes, in the order in which they are compared."""
    module = copy_module(module, dtype).train()
    for layer in module.modules():
        # The base class of all dropout layers. Another program would sample other masks.
        if isinstance(layer, nn.modules.dropout._DropoutNd):
            layer.eval()
    initial_state = copy.deepcopy(module.state_dict())
    parameters = dict(module.named_parameters())
    optimizer = torch.optim.Adam([{"params": list(parameters.values())}])  # A group may be empty.

    def select_trained_state() -> Tensors:
        """The parameters, and the buffers that are not constant."""
        return {
            name: tensor.clone()
            for name, tensor in module.state_dict().items()
            if name in parameters or not torch.equal(tensor, initial_state[name])
        }

    results = {}
    for step, batch in enumerate(batches, start=1):
        optimizer.zero_grad()
        output = run_forward(module, batch.inputs, dtype)
        loss = compute_loss(
            output.to(torch.promote_types(dtype, torch.float32)), prepare_input(batch.labels, dtype)
        )
        if loss.requires_grad:  # False without trainable parameters.
            loss.backward()
        results[f"loss{step}"] = loss
        if step == 1:
            for name, parameter in reversed(parameters.items()):
                if parameter.grad is not None:
                    results[f"gradient/{name}"] = parameter.grad.clone()
            for name, tensor in select_trained_state().items():
                if name not in parameters:
                    results[f"statistics/{name}"] = tensor
        optimizer.step()
    for name, tensor in select_trained_state().items():
        if tensor.is_floating_point():
            results[f"change/{name}"] = tensor - initial_state[name]
    return {name: tensor.detach().double() for name, tensor in results.items()}


def compute_max_errors(actual: Tensors, expected: Tensors) -> Tensors:
    """The error of each layer, as `verify_module` defines it."""
    return {
        name: (actual[name].double() - value).abs().max()
        / (1 if name == "logit" else value.abs().max().clamp(min=1))
        for name, value in expected.items()
    }


def compute_l2_errors(actual: Tensors, expected: Tensors) -> Tensors:
    """The relative error of each training result, except those that are rounding noise in f32.

    These are the gradients that are zero in exact arithmetic, as for a bias before BatchNorm, the
    Adam steps that follow them, and the running means that those steps shift.
    """
    norms = {
        name.removeprefix("gradient/"): value.norm().item()
        for name, value in expected.items()
        if name.startswith("gradient/")
    }
    zero_keys = [key for key, norm in norms.items() if norm < 1e-10 * max(norms.values())]
    noise = {f"{kind}/{key}" for key in zero_keys for kind in ("gradient", "change")}
    if noise:
        noise |= {n for n in expected if n.startswith("change/") and n.endswith("running_mean")}
    return {
        name: (actual[name] - value).norm() / value.norm().clamp(min=1e-30)
        for name, value in expected.items()
        if name not in noise
    }
