"""The reader of the card's trace that counts the run's work, with all that the rehearsal skips.

It keeps a log of the kernels that were really launched. A jump of a loop adds one entry, which says that an earlier
stretch of the log comes so many more times. Going through the log backwards then gives each launch its count.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import is_grad_enabled

from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.memory.profile.allocation import BACKWARD, NO_PHASE, CallSite
from jupyter_devtools.memory.profile.assemble import source_of
from jupyter_devtools.rehearsal.cuda.trace import CardTrace, CollectiveRan, HostWorked, KernelLaunched
from jupyter_devtools.rehearsal.timing.costs import Work
from jupyter_devtools.rehearsal.timing.frameworks.autograd_order import next_node_number, number_of
from jupyter_devtools.rehearsal.timing.model import Launch, Launches
from jupyter_devtools.rehearsal.timing.work import WorkReader

# That of a repeated block. The items of a plain Sequential, as `net[3]`, are no repeats of each other.
_INDEX = re.compile(r"(?<=\.)(\w+)\[\d+\]|\[\d+\](?=.)")
_NEGLIGIBLE_COUNT = 1e-9
_NO_SITE = CallSite()


class _Repeat(NamedTuple):
    position: int
    stretch: range
    times: float


@dataclass(slots=True)
class _ForwardLaunch:
    """An operator that autograd has recorded.

    Attributes:
        position: Its place in the log.
        copies: How many like it the graph would have.
    """

    node_number: int
    position: int
    site: CallSite
    copies: float


class Clock:
    """Counts launches. The loops and the light calls tell it what those stand for.

    Attributes:
        copies: How many blocks the one that is running stands for.
        copies_of_weight: The same for the gradient of each weight of such a block, by the weight's id.
    """

    def __init__(self, trace: CardTrace) -> None:
        self.copies = 1
        self.copies_of_weight: dict[int, int] = {}
        self._reader = WorkReader()
        # Each kind of launch has a number. Number 0 is for the entries of jumps.
        self._numbers: dict[tuple[Work, str, CallSite], int] = {}
        self._log = array("l")
        self._weights = array("d")
        self._repeats: list[_Repeat] = []
        # The entries that no jump repeats.
        self._only_once: list[int] = []
        self._forward: list[_ForwardLaunch] = []
        # The place in the log after the last launch of a backward pass.
        self._forward_start = 0
        trace.subscribe(KernelLaunched, self._read_launch)
        trace.subscribe(CollectiveRan, self._read_collective)
        trace.subscribe(HostWorked, self._read_host_work)

    @property
    def position(self) -> int:
        return len(self._log)

    def repeat(self, stretch: range, times: float) -> None:
        """Count an earlier stretch of the log so many more times, here. -1 takes it back."""
        self._repeats.append(_Repeat(self.position, stretch, times))
        self._log.append(0)
        self._weights.append(0)

    def launches_in(self, stretches: Iterable[range], shares: Iterable[float] = (1,)) -> Launches:
        """Count the launches of some stretches of the log, each times its share."""
        counts = self._counts_in(stretches, shares)
        totals = np.bincount(self._log, counts * self._weights, len(self._numbers) + 1).tolist()
        find_source = cache(source_of)
        launches: Counter[Launch] = Counter()
        for (work, phase, site), number in self._numbers.items():
            # Taking a stretch back may leave a rounding error.
            if totals[number] > _NEGLIGIBLE_COUNT:
                module = site.module and _INDEX.sub(r"\1[*]", site.module, count=1)
                launches[Launch(work, phase, find_source(site.place), module)] += totals[number]
        return dict(launches)

    def without_earlier_work(self, stretch: range) -> range:
        """End a stretch before the first entry that repeats something from before it."""
        for repeat in self._repeats:
            if repeat.position in stretch and repeat.stretch.start < stretch.start:
                return range(stretch.start, repeat.position)
        return stretch

    def times_counted(self, stretches: Iterable[range]) -> list[float]:
        """Tell how often each of some stretches comes in the whole run, since a later jump may repeat it."""
        counts = self._counts_in([range(self.position)], [1])
        # No jump within a stretch repeats its last entry.
        return [counts[stretch[-1]] if stretch else 1 for stretch in stretches]

    def _counts_in(self, stretches: Iterable[range], shares: Iterable[float]) -> NDArray[np.float64]:
        counts = np.zeros(self.position)
        for stretch, share in zip(stretches, shares, strict=True):
            counts[stretch.start : stretch.stop] += share
        once = counts[self._only_once]
        self._add_repeats(counts, start=0)
        counts[self._only_once] = once
        return counts

    def _add_repeats(self, counts: NDArray[np.float64], start: int) -> None:
        """Add what the jumps repeat to the counts of the log's entries from `start` on."""
        first = bisect_left(self._repeats, start, key=attrgetter("position"))
        for position, stretch, times in reversed(self._repeats[first:]):
            if stretch.start >= start and counts[position - start]:
                counts[stretch.start - start : stretch.stop - start] += times * counts[position - start]

    def _read_launch(self, launch: KernelLaunched) -> None:
        site = launch.site
        copies: float = self.copies
        if launch.phase == BACKWARD:
            self._count_skipped_graphs()
            self._forward_start = self.position + 1
            site, copies = self._origin_of(backward_node(), site)
        elif is_grad_enabled():
            self._forward.append(_ForwardLaunch(next_node_number(), self.position, site, copies))
        self._append((self._reader.work_of(launch), launch.phase, site), copies)

    def _read_collective(self, event: CollectiveRan) -> None:
        work = Work(event.exchange.kind, (), exchange=event.exchange)
        if event.comes_once:
            self._only_once.append(self.position)
        self._append((work, event.phase, event.site), self.copies)

    def _read_host_work(self, event: HostWorked) -> None:
        self._append((Work("python", (), python_seconds=event.seconds), NO_PHASE, _NO_SITE), 1)

    def _append(self, key: tuple[Work, str, CallSite], copies: float) -> None:
        self._log.append(self._numbers.setdefault(key, len(self._numbers) + 1))
        self._weights.append(copies)

    def _count_skipped_graphs(self) -> None:
        """A loop that has only run forward, as over an RNN's steps, leaves its skipped iterations out of the graph.

        So the nodes of those that stand for them count so many more times.
        """
        start = self._forward_start
        if not self._repeats or self._repeats[-1].position < start:
            return
        counts = np.ones(self.position - start)
        self._add_repeats(counts, start)
        for launch in self._forward[bisect_left(self._forward, start, key=attrgetter("position")) :]:
            launch.copies *= float(counts[launch.position - start])

    def _origin_of(self, node: object, site: CallSite) -> tuple[CallSite, float]:
        """A view launches nothing, so its node goes with the next operator that does."""
        weight = getattr(node, "variable", None)
        if weight is not None:
            return site, self.copies_of_weight.get(id(weight), 1)
        index = bisect_right(self._forward, number_of(node), key=attrgetter("node_number"))
        if index == len(self._forward):
            return site, 1
        return self._forward[index].site, self._forward[index].copies
