"""Guide the search of `--fit`, so that it takes few rehearsals.

Gaps in the allocator make the need jump about, so a line through two peaks does not find the last value that fits.
But each allocation grows evenly. So the traces of two rehearsals give the allocations for any value, replaying those
is cheap, and only the answer has to be rehearsed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import log

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_bytes
from jupyter_devtools.errors import DevtoolsError, InvalidArgumentError
from jupyter_devtools.memory.report.model import Attempt
from jupyter_devtools.memory.report.search import MAX_VALUE, require_effect, search
from jupyter_devtools.rehearsal.cuda.memory.replay import AllocationLog, AllocatorReplay
from jupyter_devtools.rehearsal.cuda.trace import Allocated
from jupyter_devtools.rehearsal.model import PredictedMemory, Unseen
from jupyter_devtools.rehearsal.plan import RehearsalOutcome
from jupyter_devtools.rehearsal.verdict import not_sure

# Two small values say little of one that is more than this many times as large.
_MAX_GROWTH = 1024
# If the variable changes the size of fewer than one in this many allocations, it is their number that it sets.
_ALLOCATIONS_PER_RESIZED = 20
# The error is mostly a few percent of the need.
_LIKELY_SAFE_SHARE = 0.9


def largest_rehearsed(
    rehearse: Callable[[int], RehearsalOutcome | None], name: str, start: int
) -> PredictedMemory:
    """Return the report of a value that fits while the next does not, or of the least that was tried if none fits.

    `rehearse` returns None once the time is up.
    """
    __tracebackhide__ = True
    outcomes: dict[int, RehearsalOutcome] = {}
    errors: dict[int, Exception] = {}

    def attempt(value: int) -> Attempt:
        __tracebackhide__ = True
        try:
            outcome = rehearse(value)
        except Exception as error:  # As when a sequence is longer than the model's positions.
            if value == start or isinstance(error, DevtoolsError):
                raise
            errors[value] = error
            return Attempt(value, None, False)
        if outcome is None:
            raise _TimeIsUpError
        outcomes[value] = outcome
        if any(part.cause == "time-limit" for part in outcome.report.unseen) and outcome.report.fits is None:
            raise _TimeIsUpError
        _require_larger_data_set(outcomes, name)
        return Attempt(value, outcome.report.needed_bytes, not outcome.report.is_over_capacity)

    try:
        fit = search(attempt, partial(_guess, outcomes), name, start)
    except _TimeIsUpError:
        return _unfinished(outcomes, name)
    require_effect(fit, "Nothing that goes to the GPU is made from it.")
    report = outcomes[fit.value or min(outcomes)].report
    # The largest value that fits is always close to the limit, and that is no news.
    findings = [finding for finding in report.findings if finding.kind != "borderline"]
    if fit.value + 1 in errors:
        findings.insert(0, _limited_by_error(name, fit.value + 1, errors[fit.value + 1]))
    elif fit.value and report.is_borderline and len(outcomes) > 1:
        findings.insert(0, _safe_value(rehearse, outcomes, name, fit.value))
    samples = outcomes[fit.value or min(outcomes)].whole_data_set
    if samples is not None and samples < fit.value:
        message = (
            f"A data set has only {samples:,} samples, so none of its batches reached {name} = {fit.value:,}. "
            "With more data, the answer may be lower."
        )
        findings.insert(0, Finding("fit-limited-by-data", message))
    return replace(report, fit=fit, findings=tuple(findings))


class _TimeIsUpError(Exception):
    pass


def _unfinished(outcomes: dict[int, RehearsalOutcome], name: str) -> PredictedMemory:
    """Report the largest value that was seen to fit, or else the smallest that was seen not to."""
    fitting = [value for value, outcome in outcomes.items() if outcome.report.fits]
    failing = [value for value, outcome in outcomes.items() if outcome.report.fits is False]
    value = max(fitting) if fitting else min(failing or outcomes)
    report = outcomes[value].report
    what = (
        f"the largest {name} that fits, since --time-limit was reached. This report is of {name} = {value:,}"
    )
    if fitting and failing:
        what += f", which fits, and {min(failing):,} does not"
    elif fitting:
        what += ", which fits"
    elif failing:
        message = f"The search did not find {what}. Raise that limit, or start from a smaller value."
        return replace(report, findings=(Finding("fit-unfinished", message), *report.findings))
    return not_sure(
        report, [Unseen(None, what, cause="time-limit"), *report.unseen], report.needed_bytes, None
    )


def _require_larger_data_set(outcomes: dict[int, RehearsalOutcome], name: str) -> None:
    """Refuse a search in which two values gave the same batch, which fits, since both took all samples there are."""
    needs: Counter[tuple[int, int]] = Counter()
    for outcome in outcomes.values():
        if outcome.whole_data_set is not None and outcome.report.fits:
            needs[outcome.whole_data_set, outcome.report.peak_bytes or 0] += 1
    for (samples, peak_bytes), count in needs.items():
        if count > 1:
            raise InvalidArgumentError(
                f"The data set has only {samples:,} samples, so no batch is larger, whatever {name} is. That one "
                f"fits, with a peak of {format_bytes(peak_bytes)}. To find the limit, use a larger data set."
            )


def _limited_by_error(name: str, value: int, error: Exception) -> Finding:
    message = f"What ends the search is not memory: {name} = {value} raises {type(error).__name__}: {error}"
    return Finding("fit-limited-by-error", message)


def _safe_value(
    rehearse: Callable[[int], RehearsalOutcome | None],
    outcomes: dict[int, RehearsalOutcome],
    name: str,
    largest: int,
) -> Finding:
    """Name a smaller value, which fits even if the prediction is off by its whole error."""
    model = _NeedModel(outcomes, margin=outcomes[largest].report.basis.error_bytes)
    safe = model.last_that_fits(0, largest)
    tenth_less = int(_LIKELY_SAFE_SHARE * largest)
    if safe < tenth_less:
        # A line through two close values can be far off.
        try:
            outcome = outcomes.get(tenth_less) or rehearse(tenth_less)
        except Exception:  # Not every value suits the code, as a width has to suit the number of heads.
            outcome = None
        if outcome is None or outcome.report.fits is None:
            safe = 0
        elif outcome.report.fits_safely:
            safe = tenth_less
    message = f"{name} = {largest} is within the prediction's error of the limit."
    if safe:
        message += f" {name} = {safe} leaves room for that."
    return Finding("borderline", message)


def _guess(
    outcomes: dict[int, RehearsalOutcome], attempts: Sequence[Attempt], low: int, high: int
) -> int | None:
    """Guess the answer between `low`, which fits, and `high`, which does not. None has the search halve the range."""
    has_upper_bound = high <= MAX_VALUE
    if has_upper_bound and high not in outcomes:  # It raised an error, which no trace foretells.
        return None
    if len(outcomes) == 1:
        return 2 * low if low else None
    model = _NeedModel(outcomes)
    if not has_upper_bound:
        return model.last_that_fits(low, min(_MAX_GROWTH * low + 1, high))
    # Where it contradicts a rehearsal, it is no guide.
    if model.fits(high):
        return None
    return model.last_that_fits(low, high)


class _NeedModel:
    """Tells whether any value fits, from the two rehearsals that came nearest to the capacity.

    Args:
        outcomes: At least two rehearsals, by value.
        margin: The bytes that are to stay free.
    """

    def __init__(self, outcomes: dict[int, RehearsalOutcome], margin: int = 0) -> None:
        nearest_first = sorted(outcomes, key=lambda value: (_distance_from_limit(outcomes[value]), -value))
        self._near_value, self._far_value = nearest_first[:2]
        self._near = outcomes[self._near_value]
        self._far = outcomes[self._far_value]
        self._limit = self._near.allocations.limit - margin

        near_allocations = _by_origin(self._near.allocations)
        far_allocations = _by_origin(self._far.allocations)
        # By the number of each allocation of the nearer rehearsal, its size in the other.
        self._far_sizes: dict[int, int] = {}
        resized = 0
        for origin, allocation in near_allocations.items():
            far_size = far_allocations.get(origin, allocation).nbytes
            self._far_sizes[allocation.number] = far_size
            if far_size != allocation.nbytes:
                resized += 1
        # Where the variable sets how many allocations there are, as a depth does, only a line is left.
        has_other_count = len(near_allocations) != len(far_allocations)
        self._can_replay = not has_other_count or _ALLOCATIONS_PER_RESIZED * resized >= len(near_allocations)

    def last_that_fits(self, low: int, high: int) -> int:
        """Bisect between a value that fits and one that does not."""
        while high - low > 1:
            middle = (low + high) // 2
            if self.fits(middle):
                low = middle
            else:
                high = middle
        return low

    def fits(self, value: int) -> bool:
        if not self._can_replay:
            needed = self._along_line(value, self._near.report.pinned_bytes, self._far.report.pinned_bytes)
            return needed <= self._limit
        replay = AllocatorReplay(self._limit)
        for event in self._near.allocations.events:
            if isinstance(event, Allocated):
                replay.allocate(event, self._size_at(value, event.nbytes, self._far_sizes[event.number]))
                if replay.allocator.peak_needed > self._limit:
                    return False
            else:
                replay.read(event)
        return True

    def _size_at(self, value: int, near_size: int, far_size: int) -> int:
        # Attention scores grow with the square of the length.
        if near_size * self._far_value**2 == far_size * self._near_value**2:
            return near_size * value**2 // self._near_value**2
        return self._along_line(value, near_size, far_size)

    def _along_line(self, value: int, near_size: int, far_size: int) -> int:
        change = (near_size - far_size) * (value - self._near_value) // (self._near_value - self._far_value)
        return near_size + change


def _distance_from_limit(outcome: RehearsalOutcome) -> float:
    """Measure it as a factor, so that half the limit is as far off as twice the limit."""
    return abs(log(max(outcome.report.pinned_bytes, 1) / outcome.allocations.limit))


def _by_origin(allocations: AllocationLog) -> dict[Hashable, Allocated]:
    """Key each allocation by what is the same in another rehearsal: its site, and how many that has made before."""
    counts: Counter[Hashable] = Counter()
    by_origin: dict[Hashable, Allocated] = {}
    for allocation in allocations.allocations():
        site = (allocation.site.operation, allocation.site.place, allocation.site.module, allocation.label)
        counts[site] += 1
        by_origin[site, counts[site]] = allocation
    return by_origin
