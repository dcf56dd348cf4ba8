"""The memory report of a run that was followed operator by operator."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_devtools.memory.report.model import Buffer, MemoryReport, Timeline
from jupyter_devtools.source.location import Source


@dataclass(frozen=True, repr=False, slots=True)
class RecordedBuffer(Buffer):
    """One torch storage or JAX buffer."""

    # The module that made it or that it belongs to, such as `model.blocks[3].mlp`.
    module: str | None = None
    # Whether it was alive when the run started, and when it ended.
    was_there_before: bool = False
    is_there_after: bool = False


class Growth(NamedTuple):
    """Memory that a loop adds with each iteration, from the third on."""

    bytes_per_iteration: int
    # What earlier iterations made and is still alive, largest first.
    buffers: tuple[RecordedBuffer, ...]
    # Its first line, which only a rehearsal knows.
    loop: Source | None = None


@dataclass(frozen=True, repr=False, kw_only=True)
class RecordedMemory(MemoryReport[RecordedBuffer]):
    """The memory of one device over a run, as `record_memory` and `%%memory` give it.

    It has all members of a `MemoryReport`, such as `peak_bytes` and `bytes_by_role`. Its `buffers` are all that is
    alive at the peak or at the end, and the largest that each operation made.

    Attributes:
        device: The device, as its framework spells it: "cuda:0" is torch's and "gpu:0" JAX's.
        start_bytes: All that was on the device before the run.
        end_bytes: All that was on it afterwards.
        peak_source: The user's line that was running at the peak.
        iterations: How often the main loop ran, or 0 if there is none.
        growth: What each iteration adds, or None if memory does not grow.
        is_steady: Whether the last iteration ended with no more than the second.
        last_iteration: The timeline of the last whole iteration, where the run's has too many to tell them apart.
        failure: The name of the error that ended the run.
        others: The reports of the other devices that the run used.

    Example:
        import torch

        with jdt.record_memory() as report:
            kept = [torch.ones(2**18) for _ in range(5)]
        print(report.iterations, report.growth.bytes_per_iteration, report.left_behind[0].path)
    """

    device: str = ""
    start_bytes: int = 0
    end_bytes: int = 0
    peak_source: Source | None = None
    iterations: int = 0
    growth: Growth | None = None
    is_steady: bool = False
    last_iteration: Timeline | None = None
    failure: str | None = None
    others: tuple["RecordedMemory", ...] = ()

    @property
    def peak_phase(self) -> str:
        """What was running at the peak: "forward", "backward", "optimizer step", or "" for none of them."""
        if self.timeline is None:
            return ""
        return self.timeline.phases[self.timeline.peak_step]

    @property
    def left_behind(self) -> tuple[RecordedBuffer, ...]:
        """What the run made and is still alive, largest first."""
        return tuple(
            buffer for buffer in self.buffers if buffer.is_there_after and not buffer.was_there_before
        )

    @property
    def bytes_by_line(self) -> Counter[Source | None]:
        """The bytes at the peak by the user's line that made them. None is for what no line of the run made."""
        by_line: Counter[Source | None] = Counter()
        for buffer in self.at_peak:
            by_line[buffer.source] += buffer.nbytes
        return by_line

    @property
    def bytes_by_module(self) -> Counter[str | None]:
        """The bytes at the peak by innermost module. None is for what belongs to no module."""
        by_module: Counter[str | None] = Counter()
        for buffer in self.at_peak:
            by_module[buffer.module] += buffer.nbytes
        return by_module
