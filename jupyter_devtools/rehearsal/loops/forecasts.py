"""Tell how a loop's tests will come out in later iterations, from the numbers that they have compared so far.

Most of those numbers stay as they are, or count along a line. Some start again or step up at even intervals. A test of
any other number, such as a time or a random one, has no forecast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, isclose, lcm
from operator import eq, ne
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jupyter_devtools.rehearsal.loops.observations import Observation
from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite
from jupyter_devtools.source.location import is_users_file

Numbers: TypeAlias = NDArray[np.float64]
Outcomes: TypeAlias = NDArray[np.int64]
# A number, with the iteration in which it was seen.
Point: TypeAlias = tuple[int, float]

# The outcome of a lookup in a collection up to this length is the index itself.
SHORT_COLLECTION = 16
_MAX_EVALUATIONS = 2**22


class Course(NamedTuple):
    """How a number goes on: along a line through one point, with a `step` at that point and every `period` from it.

    Attributes:
        last_break: The last iteration in which it left its line, if that is not explained by a period.
    """

    iteration: int
    value: float
    slope: float = 0
    period: int = 0
    step: float = 0
    last_break: int | None = None

    @property
    def is_constant(self) -> bool:
        return not self.slope and not self.step

    def at(self, iterations: Outcomes) -> Numbers:
        distance = iterations - self.iteration
        values = np.full(len(iterations), self.value, np.float64)
        if self.slope:
            values += self.slope * distance
        if self.period:
            values += self.step * (distance // self.period)
        return values


class TooEarlyError(Exception):
    """A number has just left its line, and it takes another iteration to see how it goes on."""


def course_of(points: Sequence[Point], earlier: Course | None) -> Course | None:
    """Fit a course to the numbers so far, or return None if they have none. `earlier` is from the loop's last run."""
    iteration, value = points[-1]
    if len(points) == 1:
        if earlier is not None and earlier.period:
            raise TooEarlyError
        return Course(iteration, value, earlier.slope if earlier else 0)
    slopes = [_slope(*pair) for pair in pairwise(points)]
    if all(_is_close(slope, slopes[0]) for slope in slopes):
        return Course(iteration, value, slopes[-1]) if np.isfinite(slopes[-1]) else Course(iteration, value)
    periodic = _periodic_course(points, slopes)
    if periodic is not None:
        return periodic
    if slopes[-1] == 0 or _is_close(slopes[-1], slopes[-2]):
        on_line = len(slopes)
        while _is_close(slopes[on_line - 1], slopes[-1]):
            on_line -= 1
        has_come_back = slopes[-1] == 0 and any(
            earlier_value == value for _, earlier_value in points[:on_line]
        )
        return Course(iteration, value, slopes[-1], last_break=None if has_come_back else points[on_line][0])
    # The one slope that is off may be the last but one, or the last.
    for steady in (slopes[-4:-2], slopes[-3:-1]):
        if len(steady) == 2 and _is_close(*steady):
            raise TooEarlyError
    return None


def _periodic_course(points: Sequence[Point], slopes: Sequence[float]) -> Course | None:
    neighbours = [
        position for position, (before, after) in enumerate(pairwise(points)) if after[0] - before[0] == 1
    ]
    adjacent_slopes = [slopes[position] for position in neighbours]
    if not adjacent_slopes:
        return None
    slope = max(adjacent_slopes, key=adjacent_slopes.count)
    breaks = [position for position in neighbours if not _is_close(slopes[position], slope)]
    if len(breaks) < 2:
        return None
    iteration, value = points[breaks[-1] + 1]
    period = gcd(*(points[last][0] - points[first][0] for first, last in pairwise(breaks[-3:])))
    if period == 1:
        return None
    course = Course(iteration, value, slope, period, slopes[breaks[-1]] - slope)
    checked = np.array(points[breaks[-3:][0] :])
    return (
        course if np.allclose(course.at(checked[:, 0].astype(np.int64)), checked[:, 1], rtol=1e-12) else None
    )


def _slope(before: Point, after: Point) -> float:
    if before[1] == after[1]:
        return 0
    return (after[1] - before[1]) / (after[0] - before[0])


def _is_close(first: float, second: float) -> bool:
    return isclose(first, second, rel_tol=1e-9)


@dataclass(frozen=True)
class Forecast:
    """The outcomes of one site.

    Attributes:
        count: How often an iteration evaluates it.
        strides: By how much its two numbers change from one of those evaluations to the next.
        members: For a test of membership, the sorted numbers that it looks among.
    """

    site: WatchSite
    value: Course
    other: Course
    modulus: float
    count: int
    strides: tuple[float, float]
    members: Numbers | None

    @property
    def is_constant(self) -> bool:
        return self.value.is_constant and self.other.is_constant

    @property
    def last_break(self) -> int | None:
        breaks = [course.last_break for course in (self.value, self.other) if course.last_break is not None]
        return max(breaks, default=None)

    @property
    def period(self) -> int | None:
        """After how many iterations its outcomes repeat, unless a threshold is crossed. None if that is not known."""
        period = lcm(self.value.period or 1, self.other.period or 1)
        if not self.modulus:
            return period
        advance = self.value.slope * period + self.value.step * period / (self.value.period or 1)
        if not float(advance).is_integer() or not float(self.modulus).is_integer():
            return None
        return period * int(self.modulus) // gcd(int(advance), int(self.modulus))

    def totals(self, iterations: Outcomes) -> Outcomes:
        """Return the `Observation.total` of each of some iterations."""
        values = self.value.at(iterations)
        others = self.other.at(iterations)
        if self.count == 1:
            return self._outcomes(values, others)
        if self.modulus:
            values %= self.modulus
        # Few iterations differ in where they start.
        starts, inverse = np.unique(np.stack([values, others], axis=1), axis=0, return_inverse=True)
        steps = np.arange(min(self.count, _MAX_EVALUATIONS))
        totals = [
            self._outcomes(value + self.strides[0] * steps, other + self.strides[1] * steps).sum()
            for value, other in starts
        ]
        return np.array(totals, np.int64)[inverse.reshape(-1)]

    def is_refuted_by(self, iteration: int, observed: Observation) -> bool:
        """Tell whether the first observation after a jump shows that the skipped iterations were not as foreseen."""
        index = np.array([iteration])
        value = self.value.at(index)[0]
        other = self.other.at(index)[0]
        is_on_course = np.isclose(value, observed.first.value) and np.isclose(other, observed.first.other)
        if is_on_course or observed.count != self.count:
            return False
        if self.is_constant:
            # It rises in steps, as a stage of the run does. One that falls is the size of a last, short batch.
            is_users = self.site.sides is not None or self.site.kind is SiteKind.LOOKUP
            return is_users and type(observed.first.value) is int and observed.first.value > value
        return self.site.kind is not SiteKind.LOOKUP and bool(self.totals(index)[0] != observed.total)

    def regimes(self, iterations: Outcomes) -> Outcomes:
        """Return a number for each iteration, which is the same for those that this site cannot tell apart.

        What follows `step == 100` may differ from what came before it, so those get different numbers.
        """
        if self.modulus or self.site.kind is SiteKind.LOOKUP:
            return self.totals(iterations)
        values = self.value.at(iterations)
        others = self.other.at(iterations)
        steps = self.count - 1
        advance = steps * self.strides[0]
        if steps and not advance and self.value.slope > 1:
            # A count of steps may be tested several times in each, and still rise within an epoch.
            advance = self.value.slope - 1
        # A best loss may start at infinity.
        with np.errstate(invalid="ignore"):
            at_last = self._side(values + advance, others + steps * self.strides[1])
        return self._side(values, others) * 2**20 + at_last

    def _side(self, values: Numbers, others: Numbers) -> Outcomes:
        if self.members is not None:
            sides = np.searchsorted(self.members, values, "left") + np.searchsorted(
                self.members, values, "right"
            )
            return sides.astype(np.int64)
        if self.site.compare in (eq, ne):
            return (values > others).astype(np.int64) + (values >= others)
        return self._outcomes(values, others)

    def _outcomes(self, values: Numbers, others: Numbers) -> Outcomes:
        if self.modulus:
            values = values % self.modulus
        if self.site.kind is SiteKind.DIVISION:
            return np.asarray((values == 0) + 2 * (values == self.modulus - 1), np.int64)
        if self.site.kind is SiteKind.LOOKUP:
            return values.astype(np.int64)
        if self.members is not None:
            is_member = np.isin(values, self.members)
            return np.asarray(is_member == self.site.compare(0, [0]), np.int64)
        return np.asarray(self.site.compare(values, others), np.int64)


def _is_line_by_chance(site: WatchSite, seen: Sequence[tuple[int, Observation]], *courses: Course) -> bool:
    """Any two numbers lie on a line, such as the lengths of two data sets that a library's helper is given in turn."""
    if len(seen) != 2 or seen[1][0] - seen[0][0] == 1:
        return False
    moving = [course for course in courses if not course.is_constant]
    if any(isinstance(course.value, float | np.floating) for course in moving):
        # A share of the run starts at zero. A best loss does not.
        start = np.zeros(1, np.int64)
        return any(abs(course.at(start)[0]) > 2 * abs(course.slope) for course in moving)
    # A step that a library has noted for later may be from before a jump, and then seems to overtake the count.
    slopes = {float(course.slope) for course in moving}
    are_counters = len(slopes) <= 1 and all(slope.is_integer() for slope in slopes)
    return not are_counters and not is_users_file(site.file)


def forecast_of(
    site: WatchSite, seen: Sequence[tuple[int, Observation]], earlier: Forecast | None
) -> Forecast | None:
    """Make a site's forecast from its observations, each with its iteration. Return None if it has none."""
    last_iteration, last = seen[-1]
    value = course_of(
        [(at, observed.first.value) for at, observed in seen], earlier.value if earlier else None
    )
    other = course_of(
        [(at, observed.first.other) for at, observed in seen], earlier.other if earlier else None
    )
    if value is None or other is None or seen[-2:][0][1].first.modulus != last.first.modulus:
        return None
    if _is_line_by_chance(site, seen, value, other):
        return None
    strides = (0.0, 0.0)
    if last.second is not None:
        strides = (
            _slope((0, last.first.value), (1, last.second.value)),
            _slope((0, last.first.other), (1, last.second.other)),
        )
    members = last.source if site.kind is SiteKind.MEMBERSHIP else None
    if members is not None:
        members = np.array(sorted(members), np.float64)  # type: ignore[call-overload]
    forecast = Forecast(site, value, other, last.first.modulus, last.count, strides, members)
    if forecast.is_constant or last.count == 1 or not last.first.modulus:
        return forecast
    # Within an iteration too, the numbers have to lie on a line.
    return forecast if forecast.totals(np.array([last_iteration]))[0] == last.total else None
