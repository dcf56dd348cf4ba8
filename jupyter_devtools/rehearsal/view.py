"""Show a rehearsal: the recorded run's view, with the remedies under the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jupyter_devtools.display.blocks import (
    Block,
    Code,
    Diff,
    Findings,
    Folded,
    Heading,
    Headline,
    Inline,
    Muted,
    OfferedCode,
    Paragraph,
    Row,
    Strong,
    Table,
    TextChange,
)
from jupyter_devtools.display.report import blocks_of
from jupyter_devtools.display.units import format_bytes, format_seconds
from jupyter_devtools.memory.profile.view import recorded_blocks
from jupyter_devtools.memory.report.cards_view import DOUBTFUL_KINDS, need_of, words_of
from jupyter_devtools.rehearsal.model import CellMemory, PredictedMemory, Trial
from jupyter_devtools.rehearsal.ranks.view import ranks_details, ranks_summary
from jupyter_devtools.rehearsal.timing.view import time_details, time_summary

# These come right under it, with those that explain it.
_URGENT_KINDS = ("out-of-memory", "borderline", "weights-too-large", *DOUBTFUL_KINDS)
# These are shown under the table of remedies.
_KINDS_ABOUT_REMEDIES = (
    "attention-by-hand",
    "remedies-left-out",
    "sharding-estimate",
    "batch-that-fits",
    "graph-kept",
    "sharding-fits",
)
# Of a long output, this many lines are shown at each end.
_PRINTED_LINES = 10
_MAX_CELL_ROWS = 12


@blocks_of.register
def _blocks(report: PredictedMemory) -> Iterator[Block]:
    about_remedies = []
    about_run = []
    for finding in report.findings:
        if finding.kind in _KINDS_ABOUT_REMEDIES:
            about_remedies.append(finding)
        # A finding with a saving is a remedy, which the table shows.
        elif finding.saving is None:
            about_run.append(finding)

    if report.peak_bytes:
        yield from recorded_blocks(
            replace(report, findings=tuple(about_run)),
            _URGENT_KINDS,
            above_chart=[
                *time_summary(report),
                *_remedies(report),
                Findings(about_remedies),
                *ranks_summary(report),
                *_cells(report),
            ],
            more_figures=_figures(report),
            headline=headline(report),
        )
        yield from time_details(report)
        yield from ranks_details(report)
    elif report.fits is None:
        yield headline(report)
        yield Findings(about_run)
    else:
        yield Headline([Strong("No memory"), f"on {report.target}", Muted(report.basis.label)])
        yield Findings(about_run)
    if report.printed.strip():
        yield _printed(report.printed)


def headline(report: PredictedMemory) -> Headline:
    """Give the verdict, and the one figure that it rests on against the limit."""
    parts: list[Inline] = [(Strong(words_of(report)), f" on {report.target}")]
    if report.fits is None:
        first = report.unseen[0]
        parts.append(f"did not see {first.what}" + (f" ({first.source})" if first.source else ""))
    capacity = format_bytes(report.capacity_bytes or 0)
    return Headline(
        [*parts, ("needs ", Strong(need_of(report)), f" of {capacity}"), Muted(report.basis.label)]
    )


def _cells(report: PredictedMemory) -> Iterator[Block]:
    """Show a row for each cell of a notebook. Of a long one, and of the cells before a rehearsed one, show fewer."""
    on_card = [cell for cell in report.cells if cell.uses_card]
    if report.is_whole_file and 1 < len(report.cells) <= _MAX_CELL_ROWS:
        yield _cell_table(report.cells)
        return
    if len(on_card) > 1:
        yield _cell_table(on_card)
    if report.is_whole_file and len(report.cells) > max(len(on_card), 1):
        yield Folded(Muted("Every cell"), [_cell_table(report.cells)], in_text=True)


def _cell_table(cells: Sequence[CellMemory]) -> Table:
    first_failure = next((cell for cell in cells if not cell.fits), None)
    rows: list[Row] = []
    for cell in cells:
        remark: Inline = ""
        if cell is first_failure:
            remark = Strong("may run out of memory" if cell.fits is None else "runs out of memory")
        time = format_seconds(cell.seconds) if cell.seconds else ""
        rows.append([cell.label, format_bytes(cell.peak_bytes), format_bytes(cell.end_bytes), time, remark])
    return Table(["", "Peak", "Leaves", "Time", ""], rows, numeric=[1, 2, 3], unbroken=[0])


def _remedies(report: PredictedMemory) -> Iterator[Block]:
    """Show a table of the trials, the code of the best, and folded away, the code of the others."""
    if not report.trials:
        return
    rows: list[Row] = []
    best_code: list[Block] = []
    other_code: list[Block] = []
    for trial, remedy in zip(report.trials, report.remedies, strict=True):
        is_best = trial is report.best_trial
        style = Strong if is_best and trial.fits else str
        rows.append(
            [
                style(remedy.title),
                format_bytes(trial.peak_bytes),
                format_bytes(trial.needed_bytes),
                "" if trial.relative_time is None else _cost(trial.relative_time),
                style(_verdict(trial)),
            ]
        )
        if is_best:
            is_safe = trial.fits and not trial.is_borderline
            summary = "The change that fits" if is_safe else "The change that comes closest"
            best_code = [Heading(summary), *_changes(report, remedy.title, trial)]
        else:
            other_code += _changes(report, remedy.title, trial)
    yield Table(["Remedy, rehearsed", "Peak", "Needs", "Time", ""], rows, numeric=[1, 2, 3], unbroken=[4])
    yield from best_code
    if other_code:
        yield Folded(Muted("The changes of the other remedies"), other_code)


def _changes(report: PredictedMemory, title: str, trial: Trial) -> Iterator[Block]:
    """Show a trial as a diff and, folded away, as the whole cells to paste."""
    advice = ""
    if not report.is_whole_file and any(edit.path and not edit.is_rehearsed for edit in trial.edits):
        advice = " After the change, restart the kernel."
    elif not report.is_whole_file and trial.earlier_code:
        advice = " After the change, run the cells again from the first that it touches."
    if trial.device_count != (report.device_count or 1):
        advice += f" Start it with torchrun, as {trial.device_count} processes."
    yield Paragraph(f"{title}.{advice}")
    yield Diff([TextChange(edit.label, edit.before, edit.after, edit.path) for edit in trial.edits])
    whole: list[Block] = []
    for edit in trial.edits:
        if edit.path is None or edit.is_rehearsed:
            whole += [Paragraph(Muted(f"In place of {edit.label}:")), OfferedCode(edit.after)]
    if whole:
        yield Folded(Muted("The whole code, to paste"), whole)


def _cost(relative_time: float) -> str:
    return f"{relative_time - 1:+.0%}".replace("-", "−") if relative_time < 2 else f"{relative_time:.1f}×"


def _verdict(trial: Trial) -> str:
    if trial.fits is None:
        return "not sure"
    if trial.is_borderline:
        return "borderline"
    return "fits" if trial.fits else "does not fit"


def _figures(report: PredictedMemory) -> Iterator[Row]:
    if report.context_bytes:
        yield ["Capacity from", report.gpu.capacity_source]
        yield [
            "CUDA context",
            f"about {format_bytes(report.context_bytes - report.nccl_bytes)}, which has to fit too",
        ]
    if report.nccl_bytes:
        yield [
            "NCCL",
            f"an allowance of {format_bytes(report.nccl_bytes)}, by measurements on A100s in NCCL's issue 964",
        ]
    error = format_bytes(report.basis.error_bytes)
    yield ["Has to fit", f"{report.needed_bytes:,} bytes, give or take {error}"]
    if report.attention_kernels:
        yield ["Attention kernel", ", ".join(report.attention_kernels)]
    yield ["Your files", report.protection]


def _printed(text: str) -> Block:
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) > 2 * _PRINTED_LINES:
        lines = [*lines[:_PRINTED_LINES], "…", *lines[-_PRINTED_LINES:]]
    table = Table([""], [[Code(line)] for line in lines])
    return Folded(Muted("What it printed, with assumed values"), [table])
