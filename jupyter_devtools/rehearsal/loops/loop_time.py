"""Count the time of a loop's skipped iterations.

Those that ran are often the largest, or were made to take a rare branch. So typical ones have to stand for the rest.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jupyter_devtools.rehearsal.loops.forecasts import Numbers, Outcomes
from jupyter_devtools.rehearsal.loops.history import Effect, Iteration
from jupyter_devtools.rehearsal.loops.jumps import Jump
from jupyter_devtools.rehearsal.loops.outlook import ItemSource, Outlook
from jupyter_devtools.rehearsal.loops.results import LoopRecord, LoopResults
from jupyter_devtools.rehearsal.timing.clock import Clock

# The first few of a kind came by chance, and were not picked for their size.
_CHANCE_SAMPLES = 4
_MOST_SIZES = 10_000
_MOST_STAND_INS = 16
_EQUAL_CORRELATION = 0.1
# A branch that makes an iteration allocate this many times as often is worth a word about the time.
_NOTABLE_BRANCH = 1.5


class _SkippedUneven(NamedTuple):
    """So many iterations of one kind that a jump has skipped, whose items differ in size."""

    effect: Effect
    skipped_count: int
    mean_sizes: Numbers


class LoopTime:
    """Tells the clock which stretches of its log stand for others, in one run of a loop."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # How many skipped iterations are counted with the time of the next.
        self._times_like_next = 0.0
        self._staged: list[Iteration] = []
        # What has stood for the iterations of the last jumps along a curve, and for how many.
        self._on_curve: list[tuple[Iteration, int]] = []
        self._uneven: list[_SkippedUneven] = []
        # Those of the items of each iteration that has run.
        self._sizes: dict[Iteration, Numbers] = {}

    def note_sizes(self, outlook: Outlook, history: Sequence[Iteration]) -> None:
        source = _measured_source(outlook)
        if source is not None:
            self._sizes |= source.sizes_worked_on(history[-2:])

    def count_jump(self, jump: Jump, outlook: Outlook, history: Sequence[Iteration]) -> None:
        # Where each takes longer than the one before, as with a growing cache, the mean lies between both ends.
        share_like_next = 0.5 if jump.is_along_ramp and not outlook.has_uneven_items else 0
        on_curve = [forecast for forecast in outlook.forecasts.values() if forecast.site.is_curve]
        if (
            not share_like_next
            and not outlook.has_uneven_items
            and any(not forecast.is_constant for forecast in on_curve)
        ):
            usual, count = jump.counts[0]
            self._on_curve.append((usual.example, count))
        self._times_like_next += share_like_next * jump.length
        for effect, count in jump.counts:
            if _measured_source(outlook) is not None and effect.example.staged is None:
                self._uneven.append(_SkippedUneven(effect, count, _mean_sizes(outlook, jump.length)))
                continue
            if outlook.schedules and effect.example.staged is None:
                for iteration, share in _nearest_in_events(outlook, history, jump.length):
                    self._clock.repeat(iteration.launches, count * share)
                continue
            typical = typical_iterations(effect, outlook, history)
            for iteration in typical:
                self._clock.repeat(iteration.launches, count * (1 - share_like_next) / len(typical))

    def count_iteration(self, iteration: Iteration) -> None:
        if self._times_like_next:
            self._clock.repeat(iteration.launches, self._times_like_next)
            self._times_like_next = 0
        for example, count in self._on_curve:
            # The same operators on other sizes show that the curve has changed those on the way.
            if example.work == iteration.work and example.rise != iteration.rise:
                self._clock.repeat(example.launches, -count / 2)
                self._clock.repeat(iteration.launches, count / 2)
        self._on_curve = []
        if iteration.staged is not None:
            self._staged.append(iteration)

    def finish(self, history: Sequence[Iteration], record: LoopRecord, results: LoopResults) -> None:
        """Count what had to wait for the loop's end, when the most iterations have run to choose from."""
        for effect, count, mean_sizes in self._uneven:
            alike = {}
            for iteration, sizes in self._sizes.items():
                # One that has read a single item has fewer measures than one that has read several.
                if sizes.shape == mean_sizes.shape and _is_of(effect, iteration):
                    alike[iteration] = sizes
            for iteration, share in _nearest_in_size(alike, mean_sizes) if alike else [(effect.example, 1)]:
                self._clock.repeat(iteration.launches, share * count)
        self._uneven = []
        self._sizes = {}
        self._replace_staged(history, record, results)

    def _replace_staged(self, history: Sequence[Iteration], record: LoopRecord, results: LoopResults) -> None:
        """Put iterations that went by themselves in place of those that only showed memory."""
        staged = self._staged
        self._staged = []
        for iteration in staged:
            # A branch only adds work. So a phase of training cannot stand for one of validation.
            passes = iteration.work.backward_passes
            natural = natural_iterations([other for other in history if other.work.backward_passes <= passes])
            if not natural:
                continue
            usual_count = max(other.work.allocations for other in natural)
            for other in natural[-_MOST_STAND_INS:]:
                self._clock.repeat(other.launches, 1 / min(len(natural), _MOST_STAND_INS))
            self._clock.repeat(iteration.launches, -1)
            if iteration.index == 0:
                record.second_iteration_at = iteration.launches.start
            site = iteration.staged
            if site and site.sides and iteration.work.allocations > _NOTABLE_BRANCH * usual_count:
                results.untimed_branches[site.source] = None


def typical_iterations(effect: Effect, outlook: Outlook, history: Sequence[Iteration]) -> Sequence[Iteration]:
    """Return iterations of an effect's kind that stand for the skipped ones in equal shares."""
    samples = effect.natural_samples
    has_staged = effect.example.staged is not None or len(samples) < len(effect.samples)
    if has_staged or (samples and outlook.irregular and not effect.grows):
        return samples or natural_iterations(history) or [effect.example]
    if samples and (outlook.has_uneven_items or effect.example.has_uneven_items):
        return samples[:_CHANCE_SAMPLES]
    return [effect.example]


def _measured_source(outlook: Outlook) -> ItemSource | None:
    return next((source for source in outlook.sources if source.sizes is not None), None)


def _is_of(effect: Effect, iteration: Iteration) -> bool:
    """Tell whether an iteration went as those of an effect do. It may have run after their last jump."""
    if iteration.staged is not None or not iteration.index:
        return False
    return iteration in effect.samples or _course_of(iteration) == _course_of(effect.example)


def _course_of(iteration: Iteration) -> object:
    outcomes = {site: observation.total for site, observation in iteration.observations.items()}
    return outcomes, iteration.work._replace(allocations=0)


def _mean_sizes(outlook: Outlook, jump_length: int) -> Numbers:
    source = _measured_source(outlook)
    assert source is not None
    means: Numbers = source.sizes_at(_some_skipped(outlook, jump_length)).mean(axis=0)
    return means


def _some_skipped(outlook: Outlook, jump_length: int) -> Outcomes:
    """Pick iterations from all along a jump."""
    distances = np.linspace(0, jump_length - 1, min(jump_length, _MOST_SIZES)).astype(np.int64)
    return outlook.next_index + distances


def _nearest_in_events(
    outlook: Outlook, history: Sequence[Iteration], jump_length: int
) -> list[tuple[Iteration, float]]:
    """Mix the epochs that have run so that they have as many evaluations as the skipped ones."""
    indices = np.array([iteration.index for iteration in history], np.int64)
    counts = np.stack([schedule.totals(indices) for schedule in outlook.schedules], axis=1)
    calls = np.array([iteration.work.model_calls for iteration in history], np.float64)
    column = int(np.abs(_correlations(counts.astype(np.float64), calls)).argmax())
    wanted = outlook.schedules[column].totals(_some_skipped(outlook, jump_length)).mean()
    return _shares_around(dict(zip(history, counts[:, column], strict=True)), wanted)


def _nearest_in_size(sizes: Mapping[Iteration, Numbers], wanted: Numbers) -> list[tuple[Iteration, float]]:
    column = _telling_column(sizes, wanted)
    return _shares_around({iteration: row[column] for iteration, row in sizes.items()}, wanted[column])


def _shares_around(size_of: Mapping[Iteration, float], wanted: float) -> list[tuple[Iteration, float]]:
    """Take the time to be linear in the size, between the nearest iterations on either side. Each gets its share."""
    ordered = sorted(size_of, key=size_of.__getitem__)
    below = [iteration for iteration in ordered if size_of[iteration] <= wanted]
    above = ordered[len(below) :]
    if not below or not above:
        return [(below[-1] if below else above[0], 1)]
    share = (wanted - size_of[below[-1]]) / (size_of[above[0]] - size_of[below[-1]])
    return [(below[-1], 1 - share), (above[0], share)]


def _telling_column(sizes: Mapping[Iteration, Numbers], means: Numbers) -> int:
    """Choose the measure that the iterations' memory follows. Another may be a label, which says nothing."""
    table = np.array(list(sizes.values()))
    rises = np.array([iteration.rise for iteration in sizes], np.float64)
    correlations = _correlations(table, rises)
    is_telling = correlations >= correlations.max() - _EQUAL_CORRELATION
    # Of those that do equally well, the largest is that of the whole padded batch.
    return int(np.where(is_telling, means, -np.inf).argmax())


def _correlations(table: Numbers, values: Numbers) -> Numbers:
    """Return that of each column with the values, or 0 where either is constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        covariances = (values - values.mean()) @ (table - table.mean(axis=0)) / len(values)
        correlations: Numbers = np.nan_to_num(covariances / (values.std() * table.std(axis=0)))
    return correlations


def natural_iterations(history: Sequence[Iteration]) -> list[Iteration]:
    """Keep those that went as in a real run. The first also sets things up, so it serves only if no other did."""
    natural = [iteration for iteration in history if iteration.staged is None]
    return [iteration for iteration in natural if iteration.index] or natural
