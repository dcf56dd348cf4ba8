"""Bend the random draws of a loop, so that a few iterations show the largest and the smallest that they can give."""

import random
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable

# One draw in three million lies further above the mean.
_MOST_DEVIATIONS = 5


class Extreme(Enum):
    LARGEST = auto()
    SMALLEST = auto()


def is_draw(function: Any) -> bool:
    """Tell whether a function is a method of one of Python's or NumPy's generators, or `torch.randint`."""
    return function is torch.randint or isinstance(
        getattr(function, "__self__", None), random.Random | np.random.RandomState | np.random.Generator
    )


def random_state() -> tuple[object, ...]:
    """Return the parts of Python's and NumPy's generators that change with each number."""
    _, key, position, *_ = np.random.get_state()
    return hash(random.getstate()), position, int(key[0])


def extreme_number(function: Any, args: tuple[Any, ...], extreme: Extreme) -> Any:
    """Return a bound of a call such as `randint(low, high)`, or None if it is no such call."""
    if function is torch.randint:
        *bounds, shape = args
        number = _bound("randrange", bounds, extreme) if shape in ((), (1,), [1]) else None
        return None if number is None else torch.full(shape, number)
    is_pythons = function.__name__ == "randint" and isinstance(function.__self__, random.Random)
    return _bound("inclusive" if is_pythons else function.__name__, args, extreme)


def _bound(kind: str, numbers: Sequence[Any], extreme: Extreme) -> Any:
    if not all(type(number) in (int, float) for number in numbers):
        return None
    is_largest = extreme is Extreme.LARGEST
    match kind, numbers:
        case "uniform" | "inclusive", [low, high]:
            return high if is_largest else low
        case "randint" | "randrange" | "integers", [low, high]:
            return high - 1 if is_largest else low
        case "randrange", [low, high, step]:
            return range(low, high, step)[-1] if is_largest else low
        case "randint" | "randrange" | "integers", [high]:
            return high - 1 if is_largest else 0
        # Far below its mean, such a draw might be no valid size.
        case "gauss" | "normal" | "normalvariate", [mean, deviation]:
            return float(mean + _MOST_DEVIATIONS * deviation if is_largest else mean)
        case "poisson", [mean]:
            return int(mean + _MOST_DEVIATIONS * (mean**0.5 + 1) if is_largest else mean)
    return None


def largest_items(items: Any, sizes: SizeTable, drawn: Any, name: str) -> Any:
    """Return what `choice`, `choices` or `sample` would if it came upon the largest items, and not on `drawn`."""
    order = np.argsort(-sizes[:, np.abs(sizes).max(axis=0).argmax()], kind="stable")
    if name == "choice":
        return items[order[0]]
    return [items[position] for position in np.resize(order, len(drawn))]
