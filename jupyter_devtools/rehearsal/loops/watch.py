"""What rewritten code calls. Each call does what the code did, and notes the numbers for the loop around it."""

import builtins
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.cuda.values.numbers import AssumedNumber, assumed
from jupyter_devtools.rehearsal.loops.cursors import STAND_INS, IterationTools, cursor_over
from jupyter_devtools.rehearsal.loops.draws import draw, is_draw
from jupyter_devtools.rehearsal.loops.forecasts import SHORT_COLLECTION
from jupyter_devtools.rehearsal.loops.lookups import UNSKIPPABLE, is_cut_by_data, operands_of_crop
from jupyter_devtools.rehearsal.loops.observations import Operands
from jupyter_devtools.rehearsal.loops.rewriting import WATCH
from jupyter_devtools.rehearsal.loops.running import RunningLoop
from jupyter_devtools.rehearsal.loops.scattered import position_in
from jupyter_devtools.rehearsal.loops.site_uses import SiteUses
from jupyter_devtools.rehearsal.loops.sites import SITES, Side, SiteKind, WatchSite
from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.source.call_sites import frame_at
from jupyter_devtools.source.location import is_users_file

_NUMBERS: Any = (int, float, np.integer, np.floating)
_PLAIN_NUMBERS = (int, float)
_MOST_MEMBERS = 10_000
# What a loop that is not watched runs within.
_PLAIN_LOOP = nullcontext(SimpleNamespace(over=lambda items: items, goes_on=lambda: True, ends=lambda: False))


class LoopWatch:
    """The methods that `rewriting.py` writes calls of. Until a rehearsal has started, they only do what the code did.

    Each takes the number of its site first.
    """

    slice = slice

    def __init__(self) -> None:
        self.run: WatchedRun | None = None
        self._tools: dict[int, IterationTools] = {}
        self._uses = SiteUses()

    def _use_of(self, number: int, dividend: object = None, modulus: object = None) -> WatchSite:
        """Call this straight from the method that the rewritten code has called."""
        site = SITES[number]
        if self.run is None or self.run.observations is None:
            return site
        if site.is_in_helper:
            site = self._uses.for_caller(site, frame_at(3))
        if type(dividend) is int and type(modulus) is int:
            site = self._uses.for_modulus(site, dividend, modulus)
        return site

    def loop(self, site: int) -> AbstractContextManager[Any]:
        if self.run is None or not self.run.is_watching_loops():
            return _PLAIN_LOOP
        return RunningLoop(self.run, SITES[site], frame_at(1))

    def collect(self, site: int, items: Iterator[object]) -> list[object]:
        """Make a list, as a comprehension does."""
        __tracebackhide__ = True
        results = []
        with self.loop(site) as loop:
            for result in loop.over(items):
                results.append(result)
        return results

    def cursor(self, site: int, items: Any) -> Any:
        __tracebackhide__ = True
        if self.run is None or self.run.hot_sites.is_hot(site) or not self.run.is_watching_loops():
            return self._as_it_is(items)
        return cursor_over(self.run, SITES[site], items)

    def delegate(self, site: int, items: Any) -> Any:
        """A generator that is delegated to may be sent values, which a cursor would not pass on."""
        __tracebackhide__ = True
        return self._as_it_is(items) if hasattr(items, "send") else self.cursor(site, items)

    def _as_it_is(self, items: Any) -> Any:
        if self.run is not None and hasattr(items, "gi_frame"):
            self.run.generators[items] = None
        return items

    def visible(self, site: int, function: Any) -> Any:
        """Return a stand-in for `zip` or one of its kin, and any other function as it is."""
        run = self.run
        if run is None or run.hot_sites.is_hot(site) or not run.is_watching_loops():
            return function
        if is_draw(function):
            return partial(draw, run, SITES[site], function) if is_users_file(SITES[site].file) else function
        if type(function) not in (type, type(next)) or function not in STAND_INS:
            return function
        if site not in self._tools:
            self._tools[site] = IterationTools(run, SITES[site])
        return getattr(self._tools[site], STAND_INS[function])

    def keeping_mark(self, site: int, function: Any) -> Any:
        """Return a stand-in for `float` or one of its kin, whose result is assumed if its argument is."""
        if self.run is None or self.run.hot_sites.is_hot(site) or not self.run.is_watching_loops():
            return function
        return partial(_call_keeping_mark, self.run, function)

    def mark(self) -> int:
        return 0 if self.run is None else self.run.uncertainty.assumed_count

    def truth(self, site: int, mark: int, value: Any) -> bool:
        __tracebackhide__ = True
        outcome = bool(value)
        if self.run is None or self.run.hot_sites.is_hot(site):
            return outcome
        use = self._use_of(site)
        number = len(value) if type(value) in (list, dict, set) else value
        # A flag only passes on the outcome of other tests.
        if (
            isinstance(number, _NUMBERS)
            and type(number) is not bool
            and not isinstance(number, AssumedNumber)
        ):
            self.run.note(use, Operands(number), outcome)
        is_assumed = isinstance(value, AssumedNumber) or self.run.uncertainty.assumed_count != mark
        return self._decide(use, outcome, is_assumed, is_flag=type(value) is bool)

    def compare(self, site: int, left: Any, right: Any) -> Any:
        __tracebackhide__ = True
        if self.run is None or self.run.hot_sites.is_hot(site):
            return SITES[site].compare(left, right)
        return self._compare(self._use_of(site), left, left, 0, right)

    def compare_remainder(self, site: int, left: Any, modulus: Any, right: Any) -> Any:
        __tracebackhide__ = True
        if self.run is None or self.run.hot_sites.is_hot(site):
            return SITES[site].compare(left % modulus, right)
        return self._compare(self._use_of(site, left, modulus), left % modulus, left, modulus, right)

    def _compare(self, site: WatchSite, value: Any, dividend: Any, modulus: Any, other: Any) -> Any:
        __tracebackhide__ = True
        run = self.run
        assert run is not None
        mark = run.uncertainty.assumed_count
        result = site.compare(value, other)
        if site.sides is not None:
            result = bool(result)
        is_assumed = run.uncertainty.assumed_count != mark
        is_assumed |= isinstance(value, AssumedNumber) or isinstance(other, AssumedNumber)
        if (
            not is_assumed
            and run.loops
            and (site.sides or site.decides)
            and _is_metric(run, site, value, other)
        ):
            # It may only be a setting, so no branch is forced on it. But it does not end a loop.
            run.uncertainty.note_assumed(site)
            is_assumed = Side.LOOP_END in (site.sides or ())
        if run.observations is not None and not is_assumed and isinstance(result, bool | np.bool_):
            _note_comparison(run, site, int(result), dividend, modulus, other)
        if site.sides is not None:
            return self._decide(site, result, is_assumed, is_flag=False)
        if is_assumed:
            run.uncertainty.note_assumed(site)
        return result

    def _decide(self, site: WatchSite, outcome: bool, is_assumed: bool, *, is_flag: bool) -> bool:
        assert self.run is not None
        if site.sides is None:
            return outcome
        is_in_loop = bool(self.run.loops) and self.run.is_watching_loops()
        return self.run.uncertainty.decide(
            site, outcome, is_assumed=is_assumed, is_flag=is_flag, is_in_loop=is_in_loop
        )

    def remainder(self, site: int, left: Any, right: Any) -> Any:
        __tracebackhide__ = True
        self._note_both(self._use_of(site, left, right), left, right)
        return left % right

    def divide(self, site: int, left: Any, right: Any) -> Any:
        __tracebackhide__ = True
        self._note_both(self._use_of(site, left, right), left, right)
        return left // right

    def both(self, site: int, left: Any, right: Any) -> tuple[Any, Any]:
        """Pass on two values that are about to be divided or compared."""
        self._note_both(self._use_of(site), left, right)
        return left, right

    def _note_both(self, site: WatchSite, left: Any, right: Any) -> None:
        if self.run is None or type(left) not in _PLAIN_NUMBERS or type(right) not in _PLAIN_NUMBERS:
            return
        if site.kind is SiteKind.COMPARISON:
            self.run.note(site, Operands(left, right), left < right)
        elif type(left) is int and type(right) is int and right > 1:
            rest = left % right
            self.run.note(site, Operands(left, 0, right), (rest == 0) + 2 * (rest == right - 1))

    def among(self, site: int, value: Any, bounds: Any) -> Any:
        """Pass on a value that is about to be looked for among some others."""
        is_observed = self.run is not None and self.run.observations is not None
        if (
            is_observed
            and type(value) in _PLAIN_NUMBERS
            and isinstance(bounds, list | tuple | dict | np.ndarray)
        ):
            assert self.run is not None
            _note_comparison(self.run, self._use_of(site), value in bounds, value, 0, bounds)
        return value

    def look_up(self, site: int, items: Any, key: Any) -> Any:
        __tracebackhide__ = True
        run = self.run
        if run is None or run.observations is None or run.hot_sites.is_hot(site):
            return items[key]
        scattered = run.working_loop().scattered
        result = items[scattered.key_for(SITES[site], items, key) if scattered else key]
        if run.observations is not None:
            _note_lookup(run, SITES[site], items, key, 0, result)
        return result

    def look_up_remainder(self, site: int, items: Any, dividend: Any, modulus: Any) -> Any:
        __tracebackhide__ = True
        result = items[dividend % modulus]
        if self.run is not None and self.run.observations is not None and type(modulus) is int:
            _note_lookup(self.run, SITES[site], items, dividend, modulus, result)
        return result

    def crop(self, site: int, items: Any, key: Any) -> Any:
        __tracebackhide__ = True
        result = items[key]
        if self.run is not None and self.run.observations is not None:
            operands = operands_of_crop(items, key)
            # A function that the loop calls measures anew each time. The loop's own has done so once.
            is_measured = SITES[site].is_measured or (
                SITES[site].is_measured_in_call and not self.run.working_loop().runs_in(frame_at(1))
            )
            if is_cut_by_data(items, key, is_measured=is_measured):
                self.run.note(SITES[site], Operands(0), 0, UNSKIPPABLE)
            elif operands is not None:
                self.run.note(SITES[site], operands, operands.value < operands.other)
        return result

    def key_to_store(self, site: int, items: Any, key: Any) -> Any:
        run = self.run
        if run is None or run.observations is None or type(items) is not list or type(key) is not int:
            return key
        if not run.ring_buffers.prepare_store(SITES[site], items, key):
            run.note(SITES[site], Operands(key), 0, UNSKIPPABLE)
        return key


def _call_keeping_mark(run: WatchedRun, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    reads_before = run.uncertainty.read_count
    result = function(*args, **kwargs)
    if run.uncertainty.read_count == reads_before and not any(isinstance(arg, AssumedNumber) for arg in args):
        return result
    # A truth value has no room for the mark, but the test around it looks at this count.
    run.uncertainty.assumed_count += isinstance(result, bool)
    return assumed(result)


def _is_metric(run: WatchedRun, site: WatchSite, value: Any, other: Any) -> bool:
    value, other = map(_as_numpy_float, (value, other))
    if not isinstance(value, _NUMBERS) or not isinstance(other, _NUMBERS):
        return False
    # A metric may stand on either side.
    return run.uncertainty.may_be_assumed(site, other if isinstance(other, np.number) else value)


def _as_numpy_float(value: Any) -> Any:
    """Losses that are stored in a tensor on the host lose their mark, as they do in NumPy."""
    is_float = isinstance(value, torch.Tensor) and value.numel() == 1 and value.is_floating_point()
    return np.float64(value.item()) if is_float else value


def _note_comparison(
    run: WatchedRun, site: WatchSite, outcome: int, value: Any, modulus: Any, other: Any
) -> None:
    value = _as_number(value)
    if value is None or not isinstance(modulus, _NUMBERS):
        return
    if site.kind is not SiteKind.MEMBERSHIP:
        other = _as_number(other)
        if other is not None:
            run.note(site, Operands(value, other, modulus), outcome)
    elif isinstance(other, Collection) and not isinstance(other, str | bytes):
        assert run.observations is not None
        members = None if site in run.observations else _numbers_among(other)
        run.note(site, Operands(value, 0, modulus), outcome, members)


def _numbers_among(collection: Any) -> list[float]:
    if isinstance(collection, np.ndarray | torch.Tensor):
        collection = collection.flatten().tolist()
    return [member for member in islice(collection, _MOST_MEMBERS) if isinstance(member, _NUMBERS)]


def _as_number(value: Any) -> Any:
    if isinstance(value, _NUMBERS):
        return None if type(value) is bool else value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.item()
    return None


def _note_lookup(
    run: WatchedRun, site: WatchSite, items: Any, key: Any, modulus: int, result: object
) -> None:
    assert run.observations is not None
    if isinstance(items, torch.Tensor | str | range) or (
        isinstance(result, str | float) and isinstance(items, Mapping)
    ):
        return
    if isinstance(items, Mapping):
        if type(key) in (int, str) and not isinstance(result, int):
            run.note(site, Operands(hash(key) % 2**40), 0, UNSKIPPABLE)
        return
    items = libraries.indexed_by(items)
    count = 0
    if isinstance(key, slice) and type(key.start) is int and type(key.stop) is int:
        count = key.stop - key.start
        key = key.start
    key = position_in(items, key)
    if key is None:
        return
    if isinstance(items, np.ndarray) and items.dtype.kind not in "OU" and (count or items.ndim > 1):
        return
    if len(items) <= SHORT_COLLECTION and not count:
        is_plain = isinstance(result, str | float)
        run.note(site, Operands(key, 0, modulus), key % modulus if modulus else key, not is_plain)
    elif len(items):
        source = None if site in run.observations else run.collections.describe(items)
        run.note(site, Operands(key, count, modulus), 0, source)


watch = LoopWatch()


def install_watch() -> None:
    """Give rewritten code its watch. The code of libraries may run before any rehearsal does."""
    keep_until_exit(replaced(builtins, WATCH, watch, may_be_absent=True))
