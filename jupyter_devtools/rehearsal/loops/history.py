"""A loop's iterations so far, and what they show of each kind of iteration: enough to skip it, or not yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import isclose

from jupyter_devtools.rehearsal.loops.observations import Observations
from jupyter_devtools.rehearsal.loops.progress import RunProgress, WorkDone
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import LENGTH, NUMBER, Key, Snapshot

# Sizes that an operator pads rise in small jumps, as a mask's do with each token.
_JITTER_BYTES = 2**16
# After so many iterations of one kind, what changes only now and then is taken for noise, as a best loss is.
_ENOUGH_TO_SETTLE = 4
_LEAST_SHARE_KEPT = 0.99
_LEAST_FACTOR = 1.1
_SAME_VOLUME_WITHIN = 0.05
# A batch without padding spares a few operators.
_SAME_WORK_WITHIN = 0.02


@dataclass(eq=False)
class Iteration:
    """One that has really run.

    Attributes:
        rise: By how many bytes its peak lay above its start.
        gain: By how many its end did.
        end_bytes: What was on the card at its end.
        end_count: In how many allocations.
        gained_count: How many more those were than at its start.
        numbers: Those of its allocations.
        launches: Its stretch of the clock's log.
        changes: By how much each number, length and axis of the loop's state changed. None if that was not read.
        has_uneven_items: Whether it, or a loop within it, works on items of several sizes.
        data_read: The total size of each uneven data set that a loop within it has run a model on.
        volume: The bytes of all its allocations.
        drew_random: Whether it drew a random number in Python or NumPy, outside the loading of data.
        staged: A site that was made to take a branch or an extreme. Such an iteration says nothing of the run's time.
    """

    index: int
    work: WorkDone
    rise: int
    gain: int
    end_bytes: int
    end_count: int
    gained_count: int
    numbers: range
    launches: range
    observations: Observations
    changes: Snapshot | None
    has_uneven_items: bool
    data_read: frozenset[float]
    volume: int
    drew_random: bool
    staged: WatchSite | None

    @property
    def has_bent_draw(self) -> bool:
        return self.staged is not None and self.staged.sides is None

    @property
    def passing_bytes(self) -> int:
        """By how many bytes its peak lay above its end."""
        return self.rise - self.gain

    @property
    def peak_bytes(self) -> int:
        return self.end_bytes + self.passing_bytes


@dataclass
class Effect:
    """What each iteration of one kind does.

    Attributes:
        kept: The allocations that one has left for good, with their bytes, by their numbers.
        samples: The iterations of that kind that have run, if there were several.
        rise_per_iteration: By how much more each takes than the one before, while it runs.
    """

    example: Iteration
    changes: Snapshot
    kept: dict[int, int] = field(default_factory=dict)
    rise_per_iteration: float = 0
    samples: Sequence[Iteration] = ()

    @property
    def natural_samples(self) -> list[Iteration]:
        """Those that went as in a real run. One that was made to take a rare branch has done more."""
        return [sample for sample in self.samples if sample.staged is None]

    @property
    def is_rising(self) -> bool:
        return bool(self.rise_per_iteration)

    @property
    def grows(self) -> bool:
        return bool(self.kept) or self.is_rising or self.has_longer_arrays

    @property
    def is_piling_up(self) -> bool:
        """Whether it adds to what another kind of iteration has cleared, such as the graph between two updates."""
        gaining = {sample.index for sample in self.samples if sample.gained_count > 0}
        return (
            not self.kept and self.example.index in gaining and any(index - 1 in gaining for index in gaining)
        )

    @property
    def is_ramp(self) -> bool:
        return self.is_rising or self.has_longer_arrays

    @property
    def has_longer_arrays(self) -> bool:
        return any(isinstance(what, int) for what, _ in self.changes)


def changes_between(before: Snapshot, after: Snapshot) -> Snapshot:
    changes = {}
    for key, value in after.items():
        if before.get(key, value) != value:
            changes[key] = value - before[key]
    return changes


def what_shrank(history: Sequence[Iteration], *, with_lists: bool) -> set[Key]:
    """An array that did is the batch in hand, which may well be longer by the same amount twice. It does not grow."""
    left_out = (NUMBER,) if with_lists else (NUMBER, LENGTH)
    keys = set()
    for iteration in history:
        for key, change in (iteration.changes or {}).items():
            if change < 0 and key[0] not in left_out:
                keys.add(key)
    return keys


def goes_as(iteration: Iteration, effect: Effect, shrunk: set[Key], *, is_uneven: bool) -> bool:
    """Tell whether an iteration has done what an effect says, and nothing besides."""
    example = effect.example
    changes = iteration.changes or {}
    if iteration.gained_count != example.gained_count:
        return False
    if is_uneven:
        has_same_work = iteration.work._replace(allocations=0) == example.work._replace(allocations=0)
        has_same_work &= isclose(
            iteration.work.allocations, example.work.allocations, rel_tol=_SAME_WORK_WITHIN
        )
    else:
        has_same_work = iteration.work == example.work
        has_same_work &= (iteration.rise, iteration.gain) == (example.rise, example.gain)
    has_new_count = _whole_numbers(changes).keys() - (example.changes or {}).keys() - shrunk
    return has_same_work and not has_new_count and _whole_numbers(effect.changes).items() <= changes.items()


def effect_of(
    alike: Sequence[Iteration],
    progress: RunProgress,
    shrunk: set[Key],
    *,
    is_uneven: bool,
    usual: Effect | None,
) -> Effect | None:
    """Return what iterations of one kind do, or None if those that have run do not show it.

    Args:
        alike: Those that have run, oldest first.
        shrunk: The axes that cannot be growing.
        is_uneven: Whether their items differ in size, so that their memory does too.
        usual: The effect of the loop's most common kind. None if this is that kind, which takes more evidence.
    """
    if not alike:
        return None
    last = alike[-1]
    assert last.changes is not None
    if is_uneven and last.work.new_optimizers and last.work.optimizer_steps > 1:
        # Each trial of a search trains another model, and no size tells which takes most.
        return None
    if len(alike) == 1:
        if usual is None or last.gain or is_uneven or usual.grows:
            return None
        is_like_usual = _whole_numbers(last.changes) == _whole_numbers(usual.example.changes or {})
        return Effect(last, usual.changes) if is_like_usual else None

    before = alike[-2]
    is_rising = not is_uneven and before.rise != last.rise
    if not is_uneven and before.work != last.work:
        return None
    if not is_uneven and not is_rising and _differ_below_peak(alike[-4:]):
        return None
    if is_rising and usual is None and not _is_smooth(alike):
        return None
    if _growing(before) - _growing(last) - shrunk:
        # The growth may have just ended, as it does when a queue is full.
        return None
    kept = _kept_by(alike, progress)
    if kept is None:
        return None
    gained_count = last.end_count - before.end_count
    if kept and last.index == before.index + 1 and gained_count < _LEAST_SHARE_KEPT * len(kept):
        # It frees older results meanwhile, as a queue does, so these will not last either.
        return None
    changes = _steady_changes(alike, shrunk)
    if changes is None:
        return None
    slope = (last.rise - before.rise) / (last.index - before.index) if is_rising else 0
    effect = Effect(last, changes, kept, slope, alike)
    # Another kind of iteration may give the gain back, as a step does with accumulated gradients.
    grows = not is_uneven and before.gain > 0 and last.gain > 0 and last.end_bytes > before.end_bytes
    return None if grows and not kept and not effect.has_longer_arrays else effect


def _differ_below_peak(alike: Sequence[Iteration]) -> bool:
    """Batches may differ unseen while the optimizer's step is the peak, until one is large enough to pass that."""
    # One in which a loop has jumped has not made all its allocations.
    count = alike[-1].work.allocations
    volumes = [seen.volume for seen in alike if seen.work.allocations == len(seen.numbers) == count]
    return bool(volumes) and not isclose(min(volumes), max(volumes), rel_tol=_SAME_VOLUME_WITHIN)


def _growing(iteration: Iteration) -> set[Key]:
    """List the collections and axes that have become longer."""
    return {key for key, change in (iteration.changes or {}).items() if key[0] != NUMBER and change > 0}


def _whole_numbers(changes: Mapping[Key, float]) -> dict[Key, float]:
    return {key: change for key, change in changes.items() if isinstance(change, int)}


def _steady_changes(alike: Sequence[Iteration], shrunk: set[Key]) -> Snapshot | None:
    """Keep the changes that were the same twice. Return None if one of the others cannot be left out."""
    before = alike[-2].changes or {}
    steady = {}
    for key, change in (alike[-1].changes or {}).items():
        what, _ = key
        if key in shrunk:
            continue
        if key not in before:
            # It may only just have begun to change.
            if len(alike) < _ENOUGH_TO_SETTLE:
                return None
        elif isclose(before[key], change, rel_tol=1e-9) or (what == LENGTH and before[key] * change > 0):
            steady[key] = change
        elif what not in (NUMBER, LENGTH) or _may_be_doubling(alike, key):
            return None
    return steady


def _may_be_doubling(alike: Sequence[Iteration], key: Key) -> bool:
    """A size that is multiplied each time may be too small as yet to show in the peak, and no jump can move it on."""
    changes = [(iteration.changes or {}).get(key, 0) for iteration in alike[-4:]]
    is_whole = all(type(change) is int for change in changes)
    return is_whole and all(later >= _LEAST_FACTOR * earlier > 0 for earlier, later in pairwise(changes))


def _is_smooth(alike: Sequence[Iteration]) -> bool:
    """Tell whether the peaks only go one way, and four in a row have lain on a line or a parabola."""
    rises = [iteration.rise for iteration in alike[-4:]]
    if rises != sorted(rises) and rises != sorted(rises, reverse=True):
        return False
    for start in range(len(alike) - 3):
        four = alike[start : start + 4]
        if len({later.index - earlier.index for earlier, later in pairwise(four)}) == 1:
            first, second, third = (later.rise - earlier.rise for earlier, later in pairwise(four))
            if abs(first - 2 * second + third) <= min(_JITTER_BYTES, abs(second) // 2):
                return True
    return False


def _kept_by(alike: Sequence[Iteration], progress: RunProgress) -> dict[int, int] | None:
    """Find what one iteration leaves for good, which is what has outlived the next of its kind."""
    before, last = alike[-2:]
    if last.end_count <= before.end_count:
        return {}
    kept = progress.survivors(before.numbers)
    nbytes = sum(kept.values())
    if not nbytes:
        return {}
    if len(alike) == 2:
        # The first may also have left what is made only once.
        return kept if nbytes == last.gain == before.gain else None
    # An inner loop that skips joins its copies, and rounds them up.
    older_bytes = [sum(progress.survivors(older.numbers).values()) for older in alike[-4:-2]]
    if len(older_bytes) == 2 and 0 < older_bytes[0] == older_bytes[1] < nbytes:
        # The rest lasts for two iterations, as the base of a view may.
        return progress.survivors(alike[-3].numbers)
    if not isclose(older_bytes[-1], nbytes, rel_tol=0.002):
        # What is kept only until some other iteration frees it has been seen whole by now.
        return {} if not older_bytes[-1] else None
    return kept if older_bytes[0] else {}
