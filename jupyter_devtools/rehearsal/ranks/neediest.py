"""Rehearse the ranks that may differ from rank 0, and report on the one that needs most."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from textwrap import shorten

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.display.units import format_bytes
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.plan import RehearsalOutcome
from jupyter_devtools.source.location import Source, source_at

_MAX_ERROR = 160
_MAX_LISTED = 9
# Needs that differ by less count as equal.
_NOTABLE_SHARE = 0.01


def neediest_rank(
    first: RehearsalOutcome, rehearse_rank: Callable[[int], RehearsalOutcome]
) -> RehearsalOutcome:
    """Given rank 0's outcome, return that of the rank which needs most, with a finding on the others."""
    if not first.other_ranks:
        return first
    outcomes = [first]
    findings = []
    for rank in first.other_ranks:
        try:
            outcomes.append(rehearse_rank(rank))
        except (
            Exception
        ) as error:  # It may read what only rank 0 makes, such as a file or a broadcast object.
            findings = [_not_rehearsed(rank, error)]
    neediest = max(outcomes, key=lambda outcome: outcome.report.needed_bytes)
    reports = [outcome.report for outcome in outcomes]
    needs = {report.rank or 0: report.needed_bytes for report in reports}
    if min(needs.values()) < (1 - _NOTABLE_SHARE) * max(needs.values()):
        findings.append(_ranks_differ(needs, neediest.report))
    findings += [finding for other in outcomes[1:] for finding in _collectives_differ(first, other)][:1]
    report = replace(neediest.report, needs_by_rank=needs, findings=(*neediest.report.findings, *findings))
    return neediest._replace(report=report)


def _not_rehearsed(rank: int, error: Exception) -> Finding:
    cause = "--time-limit was reached"
    if not isinstance(error, TimeoutError):
        cause = "by itself, it raised " + shorten(f"{type(error).__name__}: {error}", _MAX_ERROR).rstrip(".")
    message = f"The code treats its ranks differently, and the verdict does not cover rank {rank}: {cause}."
    return Finding("rank-not-rehearsed", message)


def _ranks_differ(needs: dict[int, int], report: PredictedMemory) -> Finding:
    parts = [f"rank {rank} needs {format_bytes(nbytes)}" for rank, nbytes in needs.items()]
    message = f"The ranks differ: {some_of(parts, _MAX_LISTED)}. This report is that of rank {report.rank}."
    if len(needs) < (report.device_count or 1):
        message += " The others were not rehearsed."
    return Finding("ranks-differ", message, level="note")


def _count_of(kind: str, report: PredictedMemory) -> int:
    return sum(collective.times for collective in report.collectives if collective.kind == kind)


def _collectives_differ(first: RehearsalOutcome, other: RehearsalOutcome) -> Iterator[Finding]:
    """Find a collective that only one rank comes to, and that the other does not make up for elsewhere."""
    if first.report.unseen or other.report.unseen:
        return
    for kind, places in sorted(first.collective_stacks ^ other.collective_stacks):
        if places and _count_of(kind, first.report) != _count_of(kind, other.report):
            has, lacks = (first, other) if (kind, places) in first.collective_stacks else (other, first)
            source = source_at(*places[0])
            message = (
                f"Rank {has.report.rank} makes a collective that rank {lacks.report.rank} does not: the {kind} at "
                f"{source}. If both are in its group, the real run hangs."
            )
            yield Finding("collectives-differ", message, source=source)
            return
    yield from _counts_differ(first.report, other.report)


def _counts_differ(first: PredictedMemory, other: PredictedMemory) -> Iterator[Finding]:
    """Find a line that one rank comes to more often, as with batches that do not divide among the ranks."""
    own, others = _totals_by_line(first), _totals_by_line(other)
    for (kind, source), (times, nbytes) in own.items():
        other_times, other_bytes = others.get((kind, source), (times, nbytes))
        # DDP's first step sends the same bytes in fewer buckets, and a gathered object has its rank's own size.
        if times != other_times and nbytes != other_bytes:
            message = (
                f"Rank {first.rank} makes the {kind} at {source} {times:,} times, and rank {other.rank} "
                f"{other_times:,} times. If both are in its group, the real run hangs."
            )
            yield Finding("collectives-differ", message, source=source)


def _totals_by_line(report: PredictedMemory) -> dict[tuple[str, Source | None], tuple[int, int]]:
    totals: dict[tuple[str, Source | None], tuple[int, int]] = {}
    for collective in report.collectives:
        times, nbytes = totals.get((collective.kind, collective.source), (0, 0))
        totals[collective.kind, collective.source] = (times + collective.times, nbytes + collective.nbytes)
    return totals
