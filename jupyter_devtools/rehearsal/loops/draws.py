"""Bend the random draws of a loop, so that a few iterations show the largest and the smallest that they can give."""

import random
from enum import Enum, auto
from typing import Any

import numpy as np

from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable


class Extreme(Enum):
    LARGEST = auto()
    SMALLEST = auto()


def is_draw(function: Any) -> bool:
    """Tell whether a function is a method of one of Python's or NumPy's generators."""
    return isinstance(
        getattr(function, "__self__", None), random.Random | np.random.RandomState | np.random.Generator
    )


def random_state() -> tuple[object, ...]:
    """Return the parts of Python's and NumPy's generators that change with each number."""
    _, key, position, *_ = np.random.get_state()
    return hash(random.getstate()), position, int(key[0])


def extreme_number(function: Any, args: tuple[Any, ...], extreme: Extreme) -> float | None:
    """Return a bound of a call such as `randint(low, high)`, or None if it is no such call."""
    if not 0 < len(args) <= 2 or not all(type(bound) in (int, float) for bound in args):
        return None
    low, high = args if len(args) > 1 else (0, args[0])
    name = function.__name__
    includes_high = name == "uniform" or (name == "randint" and isinstance(function.__self__, random.Random))
    if name not in ("randint", "randrange", "integers", "uniform") or (name == "uniform" and len(args) == 1):
        return None
    if extreme is Extreme.SMALLEST:
        return low  # type: ignore[no-any-return]
    return high if includes_high else high - 1  # type: ignore[no-any-return]


def largest_items(items: Any, sizes: SizeTable, drawn: Any, name: str) -> Any:
    """Return what `choice`, `choices` or `sample` would if it came upon the largest items, and not on `drawn`."""
    order = np.argsort(-sizes[:, np.abs(sizes).max(axis=0).argmax()], kind="stable")
    if name == "choice":
        return items[order[0]]
    return [items[position] for position in np.resize(order, len(drawn))]
