"""Tell a list that is used as a ring buffer, as in `memory[position] = transition`, from one that a loop fills.

A skipped iteration cannot put its own result in its place. In a ring buffer that does not matter, since the item that
stays there is like the one that would have come.
"""

from typing import Any

from jupyter_devtools.rehearsal.loops.forecasts import SHORT_COLLECTION
from jupyter_devtools.rehearsal.loops.item_sizes import UnlikeItemsError, sizes_of
from jupyter_devtools.rehearsal.loops.lookups import is_on_card
from jupyter_devtools.rehearsal.loops.sites import WatchSite


class RingBuffers:
    """Is told of each store into a list, just before it is made."""

    def __init__(self) -> None:
        self._last_positions: dict[WatchSite, int] = {}
        # A list cannot be referred to weakly.
        self._extended_ids: set[int] = set()

    def note_extended(self, collection: Any) -> None:
        """A jump has added stand-ins to a collection, as it kept memory on the card."""
        if type(collection) is list:
            self._extended_ids.add(id(collection))

    def prepare_store(self, site: WatchSite, items: list[Any], position: int) -> bool:
        """Return whether a store like this one may be skipped."""
        newest = self._last_positions.get(site, position - 1)
        self._last_positions[site] = position
        if not 0 <= position < len(items) or newest >= len(items):
            return False
        if position == len(items) - 1 and items[position] is None:
            # With the `append(None)` before it, this is an append.
            return True
        if len(items) <= SHORT_COLLECTION or not _are_alike(items[position], items[newest]):
            return False
        if id(items) in self._extended_ids:
            # The newest item is a real one, and frees its memory as it goes. A stand-in would free none.
            items[position], items[newest] = items[newest], items[position]
        return True


def _are_alike(first: object, second: object) -> bool:
    """Compare the arrays in two items. One may have fewer, as an episode's last transition has no next state."""
    try:
        first_sizes = set(sizes_of(first, counts_numbers=False))
        second_sizes = set(sizes_of(second, counts_numbers=False))
    except UnlikeItemsError:
        return False
    return bool(first_sizes) and first_sizes == second_sizes and is_on_card(first) == is_on_card(second)
