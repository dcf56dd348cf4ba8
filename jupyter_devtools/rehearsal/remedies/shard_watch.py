"""Watch what the code does with its weights once the remedy has had `fully_shard` replace them by shards."""

import gc
from importlib import import_module

import torch
from torch import nn

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.frameworks.places import is_wrapper
from jupyter_devtools.rehearsal.cuda.trace import Freed
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.source.call_sites import frame_at
from jupyter_devtools.source.location import Source, is_users_file


class ShardWatch:
    """Follows the weights that the user's own calls of `fully_shard` are given, and the shards that it makes.

    Attributes:
        saved_at: The first of the user's lines that has given a shard to `torch.save`.
    """

    def __init__(self, card: SimulatedCard) -> None:
        self.saved_at: Source | None = None
        self._users_line = card.users_line
        self._memory = card.memory
        self._numbers: set[int | None] = set()
        card.trace.subscribe(Freed, lambda event: self._numbers.discard(event.number))
        keep_until_exit(wrapped(import_module("torch.distributed.fsdp"), "fully_shard", self._noting))
        keep_until_exit(wrapped(torch, "save", self._checking))

    def holds_old_weights(self) -> bool:
        """Tell whether the code still has them, as in a list that it made before."""
        if self._numbers:
            gc.collect()
            self._memory.count_frees()
        return bool(self._numbers)

    def _noting(self, fully_shard: Function) -> Function:
        def wrapper(module: object, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            if isinstance(module, nn.Module) and is_users_file(frame_at(1).f_code.co_filename):
                self._note(module)
            return fully_shard(module, *args, **kwargs)

        return wrapper

    def _checking(self, save: Function) -> Function:
        def wrapper(obj: object, *args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            if self.saved_at is None and is_users_file(frame_at(1).f_code.co_filename) and _has_shards(obj):
                self.saved_at = self._users_line()
            return save(obj, *args, **kwargs)

        return wrapper

    def _note(self, module: nn.Module) -> None:
        with unobserved():
            whole = [weight for weight in module.parameters() if not is_wrapper(type(weight))]
            self._numbers |= set(map(self._memory.number_of_tensor, whole)) - {None}


def _has_shards(value: object) -> bool:
    if isinstance(value, nn.Module):
        value = list(value.parameters())
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_has_shards, value))
    return is_wrapper(type(value))
