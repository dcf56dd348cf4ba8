"""Decide whether the iterations that have run show enough of a kind's effect to skip the others of that kind."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low

from jupyter_devtools.rehearsal.loops.history import Effect, Iteration, effect_of, what_shrank
from jupyter_devtools.rehearsal.loops.items_to_run import Summit
from jupyter_devtools.rehearsal.loops.knowledge import LoopKnowledge
from jupyter_devtools.rehearsal.loops.observations import UsersOutcomes
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.progress import RunProgress
from jupyter_devtools.rehearsal.loops.sites import WatchSite

# Where sizes may be random or hidden, so many iterations of the usual kind have to be alike.
_EVIDENCE_FOR_HIDDEN_SIZES = 16
# Where drawn sizes differ by this factor, the mean time of an iteration takes more.
_WIDE_SPREAD = 2
_EVIDENCE_FOR_MEAN_TIME = 40
EVIDENCE_FOR_GROWTH = 5
# A branch of chance needs so many iterations before their peaks say anything.
_EVIDENCE_FOR_BRANCH = 5
# A test that is made this often in one iteration lies in an inner loop.
_TESTS_OF_INNER_LOOP = 16


class Evidence:
    """Made anew at each boundary between two iterations.

    Args:
        history: The iterations that have run.
        earlier: From the loop's earlier runs.
        course: How the user's tests came out up to the end of this run's first iteration.
        may_grow: Whether iterations that keep memory may be skipped.

    Attributes:
        known: The effects that were found and leave nothing on the card. A later run can make use of them.
        summit: That of an earlier run whose usual iterations went as this one's do.
    """

    def __init__(
        self,
        outlook: Outlook,
        history: Sequence[Iteration],
        earlier: LoopKnowledge,
        course: UsersOutcomes,
        progress: RunProgress,
        *,
        may_grow: bool,
    ) -> None:
        self.known: list[Effect] = []
        self.summit: Summit | None = None
        self._outlook = outlook
        self._earlier = earlier
        self._course = course
        self._progress = progress
        self._may_grow = may_grow
        self._chance_tests = [site for site in outlook.irregular if site.sides]
        self._breaks = {forecast.last_break for forecast in outlook.forecasts.values()}
        # An event may empty a list, as logging does with the metrics since its last time.
        self._shrunk = what_shrank(history, with_lists=bool(outlook.schedules))

    def effects_of(self, kinds: Sequence[Sequence[Iteration]]) -> list[Effect | None]:
        """Take those that have run of each kind to come, the usual kind first. None says that another has to run."""
        effects: list[Effect | None] = []
        for seen in kinds:
            is_usual = not effects
            usual = None if is_usual else effects[0]
            effect = self._effect_of(seen, usual, is_usual=is_usual) if seen else None
            if effect is not None and self._has_to_run(
                effect, seen, is_usual=is_usual, is_only=len(kinds) == 1
            ):
                effect = None
            if effect is not None and not effect.kept and not effect.is_rising:
                self.known.append(effect)
            effects.append(effect)
        return effects

    def _effect_of(self, seen: Sequence[Iteration], usual: Effect | None, *, is_usual: bool) -> Effect | None:
        is_uneven = self._outlook.has_uneven_items or any(latest.has_uneven_items for latest in seen[-2:])
        is_uneven |= self._has_chance_within(seen)
        effect = effect_of(seen, self._progress, self._shrunk, is_uneven=is_uneven, usual=usual)
        is_hidden = self._outlook.hides_sizes or any(ran.drew_random or ran.has_bent_draw for ran in seen)
        if is_usual and is_hidden and not _has_enough_alike(seen, is_uneven, self._chance_tests):
            effect = None
        if effect is not None and self._outlook.has_uneven_items and _follows_items(effect, seen):
            effect = None
        earlier = self._earlier.find(seen, self._shrunk, self._course, is_uneven=is_uneven)
        if earlier is None:
            return effect
        if is_usual:
            self.summit = earlier.summit
        return effect or earlier.effect

    def _has_to_run(
        self, effect: Effect, seen: Sequence[Iteration], *, is_usual: bool, is_only: bool
    ) -> bool:
        """Tell whether the next of a kind may do something else than its effect says."""
        # What it has drawn may last, and would then be taken for the time of all.
        if not is_usual and seen[-1].has_bent_draw:
            return True
        # A number that has left its line in this kind of iteration will do so again, in a way that is not known.
        if not is_only and seen[-1].index in self._breaks:
            return True
        # Nothing is left to clear the pile, so it has to be seen as growth.
        if is_only and effect.is_piling_up:
            return True
        if not self._may_grow and (effect.kept or effect.has_longer_arrays):
            return True
        return self._reads_other_data_each_time(seen)

    def _reads_other_data_each_time(self, seen: Sequence[Iteration]) -> bool:
        """Any shard or fold may have the longest sample. Among drawn ones, the largest are put in."""
        if self._outlook.scattered or any(iteration.has_bent_draw for iteration in seen):
            return False
        # Only some epochs may read the data for an evaluation.
        read = [iteration.data_read for iteration in seen]
        return frozenset().union(*read) not in read

    def _has_chance_within(self, seen: Sequence[Iteration]) -> bool:
        """An inner loop takes a random branch more or less often in each run, so no two of these are the same."""
        last = seen[-1].observations
        return any(last[site].count >= _TESTS_OF_INNER_LOOP for site in self._chance_tests if site in last)


def _follows_items(effect: Effect, seen: Sequence[Iteration]) -> bool:
    """Tell whether an array may have grown only since the items happened to, by the same amount twice."""
    if not effect.has_longer_arrays:
        return False
    if len(seen) < EVIDENCE_FOR_GROWTH:
        return True
    axes = {key: change for key, change in effect.changes.items() if isinstance(key[0], int)}
    recent = [iteration.changes or {} for iteration in seen[-EVIDENCE_FOR_GROWTH:]]
    return not all(axes.items() <= changes.items() for changes in recent)


def _has_enough_alike(seen: Sequence[Iteration], is_uneven: bool, chance_tests: Sequence[WatchSite]) -> bool:
    """Tell whether the peaks show a bound: among those that took the same branches, most have had the highest."""
    if len(seen) < _EVIDENCE_FOR_HIDDEN_SIZES:
        return False
    rises = [iteration.rise for iteration in seen[1:]]
    is_drawn = is_uneven and any(iteration.has_bent_draw for iteration in seen)
    if is_drawn and max(rises) > _WIDE_SPREAD * min(rises) and len(seen) < _EVIDENCE_FOR_MEAN_TIME:
        return False
    # Peaks that all differ follow a trend, or else give no effect.
    if is_uneven or len(set(rises)) == len(rises):
        return True
    peaks = defaultdict(list)
    for iteration in seen[1:]:
        # What an iteration sets up for good, such as a workspace, is no part of the others' peaks.
        peaks[_course_taken(iteration, chance_tests)].append(iteration.passing_bytes)
    return all(
        max(alike) == median_low(alike) or len(alike) < _EVIDENCE_FOR_BRANCH for alike in peaks.values()
    )


def _course_taken(iteration: Iteration, tests: Sequence[WatchSite]) -> tuple[int, ...]:
    return tuple(
        iteration.observations[site].total if site in iteration.observations else -1 for site in tests
    )
