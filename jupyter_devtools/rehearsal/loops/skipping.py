"""Skip those iterations of a running loop that would show nothing new."""

from functools import partial
from typing import TYPE_CHECKING

from jupyter_devtools.rehearsal.loops.cursors import ENDLESS, Unmeasured
from jupyter_devtools.rehearsal.loops.evidence import Evidence
from jupyter_devtools.rehearsal.loops.forecasts import TooEarlyError
from jupyter_devtools.rehearsal.loops.functions import watch_methods
from jupyter_devtools.rehearsal.loops.history import Effect, Iteration, changes_between
from jupyter_devtools.rehearsal.loops.item_sizes import UnlikeItemsError
from jupyter_devtools.rehearsal.loops.jumps import NEGLIGIBLE_GROWTH, Jump, JumpPlanner
from jupyter_devtools.rehearsal.loops.kept_memory import Origin
from jupyter_devtools.rehearsal.loops.landing import LandingCheck
from jupyter_devtools.rehearsal.loops.loop_time import LoopTime
from jupyter_devtools.rehearsal.loops.observations import add_observations, users_outcomes
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.results import LoopRecord
from jupyter_devtools.rehearsal.loops.scattered import ScatteredLookups
from jupyter_devtools.rehearsal.loops.state import NUMBER, LoopState, Snapshot

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.loops.running import RunningLoop
    from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun

# Lengths are counted in allocations, so that a cell gives the same report on any machine. A loop with fewer than
# these still to come runs to its end.
_SHORT_LOOP = 200
# After so many iterations without a jump, planning pauses.
_PATIENCE = 48
_EVIDENCE_FOR_UNLIKE_ITEMS = 3
# A loop without an end in sight runs this many iterations, or half as many if they have so many allocations.
_LEAST_OF_ENDLESS = 16
_HEAVY_ITERATION = 1000
_MAX_HISTORY = 256
# A loop that reads this share of a collection is taken to come to its largest item.
_MOST_OF_DATA = 0.9
# The time of iterations that take ever more is no straight line. So a jump goes only this many times as far.
_FURTHEST_ON_RAMP = 16
# As a share of the iterations so far.
_SHORTEST_APPROACH = 0.05


class Skipper:
    """Plans a jump at each boundary between two iterations, makes it, and adds it to the loop's record.

    Attributes:
        history: The iterations that have run, as far as the plans rest on them.
        landing: Checks each jump on the iterations after it.
    """

    def __init__(
        self,
        run: "WatchedRun",
        state: LoopState,
        record: LoopRecord,
        time: LoopTime,
        scattered: ScatteredLookups,
        parent: "RunningLoop | None",
    ) -> None:
        self.history: list[Iteration] = []
        self.landing = LandingCheck(partial(run.start_again, record.site))
        self._run = run
        self._progress = run.progress
        self._site = record.site
        self._state = state
        self._record = record
        self._time = time
        self._scattered = scattered
        self._parent = parent
        # The iteration that comes next, counted from 1.
        self._index = 0
        self._snapshot: Snapshot | None = None
        self._earlier = run.knowledge[record.site]
        # How the user's tests have come out on the way here, and then in the first iteration.
        self._course = frozenset().union(*(users_outcomes(loop.observations) for loop in run.loops))
        # What this run has shown: its last outlook, and each effect by its example.
        self._planned_with: Outlook | None = None
        self._effects: dict[Iteration, Effect] = {}
        self._since_jump = 0
        self._resume_at = 0
        self._seemed_endless_at = 0

    def add(self, iteration: Iteration, next_index: int) -> None:
        """Take in an iteration that has just ended."""
        self._index = next_index
        if iteration.index == 0:
            self._course |= users_outcomes(iteration.observations)
        if self.landing.has_to_catch_up:
            # It has made up for the jump, so it does not show what one iteration changes.
            self._snapshot = None
        self.landing.check(iteration, self._state.snapshot)
        if next_index > self._resume_at:
            self.history = [*self.history[1 - _MAX_HISTORY :], iteration]
        self._since_jump += 1

    def resume_after(self, index: int) -> None:
        """Leave the iterations before that one out of the history."""
        self._resume_at = index

    def pass_on_knowledge(self) -> None:
        """The loop's next run can skip sooner."""
        if self._effects and self._planned_with is not None and self.history:
            self._earlier.add(self._planned_with, self.history, self._effects.values(), self._course)

    def skip_ahead(self) -> bool:
        """Skip what can be skipped. Return False if the loop would go on like this for ever."""
        if not self._is_planning():
            return True
        last = self.history[-1]
        try:
            outlook = self._outlook()
        except TooEarlyError:
            outlook = None
        except UnlikeItemsError:
            # After the first few that seldom changes, and a loop over a model's weights has hundreds of iterations.
            if len(self.history) >= _EVIDENCE_FOR_UNLIKE_ITEMS:
                self._pause()
                return True
            outlook = None
        if outlook is not None:
            self._time.note_sizes(outlook, self.history)
        if outlook is not None and self._record.skipped:
            self.landing.check_sizes(self.history, outlook, self._progress.peak_bytes)
        if outlook is not None and self._is_short(outlook):
            self._snapshot = None
            return True

        before = self._snapshot
        self._snapshot = self._state.snapshot()
        if before is not None:
            last.changes = changes_between(before, self._snapshot)
            if self._watch_counting_classes(last.changes) or self._state.look_closer(last.changes):
                self.history = []
                return True
        if outlook is None or (before is None and self._record.skipped):
            return True
        self._watch_scattered(outlook)
        has_more_to_show = [self._run.uncertainty.explore(site) for site in outlook.irregular]
        if any(has_more_to_show):
            return True

        while outlook.remaining > 1:
            jump = self._plan(outlook)
            if jump.length:
                self._note_unmeasured(outlook)
            if jump.is_endless:
                return not self._has_run_enough(jump)
            if not jump.length:
                break
            self._make(jump, outlook)
            # Once a new kind has run, the next jump can go by whole periods.
            if jump.is_along_ramp or self.landing.has_to_catch_up or not jump.lands_on_known:
                break
            outlook = self._outlook()
        return True

    def _note_unmeasured(self, outlook: Outlook) -> None:
        """Items that only name the data are judged by those that have run."""
        named = (
            Unmeasured(self._record.ran, have_varied=False)
            if outlook.hides_sizes and not outlook.scattered
            else None
        )
        self._record.unmeasured = self._record.unmeasured or outlook.unmeasured or named

    def _is_planning(self) -> bool:
        if not self.history:
            return False
        if self._since_jump >= _PATIENCE:
            self._pause()
            return False
        return True

    def _pause(self) -> None:
        """Plan again once the loop has come twice as far."""
        self._resume_at = 2 * self._index
        self._since_jump = -self._index
        self.history = []
        self._snapshot = None

    def _watch_scattered(self, outlook: Outlook) -> None:
        for source in outlook.scattered:
            self._scattered.watch(source.site, source.sizes)
            if (self._index + outlook.remaining) * source.reads >= _MOST_OF_DATA * len(source.sizes):
                self._run.uncertainty.certain_draws.add(source.site)

    def _outlook(self) -> Outlook:
        outlook = Outlook(self.history, self._index - 1, self._earlier.forecasts)
        if outlook.has_uneven_items and not outlook.hides_sizes and self._parent is not None:
            self._parent.has_uneven_items = True
            if self.history[-1].work.model_calls:
                self._parent.data_read |= {
                    source.cursor.total_size for source in outlook.sources if source.cursor
                }
        return outlook

    def _is_short(self, outlook: Outlook) -> bool:
        """Loading a batch may take longer than all that is done with it."""
        cost = max(iteration.work.allocations for iteration in self.history[-4:])
        if outlook.may_end_short:
            cost += _SHORT_LOOP // 8
        return outlook.remaining <= 1 or (not self._record.skipped and outlook.remaining * cost < _SHORT_LOOP)

    def _watch_counting_classes(self, changes: Snapshot) -> bool:
        """A library's object that counts may act on its count. Tell whether there is one whose tests were not seen."""
        owners = {self._state.owners.get(path) for what, path in changes if what == NUMBER}
        have_changed = [watch_methods(owner) for owner in owners if owner is not None]
        return any(have_changed)

    def _plan(self, outlook: Outlook) -> Jump:
        may_grow = self._run.may_skip_growth(self._site)
        evidence = Evidence(
            outlook, self.history, self._earlier, self._course, self._progress, may_grow=may_grow
        )
        planner = JumpPlanner(outlook, self.history, evidence, self._progress)
        jump = planner.plan()
        self._planned_with = outlook
        self._effects |= {effect.example: effect for effect in evidence.known}
        if not jump.length:
            return jump
        rates = {key: total / jump.length for key, total in jump.total_changes.items()}
        wanted = ENDLESS if jump.is_endless else jump.length
        limit = min(wanted, self._state.iterations_possible(rates))
        if not jump.is_endless and len(jump.counts) == 1 and jump.counts[0][0].is_ramp:
            limit = min(limit, _FURTHEST_ON_RAMP * self._index)
        limit = min(limit, self._iterations_with_room(jump))
        for stream, stride in outlook.streams:
            # It cannot go back to its largest item, to run that on top of all that has been kept since.
            if stream.has_varied and jump.kept_bytes > NEGLIGIBLE_GROWTH * jump.length:
                return Jump([])
            had_end = stream.length < ENDLESS
            limit = stream.steps_to_skip(limit, stride)
            if stream.length < ENDLESS and not had_end:
                return self._plan(self._outlook())
        return jump if limit == wanted else planner.plan(limit)

    def _iterations_with_room(self, jump: Jump) -> int:
        """Come to a full card in ever shorter jumps, so that the request that fails first is that of a whole run."""
        allocator = self._run.memory.allocator
        usual, _ = jump.counts[0]
        gain = usual.example.gain if usual.has_longer_arrays else 0
        growth = 2 * max(gain, 0) + max(usual.rise_per_iteration, 0)
        if jump.is_endless or not growth or allocator.peak_needed > allocator.limit:
            return ENDLESS
        last = self.history[-1]
        room_bytes = allocator.limit - last.end_bytes - last.passing_bytes
        return max(int(room_bytes / growth / 2), int(_SHORTEST_APPROACH * self._index))

    def _has_run_enough(self, jump: Jump) -> bool:
        is_heavy = self.history[-1].work.allocations >= _HEAVY_ITERATION
        if self._record.ran < (_LEAST_OF_ENDLESS // 4 if is_heavy else _LEAST_OF_ENDLESS):
            return False
        # A wrapper that reads ahead hands out its last item without reading any.
        is_confirmed = self._seemed_endless_at == self._index - 1
        self._seemed_endless_at = self._index
        if not is_confirmed:
            return False
        self._record.note_endless(jump)
        return True

    def _make(self, jump: Jump, outlook: Outlook) -> None:
        """Leave all as the skipped iterations would have."""
        assert self._snapshot is not None
        bytes_before = self._progress.requested_bytes
        outlook.move_readers(jump.length)
        totals = {key: total for key, total in jump.total_changes.items() if key in self._snapshot}
        work = jump.work_after(self._progress.work())
        targets = {key: self._snapshot[key] + total for key, total in totals.items()}
        rates = {key: max(effect.changes.get(key, 0) for effect, _ in jump.counts) for key in totals}
        note_extended = self._run.note_extended if jump.kept_bytes else None
        self.landing.expect_lengths(self._state.move_to(targets, rates, self._run.memory, note_extended))
        self._snapshot |= targets
        if self._parent is not None:
            outlook.note_second_evaluations(self._parent.observations)
        for effect, count in jump.counts:
            if effect.kept:
                newest = self._progress.survivors(effect.example.numbers)
                self._run.kept.repeat(Origin(self._site, effect.kept, newest), count)
            if self._parent is not None:
                add_observations(self._parent.observations, effect.example.observations, count)
        self._progress.set_work(work)
        self._time.count_jump(jump, outlook, self.history)
        self.landing.expect_course(jump, outlook)
        if not outlook.has_uneven_items:
            self._run.memory.count_frees()
            self.landing.expect_growth(jump, bytes_before, self._progress.requested_bytes)
        self._index += jump.length
        self._since_jump = 0
        self._record.note_jump(jump)
