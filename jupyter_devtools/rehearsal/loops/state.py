"""Read the counters, lists and growing arrays that a loop can reach, and move them on as skipped iterations would.

Each is known by its path from a frame. Nothing here keeps an object, since that could keep memory on the card.
"""

import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CellType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler

from jupyter_devtools.frameworks.introspection import locals_of
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.values.numbers import AssumedNumber, assumed
from jupyter_devtools.rehearsal.cuda.values.recipes import value_of
from jupyter_devtools.rehearsal.loops.cursors import ENDLESS
from jupyter_devtools.rehearsal.loops.enlarging import (
    Assign,
    can_enlarge,
    can_extend,
    enlarge,
    extend,
    shape_of,
)
from jupyter_devtools.rehearsal.loops.frameworks.frames import assign_local
from jupyter_devtools.source.location import is_users_file

# What is measured, and the path to it. For an array, it is one of its axes.
Key: TypeAlias = tuple[str | int, str]
Snapshot: TypeAlias = dict[Key, float]
NUMBER = "number"
LENGTH = "length"

_MAX_DEPTH = 8
_MAX_VALUES = 30_000
# Longer ones are data, and only their length counts.
_LONGEST_SEARCHED_LIST = 64
_LONGEST_SEARCHED_DICT = 400
_LEAST_BLOCKS = 4
# Flags are left as they are, since a jump lands after the same kind of iteration as it starts from.
_NEVER_MOVED = (type(None), str, bool)
_PACKAGES_WITHOUT_STATE = frozenset({*sys.stdlib_module_names, "jupyter_devtools", "torch", "numpy"}) - {
    "__main__"
}


class ReachedValue(NamedTuple):
    """A value, with the function that puts another in its place."""

    path: str
    value: Any
    assign: Assign


class LoopState:
    """All that a loop can reach.

    Args:
        frame: The one that runs the loop.
        generators: Gives those that loops read from.
    """

    def __init__(self, frame: FrameType, generators: Iterable[Any]) -> None:
        self._frame = frame
        self._generators = generators
        # The classes of libraries whose objects hold each number.
        self.owners: dict[str, type] = {}
        # The class of each block that stands for the others in its list, by its path.
        self._first_blocks: dict[str, type] = {}

    def look_closer(self, changes: Snapshot) -> bool:
        """Read all blocks from now on, if one that stood for the others has changed. Tell whether one has."""
        changed = {
            kind
            for start, kind in self._first_blocks.items()
            if any(path.startswith(f"{start}.") for _, path in changes)
        }
        _CHANGING_BLOCKS.update(changed)
        self._first_blocks = {}
        return bool(changed)

    def snapshot(self) -> Snapshot:
        snapshot: Snapshot = {}
        for path, value, _ in self._walk():
            if isinstance(value, int | float) and type(value) is not bool:
                snapshot[NUMBER, path] = value
            elif isinstance(value, list | deque | dict | set) or type(value) is tuple:
                snapshot[LENGTH, path] = len(value)
            elif isinstance(value, torch.Tensor | np.ndarray):
                for axis, length in enumerate(shape_of(value)):
                    snapshot[axis, path] = length
                count = _count_in(value)
                if count is not None:
                    snapshot[NUMBER, path] = count
        return snapshot

    def iterations_possible(self, rates: Mapping[Key, float]) -> int:
        """Tell for how many iterations things can go on changing as they do."""
        paths = {path: rates.get((LENGTH, path), 0) for _, path in rates}
        limits = []
        for path, value, assign in self._walk():
            if path not in paths:
                continue
            if isinstance(value, np.ndarray | tuple) and assign is None:
                return 0
            if paths[path] and not can_extend(value, paths[path]):
                return 0
            if paths[path] and isinstance(value, deque) and value.maxlen is not None:
                limits.append(int((value.maxlen - len(value)) / paths[path]))
        return min(limits, default=ENDLESS)

    def move_to(
        self,
        targets: Mapping[Key, float],
        rates: Mapping[Key, float],
        memory: CardMemory,
        note_extended: Callable[[object], None] | None,
    ) -> Snapshot:
        """Give numbers, lengths and axes new values. `rates` tell how many of a list's last items to repeat.

        Returns:
            The targets of the tensors that only the code itself can make larger.
        """
        paths = {path for _, path in targets}
        left_paths = set()
        reached = [found for found in self._walk() if found.path in paths]
        for path, value, assign in reached:
            if (NUMBER, path) in targets and isinstance(value, torch.Tensor):
                with torch.inference_mode(value.is_inference()):
                    value.fill_(targets[NUMBER, path])
            elif (NUMBER, path) in targets and assign is not None:
                # A frozen object is made anew by each iteration anyway.
                with suppress(AttributeError, TypeError):
                    assign(_like(value, targets[NUMBER, path]))
            elif (LENGTH, path) in targets:
                extend(value, assign, int(targets[LENGTH, path]), max(int(rates[LENGTH, path]), 1))
                if note_extended is not None:
                    note_extended(value)
            elif isinstance(value, torch.Tensor | np.ndarray):
                lengths = [
                    int(targets.get((axis, path), length)) for axis, length in enumerate(shape_of(value))
                ]
                if can_enlarge(value, lengths):
                    axis_rates = [rates.get((axis, path), 0) for axis in range(len(lengths))]
                    enlarge(value, assign, lengths, axis_rates, memory)
                else:
                    left_paths.add(path)
        return {key: target for key, target in targets.items() if key[1] in left_paths}

    def _walk(self) -> Iterator[ReachedValue]:
        """Go through the values, nearest first, and into each object once."""
        pending = deque([(found, 0) for found in self._roots()])
        entered: set[int] = set()
        for _ in range(_MAX_VALUES):
            if not pending:
                return
            found, depth = pending.popleft()
            value = found.value
            if isinstance(value, int | float):
                yield found
            elif value is not None and type(value) is not str and id(value) not in entered:
                entered.add(id(value))
                yield found
                if depth < _MAX_DEPTH:
                    # A model's own depth does not count.
                    inner = depth if isinstance(value, torch.nn.Module) else depth + 1
                    pending.extend((part, inner) for part in self._parts_of(found.path, value))

    def _roots(self) -> Iterator[ReachedValue]:
        yield from _variables_of("", self._frame)
        # The user's functions that a library's loop calls may count in the notebook's variables.
        yield ReachedValue("__main__", sys.modules["__main__"], None)
        yield ReachedValue("globals", sys.modules.get(self._frame.f_globals.get("__name__", "")), None)
        # A generator has the same path in each run of the loop, where it is the newest of its function.
        ranks: Counter[str] = Counter()
        for generator in reversed(list(self._generators)):
            if generator.gi_frame is not None:
                ranks[generator.__qualname__] += 1
                yield ReachedValue(
                    f"{generator.__qualname__}#{ranks[generator.__qualname__]}", generator, None
                )

    def _parts_of(self, path: str, value: Any) -> Iterable[ReachedValue]:
        kind: Any = type(value)
        if isinstance(value, list | tuple | deque):
            if len(value) > _LONGEST_SEARCHED_LIST:
                return ()
            if isinstance(value, tuple):
                return [ReachedValue(f"{path}[{at}]", item, None) for at, item in enumerate(value)]
            return _items_of(path, value, enumerate(value))
        if isinstance(value, dict):
            return _items_of(path, value, dict.items(value)) if len(value) <= _LONGEST_SEARCHED_DICT else ()
        if kind is GeneratorType:
            return () if value.gi_frame is None or value.gi_running else _variables_of(path, value.gi_frame)
        if kind in (FunctionType, MethodType, partial, CellType):
            return _parts_of_callable(path, value)
        if kind is ModuleType:
            is_users = value.__name__ == "__main__" or is_users_file(
                vars(value).get("__file__") or "<frozen "
            )
            return _items_of(path, vars(value), vars(value).items()) if is_users else ()
        if isinstance(value, type):
            names = vars(value) if _is_users_class(value) else {}
            return [
                ReachedValue(f"{path}.{name}", names[name], partial(setattr, value, name))
                for name in names
                if name[0] != "_"
            ]
        if isinstance(value, torch.nn.Module):
            return self._attributes_of_module(path, value)
        return self._attributes_of(path, value) if _has_state(kind) else ()

    def _attributes_of(self, path: str, value: object) -> list[ReachedValue]:
        attributes = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
        parts = _items_of(path, attributes, attributes.items())
        for name in getattr(type(value), "__slots__", ()):
            parts.append(
                ReachedValue(
                    f"{path}.{name}", getattr(value, name, None), partial(object.__setattr__, value, name)
                )
            )
        if _is_users_class(type(value)):
            parts.append(ReachedValue(f"{path}.__class__", type(value), None))
        elif not isinstance(value, LRScheduler):
            self.owners.update((part.path, type(value)) for part in parts if type(part.value) is int)
        return parts

    def _attributes_of_module(self, path: str, module: torch.nn.Module) -> list[ReachedValue]:
        """torch's own layers count nothing that decides what they do, and nor do most of a library's."""
        attributes = vars(module)
        parts = [
            ReachedValue(f"{path}.{name}", child, None)
            for name, child in attributes.get("_modules", {}).items()
        ]
        if isinstance(module, torch.nn.ModuleList) and _are_still_blocks(module):
            self._first_blocks[parts[0].path] = type(parts[0].value)
            return parts[:1]
        if not type(module).__module__.startswith("torch."):
            own = [(name, value) for name, value in attributes.items() if name not in _MODULES_OWN_ATTRIBUTES]
            parts += _items_of(path, attributes, [*own, ("_buffers", attributes.get("_buffers"))])
        return parts


_MODULES_OWN_ATTRIBUTES = frozenset(vars(torch.nn.Module()))
_CHANGING_BLOCKS: set[type] = set()


def _are_still_blocks(blocks: torch.nn.ModuleList) -> bool:
    """A library's model has thousands of settings in its blocks. Those of one class change alike, or not at all."""
    kinds = set(map(type, blocks))
    if len(kinds) != 1 or kinds <= _CHANGING_BLOCKS or len(blocks) < _LEAST_BLOCKS:
        return False
    [kind] = kinds
    # A list of metrics or of layers has nothing in common but their class.
    is_block = all(next(block.children(), None) is not None for block in blocks)
    return is_block and not _is_users_class(kind) and not kind.__module__.startswith("torch.")


def _variables_of(path: str, frame: FrameType) -> list[ReachedValue]:
    if frame.f_code.co_name == "<module>":
        return _items_of(path or "__main__", frame.f_globals, frame.f_globals.items())
    variables = locals_of(frame)
    return [
        ReachedValue(f"{path}:{name}", variables[name], partial(assign_local, frame, name))
        for name in variables
    ]


def _items_of(path: str, owner: Any, items: Iterable[tuple[Any, object]]) -> list[ReachedValue]:
    found = []
    for key, value in items:
        if type(value) in _NEVER_MOVED:
            continue
        if type(key) is int or (type(key) is str and not key.startswith("__")):
            found.append(ReachedValue(f"{path}.{key}", value, partial(owner.__setitem__, key)))
    return found


def _parts_of_callable(path: str, value: Any) -> list[ReachedValue]:
    if type(value) is CellType:
        with suppress(ValueError):  # It is empty.
            return [
                ReachedValue(
                    f"{path}.contents", value.cell_contents, partial(setattr, value, "cell_contents")
                )
            ]
        return []
    if type(value) is MethodType:
        return [ReachedValue(f"{path}.__self__", value.__self__, None)]
    if type(value) is partial:
        return [ReachedValue(f"{path}.parts", (value.func, value.args, value.keywords), None)]
    if not is_users_file(value.__code__.co_filename):
        return [ReachedValue(f"{path}.__wrapped__", vars(value).get("__wrapped__"), None)]
    module = sys.modules.get(value.__module__)
    parts = [
        ReachedValue(f"{path}.parts", (*(value.__closure__ or ()), *(value.__defaults__ or ()), module), None)
    ]
    return parts + _items_of(path, vars(value), vars(value).items())


def _is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (isinstance(file, str) and is_users_file(file))


@cache
def _has_state(kind: Any) -> bool:
    package = str(kind.__module__).partition(".")[0]
    if issubclass(kind, torch.Tensor | torch.optim.Optimizer) or libraries.is_irrelevant_to_loops(kind):
        return False
    return (
        issubclass(kind, SimpleNamespace | Namespace | LRScheduler) or package not in _PACKAGES_WITHOUT_STATE
    )


def _like(old: float, new: float) -> float:
    number = int(new) if isinstance(old, int) else float(new)
    return assumed(number) if isinstance(old, AssumedNumber) else number


def _count_in(array: Any) -> float | None:
    """Return the value of a tensor that may be a counter: it has one element, and that is known."""
    with unobserved():
        if type(array) is not torch.Tensor or array.requires_grad or array.is_nested or array.numel() != 1:
            return None
        known = value_of(array)
        return None if known.is_assumed or array.is_complex() else float(known.tensor.item())
