"""Show which rank a report is of, what it exchanges with the others, and over which links."""

from collections.abc import Iterator

from jupyter_devtools.display.blocks import Block, Muted, Paragraph
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.xla.report.collective_view import folded_collectives, top_collectives


def ranks_summary(report: PredictedMemory) -> Iterator[Block]:
    if (report.device_count or 1) == 1:
        return
    text = f"The figures are those of rank {report.rank} of {report.device_count:,}"
    others = [str(rank) for rank in report.needs_by_rank if rank != report.rank]
    if others:
        ranks = "ranks" if len(others) > 1 else "rank"
        text += f", which needs no less than {ranks} {some_of(others, len(others))}"
    if report.collectives:
        text += f". The time takes the cards to be joined by {_links(report)}"
    yield Paragraph(Muted(f"{text}."))
    if report.step_collectives:
        yield from top_collectives(report.step_collectives, "Collectives of a step", f"rank {report.rank}")
    elif report.collectives:
        yield from top_collectives(report.collectives, where=f"rank {report.rank}")


def ranks_details(report: PredictedMemory) -> Iterator[Block]:
    if report.collectives:
        yield folded_collectives(report.collectives, "The collectives of the whole run")


def _links(report: PredictedMemory) -> str:
    in_host, across_hosts = report.gpu.links
    text = f"{in_host.name} at {in_host.gb_per_s:g} GB/s"
    if (report.device_count or 1) > GPUS_PER_HOST:
        text += f", and their hosts by {across_hosts.name} at {across_hosts.gb_per_s:.2g} GB/s for each card"
    return text
