"""Make the report of a rehearsal, from the card's memory and from what the readers of its trace have kept."""

from dataclasses import replace

from jupyter_devtools.memory.profile.assemble import assemble_report, source_of
from jupyter_devtools.memory.profile.model import Growth, RecordedBuffer
from jupyter_devtools.memory.report.model import Basis
from jupyter_devtools.rehearsal.cell_peaks import CellPeaks
from jupyter_devtools.rehearsal.cuda.memory.card_memory import CardMemory
from jupyter_devtools.rehearsal.cuda.memory.figures import figures_of
from jupyter_devtools.rehearsal.cuda.memory.replay import AllocationLog
from jupyter_devtools.rehearsal.cuda.notes import NoteLog, ValueAssumed
from jupyter_devtools.rehearsal.loops.kept_memory import KEPT_BY_SKIPPED
from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun
from jupyter_devtools.rehearsal.model import Assumption, FailedRequest, PredictedMemory
from jupyter_devtools.rehearsal.plan import Budget
from jupyter_devtools.rehearsal.script import Script

_MAX_PRINTED_CHARACTERS = 4000
# This many steps of an optimizer are a loop, even if none was watched.
_LEAST_STEPS_OF_LOOP = 3


def predicted_memory(
    script: Script,
    budget: Budget,
    memory: CardMemory,
    allocations: AllocationLog,
    notes: NoteLog,
    loops: WatchedRun,
    peaks: CellPeaks,
) -> PredictedMemory:
    """Make the report, without findings and without what the code wrote or printed."""
    allocator = memory.allocator
    fits = allocator.peak_needed <= budget.allocator_bytes
    runs_whole = script.kind in ("notebook", "script")
    assumptions = [Assumption(source, note.value) for source, note in notes.by_line(ValueAssumed).items()]
    report = assemble_report(
        PredictedMemory,
        memory.account,
        script.name,
        _basis(budget, allocator.peak_needed, allocations),
        start_step=0 if runs_whole else peaks.start_step,
        start_bytes=0 if runs_whole else peaks.start_bytes,
        cells=tuple(peaks.cells),
        is_whole_file=runs_whole,
        copied=script.copied.names if script.copied and script.kind == "cell" else (),
        reserved_bytes=allocator.peak_reserved,
        pinned_bytes=allocator.peak_needed,
        context_bytes=budget.context_bytes,
        capacity_bytes=budget.capacity_bytes,
        fits=fits,
        exhausted_space=None if fits else "device",
        target=budget.name,
        device_count=budget.rank and budget.rank.world_size,
        rank=budget.rank and budget.rank.number,
        attention_kernels=tuple(kernel.value for kernel in notes.attention_kernels),
        assumptions=tuple(assumptions),
        loops=tuple(loops.results.shortened.values()),
        early_exit=loops.uncertainty.early_exit,
        first_failure=peaks.first_failure,
    )
    return _with_watched_iterations(report, loops)


def replayed_for(report: PredictedMemory, budget: Budget, allocations: AllocationLog) -> PredictedMemory:
    """Give a report the figures of another budget, or of a card that runs the same kernels. Its buffers stay."""
    figures = figures_of(allocations)
    failure = figures.first_failure
    cells = [cell._replace(**own._asdict()) for cell, own in zip(report.cells, figures.cells, strict=True)]
    if not cells:
        return replace(report, target=budget.name, capacity_bytes=budget.capacity_bytes)
    started_with = [0, *(cell.end_bytes for cell in cells)][-2] - [
        0,
        *(cell.end_bytes for cell in report.cells),
    ][-2]
    return replace(
        report,
        basis=_basis(budget, figures.needed_bytes, allocations),
        cells=tuple(cells),
        peak_bytes=max(cell.peak_bytes for cell in cells),
        start_bytes=report.start_bytes + (0 if report.is_whole_file else started_with),
        end_bytes=cells[-1].end_bytes,
        reserved_bytes=figures.reserved_bytes,
        pinned_bytes=figures.needed_bytes,
        context_bytes=budget.context_bytes,
        nccl_bytes=0 if budget.given_bytes else budget.nccl_bytes,
        capacity_bytes=budget.capacity_bytes,
        fits=failure is None,
        exhausted_space=None if failure is None else "device",
        target=budget.name,
        first_failure=failure
        and FailedRequest(failure.nbytes, source_of(failure.site.place), failure.allocated_bytes),
    )


def _basis(budget: Budget, needed_bytes: int, allocations: AllocationLog) -> Basis:
    # The optional allocations are cuDNN's workspaces, whose size is only an estimate.
    estimates = [allocation.nbytes for allocation in allocations.allocations() if allocation.is_optional]
    error_bytes = budget.error_bytes(needed_bytes) + max(estimates, default=0) // 2
    detail = f"a rehearsal for the {budget.gpu.title}, replayed through CUDA's caching allocator"
    return Basis("predicted", detail, error_bytes=error_bytes)


def _with_watched_iterations(report: PredictedMemory, loops: WatchedRun) -> PredictedMemory:
    """The account cannot tell a library's loop over layers or weights from iterations. The watched loops can."""
    results = loops.results
    fastest = results.notable_growth(loops.progress)
    iterations = fastest.iterations or loops.progress.work().optimizer_steps or results.iterations
    if iterations < _LEAST_STEPS_OF_LOOP and not fastest.nbytes:
        return replace(report, growth=None, iterations=0, last_iteration=None, is_steady=False)
    growth = None
    # The account has only seen the iterations that ran, so it is the loops that know the rate.
    if report.growth is not None and fastest.nbytes:
        growth = Growth(fastest.nbytes, _kept_buffers(report, report.growth), fastest.source)
    return replace(
        report, growth=growth, iterations=iterations or report.iterations, is_steady=not fastest.nbytes
    )


def _kept_buffers(report: PredictedMemory, counted: Growth) -> tuple[RecordedBuffer, ...]:
    """The account may have followed another loop, or take what is made after it for its results."""
    copies = tuple(buffer for buffer in report.buffers if buffer.name == KEPT_BY_SKIPPED)
    lines = {copy.source for copy in copies}
    return tuple(buffer for buffer in counted.buffers if buffer.source in lines) or copies or counted.buffers


def shorten_output(printed: str) -> str:
    """Keep the last state of each progress bar, and of a long text both ends, since results come last."""
    lines = []
    for line in printed.split("\n"):
        states = line.rstrip("\r").split("\r")
        lines.append(states[-1])
    text = "\n".join(lines)
    if len(text) <= _MAX_PRINTED_CHARACTERS:
        return text
    half = _MAX_PRINTED_CHARACTERS // 2
    return f"{text[:half]}\n…\n{text[-half:]}"
