"""Measure the items that a loop works on, so that it can run the largest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from math import prod
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from jupyter_devtools.frameworks.torch.reading import undispatched, unobserved
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.cuda.values.recipes import value_of
from jupyter_devtools.rehearsal.loops.enlarging import shape_of

# One row for each item, and one column for each length or number in it.
SizeTable: TypeAlias = NDArray[np.float64]

# A longer list is measured by its length and by the largest of its first items.
_MAX_FIELDS = 8
_MAX_DEPTH = 5
_MOST_SETTINGS = 8
_NUMBERS = (int, float, np.integer, np.floating)


class UnlikeItemsError(Exception):
    """The items are not just larger or smaller than each other. Each has to be worked on, as a model's layers do."""


def sizes_of(item: Any, *, counts_numbers: bool, depth: int = 0) -> list[float]:
    """List the lengths in an item. With `counts_numbers` its numbers are listed too, which may well be lengths."""
    if isinstance(item, torch.Tensor):
        with unobserved():
            if item.requires_grad or isinstance(item, torch.nn.Parameter):
                raise UnlikeItemsError
            return [*item.shape, item.numel() * item.element_size()]
    if isinstance(item, np.ndarray) and item.ndim == 1 and item.dtype.kind in "OU":
        # Its bytes say nothing of its texts.
        return _sizes_of_list(item.tolist(), depth)
    if isinstance(item, np.ndarray):
        return [*item.shape, item.nbytes]
    if isinstance(item, _NUMBERS):
        return [float(item), -float(item)] if counts_numbers else []
    if isinstance(item, str):
        return [len(item), item.count(" ")]
    if isinstance(item, bytes):
        return [len(item)]
    if item is None:
        return []
    if depth == _MAX_DEPTH or isinstance(item, torch.nn.Module) or callable(item):
        raise UnlikeItemsError
    if isinstance(item, list) or (isinstance(item, tuple) and len(item) > _MAX_FIELDS):
        return _sizes_of_list(item, depth)
    sizes = libraries.sizes_of(item)
    if sizes is not None:
        return sizes
    sizes = []
    parts = list(_parts_of(item))
    for part in parts:
        sizes += sizes_of(part, counts_numbers=counts_numbers, depth=depth + 1)
    factors = [float(part) for part in parts if type(part) is int]
    if counts_numbers and len(factors) > 1:
        # As for a batch size and a length, whose largest values need not come together.
        sizes.append(prod(factors))
    return sizes


def _sizes_of_list(items: Any, depth: int) -> list[float]:
    """A list may be a record, such as a batch of inputs and labels, or have any length, as a text's tokens do."""
    if not items or isinstance(items[0], _NUMBERS):
        return [len(items), 0, 0]
    parts = [max(sizes_of(part, counts_numbers=False, depth=depth + 1), default=0) for part in items]
    return [len(items), max(parts), sum(parts)]


def _parts_of(item: Any) -> Iterable[object]:
    if isinstance(item, tuple):
        return item
    if isinstance(item, Mapping):
        return item.values()
    if is_dataclass(item):
        return [getattr(item, field.name) for field in fields(item)]
    if isinstance(item, PurePath):
        return [str(item)]
    raise UnlikeItemsError


def table_of(items: Iterable[object], *, counts_numbers: bool) -> SizeTable:
    """Measure each of some items.

    Raises:
        UnlikeItemsError: If they are of different forms, or of one that cannot be measured.
    """
    # A list that a jump has filled holds one object many times. Keeping it here keeps its id from being reused.
    known: dict[int, tuple[object, list[float]]] = {}
    rows = []
    for item in items:
        if id(item) not in known:
            known[id(item)] = (item, sizes_of(item, counts_numbers=counts_numbers))
        rows.append(known[id(item)][1])
    return as_table(rows)


def as_table(rows: list[list[float]]) -> SizeTable:
    if len(set(map(len, rows))) > 1:
        raise UnlikeItemsError
    return np.array(rows, np.float64).reshape(len(rows), len(rows[0]) if rows else 0)


def table_of_collection(items: Any) -> SizeTable | None:
    """Measure the items of a list, a tuple or an array. Return None if they are all of one size."""
    if isinstance(items, range) or not len(items):
        return None
    if isinstance(items, torch.Tensor):
        items = integers_in(items) if len(shape_of(items)) == 1 else None
        return None if items is None else table_of_collection(items)
    if isinstance(items, np.ndarray) and items.dtype.kind not in "OU":
        return _table_of_integers(items) if items.ndim == 1 and items.dtype.kind in "iu" else None
    if type(items[0]) is int and all(type(item) is int for item in items):
        return _table_of_integers(items)
    return varying(np.hstack([table_of(items, counts_numbers=True), _settings_of(items)]))


def _table_of_integers(items: Any) -> SizeTable | None:
    """Each may be a length. Numbers that only rise may be offsets, and then their steps are the lengths."""
    numbers = np.asarray(items, np.float64)
    columns = [numbers, -numbers]
    steps = np.diff(numbers)
    if len(steps) and (steps >= 0).all():
        columns += [np.append(steps, steps[-1]), np.append(steps[0], steps)]
    return varying(np.stack(columns, axis=1))


def integers_in(tensor: torch.Tensor) -> np.ndarray | None:
    """Return a tensor's numbers, if they are whole and known."""
    with undispatched():
        known = None if tensor.is_floating_point() else value_of(tensor)
        return None if known is None or known.is_assumed else known.tensor.numpy()


def _settings_of(items: Sequence[object]) -> SizeTable:
    """Give each of a few different words, such as "train" and "valid", a column. Many are names of the data."""
    numbers: dict[tuple[str, ...], int] = {}
    column = []
    for item in items:
        parts = _parts_of(item) if isinstance(item, tuple | Mapping) or is_dataclass(item) else [item]
        words = tuple(part for part in parts if isinstance(part, str))
        column.append(numbers.setdefault(words, len(numbers)))
        if len(numbers) > _MOST_SETTINGS:
            return np.empty((len(items), 0))
    return np.eye(len(numbers))[column]


def leading_columns(table: SizeTable) -> list[int]:
    """Return the column of the largest length, and that of the largest number, which may be a size or just a label."""
    # A number stands beside its negative.
    is_number = np.append((table[:, :-1] == -table[:, 1:]).all(axis=0), False)
    largest = table.max(axis=0)
    kinds = [~is_number & (largest > 0), is_number]
    return [
        int(np.where(is_of_kind, largest, -np.inf).argmax()) for is_of_kind in kinds if is_of_kind.any()
    ] or [0]


def varying(table: SizeTable) -> SizeTable | None:
    """Keep the columns that differ among the items, or return None if none does."""
    differs = (table != table[:1]).any(axis=0)
    return table[:, differs] if differs.any() else None
