"""The parts of torch.distributed that are imported only when they are used, and DeepSpeed."""

from types import ModuleType
from typing import Any, NoReturn

from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.ranks.launch import launchers, refusal
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

_PIPELINE = "a pipeline, whose ranks each run another part of the model"


def _launch_in_this_process(launching: ModuleType, guards: Guards) -> None:
    """`elastic_launch` is torchrun as a function."""

    def launch(
        config: Any, entrypoint: Any, args: list[object], *rest: object, **options: object
    ) -> dict[int, object]:
        __tracebackhide__ = True
        if not callable(entrypoint):
            raise refusal("a command that elastic_launch starts", "Rehearse that script itself")
        launchers.check_world_size(config.nproc_per_node * config.max_nodes)
        return {launchers.rank.number: launchers.run_as_process(entrypoint, *args)}

    keep_until_exit(replaced(launching, "launch_agent", launch))


def _refuse(owner: object, name: str, what: str) -> None:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        __tracebackhide__ = True
        raise refusal(what)

    keep_until_exit(replaced(owner, name, refuse, may_be_absent=True))


def _refuse_pipelines(pipelining: ModuleType, guards: Guards) -> None:
    _refuse(pipelining.PipelineStage, "__init__", _PIPELINE)
    _refuse(pipelining, "pipeline", _PIPELINE)


def _refuse_deepspeed(deepspeed: ModuleType, guards: Guards) -> None:
    for name in ("initialize", "init_distributed", "init_inference"):
        _refuse(deepspeed, name, "DeepSpeed")


def _missing_deepspeed(error: Exception) -> Exception | None:
    """Other libraries tell the user to install it, which would not help."""
    is_missing = isinstance(error, ImportError | RuntimeError) and "deepspeed" in str(error).lower()
    return refusal("DeepSpeed") if is_missing else None


def _gather_without_others(fsdp: ModuleType, guards: Guards) -> None:
    from jupyter_devtools.rehearsal.libraries.frameworks.sharded_state import gather_optimizer_state_alone

    gather_optimizer_state_alone(fsdp)


def _save_without_others(checkpoint: ModuleType, guards: Guards) -> None:
    from jupyter_devtools.rehearsal.libraries.frameworks.sharded_state import save_own_shards_alone

    save_own_shards_alone(checkpoint)


def _consolidate_without_others(zero: ModuleType, guards: Guards) -> None:
    from jupyter_devtools.rehearsal.libraries.frameworks.sharded_state import consolidate_alone

    consolidate_alone(zero, guards)


def _find_shapes_on_meta(schemas: ModuleType, guards: Guards) -> None:
    from jupyter_devtools.rehearsal.libraries.frameworks.meshes import find_shapes_on_meta

    find_shapes_on_meta(schemas)


def _take_cpu_meshes_for_cards(meshes: ModuleType, guards: Guards) -> None:
    from jupyter_devtools.rehearsal.libraries.frameworks.meshes import take_cpu_meshes_for_cards

    take_cpu_meshes_for_cards(meshes, guards)


LIBRARIES = (
    Library(
        "torch.distributed",
        clearer_error=launchers.clearer_error,
        hooks={
            "torch.distributed.launcher.api": _launch_in_this_process,
            "torch.distributed.device_mesh": _take_cpu_meshes_for_cards,
            "torch.distributed.tensor._op_schema": _find_shapes_on_meta,
            "torch.distributed.checkpoint": _save_without_others,
            "torch.distributed.optim.zero_redundancy_optimizer": _consolidate_without_others,
            "torch.distributed.pipelining": _refuse_pipelines,
            "torch.distributed.rpc": lambda rpc, guards: _refuse(rpc, "init_rpc", "a job that uses RPC"),
            "torch.distributed.fsdp.fully_sharded_data_parallel": _gather_without_others,
        },
    ),
    Library("deepspeed", hooks={"deepspeed": _refuse_deepspeed}, clearer_error=_missing_deepspeed),
)
