"""Show what the devices send each other, line by line."""

from collections.abc import Iterator, Sequence

from jupyter_devtools.display.blocks import Block, Code, Folded, Inline, Muted, Paragraph, Row, Strong, Table
from jupyter_devtools.display.units import format_bytes, plural
from jupyter_devtools.memory.report.buffer_view import line_with_code
from jupyter_devtools.memory.report.view import MAX_ROWS
from jupyter_devtools.xla.report.model import Collective
from jupyter_devtools.xla.report.traffic import counting_remark, traffic_bytes

_TOP_ROWS = 4


def top_collectives(
    collectives: Sequence[Collective], title: str = "Collectives", where: str = "each device"
) -> Iterator[Block]:
    """Show the lines whose collectives move the most."""
    summary = f": {format_bytes(traffic_bytes(collectives))} of results on {where}"
    if remark := counting_remark(collectives):
        summary += f", {remark}"
    yield Paragraph((Strong(title), summary))
    yield _table(_group_by_line(collectives), _TOP_ROWS)


def all_collectives(collectives: Sequence[Collective]) -> Iterator[Block]:
    """Fold away the whole list, if the table at the top leaves some of it out."""
    groups = _group_by_line(collectives)
    if len(groups) > _TOP_ROWS:
        yield folded_collectives(collectives, f"{plural(len(collectives), 'collective')}, by line")


def folded_collectives(collectives: Sequence[Collective], title: str) -> Block:
    return Folded(Muted(title), [_table(_group_by_line(collectives), MAX_ROWS)])


def _group_by_line(collectives: Sequence[Collective]) -> list[list[Collective]]:
    """Group the collectives of one kind, over the same devices, from one line. The heaviest group comes first."""
    groups: dict[object, list[Collective]] = {}
    for collective in collectives:
        key = (collective.kind, collective.axis, collective.group_size, collective.source)
        groups.setdefault(key, []).append(collective)
    return sorted(groups.values(), key=traffic_bytes, reverse=True)


def _table(groups: Sequence[Sequence[Collective]], max_rows: int) -> Table:
    rows: list[Row] = []
    for group in groups[:max_rows]:
        first = group[0]
        total = format_bytes(traffic_bytes(group))
        rows.append(
            [total, _run_count(group), first.kind, _participants(first), line_with_code(first.source)]
        )
    header = ["Total", "Runs", "Collective", "Over", "Line"]
    return Table(header, rows, numeric=[0, 1], total_rows=len(groups), unbroken=[2, 3])


def _run_count(group: Sequence[Collective]) -> str:
    count = sum(collective.times for collective in group)
    if any(collective.in_unknown_loop for collective in group):
        return f"{count:,} a step"
    return f"{count:,}"


def _participants(collective: Collective) -> Inline:
    if collective.axes:
        return Code(", ".join(collective.axes))
    if collective.group_size:
        return plural(collective.group_size, "device")
    return "pairs"
