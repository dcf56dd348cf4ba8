"""Make a list or an array as long as skipped iterations would have. Its last items stand in for the new ones."""

from collections import Counter, deque
from collections.abc import Callable
from itertools import cycle, islice
from math import prod
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from jupyter_devtools.frameworks.torch.reading import unobserved
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory

# Puts another value in the place of one. There is none within a tuple.
Assign: TypeAlias = Callable[[object], None] | None

# A list is made no longer than this. It takes eight bytes for each item.
_MAX_LIST_LENGTH = 10**7


def shape_of(array: Any) -> tuple[int, ...]:
    with unobserved():
        if isinstance(array, torch.Tensor) and (array.is_nested or torch.nn.parameter.is_lazy(array)):
            return ()
        return tuple(array.shape)


def can_extend(collection: Any, rate: float) -> bool:
    """A model cannot stand for several, and new keys can only be made up if they are numbers."""
    if rate < 0 or isinstance(collection, set):
        return False
    newest = list(islice(reversed(collection), max(int(rate), 2)))
    if isinstance(collection, dict):
        if len(newest) < 2 or not all(type(key) is int for key in newest):
            return False
        newest = [collection[key] for key in newest]
    return not any(isinstance(item, torch.nn.Module | torch.nn.Parameter) for item in newest)


def extend(collection: Any, assign: Assign, length: int, pattern_length: int) -> None:
    missing = min(length, _MAX_LIST_LENGTH) - len(collection)
    if missing <= 0 or not collection:
        return
    if isinstance(collection, dict):
        last, before = islice(reversed(collection), 2)
        keys = range(2 * last - before, last + (missing + 1) * (last - before), last - before)
        collection.update(dict.fromkeys(keys, collection[last]))
        return
    # In a queue, the items of the last but one iteration have to last too, since the copies on the card go with them.
    is_queue = isinstance(collection, deque)
    pattern = list(islice(reversed(collection), 2 * pattern_length if is_queue else pattern_length))[::-1]
    stand_ins = islice(cycle(pattern), missing)
    if isinstance(collection, tuple):
        assert assign is not None
        assign((*collection, *stand_ins))
    else:
        collection.extend(stand_ins)


class ExtendedQueues:
    """The bounded queues to which a jump has added stand-ins, as it kept memory on the card."""

    def __init__(self) -> None:
        # A deque has no hash.
        self._by_id: WeakValueDictionary[int, deque[Any]] = WeakValueDictionary()

    def add(self, collection: Any) -> None:
        is_bounded = type(collection) is deque and collection.maxlen is not None
        if is_bounded and collection and not isinstance(collection[-1], int | float | str):
            self._by_id[id(collection)] = collection

    @property
    def has_full_one(self) -> bool:
        return any(len(queue) == queue.maxlen for queue in self._by_id.values())

    def keep_stand_ins_last(self) -> None:
        """Have each that is full drop its real items first. Those free their own memory, and a stand-in none."""
        for queue in self._by_id.values():
            if len(queue) == queue.maxlen:
                counts = Counter(map(id, queue))
                real = [item for item in queue if counts[id(item)] == 1]
                stand_ins = [item for item in queue if counts[id(item)] > 1]
                queue.clear()
                queue.extend(real + stand_ins)


def can_enlarge(array: Any, lengths: list[int]) -> bool:
    """A graph cannot be, and a copy of a window on a larger tensor would take memory that the window does not."""
    if isinstance(array, np.ndarray):
        return True
    with unobserved():
        if array.requires_grad:
            return False
        return bool(array.untyped_storage().nbytes() < prod(lengths) * array.element_size())


def enlarge(array: Any, assign: Assign, lengths: list[int], rates: list[float], memory: CardMemory) -> None:
    """Repeat an array's last row along each axis that is to be longer. A tensor stays the same object.

    `rates` tell by how much one iteration makes each axis longer.
    """
    for axis, length in enumerate(lengths):
        missing = length - array.shape[axis]
        if missing <= 0 or not array.shape[axis]:
            continue
        if isinstance(array, np.ndarray):
            array = _with_length(array, axis, length)
            assert assign is not None
            assign(array)
        else:
            shape = [*array.shape[:axis], missing, *array.shape[axis + 1 :]]
            role = memory.role_of(array)
            # A full cache is emptied here. In a real iteration, the piece that is added keeps its segment from that.
            piece_bytes = int(array.nbytes / array.shape[axis] * rates[axis]) if array.is_cuda else 0
            piece = memory.hold(piece_bytes, "added by a skipped iteration")
            with torch.inference_mode(array.is_inference()), torch.no_grad():
                array.data = torch.cat([array, array.narrow(axis, -1, 1).expand(shape)], axis)
            memory.release(piece)
            memory.give_role(role, array)


def _with_length(array: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    last = array[(*[slice(None)] * axis, slice(-1, None))]
    # One row that stands for all takes no memory, and has to stay so.
    if array.strides[axis] == 0:
        return np.broadcast_to(last, (*array.shape[:axis], length, *array.shape[axis + 1 :]))
    return np.concatenate([array, last.repeat(length - array.shape[axis], axis)], axis)
