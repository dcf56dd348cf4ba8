"""Make samples and batches on the host out of the card's sight, which is many times as fast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.rehearsal.cuda.frameworks.places import HOST, Tag, set_tag, tag_of

# A tokenizer may fill its tensor by the first, a million times. The second copies each sample by itself.
HOST_FUNCTIONS = frozenset({Tensor.__setitem__, torch._C._nn.pad_sequence})
_MOST_PADDED = 2**22


def only_prepares_data(function: object, args: tuple[Any, ...]) -> bool:
    """Tell whether a call of one of `HOST_FUNCTIONS` has nothing to do with the card or with gradients."""
    if function is Tensor.__setitem__:
        tensor, key, value = args
        return type(key) is int and type(value) in (int, float) and type(tensor) is Tensor and tensor.is_cpu
    tensors = args[0]
    with undispatched():
        if type(tensors) not in (list, tuple) or not all(type(tensor) is Tensor for tensor in tensors):
            return False
        are_plain = all(tensor.is_cpu and not tensor.requires_grad for tensor in tensors)
        return are_plain and len(tensors) * max(map(Tensor.numel, tensors), default=0) <= _MOST_PADDED


def made_on_host(make: Callable[[], Any]) -> Any:
    with undispatched():
        made = make()
        # The tag tells it from the tensors of earlier cells.
        if made is not None and tag_of(made) is None:
            set_tag(made, Tag(HOST))
    return made
