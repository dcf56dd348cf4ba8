"""What a lookup such as `data[i]` or `tokens[-256:]` tells a loop about the items that it will come to."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.frameworks.places import GPU, place_of
from jupyter_devtools.rehearsal.loops.enlarging import shape_of
from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable, UnlikeItemsError, table_of_collection
from jupyter_devtools.rehearsal.loops.loaders import LoaderWatch
from jupyter_devtools.rehearsal.loops.observations import Operands

_MOST_REMEMBERED = 64


class Unskippable:
    """The source of a lookup whose key has to stay the same, such as that of a store into a list."""


UNSKIPPABLE = Unskippable()


class LongCollection:
    """A list, an array or a data set that a loop indexes. It is measured only if the index moves."""

    def __init__(self, items: Any, loaders: LoaderWatch) -> None:
        self.length = len(items)
        self.hides_sizes = isinstance(items, list | tuple) and isinstance(items[0], str)
        self._loaders = loaders
        self._items = items
        self._sizes: SizeTable | UnlikeItemsError | None = None
        if isinstance(items, list | tuple) and is_on_card(items[0], items[-1]):
            # Holding it would keep that memory alive.
            self._measure()

    def sizes(self) -> SizeTable | None:
        if self._items is not None:
            self._measure()
        if isinstance(self._sizes, UnlikeItemsError):
            raise UnlikeItemsError
        return self._sizes

    def _measure(self) -> None:
        items = self._items
        self._items = None
        try:
            self._sizes = self._table_of(items)
        except UnlikeItemsError:
            self._sizes = UnlikeItemsError()

    def _table_of(self, items: Any) -> SizeTable | None:
        if isinstance(items, list | tuple | np.ndarray):
            return table_of_collection(items)
        samples = self._loaders.samples.sizes_of(items)
        if samples is None or (samples.unseen_count and samples.table is not None):
            raise UnlikeItemsError
        return samples.table


class Collections:
    """Remembers the long collections that were last looked into, so that each is measured once."""

    def __init__(self, get_loaders: Callable[[], LoaderWatch]) -> None:
        self._get_loaders = get_loaders
        self._known: dict[tuple[int, int, int], LongCollection] = {}

    def describe(self, items: Any) -> LongCollection:
        # Its first item tells it from another that has got the same id.
        key = (id(items), len(items), id(items[0]) if isinstance(items, list | tuple) else 0)
        if key not in self._known:
            if len(self._known) == _MOST_REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = LongCollection(items, self._get_loaders())
        return self._known[key]


def is_cut_by_data(items: Any, key: Any, *, is_measured: bool) -> bool:
    """Tell whether an array is cut to a length that the data gives, as in `batch[:, :lengths.max()]`."""
    if not isinstance(items, torch.Tensor | np.ndarray):
        return False
    parts = key if type(key) is tuple else (key,)
    stops = [part.stop for part in parts if type(part) is slice]
    return is_measured or any(isinstance(stop, torch.Tensor) for stop in stops)


def operands_of_crop(items: Any, key: Any) -> Operands | None:
    """For a key such as `[:, -256:]`, return the length of the axis and the most of it that is kept."""
    if isinstance(items, torch.Tensor | np.ndarray):
        shape = shape_of(items)
    elif isinstance(items, list | tuple | str):
        shape = (len(items),)
    else:
        return None
    parts = [part for part in (key if type(key) is tuple else (key,)) if part is not None]
    operands = None
    axis = 0
    for position, part in enumerate(parts):
        if part is Ellipsis:
            axis = len(shape) - len(parts) + position
        elif type(part) is slice and axis < len(shape):
            if part.stop is None and type(part.start) is int and part.start < 0:
                operands = Operands(shape[axis], -part.start)
            elif part.start is None and type(part.stop) is int and part.stop > 0:
                operands = Operands(shape[axis], part.stop)
        axis += 1
    return operands


def is_on_card(*items: object) -> bool:
    if any(isinstance(item, torch.nn.Module) for item in items):
        return True
    with unobserved():
        return any(place_of(tensor) == GPU for tensor in tensors_in(*items))
