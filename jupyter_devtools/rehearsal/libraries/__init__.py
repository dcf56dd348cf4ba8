"""All that a rehearsal knows of libraries other than torch. The rest of the package only calls the functions here.

Each library has a file that describes it as a `Library` (`interface.py`), and a place in `LIBRARIES`. Nothing here
imports a library: its hooks wake once the user's code has.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from traceback import walk_tb
from typing import Any

from jupyter_devtools.frameworks.import_watch import ImportWatch
from jupyter_devtools.rehearsal.libraries import (
    accelerate,
    bitsandbytes,
    datasets,
    diffusers,
    displays,
    distributed,
    gymnasium,
    huggingface_hub,
    ipywidgets,
    joblib,
    lightning,
    native_cuda,
    native_files,
    pandas,
    peft,
    pillow,
    safetensors,
    sentence_transformers,
    sqlite,
    tqdm,
    transformers,
    transformers_settings,
    triton,
)
from jupyter_devtools.rehearsal.libraries.frameworks import exporters
from jupyter_devtools.rehearsal.libraries.interface import Guards, Hook, Library, ModelSwitches
from jupyter_devtools.rehearsal.libraries.settings import CallEdit, Situation

LIBRARIES = (
    accelerate.LIBRARY,
    bitsandbytes.LIBRARY,
    datasets.LIBRARY,
    diffusers.LIBRARY,
    *displays.LIBRARIES,
    *distributed.LIBRARIES,
    exporters.LIBRARY,
    gymnasium.LIBRARY,
    *lightning.LIBRARIES,
    peft.LIBRARY,
    pandas.LIBRARY,
    pillow.LIBRARY,
    huggingface_hub.LIBRARY,
    ipywidgets.LIBRARY,
    joblib.LIBRARY,
    safetensors.LIBRARY,
    sentence_transformers.LIBRARY,
    sqlite.LIBRARY,
    tqdm.LIBRARY,
    transformers.LIBRARY,
    triton.LIBRARY,
    *native_cuda.LIBRARIES,
    transformers_settings.LIBRARY,
    *native_files.LIBRARIES,
)

# A name that ends in one of these counts too, as `SFTTrainer` does.
NAMES_THAT_TAKE_THE_CARD = tuple(name for library in LIBRARIES for name in library.takes_card)
FACTORIES = {kind: name for library in LIBRARIES for kind, name in library.factories.items()}


def configure() -> None:
    """Set the variables that the libraries read as they are imported."""
    for library in LIBRARIES:
        os.environ.update(library.environment)


def is_offline_error(error: BaseException) -> bool:
    """Tell whether an error is a library's way to say that it would have to download something."""
    return any(library.is_offline_error(error) for library in _imported())


def native_code_behind(error: BaseException) -> str | None:
    """Name the library that has raised an error because it calls CUDA itself, or return None if none has."""
    if isinstance(error, native_cuda.NativeCallError):
        return str(error)
    for frame, _ in walk_tb(error.__traceback__):
        module = f"{frame.f_globals.get('__name__')}."
        for library in LIBRARIES:
            if module.startswith(tuple(f"{name}." for name in library.native_modules)):
                return library.package
    return None


def clearer_error(error: Exception) -> Exception | None:
    return next(filter(None, (library.clearer_error(error) for library in LIBRARIES)), None)


def install_hooks(guards: Guards) -> None:
    """Run each library's hooks: now if their module is imported, and else as soon as it is."""
    for library in LIBRARIES:
        for module, hook in library.hooks.items():
            _once_imported(module, partial(_run_hook, hook, module, guards))


def reduce(value: object) -> tuple[Any, ...] | None:
    """Return how to copy a library's object that stands for something outside Python, or None for any other."""
    for library in _imported():
        reduced = library.reduce(value)
        if reduced is not None:
            return reduced
    return None


def switches_of(model: object) -> ModelSwitches:
    """Return the calls by which a model's library turns on checkpointing or fused attention."""
    for library in _imported():
        switches = library.switches_of(model)
        if switches is not None:
            return switches
    return ModelSwitches()


def runs_training(running_modules: Iterable[str]) -> bool:
    """Tell whether one of some modules is that of a library's trainer."""
    patterns = [library.training_module for library in LIBRARIES if library.training_module]
    return any(re.fullmatch(pattern, module) for pattern in patterns for module in running_modules)


def setting_for(kind: str, situation: Situation) -> CallEdit | None:
    """Return the remedy of a kind in a library's own terms. It needs no library to be imported."""
    for library in LIBRARIES:
        edit = library.settings[kind](situation) if kind in library.settings else None
        if edit is not None:
            return edit
    return None


def unwrap_iterable(items: Iterable[object]) -> Iterable[object]:
    """Return the collection that a progress bar passes on, or else the items themselves."""
    for library in _imported():
        items = library.unwrap_iterable(items)
    return items


def is_watched(module: str) -> bool:
    """Tell whether a module has loops that train or sample, or tests that decide what those do."""
    return any(re.fullmatch(library.watched_modules or "", module) for library in LIBRARIES)


def is_irrelevant_to_loops(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return any(library.package == package and library.has_irrelevant_state for library in LIBRARIES)


def indexed_by(items: Any) -> Any:
    for library in _imported():
        items = library.indexed_by(items)
    return items


def sizes_of(item: object) -> list[float] | None:
    """Measure a library's item, or return None for any other."""
    for library in _imported():
        sizes = library.sizes_of(item)
        if sizes is not None:
            return sizes
    return None


def lengths_in_data_set(dataset: object) -> list[Any] | None:
    """Measure all samples of a library's data set without loading them, or return None if that is not possible."""
    for library in _imported():
        lengths = library.lengths_in_data_set(dataset)
        if lengths is not None:
            return lengths
    return None


def _imported() -> list[Library]:
    return [library for library in LIBRARIES if library.package in sys.modules]


def _once_imported(module: str, callback: Callable[[], None]) -> None:
    if module in sys.modules:
        callback()
    else:
        ImportWatch(module, callback)


def _run_hook(hook: Hook, module: str, guards: Guards) -> None:
    hook(sys.modules[module], guards)
