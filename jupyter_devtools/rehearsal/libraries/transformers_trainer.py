"""transformers' Trainer: the logits that its evaluation joins, and the figures that it logs."""

from importlib import import_module
from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.memory.roles import JOINED_LOGITS
from jupyter_devtools.rehearsal.libraries.frameworks.transformers import upload_nothing
from jupyter_devtools.rehearsal.libraries.host_time import (
    INFERENCE_BATCH_SECONDS,
    TRAINING_BATCH_SECONDS,
    count_each_call,
)
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

# More predictions than this are neither held on the host nor all given to `compute_metrics`.
_MAX_ELEMENTS = 2**24
# Nor are more labels, since a metric may go through those in Python.
_MAX_LABELS = 2**18
# What it logs that follows from the settings and the data alone.
_KNOWN_FIGURES = ("epoch", "step", "learning_rate")


class _UnknownFigure(float):
    """A loss, a metric or a speed. Code can compute with it, and it is shown as a question mark."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "?"

    def __format__(self, style: str) -> str:
        return "?"

    def __round__(self, digits: Any = None) -> Any:
        return round(float(self)) if digits is None else self


def patch_trainer(trainers: ModuleType, guards: Guards) -> None:
    utilities = import_module("transformers.trainer_pt_utils")

    def naming(add: Function) -> Function:
        def wrapper(container: Any, tensors: object) -> None:
            add(container, tensors)
            guards.give_role(JOINED_LOGITS, (_leaves(tensors), _leaves(container.tensors)))

        return wrapper

    def shortening(initialise: Function) -> Function:
        def wrapper(results: Any, *args: object, **kwargs: object) -> None:
            initialise(results, *args, **kwargs)
            _keep_first_rows(results, guards)

        return wrapper

    keep_until_exit(wrapped(utilities.EvalLoopContainer, "add", naming))
    keep_until_exit(wrapped(utilities, "numpy_pad_and_concatenate", _joining_without_memory))
    keep_until_exit(wrapped(trainers.EvalPrediction, "__init__", shortening))
    keep_until_exit(wrapped(trainers.Trainer, "log", _logging_no_figures))
    keep_until_exit(wrapped(trainers, "TrainOutput", _without_loss))
    count_each_call(trainers.Trainer, "training_step", TRAINING_BATCH_SECONDS, guards)
    count_each_call(trainers.Trainer, "prediction_step", INFERENCE_BATCH_SECONDS, guards)
    upload_nothing(trainers.Trainer, guards)


def _leaves(nest: object) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, list | tuple):
        return [leaf for part in nest for leaf in _leaves(part)]
    return [] if nest is None else [nest]


def _joining_without_memory(join: Function) -> Function:
    """Logits are all assumed, so one row can stand for all."""

    def wrapper(first: Any, second: Any, padding_index: int = -100) -> object:
        if first.ndim < 2 or first.dtype.kind != "f" or first.size + second.size <= _MAX_ELEMENTS:
            return join(first, second, padding_index=padding_index)
        shape = (len(first) + len(second), max(first.shape[1], second.shape[1]), *first.shape[2:])
        row = first[(0,) * max(first.ndim - 1, 2)].copy()
        return import_module("numpy").broadcast_to(row, shape)

    return wrapper


def _keep_first_rows(results: Any, guards: Guards) -> None:
    """Cut what `compute_metrics` is about to get, if going through all of it would take minutes."""
    numpy = import_module("numpy")
    arrays = [leaf for leaf in _leaves(results.predictions) if isinstance(leaf, numpy.ndarray) and leaf.ndim]
    excess = sum(array.size for array in arrays) / _MAX_ELEMENTS
    if getattr(results.label_ids, "ndim", 0) > 1:
        excess = max(excess, results.label_ids.size / _MAX_LABELS)
    rows = max(1, int(len(arrays[0]) / excess)) if arrays and excess > 1 else None
    if rows is not None:
        message = f"compute_metrics got {rows:,} of the samples, since all their logits are assumed."
        guards.remark("metrics-shortened", message)

    def cut(nest: Any) -> Any:
        if isinstance(nest, numpy.ndarray) and nest.ndim:
            # The code may write to it, which an array of one repeated row would not stand.
            return nest[:rows].copy()
        if isinstance(nest, dict):
            return {key: cut(part) for key, part in nest.items()}
        # A list has an entry for each batch.
        if isinstance(nest, list) and rows is not None:
            return [cut(part) for part in nest[:1]]
        return tuple(map(cut, nest)) if isinstance(nest, tuple) else nest

    results.predictions = cut(results.predictions)
    results.label_ids = cut(results.label_ids)
    results.inputs = cut(results.inputs)
    results.losses = cut(results.losses)
    results.elements = cut(results.elements)


def _logging_no_figures(log: Function) -> Function:
    """The dict is changed in place, since `train` and `evaluate` go on to return it."""

    def wrapper(trainer: object, logs: dict[str, object], *args: object, **kwargs: object) -> object:
        for name, figure in logs.items():
            if isinstance(figure, float) and name not in _KNOWN_FIGURES:
                logs[name] = _UnknownFigure(figure)
        return log(trainer, logs, *args, **kwargs)

    return wrapper


def _without_loss(output_class: Function) -> Function:
    return lambda step, loss, metrics: output_class(step, _UnknownFigure(loss), metrics)
