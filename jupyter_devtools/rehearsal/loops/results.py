"""What the report says of the loops: which were skipped through, whether one grows, and what could not be seen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isclose
from typing import Any, NamedTuple

from jupyter_devtools.display.units import format_bytes
from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.rehearsal.cuda.trace import CardTrace, Freed
from jupyter_devtools.rehearsal.loops.cursors import Unmeasured
from jupyter_devtools.rehearsal.loops.history import Iteration
from jupyter_devtools.rehearsal.loops.jumps import Jump
from jupyter_devtools.rehearsal.loops.progress import RunProgress, WorkDone
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.loops.state import LENGTH
from jupyter_devtools.rehearsal.model import ShortenedLoop, Unseen
from jupyter_devtools.source.location import Source, is_users_file

# Python's collector was seen to leave the cycles of some fifty iterations at a time.
_ITERATIONS_OF_GARBAGE = 100
_GAINS_KEPT = 3
_NOTABLE_SHARE_OF_PEAK = 0.1


@dataclass
class LoopRecord:
    """One run of a loop that has used the card.

    Attributes:
        count: Its iterations, with those that were skipped.
        kept_bytes: What the skipped ones have left on the card.
        grown_bytes: The same, with tensors that have become longer, and with a higher peak.
        endless_growth: If it was stopped for having no end: the bytes that each iteration adds.
        garbage_bytes: The most that one iteration has left in reference cycles.
        chosen: For each branch that an assumed value may take any number of times, the bytes that it leaves.
        left_at: The test at which it ended on an assumed value.
        launches: Its stretch of the clock's log, in which `second_iteration_at` lies.
        numbers: Those of its allocations, in which `second_iteration_number` lies.
        outer_sites: The loops around it.
        gains: Those of the iterations that ran, but for the first.
        kept_now_and_then: The bytes that each kind of iteration leaves, where others leave none.
        unmeasured: Set if it has skipped items that were not measured.
    """

    site: WatchSite
    count: int = 0
    ran: int = 0
    skipped: int = 0
    skipped_since_growth: int = 0
    kept_bytes: int = 0
    grown_bytes: int = 0
    is_rising: bool = False
    endless_growth: int | None = None
    collects_results: bool = False
    garbage_bytes: int = 0
    chosen: dict[WatchSite, int] = field(default_factory=dict)
    left_at: WatchSite | None = None
    unmeasured: Unmeasured | None = None
    runs_model: bool = False
    work: WorkDone = field(default_factory=lambda: WorkDone(0, 0, 0, 0, 0, 0))
    launches: range = range(0)
    numbers: range = range(0)
    second_iteration_at: int | None = None
    second_iteration_number: int = 0
    outer_sites: list[WatchSite] = field(default_factory=list)
    gains: list[int] = field(default_factory=list)
    kept_now_and_then: set[int] = field(default_factory=set)

    @property
    def last_gains(self) -> list[int]:
        return self.gains[-_GAINS_KEPT:]

    @property
    def growth(self) -> int:
        """The bytes that each iteration leaves, on average."""
        if self.skipped_since_growth > self.count / 2:
            # The growth has ended, as it does when a replay buffer is full.
            return 0
        if self.kept_now_and_then:
            # Most of such rare iterations may have run, so the skipped ones alone would give too little.
            sizes = self.kept_now_and_then
            ran_bytes = sum(
                gain for gain in self.gains if any(isclose(gain, size, rel_tol=0.1) for size in sizes)
            )
            return (self.kept_bytes + ran_bytes) // self.count
        if self.skipped:
            return self.kept_bytes // self.skipped
        return max(min(self.last_gains), 0) if len(self.last_gains) == _GAINS_KEPT else 0

    def add(self, iteration: Iteration, chosen: WatchSite | None) -> None:
        self.ran += 1
        if self.second_iteration_at is None:
            self.second_iteration_at = iteration.launches.stop
            self.second_iteration_number = iteration.numbers.stop
        self.runs_model |= bool(iteration.work.model_calls or iteration.work.backward_passes)
        if iteration.index:
            # What the iterations before it have kept too is not the branch's doing.
            own_bytes = iteration.gain - max(min(self.last_gains, default=0), 0)
            if chosen is not None and own_bytes > 0:
                self.chosen[chosen] = own_bytes
            self.gains.append(iteration.gain)

    def note_jump(self, jump: Jump) -> None:
        self.skipped += jump.length
        self.kept_bytes += jump.kept_bytes
        self.skipped_since_growth = 0 if jump.kept_bytes else self.skipped_since_growth + jump.length
        if not all(effect.kept for effect, _ in jump.counts):
            self.kept_now_and_then |= {sum(effect.kept.values()) for effect, _ in jump.counts if effect.kept}
        for effect, count in jump.counts:
            if effect.grows:
                self.is_rising = True
                self.grown_bytes += int(count * max(effect.example.gain, effect.rise_per_iteration, 0))

    def note_endless(self, jump: Jump) -> None:
        added_bytes = 0
        for effect, count in jump.counts:
            if effect.grows:
                added_bytes += count * max(sum(effect.kept.values()), effect.example.gain, 1)
            self.collects_results |= any(what == LENGTH for what, _ in effect.changes)
        self.endless_growth = -(-added_bytes // jump.length)


class LoopGrowth(NamedTuple):
    """The bytes that a loop leaves with each iteration, and its length.

    Attributes:
        numbers: Those of its allocations, without the first iteration's, which sets things up.
        builds_graph: Whether a later backward pass may yet use them.
    """

    nbytes: int = 0
    iterations: int = 0
    source: Source | None = None
    numbers: range = range(0)
    builds_graph: bool = False


class LoopResults:
    """Is given each run of a loop as it ends. `users_line` returns the user's line that is running."""

    def __init__(self, trace: CardTrace, users_line: Callable[[], Source | None]) -> None:
        self._users_line = users_line
        self.records: list[LoopRecord] = []
        self.shortened: dict[WatchSite, ShortenedLoop] = {}
        self.unseen: dict[tuple[WatchSite, str], Unseen] = {}
        # The loops whose items were all of one size as far as they were measured, with how many those were.
        self.taken_to_be_alike: dict[Source, int] = {}
        # The branches that were taken only to see their memory, and do much work.
        self.untimed_branches: dict[Source, None] = {}
        # The length of the longest loop that runs a model.
        self.iterations = 0
        self._growths: dict[WatchSite, LoopGrowth] = {}
        trace.subscribe(Freed, self._read_free)

    def notable_growth(self, progress: RunProgress) -> LoopGrowth:
        """Return that of the loop which grows fastest. A few results that are collected and then freed are none."""
        notable = []
        for growth in self._growths.values():
            total_bytes = growth.nbytes * growth.iterations
            is_left = sum(progress.survivors(growth.numbers).values()) > total_bytes / 2
            if is_left or total_bytes > _NOTABLE_SHARE_OF_PEAK * progress.peak_bytes:
                notable.append(growth)
        return max(notable, key=lambda growth: growth.nbytes, default=LoopGrowth())

    def _read_free(self, event: Freed) -> None:
        """A loop that only builds the graph of one step, as over an RNN's tokens, has not leaked that."""
        for site, growth in self._growths.items():
            if growth.builds_graph and event.number in growth.numbers and backward_node() is not None:
                del self._growths[site]
                return

    def add(self, record: LoopRecord) -> None:
        self.records.append(record)
        growth = max(record.growth, record.endless_growth or 0)
        # Any other loop that takes memory and runs whole is building a model.
        is_repeating = record.runs_model or record.skipped or record.endless_growth
        if growth > self._growths.get(record.site, LoopGrowth()).nbytes and is_repeating:
            numbers = range(record.second_iteration_number, record.numbers.stop)
            self._growths[record.site] = LoopGrowth(
                growth, record.count, self._source_of(record), numbers, not record.work.backward_passes
            )
        elif (
            not growth
            and record.site in self._growths
            and record.count >= self._growths[record.site].iterations
        ):
            # The growth has ended, as it does when a replay buffer is full.
            del self._growths[record.site]
            self.shortened.pop(record.site, None)
        if record.runs_model:
            self.iterations = max(self.iterations, record.count)
        is_shortened = record.skipped or record.endless_growth is not None
        if not (is_shortened or record.garbage_bytes or record.chosen or record.left_at):
            return
        source = self._source_of(record)
        if is_shortened:
            self.shortened.setdefault(record.site, _shortened(record, source))
        self._note_unseen(record, source)

    def _source_of(self, record: LoopRecord) -> Source:
        """A library's loop goes by the user's line that has called it."""
        source = record.site.source
        return source if is_users_file(source.file) else self._users_line() or source

    def _note_unseen(self, record: LoopRecord, source: Source) -> None:
        def note(kind: str, what: str, **bound: Any) -> None:
            self.unseen.setdefault((record.site, kind), Unseen(source, what, **bound))

        if record.endless_growth:
            added = format_bytes(record.endless_growth)
            what = f"where this loop ends, and each iteration adds {added}"
            note("end", what, bytes_per_iteration=record.endless_growth)
        elif record.left_at is not None and record.growth:
            added = format_bytes(record.growth)
            what = f"where this loop ends, which rests on an assumed value, and each iteration adds {added}"
            note("end", what, bytes_per_iteration=record.growth)
        if record.unmeasured is not None and record.unmeasured.have_varied:
            count = record.unmeasured.seen_count
            note(
                "items",
                f"the largest batch of this loop: its samples differ, and only {count:,} were measured",
            )
        elif record.unmeasured is not None:
            self.taken_to_be_alike.setdefault(source, record.unmeasured.seen_count)
        if record.garbage_bytes:
            what = (
                f"when Python frees the {format_bytes(record.garbage_bytes)} that each iteration of this loop leaves "
                "in reference cycles"
            )
            note(
                "garbage", what, extra_bytes=record.garbage_bytes * min(record.count, _ITERATIONS_OF_GARBAGE)
            )
        for site, nbytes in record.chosen.items():
            if nbytes > record.growth:
                what = f"how often this branch is taken, which keeps {format_bytes(nbytes)} each time"
                self.unseen[site, "branch"] = Unseen(site.source, what, extra_bytes=nbytes * record.count)


def _shortened(record: LoopRecord, source: Source) -> ShortenedLoop:
    if record.endless_growth is not None:
        course = "grows" if record.endless_growth else "repeats"
        return ShortenedLoop(source, record.count - record.skipped, None, course, record.endless_growth)  # type: ignore[arg-type]
    if record.is_rising:
        return ShortenedLoop(
            source, record.count - record.skipped, record.count, "grows", record.growth, record.grown_bytes
        )
    return ShortenedLoop(source, record.count - record.skipped, record.count, "repeats")
