"""Iterators that say where they are, and can be moved ahead. Rewritten code gets these in place of Python's own."""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property
from operator import itemgetter
from pathlib import PurePath
from types import GeneratorType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch

from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.loops.item_sizes import (
    SizeTable,
    UnlikeItemsError,
    sizes_of,
    table_of_collection,
)
from jupyter_devtools.rehearsal.loops.rewriting import WATCH
from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite
from jupyter_devtools.source.location import is_users_file

ENDLESS = 2**62
# For how long a stream is read ahead. If all its items were of one size by then, the rest is taken to be too.
_STREAM_SECONDS = 2.0
_MOST_READ_AHEAD = 32
# Fewer are a batch or a few settings, and no data set.
_FEW_ITEMS = 16


class CursorListener(Protocol):
    """The watch, as a cursor sees it."""

    # How many items all cursors have handed out.
    read_count: int
    # The generators that loops read from, oldest first. Their variables are part of those loops' state.
    generators: "weakref.WeakKeyDictionary[Any, None]"

    def note_read(self, site: WatchSite, position: int, cursor: "Cursor") -> None: ...


class Unmeasured(NamedTuple):
    """Says that there was only time to measure so many items."""

    seen_count: int
    have_varied: bool


class Cursor:
    """Iterates over something that can be indexed.

    Attributes:
        position: That of the next item. Assign it to skip items.
    """

    def __init__(self, reader: CursorListener, site: WatchSite, items: Any) -> None:
        self._reader = reader
        self._site = site
        self._items = items
        self.position = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        position = self.position
        if position >= len(self._items):
            # As Python's own iterators do, it lets go of the items, and stays at its end.
            self._items = ()
            raise StopIteration
        self._reader.note_read(self._site, position, self)
        self.position = position + 1
        return self._items[position]

    @property
    def length(self) -> int:
        return len(self._items)

    @cached_property
    def sizes(self) -> SizeTable | None:
        """The sizes of its items, or None if they are all alike."""
        return table_of_collection(self._items)

    @property
    def total_size(self) -> float:
        """A number that tells its uneven items from others, in whatever order they come. 0 if they are even."""
        return 0 if self.sizes is None or self.length < _FEW_ITEMS else float(self.sizes.sum())

    @property
    def hides_sizes(self) -> bool:
        """Whether its items only name the data, as paths do."""
        return isinstance(self._items, list | tuple) and isinstance(self._items[0], str | PurePath)

    def note_trimming(self) -> None:
        """The loop cuts its items to a length that it reads from them, so their padding may show their sizes."""

    @property
    def only_counts(self) -> bool:
        return isinstance(self._items, range)

    @property
    def unmeasured(self) -> Unmeasured | None:
        """None if all items to come have been measured."""
        return None


class StreamCursor(Cursor):
    """Iterates over anything else. It can only skip items by reading them.

    Of the items that it has read ahead, it keeps the last few. One of those stands in for the others, should the loop
    skip fewer than it had meant to.

    Attributes:
        has_varied: Whether its items have been of several sizes.
    """

    def __init__(self, reader: CursorListener, site: WatchSite, get_iterator: Callable[[], Any]) -> None:
        super().__init__(reader, site, ())
        self.has_varied = False
        self._get_iterator = get_iterator
        # A wrapper around another cursor, such as a DataLoader's, is moved on by moving that.
        self._passes_on = False
        self._read_ahead: deque[object] = deque()
        self._dropped_count = 0
        self._seen_count = 0
        self._is_exhausted = False
        # The position of an item that has been read ahead, and is larger than all before it.
        self._next_to_run = ENDLESS
        # The largest of the items that were handed out since `start_measuring`.
        self._largest: list[float] | None = None
        self._is_measuring = False
        self._is_measurable = True
        self._seconds_left = _STREAM_SECONDS

    def __next__(self) -> object:
        __tracebackhide__ = True
        if self._dropped_count:
            self._dropped_count -= 1
            item = copy(self._read_ahead[0])
        elif self._read_ahead:
            item = self._read_ahead.popleft()
        else:
            reads_before = self._reader.read_count
            item = next(self._get_iterator())
            self._passes_on |= not self.position and self._reader.read_count > reads_before
        if self._passes_on:
            return item
        self._reader.note_read(self._site, self.position, self)
        if self.position == self._next_to_run:
            self._next_to_run = ENDLESS
        self.position += 1
        if self._is_measuring:
            self._measure(item)
        return item

    @property
    def length(self) -> int:
        return self._end_of_read if self._is_exhausted else ENDLESS

    @property
    def _end_of_read(self) -> int:
        return self.position + self._dropped_count + len(self._read_ahead)

    @cached_property
    def sizes(self) -> None:
        return None

    @property
    def hides_sizes(self) -> bool:
        return False

    @property
    def unmeasured(self) -> Unmeasured | None:
        is_cut_short = self._seconds_left <= 0 and not self.has_varied and not self._is_exhausted
        return Unmeasured(self._seen_count, have_varied=False) if is_cut_short else None

    def start_measuring(self) -> None:
        self._is_measuring = True
        if not self._is_measurable:
            raise UnlikeItemsError

    def steps_to_skip(self, steps: int, stride: int) -> int:
        """Read up to `steps` times `stride` items ahead. Return for how many steps none is the largest so far."""
        if self._largest is None:
            return 0
        wanted_end = self.position + (steps + 1) * stride
        while self._end_of_read <= wanted_end and not self._is_exhausted and self._next_to_run == ENDLESS:
            if self._seconds_left <= 0 and not self.has_varied:
                return steps
            self._read_one()
        # The iteration before that of a new item runs too, since what it leaves is still there.
        return max(min(steps, (self._next_to_run - self.position) // stride - 1), 0)

    def skip(self, count: int) -> None:
        """Pass over items. Beyond those that were read ahead, the stream is taken to go on alike, and stays put."""
        self.position += count
        unread = count - self._dropped_count
        self._dropped_count = max(-unread, 0)
        for _ in range(min(unread, len(self._read_ahead))):
            self._read_ahead.popleft()

    def _read_one(self) -> None:
        started = time.monotonic()
        items = list(itertools.islice(self._get_iterator(), 1))
        self._seconds_left -= time.monotonic() - started
        self._is_exhausted = not items
        self._seen_count += len(items)
        if any(map(self._is_new, items)):
            self._next_to_run = self._end_of_read
        self._read_ahead += items
        if len(self._read_ahead) > _MOST_READ_AHEAD:
            self._read_ahead.popleft()
            self._dropped_count += 1

    def _measure(self, item: object) -> None:
        try:
            sizes = sizes_of(item, counts_numbers=False)
        except UnlikeItemsError:
            self._is_measurable = False
            return
        largest = self._largest or sizes
        self.has_varied |= sizes != largest
        self._is_measurable &= len(sizes) == len(largest)
        self._largest = list(map(max, sizes, largest))

    def _is_new(self, item: object) -> bool:
        assert self._largest is not None
        try:
            sizes = sizes_of(item, counts_numbers=False)
        except UnlikeItemsError:
            return True
        self.has_varied |= sizes != self._largest
        return len(sizes) != len(self._largest) or any(
            map(float.__gt__, map(float, sizes), map(float, self._largest))
        )


class _Zip(zip):  # type: ignore[type-arg]
    """One over cursors, which has no state of its own."""


class _Map(map):  # type: ignore[type-arg]
    """The same."""


class _Cycle:
    def __init__(self, restart: Callable[[], Iterator[object]]) -> None:
        self._restart = restart
        self._items = restart()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        try:
            return next(self._items)
        except StopIteration:
            self._items = self._restart()
            return next(self._items)


def cursor_over(reader: CursorListener, site: WatchSite, items: Any) -> Iterator[object]:
    """Return what `iter(items)` would, in a form that a loop can move ahead."""
    __tracebackhide__ = True
    items = libraries.unwrap_iterable(items)
    kind = type(items)
    # `unbind`, which a tensor's own iterator calls, has another backward pass than indexing.
    is_array = (
        kind in (np.ndarray, torch.Tensor) and items.ndim and not getattr(items, "requires_grad", False)
    )
    if kind in (list, tuple, range) or is_array:
        return Cursor(reader, site, items[:ENDLESS] if kind is range else items)
    iterator: Iterator[object] = iter(items)
    if isinstance(iterator, GeneratorType):
        reader.generators[iterator] = None
    return iterator if is_transparent(iterator) else StreamCursor(reader, site, lambda: iterator)


def is_transparent(iterator: Any) -> bool:
    """Tell whether all that an iterator reads reports to the watch by itself."""
    if isinstance(iterator, Cursor | _Zip | _Map | _Cycle):
        return True
    # A DataLoader's iterator has one, unless its data set is a stream.
    if isinstance(getattr(iterator, "_sampler_iter", None), Cursor):
        return True
    code = getattr(iterator, "gi_code", None) or getattr(
        getattr(type(iterator), "__next__", None), "__code__", None
    )
    return code is not None and (WATCH in code.co_names or is_users_file(code.co_filename))


class IterationTools:
    """Stand-ins for Python's tools for iterators, at one site. Each has the name and the parameters of the real one."""

    def __init__(self, reader: CursorListener, site: WatchSite) -> None:
        self._reader = reader
        self._site = site
        self._sites: dict[int, WatchSite] = {}
        self._streams: weakref.WeakKeyDictionary[Any, StreamCursor] = weakref.WeakKeyDictionary()

    def _cursor(self, items: Any, position: int = 0) -> Iterator[object]:
        __tracebackhide__ = True
        if position not in self._sites:
            self._sites[position] = WatchSite(SiteKind.CURSOR, self._site.file, self._site.line)
        return cursor_over(self._reader, self._sites[position], items)

    def enumerate(self, iterable: Iterable[object], start: int = 0) -> Iterator[object]:
        return _Zip(self._cursor(range(start, ENDLESS), 1), self._cursor(iterable))

    def zip(self, *iterables: Iterable[object], strict: bool = False) -> Iterator[object]:
        return _Zip(
            *(self._cursor(items, position) for position, items in enumerate(iterables)), strict=strict
        )

    def map(self, function: Callable[..., object], *iterables: Iterable[object]) -> Iterator[object]:
        return _Map(function, *(self._cursor(items, position) for position, items in enumerate(iterables)))

    def iter(self, items: Any, *sentinel: object) -> Any:
        __tracebackhide__ = True
        if type(items) in (list, tuple, range) and not sentinel:
            return self._cursor(items)
        # Code may look at the class of any other iterator. `next` finds out what it is.
        return iter(items, *sentinel)

    def next(self, iterator: Any, *default: object) -> object:
        __tracebackhide__ = True
        if isinstance(iterator, GeneratorType):
            self._reader.generators[iterator] = None
        if (
            not is_transparent(iterator)
            and type(iterator).__weakrefoffset__
            and iterator.__hash__ is not None
        ):
            if iterator not in self._streams:
                self._streams[iterator] = StreamCursor(self._reader, self._site, weakref.ref(iterator))
            iterator = self._streams[iterator]
        return next(iterator, *default)

    def reversed(self, items: Any) -> Iterator[object]:
        return self._cursor(items[::-1]) if type(items) is range else reversed(items)

    def islice(self, items: Iterable[object], *bounds: int | None) -> Iterator[object]:
        if len(bounds) != 1 or bounds[0] is None:
            return itertools.islice(items, *bounds)
        return _Map(itemgetter(1), _Zip(self._cursor(range(bounds[0]), 1), self._cursor(items)))

    def cycle(self, items: Any) -> Iterator[object]:
        if not hasattr(items, "__len__"):
            return itertools.cycle(items)
        return _Cycle(lambda: self._cursor(items))

    def count(self, start: Any = 0, step: Any = 1) -> Iterator[object]:
        if type(start) is not int or type(step) is not int or step < 1:
            return itertools.count(start, step)
        return self._cursor(range(start, ENDLESS, step))


STAND_INS: dict[object, str] = {
    tool: tool.__name__
    for tool in (
        enumerate,
        zip,
        map,
        iter,
        next,
        reversed,
        itertools.islice,
        itertools.cycle,
        itertools.count,
    )
}
