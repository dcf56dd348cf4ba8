"""Check a jump where it lands. If things are not as was foreseen there, the rehearsal has to start again."""

from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import numpy as np

from jupyter_devtools.rehearsal.loops.forecasts import Forecast
from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.jumps import NEGLIGIBLE_GROWTH, Jump
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import Snapshot

_LEAST_SHARE_OF_GROWTH = 0.98
_LEAST_SHARE_OF_TREND = 0.25
# The size of an item, such as a text's length, only roughly tells what it takes.
_UNEXPLAINED_FACTOR = 2
_NOTABLE_SHARE_OF_PEAK = 0.01


class StartAgain(Protocol):
    def __call__(self, *, only_growth: bool = False) -> NoReturn: ...


class LandingCheck:
    """What the iterations after a loop's last jump have to show.

    A jump cannot enlarge all that an iteration leaves to the next, such as its graph or the base of a view. The
    iteration that it lands on makes those anew, and so *catches up*. If it does not, they have grown out of reach.
    """

    def __init__(self, start_again: StartAgain) -> None:
        self._start_again = start_again
        # The forecasts that the last jump rested on, for the sites that have not been seen since.
        self._forecasts: dict[WatchSite, Forecast] = {}
        # An earlier jump has done without a forecast for these. One that fits them later may do so by chance.
        self._irregular: set[WatchSite] = set()
        # What the next iteration has to take, if the trend that the last jump has followed is true.
        self._least_rise = 0.0
        # What it has to leave, if it has to catch up.
        self._least_end_bytes = 0.0
        self._least_lengths: Snapshot = {}

    @property
    def has_to_catch_up(self) -> bool:
        return bool(self._least_end_bytes or self._least_lengths)

    def expect_course(self, jump: Jump, outlook: Outlook) -> None:
        """Remember how the tests and the peaks were taken to go on."""
        # A number that has never changed may do so in a new kind of iteration, or with the size of an item.
        is_as_before = jump.lands_on_known and not outlook.has_uneven_items
        self._irregular.update(outlook.irregular)
        for site, forecast in outlook.forecasts.items():
            self._forecasts.pop(site, None)
            if site in self._irregular:
                continue
            if not forecast.is_constant or (is_as_before and forecast.last_break is None):
                self._forecasts[site] = forecast
        self._least_rise = 0
        usual, _ = jump.counts[0]
        if is_as_before and len(jump.counts) == 1 and usual.rise_per_iteration > 0:
            distance = outlook.next_index + jump.length - usual.example.index
            trend = usual.rise_per_iteration * distance
            self._least_rise = usual.example.rise + _LEAST_SHARE_OF_TREND * trend

    def expect_growth(self, jump: Jump, bytes_before: int, bytes_after: int) -> None:
        """Compare what the jump has added to the card with what its iterations would have."""
        gain = sum(count * effect.example.gain for effect, count in jump.counts if effect.grows)
        least_bytes = bytes_before + _LEAST_SHARE_OF_GROWTH * gain - NEGLIGIBLE_GROWTH * jump.length
        if bytes_after < least_bytes:
            self._least_end_bytes = least_bytes

    def expect_lengths(self, lengths: Snapshot) -> None:
        """Remember the axes that the jump has had to leave as they were, with the lengths that they should have."""
        self._least_lengths = lengths

    def check(self, iteration: Iteration, take_snapshot: Callable[[], Snapshot]) -> None:
        """Check an iteration that has just ended."""
        # A number that a jump could not reach, or did not know to change, shows as a test that is off its course.
        for site in self._forecasts.keys() & iteration.observations.keys():
            if self._forecasts.pop(site).is_refuted_by(iteration.index, iteration.observations[site]):
                self._start_again()
        self._forecasts = {
            site: forecast for site, forecast in self._forecasts.items() if not forecast.is_constant
        }
        if self.has_to_catch_up and not self._has_caught_up(iteration, take_snapshot()):
            self._start_again(only_growth=True)
        if self._least_rise and iteration.work.allocations and iteration.rise < self._least_rise:
            # The peak lies somewhere within the jump.
            self._start_again()
        self._least_rise = 0
        self._least_end_bytes = 0
        self._least_lengths = {}

    def check_sizes(self, history: Sequence[Iteration], outlook: Outlook, peak_bytes: int) -> None:
        """Among uneven items only the largest run. That is not enough if an item takes more for coming later."""
        last = history[-1]
        tables = [source.sizes_worked_on(history) for source in outlook.sources if source.sizes is not None]
        known = [iteration for iteration in history if all(iteration in table for table in tables)]
        if not tables or outlook.hides_sizes or last not in known or last.staged:
            return
        sizes = np.maximum([np.hstack([table[iteration] for table in tables]) for iteration in known], 1)
        # Leave out what the iteration before it has left, and what it keeps.
        least_bytes = min(last.rise, last.passing_bytes) - _NOTABLE_SHARE_OF_PEAK * peak_bytes
        for earlier, earlier_sizes in zip(known[:-1], sizes, strict=False):
            if earlier.work != last.work or len(earlier.numbers) != len(last.numbers):
                continue
            # Attention takes the square of a length, and results that have been collected may be copied.
            factor = max((sizes[-1] / earlier_sizes).max(), 1) ** 2
            collected_bytes = max(last.end_bytes - earlier.end_bytes, 0)
            explained_bytes = factor * max(earlier.rise, earlier.passing_bytes) + collected_bytes
            if least_bytes > _UNEXPLAINED_FACTOR * explained_bytes:
                self._start_again()

    def check_at_end(self) -> None:
        """A loop that is left before it has caught up would hand on too little."""
        if self.has_to_catch_up:
            self._start_again(only_growth=True)

    def _has_caught_up(self, iteration: Iteration, snapshot: Snapshot) -> bool:
        if iteration.end_bytes < self._least_end_bytes:
            return False
        return all(snapshot.get(key, 0) >= length for key, length in self._least_lengths.items())
