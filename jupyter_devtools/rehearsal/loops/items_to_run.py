"""Choose which of a loop's uneven items have to run: the largest in each respect, and one of a typical size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable, leading_columns
from jupyter_devtools.rehearsal.loops.outlook import ItemSource, Outlook

# Items of up to this many different sizes all run. Of more, the largest in each respect do.
_FEW_SIZES = 8
_MAX_ITEMS_AHEAD = 2**22
_TYPICAL_WITHIN = 0.25
_EVIDENCE_FOR_NO_SIZES = 3
# As shares of the peak: what one item may leave to the next unseen, and how much higher a later run may go.
_NEGLIGIBLE_LEFTOVER = 0.0005
_AS_HIGH_WITHIN = 0.01


class Summit(NamedTuple):
    """The highest iteration of a run: the bytes on the card, and the measure in which its item stood out."""

    nbytes: int
    column: int
    column_count: int


def summit_of(outlook: Outlook, history: Sequence[Iteration]) -> Summit | None:
    """Return None unless the loop reads one source of uneven items, and the largest in some respect took most."""
    sources = [source for source in outlook.sources if source.sizes is not None]
    if len(sources) != 1:
        return None
    [source] = sources
    highest = max(history, key=lambda iteration: iteration.peak_bytes)
    # With a wrapper that reads ahead, the item may have been read one iteration earlier.
    first = max(highest.index - source.may_read_ahead, 0)
    sizes = source.sizes_at(np.arange(first, highest.index + 1)).max(axis=0)
    all_sizes = _sizes_of_lap(source)
    columns = np.flatnonzero(sizes >= all_sizes.max(axis=0))
    return Summit(highest.peak_bytes, int(columns[0]), len(sizes)) if len(columns) else None


class ItemPicker:
    """Looks ahead from one boundary between two iterations.

    Args:
        history: The iterations that have run.
        settled: Those since anything changed for good.
        summit: That of an earlier run which went as this one does.
    """

    def __init__(
        self,
        outlook: Outlook,
        history: Sequence[Iteration],
        settled: Sequence[Iteration],
        summit: Summit | None,
        peak_bytes: int,
    ) -> None:
        self._outlook = outlook
        self._history = history
        self._ran = {iteration.index for iteration in settled}
        self._peak_bytes = peak_bytes
        highest_bytes = max(iteration.peak_bytes for iteration in history)
        is_as_low = summit is not None and highest_bytes <= summit.nbytes + _AS_HIGH_WITHIN * peak_bytes
        self._summit = summit if is_as_low else None

    def distance_to_next(self, growth_ends: int | None) -> int | None:
        """Return how far it is to the next iteration that has to run for the size of its items.

        Args:
            growth_ends: If the loop grows, how far it is to the next iteration that runs anyway.
        """
        distances = []
        for source in self._outlook.sources:
            if source.sizes is not None:
                distances += self._distances_in(source, growth_ends)
        return min(distances, default=None)

    def _distances_in(self, source: ItemSource, growth_ends: int | None) -> list[int]:
        outlook = self._outlook
        ahead = min(outlook.remaining, _length_of_lap(source))
        ran = self._ran
        if self._are_no_sizes(source):
            growth_ends = None
            ran = {iteration.index for iteration in self._history}
        if not ahead:
            return []
        # With the last iteration that has run, since what one leaves is still there during the next.
        first = outlook.next_index - 1
        if growth_ends is not None:
            first += max(growth_ends + 1 - ahead, 0)
        coming = source.sizes_at(np.arange(first, first + ahead + 1))
        all_sizes = _sizes_of_lap(source)

        # An item shows all that it takes only after its real predecessor, and before its successor.
        lead = int(self._leaves_much(source, all_sizes))
        trail = int(lead or source.may_read_ahead)
        whole = np.array([at for at in ran if {at - lead, at + trail} <= ran], np.int64)
        done = source.sizes_at(whole)

        wanted = _typical_if_missing(all_sizes, coming, done)
        columns = list(range(coming.shape[1]))
        if self._summit is not None and self._summit.column_count == len(columns):
            columns = [self._summit.column]
        # The last few of many sizes are no more special than the others.
        elif growth_ends is None and _firsts_of_few_sizes(all_sizes):
            firsts = _firsts_of_few_sizes(coming)
            wanted += [position for position in firsts if not (done == coming[position]).all(axis=1).any()]
        is_growing = growth_ends is not None
        wanted += _largest_if_missing(coming[:, columns], done[:, columns], is_growing=is_growing)
        if lead:
            pairs = np.vstack([np.full_like(coming[:1], -np.inf), coming[:-1] + coming[1:]])
            pairs_done = done + source.sizes_at(whole - 1)
            wanted += _largest_if_missing(pairs[:, columns], pairs_done[:, columns], is_growing=is_growing)
        indices = [first + position for position in wanted]
        return [max(at - lead - outlook.next_index, 0) for at in indices if at + trail >= outlook.next_index]

    def _are_no_sizes(self, source: ItemSource) -> bool:
        """Different items that take the same, such as a sampler's time steps, need not run again as a loop grows."""
        recent = self._history[-_EVIDENCE_FOR_NO_SIZES:]
        sizes = source.sizes_at(np.array([iteration.index for iteration in recent], np.int64))
        are_different = len(np.unique(sizes, axis=0)) == _EVIDENCE_FOR_NO_SIZES
        return are_different and len({iteration.volume for iteration in recent}) == 1

    def _leaves_much(self, source: ItemSource, all_sizes: SizeTable) -> bool:
        """Tell whether what an item leaves to the next, such as its logits, may differ enough to matter."""
        # One that makes or frees gradients changes the level by more than its item does.
        later = [iteration for iteration in self._history if iteration.index and not iteration.gained_count]
        if len(later) < 2:
            return True
        seen_range = np.ptp(
            source.sizes_at(np.array([iteration.index for iteration in later], np.int64)), axis=0
        )
        # Items that were all of one size in some respect say nothing of the others.
        whole_range = np.ptp(all_sizes[:-1] if len(all_sizes) > 1 else all_sizes, axis=0)
        if ((seen_range == 0) & (whole_range > 0)).any():
            return True
        factor = (whole_range / np.maximum(seen_range, 1)).max()
        most_bytes = max(factor, 1) * max(abs(iteration.gain) for iteration in later)
        return bool(most_bytes > _NEGLIGIBLE_LEFTOVER * self._peak_bytes)


def _length_of_lap(source: ItemSource) -> int:
    """Count the iterations that come to each item once, as far as those are looked at."""
    assert source.sizes is not None
    lap = -(-min(source.length, len(source.sizes)) // max(abs(int(source.start.slope)), 1))
    return min(lap, _MAX_ITEMS_AHEAD // source.count)


def _sizes_of_lap(source: ItemSource) -> SizeTable:
    return source.sizes_at(np.arange(_length_of_lap(source)))


def _largest_if_missing(coming: SizeTable, done: SizeTable, *, is_growing: bool) -> list[int]:
    positions = []
    for column, column_done in zip(coming.T, done.T, strict=True):
        if is_growing:
            # A later one that is as large comes on top of more.
            positions.append(len(column) - 1 - int(column[::-1].argmax()))
        elif not len(column_done) or column.max() > column_done.max():
            positions.append(int(column.argmax()))
    return positions


def _typical_if_missing(all_sizes: SizeTable, coming: SizeTable, done: SizeTable) -> list[int]:
    """The time of the skipped items is read off at their mean size. So one of about that size has to run."""
    means = all_sizes.mean(axis=0)
    positions = []
    for column in leading_columns(all_sizes):
        tolerance = _TYPICAL_WITHIN * abs(means[column])
        is_typical = abs(coming[:, column] - means[column]) <= tolerance
        if is_typical.any() and not (abs(done[:, column] - means[column]) <= tolerance).any():
            positions.append(int(is_typical.argmax()))
    return positions


def _firsts_of_few_sizes(sizes: SizeTable) -> list[int]:
    """List where each size first comes, or nothing if there are many. Sorting a million rows would take seconds."""
    firsts: list[int] = []
    is_new = np.ones(len(sizes), bool)
    while is_new.any():
        if len(firsts) == _FEW_SIZES:
            return []
        firsts.append(int(is_new.argmax()))
        is_new &= (sizes != sizes[firsts[-1]]).any(axis=1)
    return firsts
