"""Tell apart the uses of one test, as of that in `def every(n): return step % n == 0`.

Each use compares numbers of its own, so each needs a site and a forecast of its own.
"""

from dataclasses import replace
from types import FrameType

from jupyter_devtools.rehearsal.loops.sites import WatchSite

# A site with more is no schedule, but arithmetic.
_MOST_MODULI = 8


class SiteUses:
    """Makes copies of sites, and keeps them."""

    def __init__(self) -> None:
        self._by_caller: dict[tuple[WatchSite, int, int], WatchSite] = {}
        self._by_modulus: dict[WatchSite, dict[int, WatchSite]] = {}
        self._last_divisions: dict[WatchSite, tuple[int, int]] = {}

    def for_caller(self, site: WatchSite, caller: FrameType) -> WatchSite:
        """Return the copy for the place from which the site's function was called."""
        # Reading its code would call the audit hook, which takes longer than all the rest.
        key = (site, caller.f_lineno, caller.f_lasti)
        if key not in self._by_caller:
            self._by_caller[key] = replace(site)
        return self._by_caller[key]

    def for_modulus(self, site: WatchSite, dividend: int, modulus: int) -> WatchSite:
        """Return the copy for a modulus, if the site has divided one number by several, as for a list of callbacks."""
        if site not in self._by_modulus:
            last_dividend, last_modulus = self._last_divisions.get(site, (dividend, modulus))
            self._last_divisions[site] = (dividend, modulus)
            if dividend != last_dividend or modulus == last_modulus:
                return site
            self._by_modulus[site] = {last_modulus: site}
        copies = self._by_modulus[site]
        if modulus not in copies and len(copies) < _MOST_MODULI:
            copies[modulus] = replace(site)
        return copies.get(modulus, site)
