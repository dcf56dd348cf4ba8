"""What a loop's history says of its iterations to come: how its tests go on, and what it will read."""

import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from jupyter_devtools.rehearsal.loops.cursors import ENDLESS, Cursor, StreamCursor, Unmeasured
from jupyter_devtools.rehearsal.loops.forecasts import (
    Course,
    Forecast,
    Numbers,
    Outcomes,
    TooEarlyError,
    course_of,
    forecast_of,
)
from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable, UnlikeItemsError, varying
from jupyter_devtools.rehearsal.loops.lookups import LongCollection, Unskippable
from jupyter_devtools.rehearsal.loops.observations import Observation, Observations
from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite
from jupyter_devtools.source.location import is_users_file

# An iteration that makes more cuts than a batch has fields, or more calls of models, has a loop over batches in it.
_MOST_CUTS = 16
_MOST_MODEL_CALLS = 4
# In fewer iterations, a count that has just started again looks like a random number.
_EVIDENCE_FOR_CHANCE = 5


@dataclass(frozen=True)
class ItemSource:
    """Data that each iteration reads a further part of.

    Attributes:
        start: The position of each iteration's first item, before it is taken modulo the length.
        count: How many items an iteration reads.
        may_start_again: Whether the loop goes on when this has ended.
        cursor: None for a collection that the code indexes itself.
    """

    site: WatchSite
    start: Course
    count: int
    length: int
    sizes: SizeTable | None
    may_start_again: bool
    cursor: Cursor | None = None

    @property
    def period(self) -> int:
        if not self.may_start_again:
            return 1
        return self.length // gcd(self.length, int(self.start.slope))

    @property
    def may_read_ahead(self) -> bool:
        """Whether an item may be worked on only in the iteration after the one that has read it."""
        return self.cursor is None or self.start.at(np.zeros(1, np.int64))[0] != 0

    def positions(self, indices: Outcomes) -> Outcomes:
        return self.start.at(indices).astype(np.int64) % self.length

    def reaches_end(self, indices: Outcomes) -> Outcomes:
        return (self.positions(indices) + self.count >= self.length).astype(np.int64)

    def sizes_worked_on(self, history: Sequence[Iteration]) -> dict[Iteration, Numbers]:
        """Return the sizes of the items that each iteration has worked on, as far as they are known."""
        source = self
        if self.cursor is not None and self.start.at(np.zeros(1, np.int64))[0] == 1:
            # A library's wrapper reads one item ahead. Where a jump lands, it still holds one from before.
            source = replace(self, start=self.start._replace(value=self.start.value - 1))
            history = [later for earlier, later in pairwise(history) if later.index == earlier.index + 1]
        indices = np.array([iteration.index for iteration in history], np.int64)
        return dict(zip(history, source.sizes_at(indices), strict=True))

    def sizes_at(self, indices: Outcomes) -> SizeTable:
        assert self.sizes is not None
        positions = self.positions(indices)[:, None] + np.arange(self.count)
        items: SizeTable = self.sizes[positions % self.length % len(self.sizes)]
        if self.count == 1:
            return items[:, 0]
        measures = [items.max(axis=1), items.sum(axis=1)]
        if self.cursor is None:
            # The code may pad what it has picked to the longest.
            measures.append(self.count * items.max(axis=1))
        return np.hstack(measures)


class ScatteredSource(NamedTuple):
    """Items of several sizes, of which each iteration reads so many in no order that can be foreseen."""

    site: WatchSite
    sizes: SizeTable
    reads: int


class Outlook:
    """Made anew at each boundary between two iterations.

    Args:
        history: The iterations that have run.
        next_index: The iteration that comes next.
        earlier: The forecasts of the loop's earlier runs, with None for the tests that had none.

    Attributes:
        remaining: How many iterations are to come at most, or `ENDLESS`.
        irregular: The tests that have no forecast.
        schedules: The tests for "every so many steps" in an inner loop, which have come out both ways.
            Epochs differ only in how often those events come, so they are alike as uneven batches are.

    Raises:
        UnlikeItemsError: If the loop works on items that no other can stand for.
        TooEarlyError: If it takes another iteration to tell.
    """

    def __init__(
        self, history: Sequence[Iteration], next_index: int, earlier: Mapping[WatchSite, Forecast | None]
    ) -> None:
        self.next_index = next_index
        self.remaining = ENDLESS
        self.forecasts: dict[WatchSite, Forecast] = {}
        self.irregular: list[WatchSite] = []
        self.schedules: list[Forecast] = []
        self.sources: list[ItemSource] = []
        self.scattered: list[ScatteredSource] = []
        self.streams: list[tuple[StreamCursor, int]] = []
        self.hides_sizes = False
        self._earlier = earlier
        self._history = history
        self._last_index = history[-1].index
        self._trims = _trims_by_data(history[-1])

        by_site: defaultdict[WatchSite, list[tuple[int, Observation]]] = defaultdict(list)
        for iteration in history:
            for site, observation in iteration.observations.items():
                by_site[site].append((iteration.index, observation))
        self.seen_sites = set(by_site)
        crops = [seen for site, seen in by_site.items() if site.kind is SiteKind.CROP]
        self._may_trim = self._trims or any(map(_cuts_unevenly, crops))
        for site, seen in by_site.items():
            source = seen[-1][1].source
            if site.kind is SiteKind.CURSOR:
                self._read_cursor(site, seen)
            elif site.kind is SiteKind.CROP:
                self._read_crop(site, seen)
            elif isinstance(source, LongCollection | Unskippable):
                self._read_lookup(site, seen, source)
            else:
                self._read_test(site, seen)
        if self._trims:
            self._require_lengths()

    def _require_lengths(self) -> None:
        """If the data says how long a batch is, and its lengths could not be measured, any batch may be the longest."""
        # A last batch that is shorter shows nothing of the rows' lengths.
        tables = [source.sizes[:-1] for source in self.sources if source.sizes is not None]
        has_lengths = any(varying(table) is not None for table in tables)
        if not (has_lengths or self.scattered or any(stream.has_varied for stream, _ in self.streams)):
            raise UnlikeItemsError

    @property
    def has_uneven_items(self) -> bool:
        is_uneven = bool(self.schedules) or any(source.sizes is not None for source in self.sources)
        return is_uneven or any(stream.has_varied for stream, _ in self.streams)

    @property
    def unmeasured(self) -> Unmeasured | None:
        cursors = [source.cursor for source in self.sources] + [stream for stream, _ in self.streams]
        return next((cursor.unmeasured for cursor in cursors if cursor and cursor.unmeasured), None)

    @property
    def may_end_short(self) -> bool:
        """Whether the last iteration may have a smaller batch. Only one that counts and reads nothing cannot."""
        has_data = any(source.cursor is None or not source.cursor.only_counts for source in self.sources)
        return has_data or any(site.kind is SiteKind.LOOKUP for site in self.seen_sites)

    def _read_test(self, site: WatchSite, seen: Sequence[tuple[int, Observation]]) -> None:
        if len(seen) <= 2 and self._may_be_drawn(site, seen):
            self.irregular.append(site)
            return
        forecast = forecast_of(site, seen, self._earlier.get(site))
        if forecast is not None and _is_schedule(forecast) and self._comes_and_keeps_nothing(site):
            self.schedules.append(forecast)
        elif forecast is not None and not (forecast.is_constant and site.reads_learning_rate):
            self.forecasts[site] = forecast
        elif site.kind is SiteKind.LOOKUP and seen[-1][1].source:
            # Any of a few unlike things may come next.
            raise UnlikeItemsError
        elif (
            forecast is None
            and len(self._history) < _EVIDENCE_FOR_CHANCE
            and _may_be_count(site, seen[-1][1])
        ):
            raise TooEarlyError
        else:
            self.irregular.append(site)

    def _may_be_drawn(self, site: WatchSite, seen: Sequence[tuple[int, Observation]]) -> bool:
        """Tell whether two numbers, which always lie on a line, may be random ones."""
        if site in self._earlier and self._earlier[site] is None:
            return True
        (first_index, first), (last_index, last) = seen[0], seen[-1]
        # In a first run, a third number comes before any jump, unless the site lies in a branch.
        if first_index == last_index or (not self._earlier and last_index == self._last_index):
            return False
        slope = (last.first.value - first.first.value) / (last_index - first_index)
        earlier = self._earlier.get(site)
        is_count = abs(slope) <= 1 or (earlier is not None and earlier.value.slope == slope)
        return not is_count and any(ran.drew_random or ran.has_uneven_items for ran in self._history)

    def _comes_and_keeps_nothing(self, site: WatchSite) -> bool:
        """What an event leaves has to be counted each time, and it may take more once the run has changed."""
        stage = _stage_of(self._history[-1])
        for iteration in self._history:
            observed = iteration.observations.get(site)
            has_come = observed is not None and 0 < observed.total < observed.count
            if has_come and iteration.gained_count <= 0 and _stage_of(iteration) == stage:
                return True
        return False

    def _read_crop(self, site: WatchSite, seen: Sequence[tuple[int, Observation]]) -> None:
        """Only a length that has grown evenly comes to its bound at a known time. Any other follows the items."""
        with suppress(TooEarlyError):
            forecast = forecast_of(site, seen, self._earlier.get(site))
            if forecast is not None and forecast.last_break is None and not forecast.is_constant:
                self.forecasts[site] = forecast

    def _read_cursor(self, site: WatchSite, seen: Sequence[tuple[int, Observation]]) -> None:
        index, last = seen[-1]
        assert isinstance(last.source, weakref.ref)
        cursor = last.source()
        is_new_each_time = last.first.value == 0 and len(seen) > 1 and seen[-2][1].first.value == 0
        has_run_out = cursor is None or cursor.position >= cursor.length
        if has_run_out and not is_new_each_time and len(seen) > 1 and index == self._last_index - 1:
            # A wrapper that reads ahead has just handed out its last item.
            raise TooEarlyError
        if cursor is None or is_new_each_time or not cursor.length:
            return
        if isinstance(cursor, StreamCursor):
            cursor.start_measuring()
        if self._may_trim:
            cursor.note_trimming()
        if index != self._last_index:
            # It is read only now and then, and stays where it is.
            if cursor.sizes is not None:
                raise UnlikeItemsError
            return
        if len(seen) == 1 and last.count > 1:
            # A wrapper that reads ahead takes more at first than it will later.
            raise TooEarlyError
        if isinstance(cursor, StreamCursor):
            self.streams.append((cursor, last.count))
            if cursor.length < ENDLESS and not _has_started_again(seen):
                self.remaining = min(self.remaining, -((cursor.position - cursor.length) // last.count))
            return
        self.hides_sizes |= cursor.hides_sizes
        # Its end is taken for the loop's, until it has been seen to start again.
        may_start_again = _has_started_again(seen)
        if not may_start_again and cursor.length < ENDLESS // 2:
            self.remaining = min(self.remaining, -((cursor.position - cursor.length) // last.count))
        start = Course(self.next_index, cursor.position, last.count)
        self.sources.append(
            ItemSource(site, start, last.count, cursor.length, cursor.sizes, may_start_again, cursor)
        )

    def _read_lookup(self, site: WatchSite, seen: Sequence[tuple[int, Observation]], source: Any) -> None:
        index, last = seen[-1]
        if index == 0 and self._last_index > 0:
            # It has only set the loop up, as in `for batch in loaders[phase]`.
            return
        start = course_of([(index, observed.first.value) for index, observed in seen], None)
        if len(seen) > 1 and start is not None and start.is_constant:
            return
        if isinstance(source, Unskippable):
            raise UnlikeItemsError
        sizes = source.sizes()
        self.hides_sizes |= source.hides_sizes
        if sizes is None:
            return
        width = max(int(last.first.other), 1)
        stride = 0 if last.second is None else last.second.value - last.first.value
        if len(seen) == 1:
            raise TooEarlyError
        if start is None or stride not in (0, width):
            if last.first.other:
                # Each lookup is a slice, for which no other can be put.
                raise UnlikeItemsError
            self.scattered.append(ScatteredSource(site, sizes, last.count))
            self.hides_sizes = True
            return
        # An inner loop may look up the same item again and again.
        count = last.count * width if stride else width
        length = int(last.first.modulus) or len(sizes)
        self.sources.append(
            ItemSource(site, start, count, min(length, len(sizes)), sizes, may_start_again=False)
        )

    def move_readers(self, count: int) -> None:
        """Pass over the items of so many iterations."""
        for source in self.sources:
            if source.cursor is not None:
                position = int(source.start.at(np.array([self.next_index + count]))[0])
                source.cursor.position = (position - 1) % source.length + 1
        for stream, stride in self.streams:
            stream.skip(count * stride)

    def note_second_evaluations(self, observations: Observations) -> None:
        """The loop around this one reads from a site's first two evaluations how its numbers go on."""
        index = np.array([self.next_index])
        for site, forecast in self.forecasts.items():
            seen = observations.get(site)
            if seen is not None and seen.second is None:
                seen.second = seen.first._replace(
                    value=forecast.value.at(index)[0], other=forecast.other.at(index)[0]
                )

    def agreeing(self, iterations: Sequence[Iteration]) -> list[Iteration]:
        """Keep the iterations whose tests came out as their forecasts now say."""
        disagreeing = set()
        for site, forecast in self.forecasts.items():
            if forecast.last_break is None and not forecast.value.period and not forecast.other.period:
                continue
            having = [iteration for iteration in iterations if site in iteration.observations]
            if not having:
                continue
            totals = forecast.totals(np.array([iteration.index for iteration in having], np.int64))
            if forecast.count > 1 and totals[-1] != having[-1].observations[site].total:
                # Within an iteration its numbers lie on no line, so its totals cannot be foreseen at all.
                continue
            for iteration, total in zip(having, totals, strict=True):
                observation = iteration.observations[site]
                if observation.count == forecast.count and observation.total != total:
                    disagreeing.add(iteration)
        return [iteration for iteration in iterations if iteration not in disagreeing]


def _may_be_count(site: WatchSite, last: Observation) -> bool:
    return is_users_file(site.file) and last.count == 1 and type(last.first.value) is int


def _is_schedule(forecast: Forecast) -> bool:
    """Tell whether an inner loop tests for "every so many steps", at other steps in each run."""
    is_repeated_test = forecast.site.kind is SiteKind.COMPARISON and forecast.count > 1
    return is_repeated_test and bool(forecast.modulus) and forecast.period != 1


def _stage_of(iteration: Iteration) -> object:
    """Sum up what changes for good in the course of a run: what is on the card, and the user's thresholds."""
    passed = {
        site
        for site, observed in iteration.observations.items()
        if site.sides and observed.total and not observed.first.modulus and type(observed.first.value) is int
    }
    return iteration.end_count, passed


def _trims_by_data(iteration: Iteration) -> bool:
    """Tell whether a loop cuts its batches to a measured length. An inner loop sees to its own cuts."""
    most_cuts = _MOST_CUTS if iteration.work.model_calls <= _MOST_MODEL_CALLS else _MOST_MODEL_CALLS
    return any(
        site.kind is SiteKind.CROP and isinstance(seen.source, Unskippable) and seen.count <= most_cuts
        for site, seen in iteration.observations.items()
    )


def _cuts_unevenly(seen: Sequence[tuple[int, Observation]]) -> bool:
    """A length that comes from elsewhere, such as an argument, shows that it is measured by changing."""
    widths = {observed.first.value for _, observed in seen}
    return len(widths) == 1 and len({observed.first.other for _, observed in seen}) > 1


def _has_started_again(seen: Sequence[tuple[int, Observation]]) -> bool:
    return any(later.first.value < earlier.first.value for (_, earlier), (_, later) in pairwise(seen))
