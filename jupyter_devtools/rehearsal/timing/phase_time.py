"""The time of many calls, where the host launches kernels while the card runs earlier ones."""

from collections.abc import Mapping
from typing import NamedTuple

from jupyter_devtools.hardware.table import Gpu
from jupyter_devtools.rehearsal.timing.exchange_time import exchange_seconds
from jupyter_devtools.rehearsal.timing.kernel_time import is_launched, kernel_seconds
from jupyter_devtools.rehearsal.timing.kernels import Work

# Both are assumed: the gap between two kernels, and what the host takes for each tensor of a list.
_LAUNCH_SECONDS = 2e-6
_LISTED_TENSOR_SECONDS = 0.5e-6
# So is this: the first and the last collective of a phase have nothing to run beside.
_MOST_HIDDEN_SHARE = 0.8


class Cost(NamedTuple):
    """Seconds, by what the card waits for."""

    arithmetic: float
    memory: float
    host: float
    other_cards: float = 0


def costs_of(counts: Mapping[Work, float], gpu: Gpu) -> dict[Work, Cost]:
    """Return the cost of one call of each work, given how often each comes in one phase of a run."""
    costs = _kernel_costs(counts, gpu)
    exchanges = {work: exchange_seconds(work.exchange, gpu) for work in counts if work.exchange is not None}
    overlapped = {work for work in exchanges if work.exchange and work.exchange.is_overlapped}
    overlapped_total = sum(counts[work] * exchanges[work] for work in overlapped)
    busy_total = sum(count * sum(costs[work]) for work, count in counts.items())
    hidden_share = min(_MOST_HIDDEN_SHARE, busy_total / overlapped_total) if overlapped_total else 0
    for work, seconds in exchanges.items():
        costs[work] = costs[work]._replace(other_cards=seconds * (1 - hidden_share * (work in overlapped)))
    return costs


def _kernel_costs(counts: Mapping[Work, float], gpu: Gpu) -> dict[Work, Cost]:
    on_card = {work: card_cost(work, gpu) for work in counts}
    on_host = {work: host_seconds(work, gpu) for work in counts}
    card_total = sum(count * sum(on_card[work]) for work, count in counts.items())
    host_total = sum(count * on_host[work] for work, count in counts.items())
    if host_total <= card_total:
        return on_card
    # The host runs ahead of the card if it can. Here it cannot, and the card waits at the kernels that are too short.
    leads = {work: max(on_host[work] - sum(on_card[work]), 0) for work in counts}
    share = (host_total - card_total) / sum(count * leads[work] for work, count in counts.items())
    return {work: cost._replace(host=cost.host + share * leads[work]) for work, cost in on_card.items()}


def card_cost(work: Work, gpu: Gpu) -> Cost:
    """Return the cost of a call while the host is ahead. The gap between two kernels counts as the host's."""
    arithmetic = memory = gaps = 0.0
    for kernel in work.kernels:
        if is_launched(kernel, gpu):
            seconds = kernel_seconds(kernel, gpu)
            arithmetic += kernel.times * seconds[0]
            memory += kernel.times * seconds[1]
            gaps += kernel.times * _LAUNCH_SECONDS
    return Cost(arithmetic, memory, gaps)


def host_seconds(work: Work, gpu: Gpu) -> float:
    if not work.kernels:
        return work.python_seconds
    return gpu.kernel_costs.host_microseconds * 1e-6 + work.listed_tensors * _LISTED_TENSOR_SECONDS


def seconds_of(counts: Mapping[Work, float], gpu: Gpu) -> float:
    return sum(counts[work] * sum(cost) for work, cost in costs_of(counts, gpu).items())
