"""Stand in for the tensors of a checkpoint: keep them as a file would, and bring them back to the right place."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from jupyter_devtools.frameworks.patching import Function
from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    GPU,
    HOST,
    META,
    Tag,
    meta_like,
    place_named,
    place_of,
    set_tag,
)
from jupyter_devtools.rehearsal.cuda.values.recipes import is_worth_keeping, recipe_of, value_of


def as_on_disk(value: object) -> object:
    """Copy all tensors to the host. One without data remembers where it was, as a real checkpoint does."""
    return tree_map_only(torch.nn.Module, _copy_of_model, tree_map_only(torch.Tensor, _copy_to_host, value))


def _copy_of_model(model: torch.nn.Module) -> torch.nn.Module:
    """A model that is saved whole comes back as a second one."""
    copies: dict[int, object] = {}
    for module in model.modules():
        for tensor in tree_leaves(vars(module)):
            if isinstance(tensor, torch.Tensor):
                copies[id(tensor)] = _copy_to_host(tensor)
    with undispatched():
        for weight in model.parameters():
            copies[id(weight)] = torch.nn.Parameter(copies[id(weight)], weight.requires_grad)  # type: ignore[arg-type]
        place = next(map(place_of, model.parameters()), None)
    copied = deepcopy(model, copies)
    vars(copied).setdefault("saved_from", place)
    return copied


def dataless_bytes(value: object) -> int:
    """Add up the tensors without data in what is about to be saved."""
    tensors: list[torch.Tensor] = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.nn.Module):
            tensors += leaf.parameters()
        elif isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors if has_no_data(tensor))


def has_no_data(tensor: torch.Tensor) -> bool:
    """Tell whether a tensor only stands for one with data. One that the code itself has put on meta does not."""
    with undispatched():
        return tensor.is_meta and place_of(tensor) != META


def as_pickled(tensor: torch.Tensor) -> tuple[Function, tuple[object, ...]]:
    """Answer as `__reduce__` does for a tensor without data. Values that are known go with it."""
    with undispatched():
        recipe = recipe_of(tensor)
        is_known = recipe is not None and not recipe.is_assumed and is_worth_keeping(tensor)
        values = value_of(tensor).tensor if is_known else None
        return _unpickled, (tensor.shape, tensor.dtype, place_of(tensor), values)


def _unpickled(
    shape: Sequence[int], dtype: torch.dtype, place: str, values: torch.Tensor | None
) -> torch.Tensor:
    on_host = on_host_without_data(shape, dtype) if values is None else values
    return on_host.to(GPU) if place == GPU else on_host


def _copy_to_host(tensor: torch.Tensor) -> torch.Tensor:
    with undispatched():
        if not tensor.is_meta:
            return tensor.detach().clone()
        copy = meta_like(tensor)
        set_tag(copy, Tag(HOST))
        copy.saved_from = vars(tensor).get("saved_from") or place_of(tensor)  # type: ignore[attr-defined]
        return copy


def on_host_without_data(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    with undispatched():
        tensor = torch.empty(shape, dtype=dtype, device=META)
        set_tag(tensor, Tag(HOST))
    return tensor


def without_weights(loaded: object) -> object:
    """Put a tensor without data in the place of each one of floating-point numbers."""

    def drop(tensor: torch.Tensor) -> torch.Tensor:
        return on_host_without_data(tensor.shape, tensor.dtype) if tensor.is_floating_point() else tensor

    return tree_map_only(torch.Tensor, drop, loaded)


def bytes_of(tensor: torch.Tensor) -> bytes | None:
    """Return None for a tensor that has no data."""
    with undispatched():
        if tensor.is_meta:
            return None
        return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def load_to_host(load: Function, file: object, *args: object, **options: object) -> object:
    with undispatched():
        return load(file, HOST, *args, **options)


def moved_to(device: object, loaded: object) -> object:
    """Put what was loaded where `map_location` says, or else where it was saved from."""
    place = place_named(device) if isinstance(device, str | int | torch.device) else None
    return tree_map_only((torch.Tensor, torch.nn.Module), partial(_move, place), loaded)


def _move(place: str | None, value: Any) -> object:
    saved_from = vars(value).pop("saved_from", None)
    return value.to(GPU) if (place or saved_from) == GPU else value
