"""Show a comparison of cards: one table, and one picture of memory and speed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from jupyter_devtools.display import palette
from jupyter_devtools.display.blocks import (
    Block,
    Code,
    Findings,
    Headline,
    Inline,
    Muted,
    Paragraph,
    Picture,
    Row,
    Strong,
    Table,
)
from jupyter_devtools.display.drawing import PAGE_WIDTH, Box, Drawing, Line, Text
from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.report import blocks_of
from jupyter_devtools.display.units import format_bytes, format_rate, format_seconds, format_seconds_between
from jupyter_devtools.memory.report.cards import CardComparison
from jupyter_devtools.memory.report.view import verdict

# Findings of these kinds put a verdict in doubt.
DOUBTFUL_KINDS = (
    "nothing-on-gpu",
    "fit-limited-by-error",
    "fit-limited-by-data",
    "fit-unfinished",
    "one-card",
    "no-collective",
    "rank-not-rehearsed",
    "collectives-differ",
    "fraction-ignored",
    "branch-not-timed",
    "slow-bfloat16",
    "unseen",
)
# Notes of these kinds bear on the choice of a card.
_NOTES_ON_CHOICE = ("not-compiled", "offloaded")
_FIT_CAVEAT = (
    "Each value lies at the very limit, so take a little less. With a fixed number of steps, a larger batch also "
    "makes a run do more."
)
_BORDERLINE = (
    "A borderline need is within the prediction's error of the limit, so the real run could go either way."
)
_ROW_HEIGHT = 18
_TOP = 22
_MEMORY_LEFT = 92
_SPEED_LEFT = 410
_BAR_WIDTH = 200


class _Speed(NamedTuple):
    """A column of the table, the member of a report that it shows, and the member that has its range."""

    title: str
    member: str
    format: Callable[[float], str]
    range_member: str = ""


_STEP = _Speed("A step", "step_seconds", format_seconds)
_RUN = _Speed("The run", "total_seconds", format_seconds, "total_time")
_SAMPLES = _Speed("Samples a second", "samples_per_second", format_rate)


@blocks_of.register
def _blocks(comparison: CardComparison) -> Iterator[Block]:
    reports = {name: comparison.reports[name] for name in comparison.by_size}
    smallest = comparison.smallest
    label = Muted(next((report.basis.label for report in reports.values()), ""))
    if smallest is not None:
        what = "Smallest set of cards" if (reports[smallest].device_count or 1) > 1 else "Smallest card"
        yield Headline([(Strong(f"{what} that fits: "), Code(smallest)), label])
    elif comparison.errors or any(report.fits is not False for report in reports.values()):
        yield Headline([Strong("Not sure to fit any of these cards"), label])
    else:
        yield Headline([Strong("Fits none of these cards"), label])

    speeds = [
        speed
        for speed in (_STEP, _RUN, _SAMPLES)
        if any(getattr(report, speed.member, None) for report in reports.values())
    ]
    rows: list[Row] = []
    for name, report in reports.items():
        style = Strong if name == smallest else str
        figures = [need_of(report), format_bytes(report.capacity_bytes or 0)]
        rows.append(
            [style(name), style(_answer(report)), *figures, *(_speed(report, speed) for speed in speeds)]
        )
    for name in comparison.errors:
        rows.append([name, Muted("No report: see below"), "", "", *[""] * len(speeds)])
    header = ["Card", "", "Needs", "Has", *(speed.title for speed in speeds)]
    yield Table(header, rows, numeric=range(2, len(header)), unbroken=[0, 1])
    if reports:
        speed = _SAMPLES if _SAMPLES in speeds else next(iter(speeds), None)
        yield Picture(
            partial(_draw, reports, speed), "The memory that each card needs and has, and its speed"
        )

    yield Findings(_findings(comparison))
    caveats = dict.fromkeys(getattr(report, "time_caveat", "") for report in reports.values())
    advice = "For a card's whole report, use .reports[name]. For its remedies, name it alone."
    if any(report.fit is not None for report in reports.values()):
        advice = f"{_FIT_CAVEAT} {advice}"
    yield Paragraph(Muted(" ".join([*caveats, advice]).strip()))


def _findings(comparison: CardComparison) -> list[Finding]:
    reports = [comparison.reports[name] for name in comparison.by_size]
    found = [Finding("error", f"For {name}, {error}") for name, error in comparison.errors.items()]
    of_cards = [finding for report in reports for finding in report.findings]
    for finding in of_cards:
        if (finding.kind in DOUBTFUL_KINDS and finding.level != "note") or finding.kind in _NOTES_ON_CHOICE:
            found.append(finding)
    # Most cards have this note, each with figures of its own. That of the card in the headline matters most.
    of_smallest = comparison.reports[comparison.smallest].findings if comparison.smallest else ()
    found += [finding for finding in (*of_smallest, *of_cards) if finding.kind == "float32-matmul"][:1]
    if any(report.fit is None and words_of(report) == "Borderline" for report in reports):
        found.append(Finding("borderline", _BORDERLINE, level="note"))
    if comparison.smallest is None and all(map(_holds_whole_model, reports)):
        message = "Each rank holds the whole model, so more cards need no less. Name one count alone to try sharding."
        found.append(Finding("replicated", message, level="note"))
    return list(dict.fromkeys(found))


def _holds_whole_model(report: Any) -> bool:
    """Tell whether the ranks only add up their gradients, as under DDP."""
    kinds = {collective.kind for collective in getattr(report, "step_collectives", ())}
    return "all-reduce" in kinds and kinds <= {"all-reduce", "broadcast"} and report.data_parallel_size > 1


def words_of(report: Any) -> str:
    return verdict(report) or "Not sure"


def need_of(report: Any) -> str:
    need_range = getattr(report, "need_range", None)
    if need_range is None:
        return "" if report.needed_bytes is None else format_bytes(report.needed_bytes)
    least_bytes, most_bytes = need_range
    if most_bytes is None:
        return f"at least {format_bytes(least_bytes)}"
    return f"{format_bytes(least_bytes)} to {format_bytes(most_bytes)}"


def _answer(report: Any) -> str:
    if report.fit is None:
        return words_of(report)
    return f"{report.fit.name} = {report.fit.value:,}" if report.fit.value else "No value fits"


def _speed(report: Any, speed: _Speed) -> Inline:
    """A run that does not fit would never get that far."""
    value = getattr(report, speed.member, None)
    if value is None:
        return ""
    time = getattr(report, speed.range_member, None)
    text = speed.format(value) if time is None else format_seconds_between(time.low, time.high)
    return Muted(f"({text})") if report.fits is False else text


def _draw(reports: dict[str, Any], speed: _Speed | None) -> Drawing:
    drawing = Drawing(PAGE_WIDTH, _TOP + _ROW_HEIGHT * len(reports) + 4)
    drawing.shapes.append(Text(_MEMORY_LEFT, 9, "Need, in the frame of the card's memory", bold=True))
    most_bytes = max(max(report.capacity_bytes or 1, report.needed_bytes or 0) for report in reports.values())
    values = {}
    if speed is not None:
        # A card that does not fit gets no bar, so it does not set the scale.
        for name, report in reports.items():
            if report.fits is not False:
                values[name] = getattr(report, speed.member, None) or 0
        drawing.shapes.append(Text(_SPEED_LEFT, 9, speed.title, bold=True))
    for row, (name, report) in enumerate(reports.items()):
        top = _TOP + row * _ROW_HEIGHT
        middle = top + 6
        fails = report.fits is False
        colour = palette.WARNING if fails else palette.ACCENT
        need = _BAR_WIDTH * (report.needed_bytes or 0) / most_bytes
        capacity = _BAR_WIDTH * (report.capacity_bytes or 0) / most_bytes
        drawing.shapes += [
            Text(_MEMORY_LEFT - 8, middle, name, "right"),
            Box(_MEMORY_LEFT, top + 2, max(need, 1), 8, colour, hatched=fails),
            Box(_MEMORY_LEFT, top, capacity, 12, outline=palette.INK),
            Text(_MEMORY_LEFT + max(need, capacity) + 6, middle, _answer(report)),
        ]
        if speed is not None and values.get(name):
            width = _BAR_WIDTH * values[name] / max(values.values())
            drawing.shapes += [
                Box(_SPEED_LEFT, top + 2, max(width, 1), 8, palette.BANDS[2]),
                Text(_SPEED_LEFT + width + 6, middle, speed.format(values[name])),
            ]
    if speed is not None:
        drawing.shapes.append(Line(_SPEED_LEFT, _TOP - 2, _SPEED_LEFT, drawing.height - 6))
    return drawing
