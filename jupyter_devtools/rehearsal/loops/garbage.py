"""Free the tensors that lie in reference cycles after each iteration, and never in between.

Python frees them at times that cannot be known. Iterations that do the same would then differ in their memory.
"""

import gc
from collections import Counter

from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.loops.progress import RunProgress
from jupyter_devtools.rehearsal.loops.sites import WatchSite

# A collection takes time, so a loop is taken to leave no cycles once so many have found nothing.
_CHECKS = 2


class GarbageCollection:
    """Takes over from Python's collector while a loop uses the card."""

    def __init__(self, memory: CardMemory, progress: RunProgress) -> None:
        self._memory = memory
        self._progress = progress
        self._empty_checks: Counter[WatchSite] = Counter()
        self._loops_with_garbage: set[WatchSite] = set()
        self._stopped_for: object = None

    def stop_automatic(self, loop: object) -> None:
        if gc.isenabled():
            self._stopped_for = loop
            gc.disable()

    def resume_automatic(self, loop: object) -> None:
        """Do so if it was stopped for this loop, and not for one around it."""
        if self._stopped_for is loop:
            self._stopped_for = None
            gc.enable()

    def collect_after(self, site: WatchSite, index: int) -> int:
        """Collect after an iteration that has gained memory, if it may have left cycles. Return the bytes freed."""
        # The first iteration usually leaves what is made only once.
        is_worth_checking = index > 0 and self._empty_checks[site] < _CHECKS
        if site not in self._loops_with_garbage and not is_worth_checking:
            return 0
        before = self._progress.requested_bytes
        gc.collect()
        self._memory.count_frees()
        freed_bytes = before - self._progress.requested_bytes
        if freed_bytes:
            self._loops_with_garbage.add(site)
        else:
            self._empty_checks[site] += 1
        return freed_bytes
