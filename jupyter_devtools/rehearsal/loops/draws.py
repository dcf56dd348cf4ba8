"""Bend the random draws of a loop, so that a few iterations show the largest and the smallest that they can give."""

import random
from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from jupyter_devtools.rehearsal.loops.item_sizes import (
    SizeTable,
    UnlikeItemsError,
    leading_columns,
    table_of_collection,
)
from jupyter_devtools.rehearsal.loops.lookups import UNSKIPPABLE
from jupyter_devtools.rehearsal.loops.observations import Operands
from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun

# One draw in three million lies further above the mean.
_MOST_DEVIATIONS = 5
_MOST_SIZES_IN_RANGE = 4096


class Extreme(Enum):
    LARGEST = auto()
    # Of records such as a text and its label, that with the largest number instead of the largest length.
    LARGEST_NUMBER = auto()
    SMALLEST = auto()
    # What is drawn seldom has to stand for the time of all its other draws.
    MIDDLE = auto()


def is_draw(function: Any) -> bool:
    """Tell whether a function is a method of one of Python's or NumPy's generators, or `torch.randint`."""
    return function is torch.randint or isinstance(
        getattr(function, "__self__", None), random.Random | np.random.RandomState | np.random.Generator
    )


def random_state() -> tuple[object, ...]:
    """Return the parts of Python's and NumPy's generators that change with each number."""
    _, key, position, *_ = np.random.get_state()
    return hash(random.getstate()), position, int(key[0])


def draw(run: "WatchedRun", site: WatchSite, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Make a random draw. In some iterations, the first at each site gives the most or the least that it can."""
    __tracebackhide__ = True
    drawn = function(*args, **kwargs)
    if run.observations is None or not args:
        return drawn
    loop = run.working_loop()
    items = args[0]
    if isinstance(items, list | tuple | range) and function.__name__ in ("choice", "choices", "sample"):
        try:
            sizes = _sizes_of_choices(run, items)
        except UnlikeItemsError:
            run.note(
                run.cursor_site_of(site, SiteKind.LOOKUP), Operands(len(run.progress.levels)), 0, UNSKIPPABLE
            )
            return drawn
        if sizes is None or isinstance(drawn, np.ndarray):
            return drawn
        extreme = loop.extreme_to_draw(site, (len(sizes), sizes[0].tobytes(), sizes[-1].tobytes()))
        if extreme is None or extreme is Extreme.SMALLEST:
            return drawn
        return _extreme_items(items, sizes, drawn, function.__name__, extreme)
    if kwargs or _extreme_number(function, args, Extreme.LARGEST) is None:
        return drawn
    extreme = loop.extreme_to_draw(site, repr(args))
    return drawn if extreme is None else _extreme_number(function, args, extreme)


def _sizes_of_choices(run: "WatchedRun", items: Any) -> SizeTable | None:
    if isinstance(items, range):
        # A long one has positions in the data, and no sizes.
        return table_of_collection(list(items)) if len(items) <= _MOST_SIZES_IN_RANGE else None
    return run.collections.describe(items).sizes()


def _extreme_number(function: Any, args: tuple[Any, ...], extreme: Extreme) -> Any:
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
    if extreme is Extreme.MIDDLE:
        return _middle(kind, numbers)
    is_largest = extreme is not Extreme.SMALLEST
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


def _middle(kind: str, numbers: Sequence[Any]) -> Any:
    low = _bound(kind, numbers, Extreme.SMALLEST)
    high = _bound(kind, numbers, Extreme.LARGEST)
    if low is None or kind in ("gauss", "normal", "normalvariate", "poisson"):
        return low
    if kind == "uniform":
        return (low + high) / 2
    values = range(low, high + 1, numbers[2] if len(numbers) == 3 else 1)
    return values[len(values) // 2]


def _extreme_items(items: Any, sizes: SizeTable, drawn: Any, name: str, extreme: Extreme) -> Any:
    """Return what `choice`, `choices` or `sample` would if it came upon such items, and not on `drawn`."""
    columns = leading_columns(sizes)
    column = sizes[:, columns[-1] if extreme is Extreme.LARGEST_NUMBER else columns[0]]
    order = np.argsort(abs(column - column.mean()) if extreme is Extreme.MIDDLE else -column, kind="stable")
    if name == "choice":
        return items[order[0]]
    return [items[position] for position in np.resize(order, len(drawn))]
