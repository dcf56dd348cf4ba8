"""Show a rehearsal's time: one sentence, and folded away, where it goes."""

from collections.abc import Iterator, Mapping
from typing import Any

from jupyter_devtools.display.blocks import Block, Code, Folded, Inline, Muted, Paragraph, Row, Strong, Table
from jupyter_devtools.display.units import format_rate, format_seconds, format_seconds_between
from jupyter_devtools.memory.profile.findings import phase_name
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.timing.model import PredictedTime
from jupyter_devtools.source.location import Source

_MAX_ROWS = 6
_MAX_CODE = 60
# A run that takes this many times as long as its steps would seem not to add up.
_NOTABLE_REST = 1.25


def time_summary(report: PredictedMemory) -> Iterator[Block]:
    step = report.step_time
    total = report.total_time
    shown = step or total
    if shown is None or not shown.seconds:
        return
    text: list[str] = ["If it fitted: " if report.fits is False else "Time: "]
    if step is not None:
        text += [Strong(_range_of(step)), " a step"]
        if report.batches_per_step > 1:
            text.append(f" of {report.batches_per_step:,} batches")
    if step is not None and total is not None and report.step_count:
        text += [", and ", Strong(_range_of(total)), f" for all {report.step_count:,}"]
        if total.seconds > _NOTABLE_REST * step.seconds * report.step_count:
            text.append(" with the work outside them")
    elif total is not None:
        text += [", and " if step else "", Strong(_range_of(total)), " in all"]
    else:
        text.append(", and the run's end was not seen")
    if total is not None and report.early_exit is not None:
        text.append(f", unless {report.early_exit} stops it early")
    text.append(f". It is bound by {shown.bound}. ")
    if report.samples_per_second:
        text.append(f"That is {format_rate(report.samples_per_second)} samples a second. ")
    yield Paragraph((*text, Muted(report.time_caveat)))


def time_details(report: PredictedMemory) -> Iterator[Block]:
    time = report.step_time or report.total_time
    if time is None or not time.seconds:
        return
    phases = {phase_name(phase) if phase else "the rest": seconds for phase, seconds in time.by_phase.items()}
    tables = [
        _table("Phase", phases, time),
        _table("Waiting for", time.by_bound, time),
        _table(
            "Line, with its backward pass",
            {_line(source): part for source, part in time.by_line.items()},
            time,
        ),
        _table("Module", {_module(path): seconds for path, seconds in time.by_module.items()}, time),
    ]
    what = "a step's" if report.step_time else "the"
    yield Folded(Muted(f"Where {what} {format_seconds(time.seconds)} go"), tables)


def _range_of(time: PredictedTime) -> str:
    return format_seconds_between(time.low, time.high)


def _line(source: Source | None) -> Inline:
    if source is None:
        return Muted("no line of yours")
    return f"{source}: ", Code(source.text[:_MAX_CODE])


def _module(path: str | None) -> Inline:
    return Muted("outside modules") if path is None else Code(path)


def _table(title: str, seconds: Mapping[Any, float], time: PredictedTime) -> Table:
    parts = sorted(((part, name) for name, part in seconds.items() if part), key=lambda item: -item[0])
    rows: list[Row] = [
        [format_seconds(part), f"{part / time.seconds:.0%}", name] for part, name in parts[:_MAX_ROWS]
    ]
    return Table(["", "", title], rows, numeric=[0, 1], total_rows=len(parts))
