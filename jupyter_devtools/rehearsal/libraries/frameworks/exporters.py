"""torch's exporters, with which many notebooks end. They read the weights from native code, so they cannot run.

A tracer calls its model once. So does its stand-in, and the model then stands for what was exported.
"""

import copy
import os
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from jupyter_devtools.frameworks.patching import Function
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.worker.lifetime import redirect_function

_REMARK = "{} needs the weights' values, so it was left out, and the model itself stands for its result."


def _call_once(model: Function, args: object, kwargs: dict[str, object] | None) -> None:
    __tracebackhide__ = True
    if args is None:
        args = ()
    model(*(args if isinstance(args, tuple | list) else (args,)), **(kwargs or {}))


def _touch(file: object = None, *args: object, **options: object) -> None:
    if isinstance(file, str | os.PathLike):
        Path(file).write_bytes(b"")


# The stand-ins' parameters have torch's names, since callers may use those.
def _skip_tracing(jit: ModuleType, guards: Guards) -> None:
    torch = import_module("torch")

    def trace(func: Any, example_inputs: object = None, *args: object, **options: Any) -> object:
        __tracebackhide__ = True
        guards.remark("not-exported", _REMARK.format("torch.jit.trace"))
        _call_once(func, example_inputs, options.get("example_kwarg_inputs"))
        traced = copy.copy(func) if isinstance(func, torch.nn.Module) else partial(func)
        vars(traced).update(save=partial(guards.checkpoints().save_script, func), code="", graph="")
        return traced

    def freeze(mod: object, *args: object, **options: object) -> object:
        return mod

    redirect_function(jit.trace, trace)
    redirect_function(jit.freeze, freeze)
    redirect_function(jit.optimize_for_inference, freeze)


def _skip_onnx(onnx: ModuleType, guards: Guards) -> None:
    def export(model: Any, args: Any = (), f: object = None, *rest: object, **options: Any) -> object:
        __tracebackhide__ = True
        guards.remark(
            "not-exported", "torch.onnx.export needs the weights' values, so it has left an empty file."
        )
        kwargs = options.get("kwargs")
        if isinstance(args, tuple) and args and isinstance(args[-1], dict) and kwargs is None:
            *args, kwargs = args
        _call_once(model, args, kwargs)
        _touch(f)
        return SimpleNamespace(save=_touch, optimize=lambda: None)

    redirect_function(onnx.export, export)


def _skip_exporting(exporting: ModuleType, guards: Guards) -> None:
    """It traces with fake tensors, which take no memory."""

    def export(mod: object, *args: object, **options: object) -> object:
        guards.remark("not-exported", _REMARK.format("torch.export.export"))
        return SimpleNamespace(module=lambda: mod, model=mod)

    def save(ep: Any, f: str, **options: object) -> None:
        guards.checkpoints().save_script(ep.model, f)

    def load(f: str, **options: object) -> object:
        model = guards.checkpoints().saved_script(f)
        return real_load(f, **options) if model is None else export(model)

    redirect_function(exporting.export, export)
    redirect_function(exporting.save, save)
    real_load = redirect_function(exporting.load, load)


def _skip_quantizing(quantizing: ModuleType, guards: Guards) -> None:
    """Its results run only on the CPU."""

    def convert(module: object, *args: object, **options: object) -> object:
        guards.remark("not-exported", _REMARK.format("torch.ao.quantization"))
        return module

    # This is the last step of each way to quantize.
    redirect_function(quantizing._convert, convert)


LIBRARY = Library(
    "torch.onnx",
    hooks={
        "torch.jit": _skip_tracing,
        "torch.onnx": _skip_onnx,
        "torch.export": _skip_exporting,
        "torch.ao.quantization.quantize": _skip_quantizing,
    },
)
