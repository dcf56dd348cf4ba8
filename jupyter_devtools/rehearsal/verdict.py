"""Decide between "Fits", "Does not fit" and "Not sure"."""

from collections.abc import Sequence
from dataclasses import replace

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_bytes
from jupyter_devtools.memory.roles import ACTIVATION
from jupyter_devtools.rehearsal.model import PredictedMemory, Unseen

# The findings that state a firm verdict.
_VERDICT_KINDS = ("out-of-memory", "borderline")
# As a share of the peak.
_NOTABLE_GROWTH = 0.05


def with_unseen(report: PredictedMemory, unseen: Sequence[Unseen]) -> PredictedMemory:
    """Withdraw "Fits" if what was not seen could take the room that is left."""
    room = (report.capacity_bytes or 0) - report.needed_bytes
    bounded_bytes = sum(part.extra_bytes or 0 for part in unseen)
    notes = []
    if bounded_bytes <= room or not report.fits:
        notes = [_harmless(part) for part in unseen if part.extra_bytes is not None and report.fits]
        unseen = [part for part in unseen if part.extra_bytes is None]
    if not unseen or not report.fits:
        return replace(report, unseen=tuple(unseen), findings=(*report.findings, *notes))
    is_bounded = all(part.extra_bytes is not None for part in unseen)
    most_bytes = report.needed_bytes + bounded_bytes if is_bounded else None
    return not_sure(
        replace(report, findings=(*report.findings, *notes)), unseen, report.needed_bytes, most_bytes
    )


def with_lower_bound(report: PredictedMemory, causes: Sequence[Unseen], least_bytes: int) -> PredictedMemory:
    """Withdraw "Does not fit" if the run may need as little as `least_bytes`, and that fits."""
    if least_bytes > (report.capacity_bytes or 0):
        return report
    most_bytes = None if report.unseen else report.needed_bytes
    return not_sure(report, [*causes, *report.unseen], least_bytes, most_bytes)


def unseen_gaps(report: PredictedMemory) -> list[Unseen]:
    """The allocator's gaps depend on every size that it has seen, and a loop that grows has skipped most of them."""
    notable_bytes = _NOTABLE_GROWTH * (report.peak_bytes or 0)
    return [
        Unseen(loop.source, "which gaps the growing tensors of this loop leave in the allocator")
        for loop in report.loops
        if loop.skipped_growth_bytes > notable_bytes
    ]


def need_if_compiled(report: PredictedMemory) -> int:
    """A compiler can do without activations, but not without weights, gradients and the optimizer's state."""
    return report.context_bytes + (report.peak_bytes or 0) - report.bytes_by_role[ACTIVATION]


def not_sure(
    report: PredictedMemory, unseen: Sequence[Unseen], least_bytes: int, most_bytes: int | None
) -> PredictedMemory:
    """Give a report that verdict, with the bounds of its need."""
    others = [finding for finding in report.findings if finding.kind not in _VERDICT_KINDS]
    return replace(
        report,
        fits=None,
        cells=tuple(cell._replace(fits=cell.fits or None) for cell in report.cells),
        exhausted_space=None,
        unseen=tuple(unseen),
        need_range=(least_bytes, most_bytes),
        findings=(*(_finding(report, part) for part in unseen), *others),
    )


def _finding(report: PredictedMemory, unseen: Unseen) -> Finding:
    message = f"The rehearsal did not see {unseen.what}{_at(unseen)}."
    room = (report.capacity_bytes or 0) - report.needed_bytes
    if unseen.bytes_per_iteration and room > 0:
        message += (
            f" Memory would run out after about {room // unseen.bytes_per_iteration:,} more iterations."
        )
    if unseen.cause == "early-stop":
        message += (
            f" That rests on results, which are not computed. If the loop goes on, the run needs "
            f"{format_bytes(report.needed_bytes)} and runs out of memory."
        )
    if unseen.cause == "time-limit":
        message += " Raise that limit, as with --time-limit 600. A shorter run would leave out what grows."
    if unseen.extra_bytes is not None:
        message += f" That may add up to {format_bytes(unseen.extra_bytes)}."
    return Finding("unseen", message, source=unseen.source)


def _harmless(unseen: Unseen) -> Finding:
    extra = format_bytes(unseen.extra_bytes or 0)
    message = (
        f"The rehearsal did not see {unseen.what}{_at(unseen)}. That may add up to {extra}, which fits too."
    )
    return Finding("unseen", message, level="note", source=unseen.source)


def _at(unseen: Unseen) -> str:
    return f" ({unseen.source})" if unseen.source else ""
