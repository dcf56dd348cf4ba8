"""Describe a model that a rehearsal calls, for the remedies."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.remedies.step import CalledModel, FrameVariable


def parameter_count(model: nn.Module) -> int:
    # A lazy parameter has no size before its first call.
    return sum(1 if is_lazy(parameter) else parameter.numel() for parameter in model.parameters())


def describe_model(model: nn.Module, variables: tuple[FrameVariable, ...]) -> CalledModel:
    parameters = [parameter for parameter in model.parameters() if not is_lazy(parameter)]
    floats = [parameter for parameter in parameters if parameter.is_floating_point()]
    return CalledModel(
        parameter_count(model),
        sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
        variables,
        is_float32=all(parameter.dtype is torch.float32 for parameter in floats),
        is_quantized=len(floats) < len(parameters),
        block_lists=tuple(_block_lists(model, "")),
        sequential_length=len(model) if type(model) is nn.Sequential else 0,
        switches=libraries.switches_of(model),
    )


def lists_to_shard(model: nn.Module) -> list[str]:
    """List the paths to the lists whose items are each to be gathered on their own."""
    paths = list(_block_lists(model, ""))
    if paths:
        return paths
    if isinstance(model, nn.Sequential):
        return [""]
    return [
        f".{name}"
        for name, child in model.named_children()
        if isinstance(child, nn.Sequential | nn.ModuleList)
    ]


def _block_lists(module: nn.Module, path: str) -> Iterator[str]:
    """List the paths to the outermost lists in which a block, a module with children, stands several times in a row."""
    children = list(module.children())
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    runs = list(_runs_of_blocks(children)) if is_list else []
    if runs:
        for run in runs:
            yield path if len(run) == len(children) else f"{path}[{run.start}:{run.stop}]"
        return
    for name, child in module.named_children():
        if is_list and name.isdigit():
            yield from _block_lists(child, f"{path}[{name}]")
        elif is_list or name.isidentifier():
            yield from _block_lists(child, f"{path}.{name}")


def _runs_of_blocks(modules: list[nn.Module]) -> Iterator[range]:
    start = 0
    for _, alike in groupby(modules, type):
        run = range(start, start + len(list(alike)))
        if len(run) > 1 and list(modules[start].children()):
            yield run
        start = run.stop
