"""Bring the largest sample into a batch that the code picks by itself, as in `[texts[i] for i in indices]`.

When the indices are drawn or shuffled, there is no telling when that sample comes. So some iterations get it in place
of another. Every collection of that length then makes the same exchange, which keeps a text with its labels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jupyter_devtools.rehearsal.loops.item_sizes import SizeTable
from jupyter_devtools.rehearsal.loops.sites import WatchSite


class ScatteredLookups:
    """The exchanges of one loop.

    Args:
        wants_largest: Tells at a site's first lookup in an iteration whether this one is to have the largest.

    Attributes:
        has_exchanged: Whether any iteration has got another sample than it asked for.
    """

    def __init__(self, wants_largest: Callable[[WatchSite], bool]) -> None:
        self.has_exchanged = False
        self._wants_largest = wants_largest
        # For each site: the length of its collection, and where the samples are that are largest in some respect.
        self._largest: dict[WatchSite, tuple[int, list[int]]] = {}
        self._wanted: dict[WatchSite, list[int]] = {}
        # By the length of a collection and the position that was asked for.
        self._exchanges: dict[tuple[int, int], int] = {}

    def __bool__(self) -> bool:
        return bool(self._largest)

    def watch(self, site: WatchSite, sizes: SizeTable) -> None:
        if site not in self._largest:
            self._largest[site] = (len(sizes), list(dict.fromkeys(sizes.argmax(axis=0).tolist())))

    def start_iteration(self) -> None:
        self._wanted = {}
        self._exchanges = {}

    def key_for(self, site: WatchSite, items: Any, key: Any) -> Any:
        """Return the key to look up in place of the code's own."""
        position = position_in(items, key)
        if position is None:
            return key
        asked = (len(items), position)
        length, largest = self._largest.get(site, (0, []))
        if length == len(items) and site not in self._wanted:
            self._wanted[site] = []
            if self._wants_largest(site):
                self._wanted[site] = [place for place in largest if place not in self._exchanges.values()]
                # Where a batch is a single sample, they take turns.
                largest.append(largest.pop(0))
        if asked not in self._exchanges and self._wanted.get(site):
            self._exchanges[asked] = self._wanted[site].pop(0)
            self.has_exchanged = True
        return self._exchanges.get(asked, key)


def position_in(items: Any, key: Any) -> int | None:
    """Return the position that a key names in a sequence, or None if it is another kind of lookup."""
    if isinstance(items, dict | str) or not hasattr(items, "__len__"):
        return None
    if isinstance(key, torch.Tensor):
        is_position = not isinstance(items, torch.Tensor) and key.dim() == 0 and not key.is_floating_point()
        return int(key) if is_position else None
    return int(key) if isinstance(key, int | np.integer) else None
