"""Patch the parts of torch outside `torch.cuda` that would need a real card: loaders, optimizers and the compiler."""

import math
import sys
import threading
from collections.abc import Iterator, Sized
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import torch
import torch.cuda.nccl
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

from jupyter_devtools.errors import UnavailableError
from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.frameworks.calls import tensor_type_name
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    DEVICES,
    GPU,
    HOST,
    META,
    place_of,
    storage_place,
)
from jupyter_devtools.rehearsal.cuda.notes import (
    BatchHoldsAllData,
    CompileSkipped,
)
from jupyter_devtools.rehearsal.cuda.slot import CardSlot
from jupyter_devtools.source.call_sites import frame_at, is_importing
from jupyter_devtools.source.location import is_users_file

# Made-up addresses of storages lie this many times as far apart as the storages' own objects.
_ADDRESS_SPREAD = 4096


def patches_outside_cuda(slot: CardSlot) -> Iterator[AbstractContextManager[None]]:
    yield wrapped(torch.UntypedStorage, "data_ptr", _making_up_addresses)
    yield wrapped(AsyncCollectiveTensor, "__new__", _on_real_device)
    yield wrapped(torch, "set_default_tensor_type", _taking_cuda_types)
    yield replaced(torch.nn.DataParallel, "scatter", _scatter_to_one_card)
    # Assumed probabilities do not add up to 1.
    yield replaced(torch.distributions.Distribution, "_validate_args", False)
    yield replaced(torch.nn.RNNBase, "flatten_parameters", lambda rnn: None)
    yield wrapped(torch._C, "_group_tensors_by_device_and_dtype", _grouping_by_place)
    yield wrapped(DataLoader, "__iter__", _loading_in_this_process, slot)
    # The answer has to be that of a machine with this card alone.
    yield replaced(torch.backends.mps, "is_available", lambda: False)
    yield replaced(torch.cuda.CUDAGraph, "__new__", staticmethod(_refuse_graphs), may_be_absent=True)
    yield wrapped(torch.optim.LBFGS, "step", _never_converging)
    yield from _patches_against_compiling(slot)


def _never_converging(step: Function) -> Function:
    """L-BFGS would stop at once, since an assumed loss never changes. Have it make all the iterations that it may."""

    def wrapper(optimizer: torch.optim.LBFGS, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        [group] = optimizer.param_groups
        group.update(tolerance_grad=-math.inf, tolerance_change=-math.inf)
        return step(optimizer, *args, **kwargs)

    return wrapper


def _refuse_graphs(*args: object, **options: object) -> NoReturn:
    __tracebackhide__ = True
    raise UnavailableError(
        "A rehearsal cannot capture a CUDA graph. Rehearse the step without it: the graph keeps about that much."
    )


def _making_up_addresses(real_address: Function) -> Function:
    """Give each storage that stands for a real one an address of its own, since libraries find tied weights by it."""

    def wrapper(storage: torch.UntypedStorage) -> int:
        stands_in = storage.device.type == META and storage_place(storage) in (GPU, HOST)
        return int(storage._cdata * _ADDRESS_SPREAD if stands_in else real_address(storage))

    return wrapper


def _on_real_device(new: Function) -> Function:
    """A wrapper takes the device of what it wraps. To torch, that has to be meta too."""

    def wrapper(*args: object) -> object:
        with unobserved():
            return new(*args)

    return wrapper


def _taking_cuda_types(set_default_type: Function) -> Function:
    def wrapper(kind: type | str) -> None:
        name = tensor_type_name(kind)
        set_default_type(name.replace("cuda.", ""))
        torch.set_default_device(GPU if GPU in name else None)

    return wrapper


def _scatter_to_one_card(parallel: object, inputs: object, kwargs: object, device_ids: object) -> object:
    inputs, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(GPU), (inputs, kwargs or {}))
    return (inputs,), (kwargs,)


def _grouping_by_place(group: Function) -> Function:
    """Optimizers sort their tensors by device with this, and would find them all on meta."""

    def wrapper(tensor_lists: object, with_indices: bool) -> object:
        by_place = {}
        for (_, dtype), (lists, indices) in group(tensor_lists, with_indices).items():
            with unobserved():
                place = place_of(lists[0][0])
            by_place[DEVICES[place], dtype] = (lists, indices)
        return by_place

    return wrapper


def _loading_in_this_process(slot: CardSlot, iterate: Function) -> Function:
    """Load batches without workers, whose processes would not have the card."""

    def wrapper(loader: DataLoader[Any]) -> object:
        # A loader refuses to have some of these assigned.
        vars(loader).update(num_workers=0, pin_memory=False, persistent_workers=False, timeout=0)
        if (
            loader.batch_size
            and isinstance(loader.dataset, Sized)
            and loader.batch_size >= len(loader.dataset)
        ):
            slot.note(BatchHoldsAllData(len(loader.dataset)))
        return iterate(loader)

    return wrapper


def _patches_against_compiling(slot: CardSlot) -> Iterator[AbstractContextManager[None]]:
    """Run compiled code as it is written, since the compiler needs the card."""

    def compile_nothing(model: object = None, *args: object, **options: object) -> object:
        # What a library decorates as it is imported may never be called.
        if not is_importing(threading.get_ident()) or is_users_file(frame_at(1).f_code.co_filename):
            slot.note(CompileSkipped())
        if model is None:  # As in `@torch.compile(mode=...)`.
            return lambda function: function
        return model

    def noting_calls(call_module: Function) -> Function:
        def wrapper(*args: object, **kwargs: object) -> object:
            slot.note(CompileSkipped())
            return call_module(*args, **kwargs)

        return wrapper

    yield replaced(torch, "compile", compile_nothing)
    # These two are for what was compiled before it was copied here.
    eval_frame = sys.modules.get("torch._dynamo.eval_frame")
    if eval_frame is not None:
        torch.compiler.set_stance("force_eager")
        yield wrapped(eval_frame.OptimizedModule, "__call__", noting_calls)
