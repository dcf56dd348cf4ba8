"""What a rehearsal of one rank has to say about the job."""

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.ranks.launch import refusal


def of_ranks(report: PredictedMemory, has_seen_collective: bool) -> list[Finding]:
    if (report.device_count or 1) == 1 or has_seen_collective or not report.peak_bytes:
        return []
    message = (
        "The ranks exchange nothing, so each does all the work by itself, and more cards do not help. "
        "That takes a process group, and a step of a model under DistributedDataParallel or fully_shard."
    )
    return [Finding("no-collective", message)]


def require_one_card_for_each_process(report: PredictedMemory) -> None:
    """The sum over several cards would be set against the memory of one."""
    if (report.device_count or 1) == 1 or report.rank:
        return
    for finding in report.findings:
        if finding.kind == "one-card":
            place = f" ({finding.source})" if finding.source else ""
            raise refusal(
                f'one process that spreads a model over several cards{place}, as device_map="auto" does'
            )
