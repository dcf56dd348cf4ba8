"""What all the loops of one rehearsal share."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

import torch

from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.notes import ValueAssumed
from jupyter_devtools.rehearsal.cuda.trace import Allocated, Noted
from jupyter_devtools.rehearsal.libraries.exits import early_exits
from jupyter_devtools.rehearsal.loops.cursors import Cursor
from jupyter_devtools.rehearsal.loops.enlarging import ExtendedQueues
from jupyter_devtools.rehearsal.loops.garbage import GarbageCollection
from jupyter_devtools.rehearsal.loops.hot_sites import HotSites
from jupyter_devtools.rehearsal.loops.kept_memory import KeptMemory
from jupyter_devtools.rehearsal.loops.knowledge import LoopKnowledge
from jupyter_devtools.rehearsal.loops.light_calls import LightCalls
from jupyter_devtools.rehearsal.loops.loaders import LoaderWatch
from jupyter_devtools.rehearsal.loops.lookups import Collections
from jupyter_devtools.rehearsal.loops.observations import Observation, Observations, Operands
from jupyter_devtools.rehearsal.loops.progress import RunProgress
from jupyter_devtools.rehearsal.loops.results import LoopResults
from jupyter_devtools.rehearsal.loops.ring_buffers import RingBuffers
from jupyter_devtools.rehearsal.loops.running import RunningLoop
from jupyter_devtools.rehearsal.loops.sites import Side, SiteKind, WatchSite
from jupyter_devtools.rehearsal.loops.uncertainty import Uncertainty
from jupyter_devtools.rehearsal.script import LoopLimit, MispredictedLoopError, Script
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

_NO_LIGHT_CALLS = LoopLimit("", 0)


class WatchedRun:
    """The loops of one rehearsal. Make it after the other readers of the card's trace, as its `KeptMemory` asks.

    Attributes:
        loops: Those that are running, outermost first.
        observations: Where to note what the code does now, or None if no loop is looking.
        loading_count: How often data was loaded.
    """

    def __init__(
        self, card: SimulatedCard, script: Script, abort: Callable[[BaseException], NoReturn]
    ) -> None:
        self.memory = card.memory
        self._abort = abort
        self.progress = RunProgress(card.trace)
        self.queues = ExtendedQueues()
        self.ring_buffers = RingBuffers()
        self.hot_sites = HotSites()
        self.kept = KeptMemory(card.trace, card.memory, self.queues, lambda: bool(self.loops))
        self.light_calls = LightCalls(card, self.progress, self._start_without_light_calls)
        self.results = LoopResults(card.trace, card.users_line)
        self.uncertainty = Uncertainty(takes_most=not script.assumes_least)
        self.loaders = LoaderWatch(self)
        self.collections = Collections(lambda: self.loaders)
        self.loops: list[RunningLoop] = []
        self.generators: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.knowledge: defaultdict[WatchSite, LoopKnowledge] = defaultdict(LoopKnowledge)
        self.garbage = GarbageCollection(card.memory, self.progress)
        self.observations: Observations | None = None
        self.loading_count: int = 0
        self.read_count = 0
        self.skips_iterations = True
        self._limits = script.loop_limits
        self._cursor_sites: dict[WatchSite, WatchSite] = {}
        self._thread = threading.get_ident()
        self._loading_depth = 0
        self._users_line = card.users_line
        card.trace.subscribe(Allocated, self.hot_sites.reset)
        card.trace.subscribe(Noted, self._read_note)
        keep_until_exit(replaced(early_exits, "ends_training", self._ends_training))
        keep_until_exit(replaced(early_exits, "ends_episode", self._ends_episode))

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self.loaders.watching(), self.light_calls.watching(self._may_call_lightly):
            yield

    def _may_call_lightly(self) -> bool:
        # The other ranks wait for the collectives of every block.
        if torch.distributed.is_initialized():
            return False
        is_allowed = self.skips_iterations and _NO_LIGHT_CALLS not in self._limits
        return is_allowed and bool(self.loops) and not self.is_other_thread()

    def _start_without_light_calls(self) -> NoReturn:
        self._abort(MispredictedLoopError(_NO_LIGHT_CALLS))

    def note_error(self) -> None:
        """The code may have failed for what the skipped blocks of a light call have not done."""
        if self.light_calls.count:
            self._start_without_light_calls()

    def is_other_thread(self) -> bool:
        return threading.get_ident() != self._thread

    def is_watching_loops(self) -> bool:
        """A loop inside a module is part of the model, and one that loads data has to make that data."""
        return not self.progress.module_depth and not self._loading_depth and not self.is_other_thread()

    def may_skip(self, site: WatchSite) -> bool:
        return self.skips_iterations and LoopLimit(site.file, site.line) not in self._limits

    def may_skip_growth(self, site: WatchSite) -> bool:
        return LoopLimit(site.file, site.line, only_growth=True) not in self._limits

    def start_again(self, site: WatchSite, *, only_growth: bool = False) -> NoReturn:
        """A jump of this loop's was wrong. End the rehearsal, for one in which that loop skips less."""
        # The same limit again would change nothing.
        only_growth = only_growth and self.may_skip_growth(site)
        self._abort(MispredictedLoopError(LoopLimit(site.file, site.line, only_growth)))

    def note_extended(self, collection: object) -> None:
        """A jump that kept memory on the card has added stand-ins to a collection."""
        self.queues.add(collection)
        self.ring_buffers.note_extended(collection)

    def enter(self, loop: RunningLoop) -> None:
        self.loops.append(loop)
        self.refresh()

    def leave(self, loop: RunningLoop) -> None:
        self.loops.remove(loop)
        self.refresh()
        self.garbage.resume_automatic(loop)

    def working_loop(self) -> RunningLoop:
        """Return the loop whose batch is being made. One that only gathers the samples does not use the card."""
        return next((loop for loop in reversed(self.loops) if loop.is_active), self.loops[-1])

    def refresh(self) -> None:
        is_looking = self.loops and self.loops[-1].is_observing and not self._loading_depth
        self.observations = self.loops[-1].observations if is_looking else None

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Look at no test within the block."""
        if self.is_other_thread():
            yield
            return
        self.loading_count += 1
        self._loading_depth += 1
        self.observations = None
        try:
            yield
        finally:
            self._loading_depth -= 1
            self.refresh()

    @contextmanager
    def watching_again(self) -> Iterator[None]:
        """Take back the innermost `loading` within the block."""
        if self.is_other_thread():
            yield
            return
        self._loading_depth -= 1
        self.refresh()
        try:
            yield
        finally:
            self._loading_depth += 1
            self.refresh()

    def cursor_site_of(self, loop: WatchSite, kind: SiteKind = SiteKind.CURSOR) -> WatchSite:
        if loop not in self._cursor_sites:
            self._cursor_sites[loop] = WatchSite(kind, loop.file, loop.line)
        return self._cursor_sites[loop]

    def note_error_after_jump(self, site: WatchSite, error: BaseException) -> None:
        """The jump may be its cause, so the loop has to run whole."""
        if not self.uncertainty.assumed_count or not isinstance(error, ValueError | AssertionError):
            self.start_again(site)

    def note(self, site: WatchSite, operands: Operands, outcome: int, source: object = None) -> None:
        observations = self.observations
        if observations is None or self.is_other_thread():
            return
        seen = observations.get(site)
        if seen is None:
            observations[site] = Observation(operands, None, 1, outcome, source)
            return
        if seen.second is None:
            seen.second = operands
        seen.count += 1
        seen.total += outcome
        if source is not None:
            seen.source = source

    def note_read(self, site: WatchSite, position: int, cursor: Cursor) -> None:
        self.read_count += not self._loading_depth
        if self.observations is not None:
            self.note(site, Operands(position), 0, weakref.ref(cursor))

    def takes_worst_order(self) -> bool:
        source = self._users_line()
        return source is not None and self.uncertainty.takes_most(
            WatchSite(SiteKind.CURSOR, source.file, source.line)
        )

    def _ends_training(self, decision: bool) -> bool:
        return self.uncertainty.ends_training(self._librarys_exit, decision)

    def _ends_episode(self) -> bool:
        """An environment was given assumed actions. Its limit ends the episode anyway."""
        return not self.uncertainty.takes_most(self._librarys_exit)

    @cached_property
    def _librarys_exit(self) -> WatchSite:
        """A library's test goes by the user's line that first comes to it."""
        source = self._users_line()
        file, line = (source.file, source.line) if source else ("", 0)
        return WatchSite(SiteKind.COMPARISON, file, line, sides=(Side.NOTHING, Side.LOOP_END))

    def _read_note(self, event: Noted) -> None:
        if isinstance(event.note, ValueAssumed):
            self.uncertainty.assumed_count += 1
            self.uncertainty.read_count += 1
