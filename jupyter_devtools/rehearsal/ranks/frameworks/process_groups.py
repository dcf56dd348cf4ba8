"""Give torch.distributed process groups that reach nobody. No store and no backend opens a socket."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.ranks.frameworks.objects import sent_objects
from jupyter_devtools.rehearsal.ranks.launch import launchers

_c10d: Any = dist.distributed_c10d
_MODULES_WITH_STORES = ("torch.distributed", "torch.distributed.rendezvous", "torch._C._distributed_c10d")


def group_patches() -> Iterator[AbstractContextManager[None]]:
    """These have to be made before any library is imported."""
    # It registers the backend "fake".
    import_module("torch.testing._internal.distributed.fake_pg")
    yield replaced(_c10d, "rendezvous", _meet_nobody)
    yield wrapped(_c10d, "_new_process_group_helper", _with_fake_backend)
    yield replaced(_c10d, "_store_based_barrier", lambda *args, **kwargs: None)
    yield replaced(_c10d, "default_pg_nccl_timeout", _c10d.default_pg_timeout)
    for module in (dist, _c10d):
        yield replaced(module, "is_nccl_available", lambda: True)
    for module in map(import_module, _MODULES_WITH_STORES):
        for name in ("TCPStore", "FileStore"):
            yield replaced(module, name, _StoreInMemory)
    yield from sent_objects.patches()
    yield replaced(torch._C, "_get_accelerator", lambda *args, **kwargs: torch.device("cuda"))


class _StoreInMemory(HashStore):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


def _meet_nobody(url: str, rank: int = -1, world_size: int = -1, **options: object) -> Iterator[Any]:
    __tracebackhide__ = True
    if world_size < 0:
        world_size = int(os.environ["WORLD_SIZE"])
    if rank < 0:
        rank = int(os.environ["RANK"])
    yield HashStore(), rank, world_size


def _with_fake_backend(make_group: Function) -> Function:
    def wrapper(
        size: int, rank: int, members: list[int], backend: str, *args: object, **options: object
    ) -> object:
        __tracebackhide__ = True
        # The default group has no list of members. One that the code itself makes fake needs no count in `--on`.
        if not members and (backend != "fake" or launchers.has_count):
            launchers.check_world_size(size)
        # A group that is bound to a device would have later ones split off it, which only NCCL can do.
        options |= {"backend_options": None, "device_id": None}
        group, store = make_group(size, rank, members, dist.Backend("fake"), *args, **options)
        if group in _c10d._world.pg_map:
            # Code that asks for the backend gets the one that it has named.
            _c10d._world.pg_map[group] = (backend, store)
        return group, store

    return wrapper
