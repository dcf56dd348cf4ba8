"""Find a run's main loop, and count the work of one of its steps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jupyter_devtools.rehearsal.cuda.trace import CardTrace, ModuleCalled, OptimizerStepped
from jupyter_devtools.rehearsal.loops.results import LoopRecord, LoopResults
from jupyter_devtools.rehearsal.loops.sites import WatchSite
from jupyter_devtools.rehearsal.timing.clock import Clock
from jupyter_devtools.rehearsal.timing.model import CountedWork, Launches

# With fewer, what follows the last step is too large a share to leave out.
_STEPS_OF_RUN = 4


class _Pass(NamedTuple):
    """A stretch of the clock's log, from a call of a model to the optimizer's step, if one follows."""

    start: int
    end: int | None = None


class StepCounter:
    """Notes the passes of a run that has no loop, and counts the work in the end."""

    def __init__(self, trace: CardTrace, clock: Clock) -> None:
        self._clock = clock
        self._last_pass: _Pass | None = None
        # The clock's position after each step of an optimizer.
        self._step_ends: list[int] = []
        self._optimizers: set[int] = set()
        trace.subscribe(ModuleCalled, self._read_call)
        trace.subscribe(OptimizerStepped, self._read_step)

    def count(
        self, cells: Mapping[str, range], covered: range, loops: LoopResults, is_complete: bool
    ) -> CountedWork:
        """Count the work of each cell, and of a step in the stretch that the report covers."""
        clock = self._clock
        in_cells = {file: clock.launches_in([stretch]) for file, stretch in cells.items()}
        records = [record for record in loops.records if record.launches.start in covered and record.count]
        has_end = is_complete and all(record.endless_growth is None for record in records)
        runs = _main_loop(records)
        if runs:
            step, count = self._mean_step(runs)
            batches = _batches_per_step(runs[0], records)
            return CountedWork(in_cells, step, runs[0].site.source, count if has_end else None, batches)
        if self._last_pass is None or self._last_pass.start not in covered:
            return CountedWork(in_cells, None, None, 0 if has_end else None, 1)
        step = clock.launches_in([range(self._last_pass.start, self._last_pass.end or covered.stop)])
        return CountedWork(in_cells, step, None, 0 if has_end else None, 1)

    def _mean_step(self, runs: Sequence[LoopRecord]) -> tuple[Launches, int]:
        """Return a step's launches, and the number of steps."""
        iterations = sum(run.count for run in runs)
        # Where the optimizer steps only now and then, the iterations in between accumulate for it.
        optimizer_steps = sum(run.work.optimizer_steps for run in runs)
        # Of several optimizers, a run's first step may have been counted with another's before the loop.
        accumulates = optimizer_steps < iterations - len(runs)
        goes_by_optimizer = optimizer_steps > 0 and (accumulates or len(self._optimizers) == 1)
        steps = [run.work.optimizer_steps if goes_by_optimizer else run.count for run in runs]
        stretches = [run.launches for run in runs]
        # A loop around it may have skipped whole runs.
        repeats = self._clock.times_counted(stretches)
        all_steps = sum(count * times for count, times in zip(steps, repeats, strict=True))
        all_iterations = sum(run.count * times for run, times in zip(runs, repeats, strict=True))
        # The first iteration of all also sets things up.
        first = runs[0]
        if 1 < sum(steps) < iterations:
            # So does the rest of the first step, in which DDP has yet to sort its buckets.
            start = self._step_ends[bisect_right(self._step_ends, first.launches.start)]
            stretches = [range(max(stretch.start, start), stretch.stop) for stretch in stretches]
            timed_steps = all_steps - repeats[0]
        elif iterations > 1:
            stretches[0] = range(first.second_iteration_at or first.launches.stop, first.launches.stop)
            timed_steps = all_steps * (1 - repeats[0] / (all_iterations or 1))
        else:
            timed_steps = all_steps
        last = runs[-1]
        has_stepped_last = last.work.optimizer_steps and self._step_ends[-1] in last.launches
        if has_stepped_last and all_steps >= _STEPS_OF_RUN and last.endless_growth is None:
            # What follows the very last step is no part of the others, as a trainer's final checkpoint is not.
            stretches.append(self._clock.without_earlier_work(range(self._step_ends[-1], last.launches.stop)))
            repeats.append(-repeats[-1])
        step = self._clock.launches_in(stretches, [times / (timed_steps or 1) for times in repeats])
        return step, round(all_steps)

    def _read_call(self, event: ModuleCalled) -> None:
        if event.is_model and (self._last_pass is None or self._last_pass.end is not None):
            self._last_pass = _Pass(self._clock.position)

    def _read_step(self, event: OptimizerStepped) -> None:
        self._step_ends.append(self._clock.position)
        self._optimizers.add(id(event.optimizer))
        if self._last_pass is not None:
            self._last_pass = self._last_pass._replace(end=self._clock.position)


def _batches_per_step(run: LoopRecord, records: Sequence[LoopRecord]) -> int:
    """A batch takes an iteration of some loop. A GAN and L-BFGS make several backward passes for one."""
    if not run.work.optimizer_steps:
        return 1
    inner = [record for record in records if run.site in record.outer_sites and record.work.backward_passes]
    iterations = run.count * (inner[0].count if inner else 1)
    return max(round(min(run.work.backward_passes, iterations) / run.work.optimizer_steps), 1)


def _main_loop(records: Sequence[LoopRecord]) -> list[LoopRecord]:
    """List the runs of the innermost loop that trains, or else runs a model, or else does anything on the card.

    Of several such, it is the one with the most operators.
    """
    for counter in ("optimizer_steps", "backward_passes", "model_calls", "allocations"):
        having = [record for record in records if getattr(record.work, counter)]
        # A loop over two optimizers is part of a step.
        long_sites = {record.site for record in having if record.count > 2}
        having = [record for record in having if record.site in long_sites] or having
        runs: defaultdict[WatchSite, list[LoopRecord]] = defaultdict(list)
        for record in having:
            runs[record.site].append(record)
        outer_sites = {site for record in having for site in record.outer_sites}
        innermost = [of_site for site, of_site in runs.items() if site not in outer_sites]
        if innermost:
            return max(innermost, key=lambda of_site: sum(run.work.allocations for run in of_site))
    return []
