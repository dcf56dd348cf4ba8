"""Choose which of a loop's uneven items have to run: the largest in each respect, and one of a typical size."""

from collections.abc import Sequence

import numpy as np

from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable, leading_columns
from jupyter_devtools.rehearsal.loops.outlook import ItemSource, Outlook

# Items of up to this many different sizes all run. Of more, the largest in each respect do.
_FEW_SIZES = 8
_MAX_ITEMS_AHEAD = 2**22
_TYPICAL_WITHIN = 0.25


def next_with_largest_item(
    outlook: Outlook, settled: Sequence[Iteration], growth_ends: int | None
) -> int | None:
    """Return how far it is to the next iteration that has to run for the size of its items.

    Args:
        settled: The iterations that have run since anything changed for good.
        growth_ends: If the loop grows, how far it is to the next iteration that runs anyway.
    """
    distances = []
    for source in outlook.sources:
        if source.sizes is not None:
            distances += _distances_to_largest(outlook, source, settled, growth_ends)
    return min(distances, default=None)


def _distances_to_largest(
    outlook: Outlook, source: ItemSource, settled: Sequence[Iteration], growth_ends: int | None
) -> list[int]:
    assert source.sizes is not None
    lap = -(-min(source.length, len(source.sizes)) // max(abs(int(source.start.slope)), 1))
    ahead = min(outlook.remaining, lap, _MAX_ITEMS_AHEAD // source.count)
    if not ahead:
        return []
    # With the last iteration that has run, since what one leaves is still there during the next.
    first = outlook.next_index - 1
    if growth_ends is not None:
        first += max(growth_ends + 1 - ahead, 0)
    coming = source.sizes_at(np.arange(first, first + ahead + 1))
    ran = {iteration.index for iteration in settled}
    # Only one that ran after its real predecessor, and before its successor, has shown all that it takes.
    whole = [index for index in ran if index - 1 in ran and index + 1 in ran]
    done = source.sizes_at(np.array(whole, np.int64))
    done_before = source.sizes_at(np.array(whole, np.int64) - 1)

    wanted = []
    all_sizes = source.sizes_at(np.arange(min(lap, _MAX_ITEMS_AHEAD // source.count)))
    # The last few of many sizes are no more special than the others.
    if growth_ends is None and _firsts_of_few_sizes(all_sizes):
        for position in _firsts_of_few_sizes(coming):
            if not (done == coming[position]).all(axis=1).any():
                wanted.append(position)
    wanted += _typical_if_missing(all_sizes, coming, done)
    pairs = np.vstack([np.full_like(coming[:1], -np.inf), coming[:-1] + coming[1:]])
    for measures, measures_done in ((coming, done), (pairs, done + done_before)):
        for column, column_done in zip(measures.T, measures_done.T, strict=True):
            if growth_ends is not None:
                # A later one that is as large comes on top of more.
                wanted.append(len(column) - 1 - int(column[::-1].argmax()))
            elif not len(column_done) or column.max() > column_done.max():
                wanted.append(int(column.argmax()))
    # Each is approached from the iteration before it, and followed by the one after it.
    return [max(first + int(position) - 1 - outlook.next_index, 0) for position in wanted]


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
