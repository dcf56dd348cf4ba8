"""One run of one loop: record each iteration as it ends, and skip those that would show nothing new."""

from collections.abc import Hashable, Iterator
from functools import partial
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Self

from jupyter_devtools.rehearsal.loops.cursors import ENDLESS, cursor_over
from jupyter_devtools.rehearsal.loops.draws import Extreme, random_state
from jupyter_devtools.rehearsal.loops.forecasts import TooEarlyError
from jupyter_devtools.rehearsal.loops.functions import watch_methods
from jupyter_devtools.rehearsal.loops.history import Iteration, changes_between
from jupyter_devtools.rehearsal.loops.item_sizes import UnlikeItemsError
from jupyter_devtools.rehearsal.loops.jumps import NEGLIGIBLE_GROWTH, Jump, JumpPlanner, LoopKnowledge
from jupyter_devtools.rehearsal.loops.kept_memory import Origin
from jupyter_devtools.rehearsal.loops.landing import LandingCheck
from jupyter_devtools.rehearsal.loops.loop_time import LoopTime
from jupyter_devtools.rehearsal.loops.observations import Observations, add_observations
from jupyter_devtools.rehearsal.loops.outlook import Outlook
from jupyter_devtools.rehearsal.loops.results import LoopRecord
from jupyter_devtools.rehearsal.loops.scattered import ScatteredLookups
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import NUMBER, LoopState, Snapshot

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun

# Lengths are counted in allocations, so that a cell gives the same report on any machine. A loop with fewer than
# these still to come runs to its end.
_SHORT_LOOP = 200
# After so many iterations without an allocation, a loop's tests are no longer looked at.
_IDLE_ITERATIONS = 64
# After so many iterations without a jump, planning pauses, each time for twice as long.
_PATIENCE = 48
# A loop without an end in sight runs this many iterations, or half as many if they have so many allocations.
_LEAST_OF_ENDLESS = 16
_HEAVY_ITERATION = 1000
_MAX_HISTORY = 256
_ITERATIONS_WITH_EXTREMES = 16
# A loop that reads this share of a collection is taken to come to its largest item.
_MOST_OF_DATA = 0.9
_ERRORS_FROM_JUMPS = (LookupError, ValueError, ArithmeticError, AssertionError, RuntimeError)
# The time of iterations that take ever more is no straight line. So a jump goes only this many times as far.
_FURTHEST_ON_RAMP = 8
# As a share of the iterations so far.
_SHORTEST_APPROACH = 0.05


class RunningLoop:
    """The object that a rewritten loop runs within.

    Args:
        run: What all loops of the rehearsal share.
        frame: The one that runs the loop.

    Attributes:
        observations: Those of the iteration that is running.
        is_observing: False while the loop does nothing on the card.
    """

    def __init__(self, run: "WatchedRun", site: WatchSite, frame: FrameType) -> None:
        self.observations: Observations = {}
        self.is_observing = True
        self.has_uneven_items = False
        self._run = run
        self._progress = run.progress
        self._site = site
        self._state: LoopState | None = LoopState(frame, run.generators)
        self._frame_id = id(frame)
        self._record = LoopRecord(site)
        self._items: Iterator[object] = iter(())
        self._parent = run.loops[-1] if run.loops else None
        self._may_skip = run.may_skip(site)
        self._index = 0
        self._is_active = False
        self._history: list[Iteration] = []
        self._snapshot: Snapshot | None = None
        self._earlier: LoopKnowledge | None = None
        self._knowledge: LoopKnowledge | None = None
        self._landing = LandingCheck(partial(run.start_again, site))
        self.scattered = ScatteredLookups(self._wants_largest)
        self._time = LoopTime(run.progress.clock)
        self._work_at_start = run.progress.work()
        self._number_at_start = len(run.progress.levels)
        self._launch_at_start = run.progress.clock.position
        self._staged_outside: WatchSite | None = None
        # How many iterations had run when each site last drew a random number.
        self._last_draws: dict[WatchSite, int] = {}
        self._since_jump = 0
        self._resume_at = 0
        self._seemed_endless_at = 0
        self._start_iteration()

    @property
    def site(self) -> WatchSite:
        return self._site

    @property
    def is_active(self) -> bool:
        """Whether it has used the card."""
        return self._is_active

    def runs_in(self, frame: FrameType) -> bool:
        return id(frame) == self._frame_id

    def __enter__(self) -> Self:
        self._run.enter(self)
        # This loop may stand in a branch that the loop around it was made to take.
        self._staged_outside = self._run.uncertainty.staged
        self._run.uncertainty.staged = None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self._landing.check_at_end()
        self._run.leave(self)
        # A loop that only gathers samples has made its draws for the one around it.
        if self._is_active or self._staged_outside is not None:
            self._run.uncertainty.staged = self._staged_outside
        self._tell_parent()
        if self._knowledge is not None and self._knowledge.effects:
            self._run.knowledge[self._site] = self._knowledge
        work = self._progress.work().since(self._work_at_start)
        # A loop that is left in its first iteration has not become active, but may have made a step.
        if self._is_active or (work.optimizer_steps and work.allocations):
            self._time.finish(self._history, self._record, self._run.results)
            self._record.count = self._index
            self._record.work = work
            self._record.launches = range(self._launch_at_start, self._progress.clock.position)
            self._record.numbers = range(self._number_at_start, len(self._progress.levels))
            self._record.outer_sites = [loop.site for loop in self._run.loops]
            self._record.left_at = self._run.uncertainty.left_early
            self._run.uncertainty.left_early = None
            self._run.results.add(self._record)
        # The frame's variable for this object outlasts the loop.
        self._items = iter(())
        self._state = None
        self._history = []
        self.observations = {}
        if isinstance(error, Exception):
            self._run.note_error()
        if self.scattered.has_exchanged and isinstance(error, _ERRORS_FROM_JUMPS):
            self._run.start_again(self._site)
        if self._record.skipped and isinstance(error, _ERRORS_FROM_JUMPS):
            self._run.note_error_after_jump(self._site, error)

    def over(self, items: Any) -> Self:
        __tracebackhide__ = True
        self._items = cursor_over(self._run, self._run.cursor_site_of(self._site), items)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        __tracebackhide__ = True
        if not self.goes_on():
            raise StopIteration
        try:
            return next(self._items)
        except StopIteration:
            self.ends()
            raise

    def ends(self) -> bool:
        """Take back the iteration that was about to start. Return False, as the loop's test has."""
        self._index -= 1
        return False

    def goes_on(self) -> bool:
        """Pass from one iteration to the next, or to a later one. Return False if the loop would never end."""
        __tracebackhide__ = True
        self._index += 1
        if self._index == 1:
            self._start_iteration()
            return True
        if not self._is_active:
            if len(self._progress.levels) == self._first_number:
                if self._index == _IDLE_ITERATIONS:
                    self.is_observing = False
                    self._run.refresh()
                return True
            self._activate()
        if self._run.is_other_thread():
            return True
        with self._run.loading():
            self._end_iteration()
            has_end = not self._is_planning() or self._skip_ahead()
        self._run.queues.keep_stand_ins_last()
        self._run.hot_sites.reset()
        self._start_iteration()
        return has_end or self.ends()

    def extreme_to_draw(self, site: WatchSite, among: Hashable = None) -> Extreme | None:
        """Note a random draw that may set a size, and tell whether it is to be bent.

        `among` tells what is drawn from. One site may draw from several lists, as for the settings of a trial.
        """
        self.has_uneven_items = True
        is_first = (site, among) not in self._drawn_at
        self._drawn_at.add((site, among))
        if not is_first or not self._may_skip:
            return None
        ran = self._record.ran
        last_ran = self._last_draws.get(site)
        self._last_draws[site] = ran
        # What is drawn only now and then, as a size for the next ten batches is, may not come up a third time.
        is_rare = last_ran is not None and ran > last_ran + 1
        if ran >= _ITERATIONS_WITH_EXTREMES and not is_rare and not self._record.skipped:
            # These show how long a typical iteration takes.
            return None
        return self._run.uncertainty.extreme_of_draw(site, ran, is_rare=is_rare)

    def _wants_largest(self, site: WatchSite) -> bool:
        return self.extreme_to_draw(site) in (Extreme.LARGEST, Extreme.LARGEST_NUMBER)

    def _watch_scattered(self, outlook: Outlook) -> None:
        for source in outlook.scattered:
            self.scattered.watch(source.site, source.sizes)
            if (self._index + outlook.remaining) * source.reads >= _MOST_OF_DATA * len(source.sizes):
                self._run.uncertainty.certain_draws.add(source.site)

    def _activate(self) -> None:
        """The loop has begun to use the card."""
        self._is_active = True
        self.is_observing = True
        self._run.refresh()
        self._run.garbage.stop_automatic(self)
        if self._index > 2:
            # What has been observed is not that of one iteration.
            self._resume_at = self._index

    def _start_iteration(self) -> None:
        self._first_number = len(self._progress.levels)
        self._first_launch = self._progress.clock.position
        self._drawn_at: set[tuple[WatchSite, Hashable]] = set()
        self.scattered.start_iteration()
        if self._is_active or self._index == 1:
            self._run.memory.count_frees()
            self._work_before = self._progress.work()
            self._bytes_before = self._progress.requested_bytes
            self._random_before = random_state() if self._is_active and self._may_skip else None
            self._random_in_loading = self._run.loading_count

    def _end_iteration(self) -> None:
        progress = self._progress
        self._run.memory.count_frees()
        if progress.requested_bytes > self._bytes_before:
            freed_bytes = self._run.garbage.collect_after(self._site, self._index - 2)
            self._record.garbage_bytes = max(self._record.garbage_bytes, freed_bytes)
        numbers = range(self._first_number, len(progress.levels))
        has_drawn = self._random_before is not None and self._random_before != random_state()
        iteration = Iteration(
            index=self._index - 2,
            work=progress.work().since(self._work_before),
            rise=max(progress.levels[numbers.start :], default=self._bytes_before) - self._bytes_before,
            gain=progress.requested_bytes - self._bytes_before,
            end_bytes=progress.requested_bytes,
            end_count=len(progress.alive),
            numbers=numbers,
            launches=range(self._first_launch, progress.clock.position),
            observations=self.observations,
            changes=None,
            has_uneven_items=self.has_uneven_items,
            drew_random=has_drawn and self._run.loading_count <= self._random_in_loading + 1,
            staged=self._run.uncertainty.staged,
        )
        self._run.uncertainty.staged = None
        assert self._state is not None
        if self._landing.has_to_catch_up:
            # It has made up for the jump, so it does not show what one iteration changes.
            self._snapshot = None
        self._landing.check(iteration, self._state.snapshot)
        self._time.count_iteration(iteration)
        queue = self._run.kept.loop_with_queue(progress.alive)
        if queue is not None:
            self._run.start_again(queue, only_growth=True)
        self._record.add(iteration, self._run.uncertainty.last_choice)
        self._run.uncertainty.last_choice = None
        self._tell_parent()
        self.observations = {}
        self.has_uneven_items = False
        self._run.refresh()
        if self._index > self._resume_at:
            self._history = [*self._history[1 - _MAX_HISTORY :], iteration]
        self._since_jump += 1

    def _tell_parent(self) -> None:
        """What happens in this loop is part of an iteration of the one around it."""
        if self._parent is not None:
            add_observations(self._parent.observations, self.observations)
            self._parent.has_uneven_items |= self.has_uneven_items

    def _is_planning(self) -> bool:
        if not self._may_skip or not self._history:
            return False
        if self._since_jump >= _PATIENCE:
            self._resume_at = 2 * self._index
            self._since_jump = -self._index
            self._history = []
            self._snapshot = None
            return False
        return True

    def _skip_ahead(self) -> bool:
        """Skip what can be skipped. Return False if the loop would go on like this for ever."""
        assert self._state is not None
        last = self._history[-1]
        if last.index == 0:
            self._earlier = self._run.knowledge_for(self._site, last)
            self._knowledge = LoopKnowledge(last, {})
        try:
            outlook = self._outlook()
        except (TooEarlyError, UnlikeItemsError):
            outlook = None
        if outlook is not None:
            self._time.note_sizes(outlook, self._history)
        if outlook is not None and self._record.skipped:
            self._landing.check_sizes(self._history, outlook, self._progress.peak_bytes)
        if outlook is not None and self._is_short(outlook):
            self._snapshot = None
            return True

        before = self._snapshot
        self._snapshot = self._state.snapshot()
        if before is not None:
            last.changes = changes_between(before, self._snapshot)
            if self._watch_counting_classes(last.changes):
                self._history = []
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
                self._record.unmeasured = self._record.unmeasured or outlook.unmeasured
            if jump.is_endless:
                return not self._has_run_enough(jump)
            if not jump.length:
                break
            self._make(jump, outlook)
            # Once a new kind has run, the next jump can go by whole periods.
            if jump.is_along_ramp or self._landing.has_to_catch_up or not jump.lands_on_known:
                break
            outlook = self._outlook()
        return True

    def _outlook(self) -> Outlook:
        earlier = {} if self._earlier is None else self._earlier.forecasts
        outlook = Outlook(self._history, self._index - 1, earlier)
        if outlook.has_uneven_items and not outlook.hides_sizes and self._parent is not None:
            self._parent.has_uneven_items = True
        return outlook

    def _is_short(self, outlook: Outlook) -> bool:
        """Loading a batch may take longer than all that is done with it."""
        cost = max(iteration.work.allocations for iteration in self._history[-4:])
        if outlook.may_end_short:
            cost += _SHORT_LOOP // 8
        return outlook.remaining <= 1 or (not self._record.skipped and outlook.remaining * cost < _SHORT_LOOP)

    def _watch_counting_classes(self, changes: Snapshot) -> bool:
        """A library's object that counts may act on its count. Tell whether there is one whose tests were not seen."""
        assert self._state is not None
        owners = {self._state.owners.get(path) for what, path in changes if what == NUMBER}
        have_changed = [watch_methods(owner) for owner in owners if owner is not None]
        return any(have_changed)

    def _plan(self, outlook: Outlook) -> Jump:
        assert self._state is not None
        may_grow = self._run.may_skip_growth(self._site)
        planner = JumpPlanner(outlook, self._history, self._earlier, self._progress, may_grow=may_grow)
        jump = planner.plan()
        if self._knowledge is not None:
            self._knowledge.forecasts = outlook.forecasts
            self._knowledge.effects += planner.known
        if not jump.length:
            return jump
        rates = {key: total / jump.length for key, total in jump.total_changes.items()}
        if self._earlier is not None and not rates.keys() <= (self._snapshot or {}).keys():
            # What the last run has counted in is not there in this one.
            self._earlier = None
            return self._plan(outlook)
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
        last = self._history[-1]
        room_bytes = allocator.limit - last.end_bytes - last.passing_bytes
        return max(int(room_bytes / growth / 2), int(_SHORTEST_APPROACH * self._index))

    def _has_run_enough(self, jump: Jump) -> bool:
        is_heavy = self._history[-1].work.allocations >= _HEAVY_ITERATION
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
        assert self._state is not None
        assert self._snapshot is not None
        bytes_before = self._progress.requested_bytes
        outlook.move_readers(jump.length)
        totals = {key: total for key, total in jump.total_changes.items() if key in self._snapshot}
        work = jump.work_after(self._progress.work())
        targets = {key: self._snapshot[key] + total for key, total in totals.items()}
        rates = {key: max(effect.changes.get(key, 0) for effect, _ in jump.counts) for key in totals}
        note_extended = self._run.note_extended if jump.kept_bytes else None
        self._landing.expect_lengths(self._state.move_to(targets, rates, self._run.memory, note_extended))
        self._snapshot |= targets
        if self._parent is not None:
            outlook.note_second_evaluations(self._parent.observations)
        for effect, count in jump.counts:
            if effect.kept:
                newest = self._progress.survivors(effect.example.numbers)
                self._run.kept.repeat(Origin(self._site, effect.kept, newest), count)
            if self._parent is not None:
                add_observations(self._parent.observations, outlook.observations_like(effect.example), count)
        self._progress.set_work(work)
        self._time.count_jump(jump, outlook, self._history)
        self._landing.expect_course(jump, outlook)
        if not outlook.has_uneven_items:
            self._run.memory.count_frees()
            self._landing.expect_growth(jump, bytes_before, self._progress.requested_bytes)
        self._index += jump.length
        self._since_jump = 0
        self._record.note_jump(jump)
