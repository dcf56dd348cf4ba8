"""Count the time of a loop's skipped iterations.

Those that ran are often the largest, or were made to take a rare branch. So typical ones have to stand for the rest.
"""

from collections.abc import Sequence

import numpy as np

from jupyter_devtools.rehearsal.loops.history import Effect, Iteration
from jupyter_devtools.rehearsal.loops.jumps import Jump
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.results import LoopRecord, LoopResults
from jupyter_devtools.rehearsal.timing.clock import Clock

# The first few of a kind came by chance, and were not picked for their size.
_CHANCE_SAMPLES = 4
_MOST_SIZES = 10_000
_MOST_STAND_INS = 16
# A branch that makes an iteration allocate this many times as often is worth a word about the time.
_NOTABLE_BRANCH = 1.5


class LoopTime:
    """Tells the clock which stretches of its log stand for others, in one run of a loop."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # How many skipped iterations are counted with the time of the next.
        self._times_like_next = 0.0
        self._staged: list[Iteration] = []

    def count_jump(self, jump: Jump, outlook: Outlook, history: Sequence[Iteration]) -> None:
        # Where each takes longer than the one before, as with a growing cache, the mean lies between both ends.
        share_like_next = 0.5 if jump.is_along_ramp and not outlook.has_uneven_items else 0
        self._times_like_next += share_like_next * jump.length
        for effect, count in jump.counts:
            for iteration, share in typical_iterations(effect, outlook, history, jump.length):
                self._clock.repeat(iteration.launches, share * count * (1 - share_like_next))

    def count_iteration(self, iteration: Iteration) -> None:
        if self._times_like_next:
            self._clock.repeat(iteration.launches, self._times_like_next)
            self._times_like_next = 0
        if iteration.staged is not None:
            self._staged.append(iteration)

    def replace_staged(self, history: Sequence[Iteration], record: LoopRecord, results: LoopResults) -> None:
        """As the loop ends, put iterations that went by themselves in place of those that only showed memory."""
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


def typical_iterations(
    effect: Effect, outlook: Outlook, history: Sequence[Iteration], jump_length: int
) -> list[tuple[Iteration, float]]:
    """Return iterations of an effect's kind, each with its share. The shares add up to 1."""
    samples = [sample for sample in effect.samples if sample.staged is None]
    has_staged = effect.example.staged is not None or len(samples) < len(effect.samples)
    if has_staged or (samples and outlook.irregular and not effect.grows):
        return _alike(samples or natural_iterations(history) or [effect.example])
    if not samples or not (outlook.has_uneven_items or effect.example.has_uneven_items):
        return [(effect.example, 1)]
    source = next((source for source in outlook.sources if source.sizes is not None), None)
    if source is None or not all(sample in history for sample in samples):
        return _alike(samples[:_CHANCE_SAMPLES])

    skipped = outlook.next_index + np.linspace(0, jump_length - 1, min(jump_length, _MOST_SIZES)).astype(
        np.int64
    )
    means = source.sizes_at(skipped).mean(axis=0)
    # The largest measure is that of the whole padded batch.
    column = int(means.argmax())
    sizes = source.sizes_at(np.array([sample.index for sample in samples]))[:, column]
    # The time is taken to be linear in the size, between the two samples that are nearest on either side.
    order = np.argsort(sizes)
    above = int(np.clip(np.searchsorted(sizes[order], means[column]), 1, len(order) - 1))
    smaller, larger = order[above - 1], order[above]
    span = sizes[larger] - sizes[smaller]
    share = float(np.clip((means[column] - sizes[smaller]) / span, 0, 1)) if span else 0.5
    return [(samples[smaller], 1 - share), (samples[larger], share)]


def natural_iterations(history: Sequence[Iteration]) -> list[Iteration]:
    """Keep those that went as in a real run. The first also sets things up, so it serves only if no other did."""
    natural = [iteration for iteration in history if iteration.staged is None]
    return [iteration for iteration in natural if iteration.index] or natural


def _alike(iterations: Sequence[Iteration]) -> list[tuple[Iteration, float]]:
    return [(iteration, 1 / len(iterations)) for iteration in iterations]
