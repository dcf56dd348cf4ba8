"""What the earlier runs of a loop have shown, so that the next can skip sooner.

A later run may be told to keep its results, which no test of a number shows. So nothing is taken over unseen: an
earlier run only spares a kind of iteration the need to run a second time, and tells in what respect the largest
item has to be large.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jupyter_devtools.rehearsal.loops.forecasts import Forecast
from jupyter_devtools.rehearsal.loops.history import Effect, Iteration, goes_as, what_shrank
from jupyter_devtools.rehearsal.loops.items_to_run import Summit, summit_of
from jupyter_devtools.rehearsal.loops.observations import UsersOutcomes
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import Key

_MOST_EFFECTS = 64


class KnownEffect(NamedTuple):
    """An effect that leaves nothing on the card, with the summit and the course of the run that has shown it."""

    effect: Effect
    summit: Summit | None
    course: UsersOutcomes


@dataclass
class LoopKnowledge:
    """The latest forecast of each site, or None if it had none, and the latest effects."""

    forecasts: dict[WatchSite, Forecast | None] = field(default_factory=dict)
    _effects: deque[KnownEffect] = field(default_factory=lambda: deque(maxlen=_MOST_EFFECTS))
    _shrunk: set[Key] = field(default_factory=set)

    def add(
        self, outlook: Outlook, history: Sequence[Iteration], effects: Iterable[Effect], course: UsersOutcomes
    ) -> None:
        """Take in a run that has ended, with its last outlook."""
        self.forecasts |= outlook.forecasts
        self.forecasts |= dict.fromkeys(outlook.irregular)
        summit = summit_of(outlook, history)
        self._effects.extendleft(KnownEffect(effect, summit, course) for effect in effects)
        self._shrunk |= what_shrank(history, with_lists=False)

    def find(
        self, alike: Sequence[Iteration], shrunk: set[Key], course: UsersOutcomes, *, is_uneven: bool
    ) -> KnownEffect | None:
        """Return a known effect that the latest of some iterations have had too, with the highest such summit."""
        # The second iteration may still have set something up.
        latest = [iteration for iteration in alike[-2:] if iteration.index > 1] or alike[-1:]
        confirmed = [
            known
            for known in self._effects
            if latest
            and all(
                goes_as(seen, known.effect, shrunk | self._shrunk, is_uneven=is_uneven) for seen in latest
            )
        ]
        if not confirmed:
            return None
        known = confirmed[0].effect
        # After a test such as `epoch > 5` has turned, another part of the items may take most.
        summits = [other.summit for other in confirmed if other.summit is not None and other.course == course]
        effect = Effect(alike[-1], known.changes, samples=[*known.samples, *alike])
        return KnownEffect(effect, max(summits, default=None), course)
