"""What one iteration of a loop has seen at each site: the numbers of its tests, and the positions in its data."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite
from jupyter_devtools.source.location import is_users_file


class Operands(NamedTuple):
    """The numbers of `value % modulus == other`. A modulus of 0 is none. A lookup's `value` is its index."""

    value: float
    other: float = 0
    modulus: float = 0


@dataclass(slots=True)
class Observation:
    """All evaluations of one site within one iteration. An inner loop may make that many.

    Attributes:
        second: None if there was only one.
        total: The sum of the outcomes, where True is 1.
        source: The collection or the cursor that is read, or the numbers that a test of membership looks among.
    """

    first: Operands
    second: Operands | None
    count: int
    total: int
    source: object = None


Observations: TypeAlias = dict[WatchSite, Observation]
UsersOutcomes: TypeAlias = frozenset[tuple[WatchSite, int]]


def users_outcomes(observations: Observations) -> UsersOutcomes:
    """List how those of the user's tests have come out that were made once."""
    return frozenset(
        (site, seen.total)
        for site, seen in observations.items()
        if seen.count == 1 and site.kind is not SiteKind.CURSOR and is_users_file(site.file)
    )


def add_observations(whole: Observations, part: Observations, times: int = 1) -> None:
    """Count an inner loop's iteration, or several alike, in the iteration of the loop around it."""
    for site, seen in part.items():
        known = whole.get(site)
        if known is None:
            whole[site] = Observation(
                seen.first, seen.second, times * seen.count, times * seen.total, seen.source
            )
            continue
        if known.second is None and times == 1:
            known.second = seen.first
        known.count += times * seen.count
        known.total += times * seen.total
