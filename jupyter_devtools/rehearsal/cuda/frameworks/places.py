"""Where a tensor is supposed to be.

A meta tensor stands for one on the GPU, for a large one on the host, or for itself. A tag on its storage says which.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, UntypedStorage

from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.rehearsal.cuda.frameworks.sparse_parts import (
    SPARSE_LAYOUTS,
    assemble,
    is_coalesced,
    parts_of,
)

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.values.recipes import Recipe

# A place is the type of a device.
GPU = "cuda"
HOST = "cpu"
META = "meta"
DEVICES = {GPU: torch.device("cuda", 0), HOST: torch.device("cpu"), META: torch.device("meta")}

# By the name of a class, the attribute that holds this rank's data.
_WRAPPED = {"DTensor": "_local_tensor", "AsyncCollectiveTensor": "elem"}

_storage_of = torch._C.TensorBase.untyped_storage
_functorch = torch._C._functorch
# A graph from an earlier cell may still refer to what `drop_data` has taken out of a tensor, so that is kept alive.
_dropped: list[Tensor] = []
_started_cells: list[None] = []


@dataclass(eq=False, slots=True)
class Tag:
    """What the card knows about one storage."""

    place: str
    # How to work out what the storage holds, if there is a way.
    recipe: "Recipe | None" = None
    # Whether it stands for data that was there before the rehearsal.
    is_earlier: bool = False
    # Whether `clone` made it, as `deepcopy` does.
    is_clone: bool = False
    # How many cells had started when it was made.
    cell: int = field(default_factory=lambda: len(_started_cells))


def use_card(number: int) -> None:
    """Make this process's card that one of its host's."""
    DEVICES[GPU] = torch.device(GPU, number)


def start_cell() -> None:
    _started_cells.append(None)


def is_wrapper(kind: type) -> bool:
    """Tell whether a class is one of torch.distributed's, whose operators all run on a plain tensor inside."""
    return kind.__name__ in _WRAPPED and kind.__module__.startswith("torch.distributed")


def tag_of(tensor: Tensor) -> Tag | None:
    """Return the tag of a tensor's storage, or None if no operator of the rehearsal has made that."""
    if type(tensor) is not Tensor and is_wrapper(type(tensor)):
        return tag_of(getattr(tensor, _WRAPPED[type(tensor).__name__]))
    if type(tensor).__name__ == "ShardedTensor":
        return tag_of(tensor.local_tensor())  # type: ignore[attr-defined]
    if tensor.layout in SPARSE_LAYOUTS:
        tensor = parts_of(tensor)[-1]
    try:
        return getattr(_storage_of(tensor), "_rehearsal", None)
    except RuntimeError:  # It has no storage, as under vmap.
        if _functorch.is_functorch_wrapped_tensor(tensor):
            return tag_of(_functorch.get_unwrapped(tensor))
        return None


def set_tag(tensor: Tensor, tag: Tag) -> None:
    if tensor.layout is torch.strided:
        _storage_of(tensor)._rehearsal = tag  # type: ignore[attr-defined]
    elif tensor.layout in SPARSE_LAYOUTS:
        for part in parts_of(tensor):
            # It may share a part with another tensor.
            if tag_of(part) is None:
                set_tag(part, replace(tag))


def storage_place(storage: UntypedStorage) -> str | None:
    tag = getattr(storage, "_rehearsal", None)
    return tag.place if tag else None


def place_of(tensor: Tensor) -> str:
    if not tensor.is_meta:
        return HOST
    tag = tag_of(tensor)
    return tag.place if tag else META


def place_named(device: torch.device | str | int) -> str:
    """Read a `device` argument. Every card of a machine is the simulated one, and so is a Mac's GPU."""
    place = GPU if isinstance(device, int) else torch.device(device).type
    return GPU if place == "mps" else place


def is_earlier(tensor: Tensor) -> bool:
    """Tell whether a tensor's data was there before the running cell."""
    tag = tag_of(tensor)
    return tag is None or tag.is_earlier or tag.cell < len(_started_cells)


def fills_storage(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()


def meta_like(tensor: Tensor) -> Tensor:
    """Make a meta tensor of the same shape, strides and dtype. It has no tag yet."""
    if tensor.layout in SPARSE_LAYOUTS:
        parts = [torch.empty(part.shape, dtype=part.dtype, device=META) for part in parts_of(tensor)]
        return assemble(tensor.layout, tensor.shape, parts, coalesced=is_coalesced(tensor))
    return torch.empty_strided(tensor.size(), tensor.stride(), dtype=tensor.dtype, device=META)


def drop_data(tensor: Tensor, tag: Tag) -> None:
    """Turn a leaf into a meta tensor while it stays the same object, which modules and optimizers hold."""
    with undispatched(), torch.inference_mode(tensor.is_inference()):
        hooks = tensor._backward_hooks
        stand_in = meta_like(tensor).requires_grad_(tensor.requires_grad)
        set_tag(stand_in, tag)
        gradient = tensor.grad
        if gradient is not None:
            drop_data(gradient, Tag(tag.place, is_earlier=tag.is_earlier))
            stand_in.grad = gradient
        torch._C._swap_tensor_impl(tensor, stand_in)
        if hooks:
            tensor._backward_hooks = hooks
        # After the swap it has the old data.
        _dropped.append(stand_in)
