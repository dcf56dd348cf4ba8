"""Find the next iteration of a loop that has to run.

Two iterations are of one kind if all tests come out the same in them, and in the ones before them. An iteration has to
run if the effect of its kind is not known yet, if it has the largest item, or if it is the last. In a loop that grows,
the last of each kind runs too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import lcm
from typing import NamedTuple

import numpy as np

from jupyter_devtools.rehearsal.loops.evidence import EVIDENCE_FOR_GROWTH, Evidence
from jupyter_devtools.rehearsal.loops.forecasts import Outcomes
from jupyter_devtools.rehearsal.loops.history import Effect, Iteration
from jupyter_devtools.rehearsal.loops.items_to_run import ItemPicker
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.progress import RunProgress, WorkDone
from jupyter_devtools.rehearsal.loops.state import Key, Snapshot

# No more iterations than this are looked at one by one.
_LONGEST_WINDOW = 2**19
_FURTHEST = 2**50
# In bytes for each iteration. A few kept losses take no more.
NEGLIGIBLE_GROWTH = 64
# Of the peak, for all iterations together.
_NEGLIGIBLE_SHARE = 0.001


class Jump(NamedTuple):
    """Iterations to skip.

    Attributes:
        counts: How many of each effect.
        is_endless: Whether the loop would go on like this for ever. The counts are then one round of all its kinds.
        lands_on_known: Whether the iteration that comes next is of a kind that has run.
    """

    counts: list[tuple[Effect, int]]
    is_endless: bool = False
    lands_on_known: bool = True

    @property
    def length(self) -> int:
        return sum(count for _, count in self.counts)

    @property
    def is_along_ramp(self) -> bool:
        """Whether its iterations, and the one that it lands on, are all of one kind that takes more each time."""
        return len(self.counts) == 1 and self.lands_on_known and self.counts[0][0].is_ramp

    @property
    def kept_bytes(self) -> int:
        return sum(count * sum(effect.kept.values()) for effect, count in self.counts)

    @property
    def total_changes(self) -> Snapshot:
        """By how much its iterations together change each number, length and axis."""
        totals: defaultdict[Key, float] = defaultdict(int)
        for effect, count in self.counts:
            for key, change in effect.changes.items():
                totals[key] += count * change
        return {key: total for key, total in totals.items() if total}

    def work_after(self, work: WorkDone) -> WorkDone:
        """Add the work of its iterations to that before it."""
        for effect, count in self.counts:
            natural = effect.natural_samples
            pairs = zip(work, (natural[-1] if natural else effect.example).work, strict=True)
            work = WorkDone(*(done + count * more for done, more in pairs))
        return work


class _Kind(NamedTuple):
    """The iterations of one kind among those that are looked at, by their distance from the next."""

    distances: Outcomes
    seen: list[Iteration]


class JumpPlanner:
    """Plans from one boundary between two iterations.

    Args:
        outlook: What is known of the iterations to come.
        history: The iterations that have run.
        evidence: Tells the effect of each kind.
    """

    def __init__(
        self, outlook: Outlook, history: Sequence[Iteration], evidence: Evidence, progress: RunProgress
    ) -> None:
        self._outlook = outlook
        self._history = history
        self._evidence = evidence
        self._progress = progress
        self._next = outlook.next_index
        self._varying = [forecast for forecast in outlook.forecasts.values() if not forecast.is_constant]
        self._settled = self._since_last_change()

    def plan(self, limit: int | None = None) -> Jump:
        """Return the longest jump from here, of at most `limit` iterations."""
        if self._outlook.remaining <= 1:
            return Jump([])
        [coming] = self._kinds(self._signatures(np.array([self._next - 1, self._next])))
        if not coming.seen:
            return Jump([])
        end = min(self._outlook.remaining, _FURTHEST)
        period = self._period()
        if period is not None and end > 4 * period:
            jump = self._whole_periods(period, end, limit)
            if jump is not None:
                return jump
            end = 4 * period
        window = min(end, _LONGEST_WINDOW)
        signatures = self._signatures(np.arange(self._next - 1, self._next + window))
        kinds = self._kinds(signatures)
        effects = self._evidence.effects_of([kind.seen for kind in kinds])
        stop = min(self._first_to_run(kinds, effects, window), window if limit is None else limit)
        # The iteration that runs next has to find things as its real predecessor would have left them.
        stop = int(np.flatnonzero(signatures[: stop + 1] == signatures[0])[-1])
        counts = [
            (effect, int((kind.distances < stop).sum())) for kind, effect in zip(kinds, effects, strict=True)
        ]
        skipped = [(effect, count) for effect, count in counts if effect is not None and count]
        return Jump(skipped, lands_on_known=any(kind.seen and stop in kind.distances for kind in kinds))

    def _since_last_change(self) -> list[Iteration]:
        """Return the iterations after the last that has kept more than any before, or that lay before a threshold."""
        indices = np.array([*(iteration.index for iteration in self._history), self._next])
        counts = np.array([0, *(iteration.end_count for iteration in self._history)])
        is_before = counts[1:] > np.maximum.accumulate(counts)[:-1]
        for forecast in self._varying:
            if forecast.period == 1:
                regimes = forecast.regimes(indices)
                is_before |= regimes[:-1] != regimes[-1]
        last_before = int(max(np.flatnonzero(is_before), default=-1))
        return list(self._history[last_before + 1 :])

    def _period(self) -> int | None:
        periods: list[int | None] = [source.period for source in self._outlook.sources]
        periods += [forecast.period for forecast in self._varying]
        if None in periods:
            return None
        period = lcm(*filter(None, periods))
        return period if 4 * period <= _LONGEST_WINDOW else None

    def _whole_periods(self, period: int, end: int, limit: int | None) -> Jump | None:
        """Skip as many rounds of all kinds as come out the same, but for the last two."""
        window = np.arange(self._next - 1, self._next + period)
        signatures = self._signatures(window)
        low = 0
        high = end // period - 1
        while low < high:
            middle = (low + high + 1) // 2 if high < 16 * (low + 1) else 8 * (low + 1)
            if (self._signatures(window + middle * period) == signatures).all():
                low = middle
            else:
                high = middle - 1
        is_endless = end == _FURTHEST and low == end // period - 1
        rounds = low - 1
        if rounds < 1:
            return None
        kinds = self._kinds(signatures)
        effects = self._evidence.effects_of([kind.seen for kind in kinds])
        if any(effect is None for effect in effects):
            return None
        grows = any(effect.grows for effect in effects if effect)
        largest = self._distance_to_largest(rounds * period, grows=grows)
        for bound in (limit, largest):
            if bound is not None and bound // period < rounds:
                rounds = bound // period
                is_endless = False
        if rounds < 1:
            return None
        times = 1 if is_endless else rounds
        counts = [
            (effect, times * len(kind.distances))
            for kind, effect in zip(kinds, effects, strict=True)
            if effect
        ]
        return Jump(counts, is_endless)

    def _signatures(self, indices: Outcomes) -> Outcomes:
        """Give each iteration a number that is the same where all sites come out the same."""
        signatures = np.zeros(len(indices), np.int64)
        for outcomes in self._outcomes(indices):
            signatures = signatures * 1_000_003 + outcomes
        return signatures

    def _outcomes(self, indices: Outcomes) -> Iterator[Outcomes]:
        for forecast in self._varying:
            yield forecast.regimes(indices)
        for source in self._outlook.sources:
            if source.may_start_again:
                yield source.reaches_end(indices)

    def _kinds(self, signatures: Outcomes) -> list[_Kind]:
        """Sort the iterations to come into kinds, the most common first."""
        pairs = signatures[:-1] * 998_244_353 + signatures[1:]
        evidence = self._outlook.agreeing(
            [iteration for iteration in self._history if iteration.changes is not None]
        )
        indices = np.array([iteration.index for iteration in evidence], np.int64)
        pairs_seen = self._signatures(indices - 1) * 998_244_353 + self._signatures(indices)
        kinds = []
        order = np.argsort(pairs, kind="stable")
        for distances in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1):
            seen = [evidence[position] for position in np.flatnonzero(pairs_seen == pairs[distances[0]])]
            kinds.append(_Kind(distances, seen))
        usual, *others = sorted(kinds, key=lambda kind: -len(kind.distances))
        if len(usual.seen) == 1:
            # A test for the first iteration sets the second apart, though that one goes as the later ones do.
            [only] = usual.seen
            is_alike = (indices == only.index - 1) & (
                self._signatures(indices) == signatures[usual.distances[0] + 1]
            )
            usual.seen[:0] = [evidence[position] for position in np.flatnonzero(is_alike)]
        return [usual, *others]

    def _distance_to_largest(self, longest_jump: int, *, grows: bool) -> int | None:
        picker = ItemPicker(
            self._outlook, self._history, self._settled, self._evidence.summit, self._progress.peak_bytes
        )
        return picker.distance_to_next(self._end_of_growth(longest_jump, grows=grows))

    def _end_of_growth(self, distance: int, *, grows: bool) -> int | None:
        """Return the distance if it matters how late the largest item comes. Beside a few kept labels it does not."""
        if not grows or len(self._history) < EVIDENCE_FOR_GROWTH:
            return distance if grows else None
        _, first, *_, last = self._history
        # The batch in hand blurs what the iterations have left.
        blur = max(abs(iteration.gain) for iteration in self._history[1:])
        most_per_iteration = (last.end_bytes - first.end_bytes + blur) / (last.index - first.index)
        most_bytes = most_per_iteration * (self._next + self._outlook.remaining)
        highest_bytes = max(iteration.peak_bytes for iteration in self._history)
        peak_bytes = self._progress.peak_bytes
        # What has been collected may be copied as it grows.
        may_be_peak = highest_bytes + 2 * most_bytes > peak_bytes
        return distance if may_be_peak and most_bytes > _NEGLIGIBLE_SHARE * peak_bytes else None

    def _first_to_run(self, kinds: Sequence[_Kind], effects: Sequence[Effect | None], window: int) -> int:
        grows = any(effect.grows for effect in effects if effect)
        has_end = window == self._outlook.remaining
        piles_up = has_end and effects[0] is not None and effects[0].is_piling_up
        distances = [window - 1]
        # The last batch may be short, so the one before it may have to stand for the others.
        if has_end and window > 1 and self._outlook.may_end_short and (grows or not kinds[0].seen):
            distances.append(window - 2)
        for kind, effect in zip(kinds, effects, strict=True):
            if effect is None:
                distances.append(int(kind.distances[0]))
            elif grows or piles_up or kind.seen[-1] not in self._settled:
                distances.append(int(kind.distances[-1]))
        largest = self._distance_to_largest(min(distances), grows=grows)
        if any(effect.is_ramp for effect in effects if effect):
            # Each has to find all that its predecessor leaves, which only a real one makes.
            distances = [max(distance - 1, 0) for distance in distances]
        return min(distances) if largest is None else min(*distances, largest)
