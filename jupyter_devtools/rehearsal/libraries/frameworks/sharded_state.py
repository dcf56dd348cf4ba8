"""The private parts of torch.distributed that save a sharded state, and would need the other ranks' shards."""

from concurrent.futures import Future
from copy import deepcopy
from importlib import import_module
from inspect import signature
from types import ModuleType
from typing import Any

import torch

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit


def save_own_shards_alone(checkpoint: ModuleType) -> None:
    """Let torch.distributed.checkpoint plan for this rank only, and not miss the shards of the others."""

    def alone(initialise: Function) -> Function:
        return lambda wrapper, group, use_dist, coordinator_rank: initialise(wrapper, None, False, 0)

    # What it returns for a valid plan differs by release.
    valid = checkpoint.default_planner._validate_global_plan([], checkpoint.Metadata({}))
    keep_until_exit(wrapped(checkpoint.utils._DistWrapper, "__init__", alone))
    keep_until_exit(replaced(checkpoint.default_planner, "_validate_global_plan", lambda *plan: valid))

    def save_at_once(state_dict: dict[str, object], **options: Any) -> Future[object]:
        """`async_save` copies to the host, and goes on there."""
        names = ("checkpoint_id", "storage_writer", "planner")
        saved: Future[object] = Future()
        saved.set_result(checkpoint.save(state_dict, **{name: options.get(name) for name in names}))
        return saved

    for module in (checkpoint, checkpoint.state_dict_saver):
        keep_until_exit(replaced(module, "async_save", save_at_once))


def consolidate_alone(zero: ModuleType, guards: Guards) -> None:
    """`ZeroRedundancyOptimizer` receives each rank's state as bytes on the card, and loads it there."""

    def consolidate(optimizer: Any, to: int = 0) -> None:
        guards.remark(
            "state-not-gathered",
            "ZeroRedundancyOptimizer gathers the optimizer's state from the other ranks. "
            "Its buffers are counted, and what it returns is only this rank's.",
        )
        states = [value for state in optimizer.optim.state.values() for value in state.values()]
        nbytes = sum(value.nbytes for value in states if torch.is_tensor(value))
        _received, _loaded = (torch.empty(nbytes, dtype=torch.uint8, device="cuda") for _ in range(2))

    optimizer_class = zero.ZeroRedundancyOptimizer
    keep_until_exit(replaced(optimizer_class, "consolidate_state_dict", consolidate))
    keep_until_exit(replaced(optimizer_class, "state_dict", lambda optimizer: optimizer.optim.state_dict()))


def gather_optimizer_state_alone(fsdp: ModuleType) -> None:
    """With `use_orig_params`, a rank knows only the weights in its own shard, and needs the others to name the rest."""

    def alone(gather: Function) -> Function:
        def wrapper(*args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            call = signature(gather).bind(*args, **kwargs)
            call.apply_defaults()
            given = call.arguments
            if not given["use_orig_params"]:
                return gather(*args, **kwargs)
            stays = not given["cpu_offload"] and not given["shard_state"]
            return _whole_state(given["model"], given["optim"], "cuda" if stays else "cpu")

        return wrapper

    keep_until_exit(wrapped(fsdp, "_optim_state_dict", alone))


def _whole_state(model: Any, optimizer: Any, device: str) -> dict[str, object]:
    """Make what all ranks' states add up to. FSDP1 gathers each kind on the card, for one flat parameter at a time."""
    utilities = import_module("torch.distributed.fsdp._optim_utils")
    names_by_weight = utilities._get_param_to_fqns(model)
    units = utilities._get_fqn_to_fsdp_param_info(model)
    kinds: dict[str, object] = next(iter(optimizer.state.values()), {})
    groups = []
    state = {}
    for group in optimizer.param_groups:
        names = [names_by_weight[weight][0] for weight in group["params"]]
        groups.append(group | {"params": names})
        for name, weight in zip(names, group["params"], strict=True):
            if kinds and weight.requires_grad:
                unit = units.get(name)
                shape = unit.handle.flat_param._shapes[unit.param_indices[name]] if unit else weight.shape
                state[name] = {kind: _like(value, shape, device) for kind, value in kinds.items()}
    if device == "cpu":
        for handle in dict.fromkeys(unit.handle for unit in units.values()):
            for value in kinds.values():
                _like(value, handle.flat_param._padded_unsharded_size, "cuda")
    return {"state": state, "param_groups": groups}


def _like(value: object, shape: torch.Size, device: str) -> object:
    """A count of steps is the same for all weights."""
    if isinstance(value, torch.Tensor) and value.dim():
        return torch.empty(shape, dtype=value.dtype, device=device)
    return deepcopy(value)
