"""What the earlier runs of a loop have shown, so that the next can skip sooner.

A later run may be told to keep its results, which no test of a number shows. So nothing is taken over unseen: an
earlier run only spares a kind of iteration the need to run a second time.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from jupyter_devtools.rehearsal.loops.forecasts import Forecast
from jupyter_devtools.rehearsal.loops.history import Effect, Iteration, goes_as, what_shrank
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import Key

_MOST_EFFECTS = 64


@dataclass
class LoopKnowledge:
    """The latest forecast of each site, and the latest effects that left nothing on the card."""

    forecasts: dict[WatchSite, Forecast] = field(default_factory=dict)
    _effects: deque[Effect] = field(default_factory=lambda: deque(maxlen=_MOST_EFFECTS))
    _shrunk: set[Key] = field(default_factory=set)

    def add(
        self, forecasts: dict[WatchSite, Forecast], effects: Iterable[Effect], history: Sequence[Iteration]
    ) -> None:
        """Take in a run that has ended."""
        self.forecasts |= forecasts
        self._effects.extendleft(effects)
        self._shrunk |= what_shrank(history, with_lists=False)

    def effect_of(self, alike: Sequence[Iteration], shrunk: set[Key], *, is_uneven: bool) -> Effect | None:
        """Return a known effect that all of some iterations have had too."""
        if not alike:
            return None
        for known in self._effects:
            if all(goes_as(seen, known, shrunk | self._shrunk, is_uneven=is_uneven) for seen in alike):
                return Effect(alike[-1], known.changes, samples=[*known.samples, *alike])
        return None
