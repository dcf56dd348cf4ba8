"""Decide the user's tests that rest on assumed values, such as `if loss < best`.

The real outcome could be either. So a rehearsal goes the way that takes more memory: it stays in a loop, and it takes
a branch that does some work. What then fits, fits for sure. Otherwise a second rehearsal goes the other way.
"""

from collections import Counter

import numpy as np

from jupyter_devtools.rehearsal.loops.draws import Extreme
from jupyter_devtools.rehearsal.loops.sites import Side, WatchSite
from jupyter_devtools.source.location import Source

# The second time shows what it takes beside what the first has left.
_TIMES_TO_WORK = 2
# A loop that cannot be skipped through has to end some time.
_MOST_EXITS_PASSED = 100
_LEAVE_OUT = (Side.SKIP, Side.ERROR)
_EXTREMES = (
    *(None, None, Extreme.LARGEST, Extreme.LARGEST, None, Extreme.SMALLEST, Extreme.SMALLEST, None),
    *(
        None,
        None,
        Extreme.LARGEST_NUMBER,
        Extreme.LARGEST_NUMBER,
        None,
        Extreme.SMALLEST,
        Extreme.SMALLEST,
        None,
    ),
)


class Uncertainty:
    """Chooses outcomes for one rehearsal.

    Args:
        takes_most: False takes the way that needs the least instead.

    Attributes:
        assumed_count: Rises whenever an assumed value decides a test.
        read_count: How often an assumed value was read from the card.
        unforeseeable: The tests that rest on an assumed value, the clock or chance.
        certain_draws: The sites that a real run comes to so often that it draws their extremes too.
        choices: The sites whose outcome was chosen or assumed in a way that may have taken more than the real run.
        last_choice: The site of the latest branch that was taken for its work. The loop around it resets this.
        staged: The site whose outcome or draw was last changed to show its work. The loop around it resets this.
        left_early: The site at which a loop was last left on an assumed value. That loop resets this.
    """

    def __init__(self, *, takes_most: bool) -> None:
        self.assumed_count = 0
        self.read_count = 0
        self._last_tested: dict[WatchSite, tuple[object, int]] = {}
        self.unforeseeable: set[WatchSite] = set()
        self.certain_draws: set[WatchSite] = set()
        self.choices: dict[WatchSite, None] = {}
        self.last_choice: WatchSite | None = None
        self.staged: WatchSite | None = None
        self.left_early: WatchSite | None = None
        self._takes_most = takes_most
        self._outcomes: Counter[tuple[WatchSite, bool]] = Counter()
        self._exits_passed: Counter[WatchSite] = Counter()
        # The variables that such tests have decided, as that which counts the epochs without a better loss.
        self._assumed_names: set[str] = set()
        self._rare_draws: set[WatchSite] = set()
        self._irregular: set[WatchSite] = set()

    @property
    def early_exit(self) -> Source | None:
        """The first test that may end a loop at a time that cannot be foreseen."""
        exits = [site for site in self.unforeseeable if Side.LOOP_END in (site.sides or ())]
        return min(exits, key=lambda site: (site.file, site.line)).source if exits else None

    def note_assumed(self, site: WatchSite) -> None:
        self.assumed_count += 1
        self.unforeseeable.add(site)
        self._assumed_names |= site.decides

    def decide(
        self, site: WatchSite, outcome: bool, *, is_assumed: bool, is_flag: bool, is_in_loop: bool
    ) -> bool:
        """Return the outcome that a test of the user's is to have. `is_flag` says that it tests a plain bool."""
        assert site.sides is not None
        reads_assumed = not self._assumed_names.isdisjoint(site.reads)
        if is_assumed or reads_assumed:
            self.note_assumed(site)
        # Any other test of such a variable may be one of a counter that only happens to share its name.
        is_assumed |= reads_assumed and (is_flag or Side.LOOP_END in site.sides or Side.ERROR in site.sides)
        if is_assumed and is_in_loop and Side.LOOP_END in site.sides:
            outcome = self._stay_or_leave(site, outcome)
        elif is_assumed or site in self._irregular:
            outcome = self._work_or_not(site, outcome, is_assumed)
        self._outcomes[site, outcome] += 1
        return outcome

    def explore(self, site: WatchSite) -> bool:
        """Have a test of a time or a random number take its other side too. Tell whether it has yet to."""
        if site.sides is None or not self._takes_most:
            return False
        self._irregular.add(site)
        self.unforeseeable.add(site)
        return any(self._has_work_to_show(site, outcome) for outcome in (False, True))

    def extreme_of_draw(self, site: WatchSite, iterations_run: int, *, is_rare: bool) -> Extreme | None:
        """Any draw may come in a long run. Each extreme comes twice in a row, as a step leaves things to the next."""
        if not self._takes_most:
            return None
        extreme = _EXTREMES[iterations_run % len(_EXTREMES)]
        if is_rare and site in self._rare_draws:
            return Extreme.MIDDLE
        if is_rare:
            extreme = Extreme.LARGEST
            self._rare_draws.add(site)
        if extreme is not None:
            self.staged = site
            if site not in self.certain_draws:
                self.choices[site] = None
        return extreme

    def ends_training(self, site: WatchSite, decision: bool) -> bool:
        """Decide in place of a library's early stopping, whose metric is an assumed value."""
        self.note_assumed(site)
        return self._stay_or_leave(site, decision) if decision else False

    def takes_most(self, site: WatchSite) -> bool:
        """Tell whether chance is to go the way that takes the most, and if so, list the site."""
        if self._takes_most:
            self.choices[site] = None
        return self._takes_most

    def may_be_assumed(self, site: WatchSite, value: object) -> bool:
        """Tell whether a number may have come from an assumed one by a way that leaves no mark, as through NumPy.

        That is so if assumed values were read since the test's last time, and the number is NumPy's or has not moved.
        """
        last_value, last_count = self._last_tested.get(site, (None, 0))
        self._last_tested[site] = (value, self.read_count)
        is_suspect = isinstance(value, np.number) or (isinstance(value, float) and value == last_value)
        return is_suspect and self.read_count > last_count

    def _has_work_to_show(self, site: WatchSite, outcome: bool) -> bool:
        assert site.sides is not None
        return site.sides[outcome] is Side.WORK and self._outcomes[site, outcome] < _TIMES_TO_WORK

    def _stay_or_leave(self, site: WatchSite, outcome: bool) -> bool:
        assert site.sides is not None
        leaving = site.sides[True] is Side.LOOP_END
        if not self._takes_most:
            return leaving if self._outcomes[site, not leaving] else outcome
        self.choices[site] = None
        if outcome == leaving:
            self._exits_passed[site] += 1
            if self._exits_passed[site] > _MOST_EXITS_PASSED:
                self._exits_passed[site] = 0
                self.left_early = site
                return leaving
        return not leaving

    def _work_or_not(self, site: WatchSite, outcome: bool, is_assumed: bool) -> bool:
        assert site.sides is not None
        own = site.sides[outcome]
        other = site.sides[not outcome]
        if not self._takes_most:
            return not outcome if is_assumed and own is Side.WORK and other is Side.NOTHING else outcome
        skips_for_nothing = is_assumed and own in _LEAVE_OUT and other not in _LEAVE_OUT
        shows_other = self._has_work_to_show(site, not outcome) and not self._has_work_to_show(site, outcome)
        if shows_other and self._outcomes[site, not outcome]:
            # This time shows what it leaves each time.
            self.last_choice = site
        if shows_other and not skips_for_nothing:
            self.staged = site
        if skips_for_nothing or shows_other or (is_assumed and own is Side.WORK):
            self.choices[site] = None
        return not outcome if skips_for_nothing or shows_other else outcome
