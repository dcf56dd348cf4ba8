"""Lightning: its loops, all that decides when they validate, log and save, and its `precision`."""

from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.libraries.calls import note_calls
from jupyter_devtools.rehearsal.libraries.exits import early_exits
from jupyter_devtools.rehearsal.libraries.frameworks.lightning import load_through_torch
from jupyter_devtools.rehearsal.libraries.host_time import (
    INFERENCE_BATCH_SECONDS,
    TRAINING_BATCH_SECONDS,
    count_each_call,
)
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.libraries.settings import CallEdit, Situation
from jupyter_devtools.rehearsal.ranks.launch import launchers
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

_CONTROL = (
    r"\.(loops\.\w+|callbacks\.(model_checkpoint|early_stopping|gradient_accumulation_scheduler|stochastic_weight_avg"
    r"|finetuning|weight_averaging)|utilities\.combined_loader|trainer\.connectors\.logger_connector\.logger_connector)"
)


def _watch_trainers(module: ModuleType, guards: Guards) -> None:
    note_calls(module.Trainer, "__init__")
    keep_until_exit(wrapped(module.Trainer, "__init__", _checking_devices))


def _watch_fabrics(module: ModuleType, guards: Guards) -> None:
    note_calls(module.Fabric, "__init__")
    keep_until_exit(wrapped(module.Fabric, "__init__", _checking_devices))


def _count_batches(module: ModuleType, guards: Guards) -> None:
    count_each_call(module.Strategy, "training_step", TRAINING_BATCH_SECONDS, guards)
    for method in ("validation_step", "test_step", "predict_step"):
        count_each_call(module.Strategy, method, INFERENCE_BATCH_SECONDS, guards)


def _checking_devices(initialise: Function) -> Function:
    """With FSDP, Lightning would shard over all the job's cards, but share the data out among its `devices`."""

    def wrapper(runner: Any, *args: object, **kwargs: object) -> None:
        __tracebackhide__ = True
        initialise(runner, *args, **kwargs)
        count = getattr(runner.strategy, "num_processes", 1) * getattr(runner.strategy, "num_nodes", 1)
        if count > 1:
            launchers.check_world_size(count)

    return wrapper


def _ask_before_stopping(module: ModuleType, guards: Guards) -> None:
    def asking(evaluate: Function) -> Function:
        def wrapper(*args: object) -> tuple[bool, object]:
            stops, reason = evaluate(*args)
            return early_exits.ends_training(stops), reason

        return wrapper

    keep_until_exit(wrapped(module.EarlyStopping, "_evaluate_stopping_criteria", asking))


def _mixed_precision(situation: Situation) -> CallEdit | None:
    call = situation.last_call("Trainer") or situation.last_call("Fabric")
    if call is None:
        return None
    value = '"bf16-mixed"' if situation.half == "bfloat16" else '"16-mixed"'
    return CallEdit(f"precision={value}", call, {"precision": value})


def _library(package: str, root: str, fabric: str) -> Library:
    return Library(
        package,
        takes_card=("Fabric",),
        watched_modules=root + _CONTROL,
        hooks={
            f"{root}.callbacks.early_stopping": _ask_before_stopping,
            f"{root}.strategies.strategy": _count_batches,
            f"{root}.trainer.trainer": _watch_trainers,
            f"{fabric}.fabric": _watch_fabrics,
            f"{fabric}.utilities.load": load_through_torch,
        },
        training_module=rf"{root}\.trainer\.trainer",
        settings={"mixed-precision": _mixed_precision},
    )


LIBRARIES = (
    _library("lightning", "lightning.pytorch", "lightning.fabric"),
    _library("pytorch_lightning", "pytorch_lightning", "lightning_fabric"),
)
