"""Stop watching the sites of a long computation on the host, such as a metric that goes through every token.

Watching would make it many times as slow, and its tests say nothing about the work on the card.
"""

# So many calls have to come without any work on the card. Picking the samples of a batch takes fewer.
_CALLS_OF_ALL_SITES = 20_000
_CALLS_OF_ONE_SITE = 200


class HotSites:
    """Counts the calls of each site, by its number."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._total = 0

    def reset(self, event: object = None) -> None:
        """The card has been used, or a loop that uses it has come to its next iteration."""
        if self._total:
            self._counts.clear()
            self._total = 0

    def is_hot(self, site: int) -> bool:
        """Count a call, and tell whether it may go unwatched."""
        self._total += 1
        count = self._counts[site] = self._counts.get(site, 0) + 1
        return count > _CALLS_OF_ONE_SITE and self._total > _CALLS_OF_ALL_SITES
