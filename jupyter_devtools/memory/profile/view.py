"""Show a recorded run: its peak, the timeline by role, and the tables of what is alive at the peak."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from jupyter_devtools.display.blocks import (
    Block,
    Code,
    Findings,
    Folded,
    Headline,
    Inline,
    Muted,
    Paragraph,
    Picture,
    Row,
    Strong,
    Table,
)
from jupyter_devtools.display.drawing import Drawing
from jupyter_devtools.display.report import blocks_of
from jupyter_devtools.display.units import format_bytes, plural
from jupyter_devtools.display.wording import comma_list
from jupyter_devtools.memory.profile import tables
from jupyter_devtools.memory.profile.findings import phase_name
from jupyter_devtools.memory.profile.model import RecordedMemory
from jupyter_devtools.memory.report.names import total_bytes
from jupyter_devtools.memory.report.view import fit_headline, verdict

_MAX_OTHER_DEVICES = 2


@blocks_of.register
def _blocks(report: RecordedMemory) -> Iterator[Block]:
    return recorded_blocks(report)


def recorded_blocks(
    report: RecordedMemory,
    urgent_kinds: Collection[str] = ("out-of-memory",),
    above_chart: Iterable[Block] = (),
    more_figures: Iterable[Row] = (),
    headline: Headline | None = None,
) -> Iterator[Block]:
    """Show a report.

    Args:
        report: Of a real run or of a rehearsal.
        urgent_kinds: The kinds of findings that come right under the headline. The others come below the chart.
        above_chart: Blocks that come between the urgent findings and the chart.
        more_figures: Rows that join the exact figures at the end.
        headline: In place of the usual one.
    """
    if report.peak_bytes is None:
        yield Headline([Muted("Still recording. The report is complete when the block ends.")])
        return
    if report.fit:
        yield Headline(list(fit_headline(report.fit, report.capacity_bytes)))
    if report.timeline is None:
        yield from _without_memory(report)
        return
    yield headline or Headline(list(_headline(report)))
    urgent = [
        finding for finding in report.findings if finding.kind in urgent_kinds and finding.level != "note"
    ]
    yield Findings(urgent)
    yield from above_chart
    yield _chart(report)
    yield Paragraph(tuple(_summary(report)))
    yield tables.by_line(report)
    yield Findings([finding for finding in report.findings if finding not in urgent])
    yield from _details(report)
    yield Folded(Muted("How the peak is known"), [Table(None, [*_figures(report), *more_figures])])


def _without_memory(report: RecordedMemory) -> Iterator[Block]:
    is_incomplete = any(finding.kind == "incomplete" for finding in report.findings)
    words = "Nothing could be recorded" if is_incomplete else "No tensor or JAX array took memory"
    yield Headline([Strong(words), *_failure(report)])
    yield Findings(report.findings)


def _headline(report: RecordedMemory) -> Iterator[Inline]:
    on_device = f" on {report.target or report.device}"
    has_run_out = report.failure is not None and report.fits is False
    words = "Out of memory" if has_run_out else verdict(report)
    if words:
        yield Strong(words), on_device

    about = "about " if report.peak_is_estimate else ""
    peak = Strong(format_bytes(report.peak_bytes or 0))
    # The capacity follows the last figure, since that is the one that has to fit.
    of_capacity = f" of {format_bytes(report.capacity_bytes)}" if report.capacity_bytes else ""
    if report.fits is None:
        yield f"Peak {about}", peak, on_device
    elif report.reserved_bytes:
        yield f"peak {about}", peak
    else:
        yield f"peak {about}", peak, of_capacity
    if report.reserved_bytes:
        yield f"{format_bytes(report.reserved_bytes)} reserved{of_capacity}"

    if report.others:
        peaks = [f"{format_bytes(other.peak_bytes or 0)} on {other.device}" for other in report.others]
        yield f"not counting {comma_list(peaks, _MAX_OTHER_DEVICES)}"
    if report.fits is not False:
        yield from _failure(report)
    yield Muted(report.basis.label)


def _failure(report: RecordedMemory) -> Iterator[Inline]:
    if report.failure:
        yield "stopped by ", Code(report.failure)


def _chart(report: RecordedMemory) -> Picture:
    shares = [
        f"{report.roles[role]} {format_bytes(size)}" for role, size in report.bytes_by_role.most_common()
    ]
    return Picture(partial(_draw, report), f"Memory over the run by role. At the peak: {', '.join(shares)}")


def _draw(report: RecordedMemory) -> Drawing:
    from jupyter_devtools.memory.report.chart import draw_roles

    if report.last_iteration is None:
        return draw_roles(report, f"Memory on {report.target or report.device}")
    return draw_roles(
        report, plural(report.iterations, "iteration"), ("The last whole one", report.last_iteration)
    )


def _summary(report: RecordedMemory) -> Iterator[str]:
    """Tell the run in one line: the start, the peak and where it came, and the end."""
    yield f"Started with {format_bytes(report.start_bytes)}, "
    rise = (report.peak_bytes or 0) - report.start_bytes
    if rise > 0:
        yield "rose by "
        yield Strong(format_bytes(rise))
        yield f" to a peak of {format_bytes(report.peak_bytes or 0)}" if report.start_bytes else " to a peak"
        if report.peak_phase:
            yield f" in the {phase_name(report.peak_phase)}"
        if report.peak_source:
            yield f" ({report.peak_source})"
    else:
        yield "never rose above that"

    change = report.end_bytes - report.start_bytes
    if change == 0:
        yield ", and ended as it started."
    else:
        direction = "more" if change > 0 else "less"
        yield ", and ended with "
        yield Strong(f"{format_bytes(abs(change))} {direction}")
        yield " than at the start."

    if report.growth:
        yield f" Each of {report.iterations:,} iterations adds {format_bytes(report.growth.bytes_per_iteration)}."
    elif report.is_steady:
        yield f" It did not grow over {report.iterations:,} iterations."


def _details(report: RecordedMemory) -> Iterator[Folded]:
    if any(buffer.module for buffer in report.at_peak):
        yield Folded(Muted("At the peak, by module"), [tables.by_module(report)], in_text=True)
    yield Folded(Muted("At the peak, by tensor"), [tables.by_tensor(report.at_peak)])
    left = report.left_behind
    if left:
        summary = f"Left behind: {format_bytes(total_bytes(left))} in {plural(len(left), 'buffer')}"
        yield Folded(Muted(summary), [tables.by_tensor(left)])
    for other in report.others:
        summary = f"Also on {other.device}: peak {format_bytes(other.peak_bytes or 0)}"
        yield Folded(Muted(summary), list(recorded_blocks(other)))


def _figures(report: RecordedMemory) -> Iterator[Row]:
    yield ["Peak", f"{report.peak_bytes:,} bytes: {report.peak_basis}"]
    if report.reserved_bytes:
        yield ["Reserved", f"{report.reserved_bytes:,} bytes, with the allocator's cache and the gaps in it"]
    if report.capacity_bytes:
        yield ["Capacity", f"{report.capacity_bytes:,} bytes"]
    yield ["At the start", f"{report.start_bytes:,} bytes"]
    yield ["At the end", f"{report.end_bytes:,} bytes"]
