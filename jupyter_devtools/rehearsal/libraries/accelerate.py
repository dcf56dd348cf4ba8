"""accelerate: it wraps DataLoaders and launches jobs, and its `Accelerator` does mixed precision."""

from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.libraries.calls import note_calls
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.libraries.settings import CallEdit, Situation
from jupyter_devtools.rehearsal.ranks.launch import launchers
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit, redirect_function


def _watch_accelerators(module: ModuleType, guards: Guards) -> None:
    note_calls(module.Accelerator, "__init__")


def _watch_launcher(module: ModuleType, guards: Guards) -> None:
    def counting(launch: Function) -> Function:
        def wrapper(
            function: Function,
            args: object = (),
            num_processes: int | None = None,
            *rest: Any,
            **options: Any,
        ) -> object:
            __tracebackhide__ = True
            # For more, it calls `elastic_launch`, which checks that.
            if num_processes == 1:
                launchers.check_world_size(1)
            return launch(function, args, num_processes, *rest, **options)

        return wrapper

    keep_until_exit(wrapped(module, "notebook_launcher", counting))
    # It refuses to fork once bitsandbytes is imported, which the worker may have done for another rehearsal.
    keep_until_exit(replaced(module, "are_libraries_initialized", lambda *names: []))


def _note_offloading(modeling: ModuleType, guards: Guards) -> None:
    def dispatch_model(
        model: object, device_map: dict[str, object], *args: object, **options: object
    ) -> object:
        __tracebackhide__ = True
        count = sum(str(place) in ("cpu", "disk") for place in device_map.values())
        if 0 < count < len(device_map):
            message = (
                f"The device_map leaves {count:,} of the model's {len(device_map):,} parts on the host. Only the rest "
                "stays on the card, and each call copies those over, which is slow."
            )
            guards.remark("offloaded", message)
        return real_dispatch(model, device_map, *args, **options)

    real_dispatch = redirect_function(modeling.dispatch_model, dispatch_model)


def _mixed_precision(situation: Situation) -> CallEdit | None:
    call = situation.last_call("Accelerator")
    if call is None:
        return None
    value = '"bf16"' if situation.half == "bfloat16" else '"fp16"'
    return CallEdit(f"mixed_precision={value}", call, {"mixed_precision": value})


LIBRARY = Library(
    "accelerate",
    takes_card=("Accelerator",),
    watched_modules=r"accelerate\.data_loader",
    hooks={
        "accelerate.accelerator": _watch_accelerators,
        "accelerate.launchers": _watch_launcher,
        "accelerate.big_modeling": _note_offloading,
    },
    settings={"mixed-precision": _mixed_precision},
)
