"""Allocate on the card what skipped iterations would have left there.

Each allocation that a real iteration has left gets a copy for each skipped one. The copies are freed with it.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from jupyter_devtools.memory.profile.allocation import Allocation
from jupyter_devtools.rehearsal.cuda.memory.allocator import GRAIN
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.sizes import round_up
from jupyter_devtools.rehearsal.cuda.trace import CardTrace, Freed
from jupyter_devtools.rehearsal.loops.enlarging import ExtendedQueues
from jupyter_devtools.rehearsal.loops.sites import WatchSite

KEPT_BY_SKIPPED = "kept by iterations that were skipped"
# So many copies leave the same gaps in the allocator as real ones. The rest are joined, into pieces that leave none.
_MOST_COPIES = 4000
_MOST_PIECES = 1000
_PIECE_BYTES = 32 * 2**20


class Origin(NamedTuple):
    """The loop that has jumped, and the bytes of each allocation that two of its iterations had left.

    Attributes:
        originals: Those that were copied.
        newest: Those of the iteration after.
    """

    loop: WatchSite
    originals: Mapping[int, int]
    newest: Mapping[int, int]


class KeptMemory:
    """It frees in answer to events, so make it after the trace's other readers.

    Args:
        is_in_loop: Tells whether any loop is running.
    """

    def __init__(
        self, trace: CardTrace, memory: CardMemory, queues: ExtendedQueues, is_in_loop: Callable[[], bool]
    ) -> None:
        self._memory = memory
        self._queues = queues
        self._is_in_loop = is_in_loop
        # The copies whose originals a full queue has dropped. They stand for its other items, while it stays full.
        self._in_queue: list[Allocation] = []
        # By the number of the original.
        self._copies: dict[int, list[Allocation]] = {}
        self._origins: dict[int, Origin] = {}
        self._freed: list[tuple[Origin, int]] = []
        trace.subscribe(Freed, self._read_free)

    def repeat(self, origin: Origin, times: int) -> None:
        """Allocate some living allocations so many more times."""
        alive = {self._memory.number_of(allocation): allocation for allocation in self._memory.account.alive}
        originals = {number: alive[number] for number in sorted(origin.originals) if number in alive}
        exact_count = min(times, _MOST_COPIES // max(len(originals), 1))
        for _ in range(exact_count):
            for number, original in originals.items():
                self._copy(number, original, original.data_bytes)
        for number, original in originals.items():
            self._origins[number] = origin
            left_bytes = (times - exact_count) * round_up(original.data_bytes, GRAIN)
            piece_bytes = round_up(left_bytes * len(originals) // _MOST_PIECES + 1, _PIECE_BYTES)
            for start in range(0, left_bytes, piece_bytes):
                self._copy(number, original, min(piece_bytes, left_bytes - start))
        self._memory.take_step()

    def _copy(self, number: int, original: Allocation, nbytes: int) -> None:
        copy = self._memory.hold_like(original, nbytes, KEPT_BY_SKIPPED)
        self._copies.setdefault(number, []).append(copy)

    def loop_with_queue(self, alive: Collection[int]) -> WatchSite | None:
        """Return a loop whose oldest result has been freed without the next one, as in a queue of fixed length.

        The copies have gone all at once then, where the real results would go one by one.
        """
        freed = {(id(origin), nbytes): origin for origin, nbytes in self._freed}
        self._freed = []
        for (_, nbytes), origin in freed.items():
            if _count_alive(origin.newest, nbytes, alive) > _count_alive(origin.originals, nbytes, alive):
                return origin.loop
        return None

    def _read_free(self, event: Freed) -> None:
        released = []
        if self._in_queue and not self._queues.has_full_one:
            released = self._in_queue
            self._in_queue = []
        if event.number in self._copies:
            origin = self._origins.pop(event.number)
            copies = self._copies.pop(event.number)
            if self._queues.has_full_one and self._is_in_loop():
                self._in_queue += copies
            else:
                self._freed.append((origin, event.nbytes))
                released += copies
        for copy in released:
            self._memory.release(copy)


def _count_alive(allocations: Mapping[int, int], nbytes: int, alive: Collection[int]) -> int:
    return sum(number in alive and size == nbytes for number, size in allocations.items())
