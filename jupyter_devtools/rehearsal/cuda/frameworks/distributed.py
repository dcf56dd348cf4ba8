"""The private parts of torch.distributed and DTensor that the card's operators meet."""

from traceback import walk_stack
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from jupyter_devtools.source.call_sites import frame_at

_c10d: Any = torch._C._distributed_c10d
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
_get_mode = torch._C._get_dispatch_mode


def group_of(argument: Any) -> dist.ProcessGroup:
    """An operator gets its group boxed, by name, or as it is."""
    if isinstance(argument, str):
        return _c10d._resolve_process_group(argument)  # type: ignore[no-any-return]
    if isinstance(argument, torch.ScriptObject):
        return dist.ProcessGroup.unbox(argument)
    group: dist.ProcessGroup = argument
    return group


def is_sum(reduction: Any) -> bool:
    """A functional collective gets the reduction's name."""
    if isinstance(reduction, str):
        return reduction == "sum"
    return bool(reduction.op() == dist.ReduceOp.SUM.value)


def finished_work(results: list[Tensor]) -> object:
    """Make what a collective returns to be waited for. DDP reads the results from its future."""
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(results)
    return _c10d._create_work_from_future(future).boxed()


def to_be_waited_for(result: Tensor) -> Tensor:
    """Wrap the result of a functional collective, as torch does."""
    return AsyncCollectiveTensor(result)


def is_in_ddp_forward() -> bool:
    """Tell whether DDP's own `_pre_forward` has made the running call, and not its helper for the buffers."""
    for frame, _ in walk_stack(frame_at(1)):
        if not frame.f_globals.get("__name__", "").startswith(("jupyter_devtools", "torch._")):
            return frame.f_code.co_qualname == "DistributedDataParallel._pre_forward"
    return False


def is_partly_here(tensor: Any) -> bool:
    """Tell whether a tensor is a DTensor that is sharded, or has yet to be summed over the ranks."""
    return type(tensor).__name__ == "DTensor" and not all(
        placement.is_replicate() for placement in tensor.placements
    )


def is_only_finding_shapes() -> bool:
    """DTensor runs each new operator on fake tensors of the whole size, which take no memory on any card."""
    return _get_mode(_FAKE_MODE) is not None
