"""One run of one loop: record each iteration as it ends, and pass on to the next that has to run."""

from collections.abc import Hashable, Iterator
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Self

from jupyter_devtools.rehearsal.loops.cursors import cursor_over
from jupyter_devtools.rehearsal.loops.draws import Extreme, random_state
from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.loop_time import LoopTime
from jupyter_devtools.rehearsal.loops.observations import Observations, add_observations
from jupyter_devtools.rehearsal.loops.results import LoopRecord
from jupyter_devtools.rehearsal.loops.scattered import ScatteredLookups
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.skipping import Skipper
from jupyter_devtools.rehearsal.loops.state import LoopState

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun

# After so many iterations without an allocation, a loop's tests are no longer looked at.
_IDLE_ITERATIONS = 64
_ITERATIONS_WITH_EXTREMES = 16
_ERRORS_FROM_JUMPS = (LookupError, ValueError, ArithmeticError, AssertionError, RuntimeError)


class RunningLoop:
    """The object that a rewritten loop runs within.

    Args:
        run: What all loops of the rehearsal share.
        frame: The one that runs the loop.

    Attributes:
        observations: Those of the iteration that is running.
        data_read: The total size of each uneven data set that its inner loops have run a model on.
        is_observing: False while the loop does nothing on the card.
    """

    def __init__(self, run: "WatchedRun", site: WatchSite, frame: FrameType) -> None:
        self.observations: Observations = {}
        self.is_observing = True
        self.has_uneven_items = False
        self.data_read: set[float] = set()
        self._run = run
        self._progress = run.progress
        self._site = site
        self._frame_id = id(frame)
        self._record = LoopRecord(site)
        self._items: Iterator[object] = iter(())
        self._parent = run.loops[-1] if run.loops else None
        self._may_skip = run.may_skip(site)
        self._index = 0
        self._is_active = False
        self.scattered = ScatteredLookups(self._wants_largest)
        self._time = LoopTime(run.progress.clock)
        self._skipper: Skipper | None = Skipper(
            run, LoopState(frame, run.generators), self._record, self._time, self.scattered, self._parent
        )
        self._work_at_start = run.progress.work()
        self._number_at_start = len(run.progress.levels)
        self._launch_at_start = run.progress.clock.position
        self._staged_outside: WatchSite | None = None
        # How many iterations had run when each site last drew a random number.
        self._last_draws: dict[WatchSite, int] = {}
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
        assert self._skipper is not None
        if error is None:
            self._skipper.landing.check_at_end()
        self._run.leave(self)
        # A loop that only gathers samples has made its draws for the one around it.
        if self._is_active or self._staged_outside is not None:
            self._run.uncertainty.staged = self._staged_outside
        self._tell_parent()
        self._skipper.pass_on_knowledge()
        work = self._progress.work().since(self._work_at_start)
        # A loop that is left in its first iteration has not become active, but may have made a step.
        if self._is_active or (work.optimizer_steps and work.allocations):
            self._time.finish(self._skipper.history, self._record, self._run.results)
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
        self._skipper = None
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
            has_end = self._skip_ahead()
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

    def _activate(self) -> None:
        """The loop has begun to use the card."""
        self._is_active = True
        self.is_observing = True
        self._run.refresh()
        self._run.garbage.stop_automatic(self)
        if self._index > 2:
            # What has been observed is not that of one iteration.
            assert self._skipper is not None
            self._skipper.resume_after(self._index)

    def _start_iteration(self) -> None:
        self._first_number = len(self._progress.levels)
        self._first_launch = self._progress.clock.position
        self._drawn_at: set[tuple[WatchSite, Hashable]] = set()
        self.scattered.start_iteration()
        if self._is_active or self._index == 1:
            self._run.memory.count_frees()
            self._work_before = self._progress.work()
            self._bytes_before = self._progress.requested_bytes
            self._volume_before = self._progress.volume
            self._count_before = len(self._progress.alive)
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
            gained_count=len(progress.alive) - self._count_before,
            numbers=numbers,
            launches=range(self._first_launch, progress.clock.position),
            observations=self.observations,
            changes=None,
            has_uneven_items=self.has_uneven_items,
            data_read=frozenset(self.data_read),
            volume=progress.volume - self._volume_before,
            drew_random=has_drawn and self._run.loading_count <= self._random_in_loading + 1,
            staged=self._run.uncertainty.staged,
        )
        self._run.uncertainty.staged = None
        assert self._skipper is not None
        self._skipper.add(iteration, self._index)
        self._time.count_iteration(iteration)
        queue = self._run.kept.loop_with_queue(progress.alive)
        if queue is not None:
            self._run.start_again(queue, only_growth=True)
        self._record.add(iteration, self._run.uncertainty.last_choice)
        self._run.uncertainty.last_choice = None
        self._tell_parent()
        self.observations = {}
        self.has_uneven_items = False
        self.data_read = set()
        self._run.refresh()

    def _skip_ahead(self) -> bool:
        """Return False if the loop would go on like this for ever."""
        assert self._skipper is not None
        skipped_before = self._record.skipped
        has_end = not self._may_skip or self._skipper.skip_ahead()
        self._index += self._record.skipped - skipped_before
        return has_end

    def _tell_parent(self) -> None:
        """What happens in this loop is part of an iteration of the one around it."""
        if self._parent is not None:
            add_observations(self._parent.observations, self.observations)
            self._parent.has_uneven_items |= self.has_uneven_items
            self._parent.data_read |= self.data_read
