"""Show a memory report.

`_report_blocks` is the view of any report. A producer with more to say registers a view of its own, and puts its
blocks between these same parts: `overview`, `rankings` and `how_it_is_known`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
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
from jupyter_devtools.display.units import format_bytes, percent, plural
from jupyter_devtools.display.wording import comma_list
from jupyter_devtools.layout.views.card import size_summary
from jupyter_devtools.memory.report.buffer_view import BufferGroup, buffer_table
from jupyter_devtools.memory.report.model import AnyReport, Buffer, Fit, MemoryReport
from jupyter_devtools.memory.report.names import (
    bytes_by_root,
    can_have_padding,
    group_similar,
    space_name,
    total_bytes,
)

# The most rows of a table that is on show, and of one that is folded away.
TOP_ROWS = 5
MAX_ROWS = 20
# The shares of the peak below which a role or a variable is not named, and a group of buffers gets no row.
_MIN_NAMED_PERCENT = 1
_MIN_ROW_PERCENT = 0.5
_MAX_NAMED_VARIABLES = 3
_URGENT_KINDS = ("out-of-memory",)


@blocks_of.register(MemoryReport)
def _report_blocks(report: AnyReport) -> Iterator[Block]:
    top = top_groups(report, TOP_ROWS)
    yield from overview(report, top, _URGENT_KINDS)
    yield Findings([finding for finding in report.findings if finding.kind not in _URGENT_KINDS])
    yield from rankings(report, top)
    yield from how_it_is_known(report)


def top_groups(report: AnyReport, count: int) -> Sequence[BufferGroup]:
    """Pick up to `count` groups of buffers that weigh most at the peak.

    The largest buffer of that memory is among them even if it lives at another step.
    """
    groups = group_similar(report.at_peak or report.buffers)[:count]
    if report.timeline:
        min_bytes = (report.peak_bytes or 0) * _MIN_ROW_PERCENT / 100
        while len(groups) > 1 and total_bytes(groups[-1]) < min_bytes:
            groups.pop()
    largest = _largest_buffer(report)
    if largest is not None and all(group[0].nbytes < largest.nbytes for group in groups):
        groups = groups[: count - 1]
        groups.append([largest])
    return groups


def _largest_buffer(report: AnyReport) -> Buffer | None:
    """Return the largest buffer in the memory that the peak is of."""
    for buffer in report.buffers:
        if buffer.memory_space == report.memory_space:
            return buffer
    return None


def overview(report: AnyReport, top: Sequence[BufferGroup], urgent_kinds: Collection[str]) -> Iterator[Block]:
    """Show the answer, the findings that cannot wait, the chart, and the heaviest buffers.

    Args:
        report: The report to show.
        top: The groups of buffers for the table, from `top_groups`.
        urgent_kinds: The kinds of findings that come before the chart. The caller shows the others.
    """
    if report.fit is not None:
        yield Headline(list(fit_headline(report.fit, report.capacity_bytes)))
    yield Headline(list(_headline(report)))
    yield Findings([finding for finding in report.findings if finding.kind in urgent_kinds])
    if report.timeline:
        if report.timeline.step_count > 1 and report.buffers:
            yield Picture(partial(_draw, report), "Device memory at each step, as data and padding")
        parts = _parts_of_the_peak(report)
        if parts:
            yield Paragraph((Strong("At the peak"), f": {', '.join(parts)}"))
    if top:
        yield buffer_table(report, top)


def verdict(report: AnyReport) -> str | None:
    """Say in a word or three whether the run fits, or return None if the device is not known."""
    if report.fits is None:
        return None
    if report.is_borderline:
        return "Borderline"
    return "Fits" if report.fits else "Does not fit"


def fit_headline(fit: Fit, capacity_bytes: int | None) -> Iterator[Inline]:
    """List the parts of the line that answers `--fit`."""
    if fit.value == 0:
        yield Strong("Not even "), Code(f"{fit.name} = 1"), Strong(" fits")
    elif fit.is_unbounded:
        yield Strong("Every "), Code(fit.name), Strong(f" up to {fit.value:,} fits")
        yield "is it the variable that sets the size?"
    else:
        yield Strong("Largest that fits: "), Code(f"{fit.name} = {fit.value}")
        failures = [attempt for attempt in fit.attempts if not attempt.fits]
        smallest = min(failures, key=lambda attempt: attempt.value)
        if smallest.needed_bytes:
            need = format_bytes(smallest.needed_bytes)
            if capacity_bytes and need == format_bytes(capacity_bytes):
                need = f"{format_bytes(smallest.needed_bytes - capacity_bytes)} too much"
            yield f"{smallest.value:,} needs {need}"
    yield Muted(f"{plural(len(fit.attempts), 'value')} tried")


def _headline(report: AnyReport) -> Iterator[Inline]:
    """List the parts of the first line: `Fits on t4 · peak 2 GiB of 15 GiB · 3% of it padding · measured`."""
    yield _verdict_on_target(report)
    if report.peak_bytes is not None:
        yield _peak_of_capacity(report, report.peak_bytes)
        padding = _padding_share(report, report.peak_bytes)
        if padding is not None:
            yield padding
        yield Muted(report.basis.label)
    elif report.buffers:
        stored_bytes = total_bytes(report.at_peak)
        yield f"{plural(len(report.at_peak), 'buffer')} listed"
        yield size_summary(stored_bytes - report.padding_bytes, stored_bytes)


def _verdict_on_target(report: AnyReport) -> Inline:
    """Give the verdict and the device. Without a verdict, the name of the run takes its place."""
    on_target = f" on {report.target}" if report.target else ""
    answer = verdict(report)
    if answer is None:
        return Code(report.name), on_target
    if report.exhausted_space is not None and report.exhausted_space != report.memory_space:
        answer += f" in {space_name(report.exhausted_space)}"
    return Strong(answer), on_target


def _peak_of_capacity(report: AnyReport, peak_bytes: int) -> Inline:
    before = "peak about " if report.peak_is_estimate else "peak "
    after = ""
    if report.capacity_bytes:
        after += f" of {format_bytes(report.capacity_bytes)}"
    # The main memory goes without saying, unless the line names another.
    if report.memory_space != "device" or report.exhausted_space not in ("device", None):
        after += f" {space_name(report.memory_space)}"
    if report.device_count is not None and report.device_count > 1:
        after += f" on each of {report.device_count:,} devices"
    return before, Strong(format_bytes(peak_bytes)), after


def _padding_share(report: AnyReport, peak_bytes: int) -> Inline | None:
    """Say how much of the peak is padding, or return None if there is nothing to say."""
    padding_bytes = report.padding_bytes
    knows_all_buffers = report.timeline is not None
    if padding_bytes == 0:
        if knows_all_buffers and can_have_padding(report):
            return "no padding"
        return None
    share = percent(min(padding_bytes, peak_bytes), peak_bytes)
    if knows_all_buffers and share == "<1%":
        return "<1% of it padding"
    at_least = "" if knows_all_buffers else "at least "
    return at_least, Strong(share), f" of it padding ({format_bytes(padding_bytes)})"


def _parts_of_the_peak(report: AnyReport) -> list[str]:
    """Say what the peak is made of, role by role: `arguments 3 GiB (params 2 GiB, batch 1 GiB)`."""
    peak_bytes = report.peak_bytes or 0
    min_bytes = peak_bytes * _MIN_NAMED_PERCENT / 100
    parts = []
    for role, nbytes in report.bytes_by_role.most_common():
        if nbytes <= min_bytes:
            continue
        part = f"{report.roles[role]} {format_bytes(nbytes)}"
        variables = _variables_with_bytes(report, role, min_bytes)
        if len(variables) > 1:
            part += f" ({comma_list(variables, _MAX_NAMED_VARIABLES)})"
        parts.append(part)
    gap_bytes = peak_bytes - total_bytes(report.at_peak)
    if report.reserved_bytes and gap_bytes > min_bytes:
        parts.append(f"gaps between buffers {format_bytes(gap_bytes)}")
    return parts


def _variables_with_bytes(report: AnyReport, role: str, min_bytes: float) -> list[str]:
    """List the variables that have more than `min_bytes` of a role at the peak, each with its size."""
    # What an operation has made is only a copy of what its path names.
    buffers = [buffer for buffer in report.at_peak if buffer.role == role and not buffer.operation]
    variables = []
    for name, nbytes in bytes_by_root(buffers):
        if nbytes > min_bytes:
            variables.append(f"{name} {format_bytes(nbytes)}")
    return variables


def _draw(report: AnyReport) -> Drawing:
    # The chart needs the font, which text output never loads.
    from jupyter_devtools.memory.report.chart import draw_memory

    return draw_memory(report)


def rankings(report: AnyReport, top: Sequence[BufferGroup]) -> Iterator[Block]:
    """Fold away all buffers by size, unless `top` has shown them, and the padded ones by waste."""
    if len(report.buffers) > len(top):
        summary = f"{plural(len(report.buffers), 'buffer')} in all memories, by size"
        yield _folded_ranking(report, summary, report.buffers)
    padded = [buffer for buffer in report.buffers if buffer.padding_bytes]
    if padded:
        padded.sort(key=lambda buffer: buffer.padding_bytes, reverse=True)
        yield _folded_ranking(report, f"{plural(len(padded), 'padded buffer')}, by waste", padded)


def _folded_ranking(report: AnyReport, summary: str, buffers: Sequence[Buffer]) -> Block:
    groups_of_one = [[buffer] for buffer in buffers[:MAX_ROWS]]
    return Folded(Muted(summary), [buffer_table(report, groups_of_one, total_rows=len(buffers))])


def how_it_is_known(report: AnyReport, more_rows: Iterable[Row] = ()) -> Iterator[Block]:
    """Fold away the exact figures and their source. `more_rows` are the producer's own, each a label and a text."""
    if report.peak_bytes is None:
        return
    rows: list[Row] = [
        ["Of", Code(report.name)],
        ["Peak", f"{report.peak_bytes:,} bytes: {report.peak_basis}"],
    ]
    if report.reserved_bytes and report.reserved_bytes != report.peak_bytes:
        rows.append(["Has to fit", f"{report.reserved_bytes:,} bytes, with the gaps between buffers"])
    if report.timeline:
        by_role = report.bytes_by_role
        parts = [f"{report.roles[role]} {format_bytes(nbytes)}" for role, nbytes in by_role.most_common()]
        label = f"Live at step {report.timeline.peak_step:,}"
        rows.append([label, f"{by_role.total():,} bytes: {', '.join(parts)}"])
    rows += more_rows
    yield Folded(Muted("How the peak is known"), [Table(None, rows)])
