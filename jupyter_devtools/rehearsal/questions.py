"""Run all the rehearsals that one question takes: for each card, for the values of `--fit`, and for the remedies."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from jupyter_devtools.display.progress import progress, status_line
from jupyter_devtools.display.to_text import to_text
from jupyter_devtools.errors import DevtoolsError, InvalidArgumentError, UnavailableError
from jupyter_devtools.frameworks.loading import require_installed
from jupyter_devtools.memory.report.cards import CardComparison
from jupyter_devtools.memory.roles import PARAMETER
from jupyter_devtools.rehearsal import fitting
from jupyter_devtools.rehearsal.model import PredictedMemory, Unseen
from jupyter_devtools.rehearsal.plan import Budget, RehearsalOutcome, ShowStatus
from jupyter_devtools.rehearsal.ranks.findings import require_one_card_for_each_process
from jupyter_devtools.rehearsal.ranks.launch import Rank
from jupyter_devtools.rehearsal.ranks.neediest import neediest_rank
from jupyter_devtools.rehearsal.script import LoopLimit, MispredictedLoopError, ObstacleError, Script
from jupyter_devtools.rehearsal.verdict import need_if_compiled, unseen_gaps, with_lower_bound
from jupyter_devtools.rehearsal.view import headline
from jupyter_devtools.rehearsal.worker.client import WorkerSession, worker
from jupyter_devtools.source.location import source_at

DEFAULT_TIME_LIMIT = 120
# After a slow verdict, the remedies get the time of so many such rehearsals, but no more than the limit again.
_LEAST_REMEDIES = 3


class ScriptSource(Protocol):
    """Makes the script of a question."""

    def script(self, folder: Path) -> Script:
        """Make it, with any files that it needs in `folder`."""

    def avoid(self, met: ObstacleError) -> None:
        """Make the next one without a statement."""

    def provide(self, missing_file: str) -> bool:
        """Have the next script run a cell that writes a file, and tell whether there is such a cell."""

    def forget_failures(self) -> None:
        """Try those statements again that raised an error, which they may not for another card."""


class FixedScript:
    """The source of a script that runs whole, and so has no statement to do without."""

    def __init__(self, make: Callable[[Path], Script]) -> None:
        self.script = make

    def avoid(self, met: ObstacleError) -> None:
        raise met

    def provide(self, missing_file: str) -> bool:
        return False

    def forget_failures(self) -> None:
        pass


def answer(
    source: ScriptSource, budgets: Sequence[Budget], time_limit: float | None = None
) -> PredictedMemory | CardComparison:
    """Rehearse a script for one card, with remedies if it does not fit, or compare several cards.

    `time_limit` is in seconds, for each card.
    """
    __tracebackhide__ = True
    seconds = DEFAULT_TIME_LIMIT if time_limit is None else time_limit
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InvalidArgumentError(f"The time limit is a number of seconds above 0, not {time_limit!r}.")
    require_installed("torch", "A rehearsal")
    names = ", ".join(budget.name for budget in budgets)
    with worker.session() as session, _showing_progress(f"Rehearsing on {names}") as show_status:
        if len(budgets) > 1:
            return _comparison(source, budgets, partial(_Rehearser, session, seconds, show_status, {}))
        rehearser = _Rehearser(session, seconds, show_status, {}, budgets[0])
        script, outcome = rehearser.first(source)
        report = rehearser.report(script, outcome)
        if script.fitted is not None or not report.is_over_capacity:
            return report
        return rehearser.with_remedies(script, outcome._replace(report=report))


class _Rehearser:
    """Runs the rehearsals for one card, within one time limit.

    Args:
        from_twins: What the rehearsals for other cards have found, by the card's name and the variant of the script.
    """

    def __init__(
        self,
        session: WorkerSession,
        seconds: float,
        show_status: ShowStatus,
        from_twins: dict[Hashable, RehearsalOutcome],
        budget: Budget,
    ) -> None:
        self.show_status = show_status
        self._from_twins = from_twins
        self._session = session
        self._deadline = worker.busy_seconds + seconds
        self._started = worker.busy_seconds
        self._seconds = seconds
        self._budget = budget
        self._has_other_ranks = False
        self._sent_objects: Mapping[str, Sequence[bytes]] = {}
        self._loop_limits: frozenset[LoopLimit] = frozenset()

    @property
    def _seconds_left(self) -> float:
        return self._deadline - worker.busy_seconds

    def _allow(self, seconds: float) -> None:
        """See to it that at least so much time is left."""
        self._deadline = max(self._deadline, worker.busy_seconds + seconds)

    def rehearse(self, script: Script, rank: Rank | None = None) -> RehearsalOutcome:
        __tracebackhide__ = True
        budget = self._budget
        if rank is not None:
            budget = replace(budget, rank=rank)
        variant = (
            budget.rank,
            script.fitted and script.fitted.value,
            script.assumes_least,
            script.adopts_freely,
        )
        if (budget.gpu.name, variant) in self._from_twins:
            return self._from_twins[budget.gpu.name, variant]
        others = [other for other in budget.others if (other.gpu.name, variant) not in self._from_twins]
        budget = replace(budget, others=tuple(replace(other, rank=budget.rank) for other in others))
        while True:
            try:
                script = replace(script, loop_limits=self._loop_limits, received_objects=self._sent_objects)
                outcome = self._session.rehearse(script, budget, self._seconds_left)
            except MispredictedLoopError as mispredicted:
                # Starting again would only end in the same way.
                if mispredicted.limit in self._loop_limits:
                    raise UnavailableError(
                        f"The rehearsal cannot follow the loop at {source_at(*mispredicted.limit[:2])}."
                    ) from None
                self._loop_limits |= {mispredicted.limit}
            else:
                self._from_twins |= {(name, variant): twin for name, twin in outcome.twins.items()}
                return outcome

    def first(self, source: ScriptSource) -> tuple[Script, RehearsalOutcome]:
        """Find a script that runs. It serves for all further rehearsals."""
        __tracebackhide__ = True
        while True:
            script = source.script(self._session.folder)
            try:
                outcome = self.rehearse(script)
            except ObstacleError as met:
                source.avoid(met)
            except FileNotFoundError as error:
                if not source.provide(str(error.filename)):
                    raise
            else:
                break
        script = script.without_obstacles()
        has_earlier_objects = len(script.cells) > 1 or script.copied is not None
        if not outcome.report.peak_bytes and has_earlier_objects and not script.adopts_freely:
            # The code was written for a CPU.
            script = replace(script, adopts_freely=True)
            outcome = self.rehearse(script)
        return script, self.with_other_ranks(script, outcome)

    def with_other_ranks(self, script: Script, first: RehearsalOutcome) -> RehearsalOutcome:
        """Return the outcome of the rank that needs most. Further rehearsals start with that rank."""
        __tracebackhide__ = True
        self._has_other_ranks = bool(first.other_ranks)
        outcome = self._neediest(script, first)
        if self._budget.rank is not None:
            self._budget = replace(
                self._budget, rank=self._budget.rank._replace(number=outcome.report.rank or 0)
            )
        return outcome

    def _rehearse_job(self, changed: Script) -> RehearsalOutcome:
        """With another value or a remedy, another rank may need most. That only matters once the first fits."""
        __tracebackhide__ = True
        outcome = self.rehearse(changed)
        rank = self._budget.rank
        if rank is None or not self._has_other_ranks or not outcome.report.fits:
            return outcome
        first = self.rehearse(changed, rank._replace(number=0)) if rank.number else outcome
        return self._neediest(changed, first, outcome)

    def _neediest(
        self, script: Script, first: RehearsalOutcome, known: RehearsalOutcome | None = None
    ) -> RehearsalOutcome:
        def rehearse_rank(number: int) -> RehearsalOutcome:
            if known is not None and known.report.rank == number:
                return known
            if self._seconds_left <= 0:
                raise TimeoutError
            self.show_status(f"rank {number}")
            return self.rehearse(script, Rank(number, first.report.device_count or 1))

        self._sent_objects = first.sent_objects
        return neediest_rank(first, rehearse_rank)

    def report(self, script: Script, outcome: RehearsalOutcome) -> PredictedMemory:
        """Return the script's report or, with `--fit`, that of the largest value that fits."""
        __tracebackhide__ = True
        require_one_card_for_each_process(outcome.report)
        fitted = script.fitted
        if fitted is None:
            return self._with_lower_bound(script, outcome)

        def rehearse_value(value: int) -> RehearsalOutcome | None:
            __tracebackhide__ = True
            if value == fitted.value:
                return outcome
            if self._seconds_left <= 0:
                return None
            self.show_status(f"{fitted.name} = {value:,}")
            return self._rehearse_job(replace(script, fitted=replace(fitted, value=value)))

        return fitting.largest_rehearsed(rehearse_value, fitted.name, fitted.value)

    def with_remedies(self, script: Script, outcome: RehearsalOutcome) -> PredictedMemory:
        __tracebackhide__ = True
        # The verdict does not have to wait for the remedies.
        verdict = to_text([headline(outcome.report)])
        self.show_status(verdict)
        self._allow(min(_LEAST_REMEDIES * (worker.busy_seconds - self._started), self._seconds))
        # This imports libcst, which takes longer than a small rehearsal.
        from jupyter_devtools.rehearsal.remedies.offers import with_remedies

        def rehearse_in_time(edited: Script) -> RehearsalOutcome:
            if self._seconds_left <= 0:
                raise TimeoutError
            if edited.world_size is None:
                return self._rehearse_job(edited)
            return self._neediest(edited, self.rehearse(edited, Rank(0, edited.world_size)))

        script = replace(script, entry_file=outcome.entry_file)
        return with_remedies(
            rehearse_in_time, script, outcome, lambda text: self.show_status(f"{verdict} · {text}")
        )

    def _with_lower_bound(self, script: Script, outcome: RehearsalOutcome) -> PredictedMemory:
        """What does not fit may do so with other values than those assumed, once it is compiled, or with fewer gaps."""
        __tracebackhide__ = True
        report = outcome.report
        if report.fits is not False:
            return report
        least = report
        causes: list[Unseen] = []
        if outcome.overestimates:
            self.show_status("with the values that need the least")
            # Without any time, this rehearsal would take back what the first has seen.
            self._allow(self._seconds / 4)
            try:
                least = self.rehearse(replace(script, assumes_least=True)).report
                least_bytes = least.needed_bytes
            except Exception:  # The code may not expect so few entries.
                least_bytes = report.context_bytes + report.bytes_by_role[PARAMETER]
            causes += outcome.overestimates
        else:
            least_bytes = report.needed_bytes
        for finding in report.findings:
            if finding.kind == "not-compiled":
                causes.append(
                    Unseen(finding.source, "what torch.compile saves, since the code ran uncompiled")
                )
                least_bytes = min(least_bytes, need_if_compiled(least))
        gap_free_bytes = least.context_bytes + (least.peak_bytes or 0)
        gaps = unseen_gaps(report)
        if gaps and gap_free_bytes < min(least_bytes, report.capacity_bytes or 0):
            causes += gaps
            least_bytes = gap_free_bytes
        return with_lower_bound(report, causes, least_bytes)


def _comparison(
    source: ScriptSource, budgets: Sequence[Budget], rehearser_for: Callable[[Budget], _Rehearser]
) -> CardComparison:
    """The code may fail for some cards only, as with bfloat16. If it fails for all, that error is raised."""
    __tracebackhide__ = True
    reports = {}
    errors: dict[str, Exception] = {}
    script = None
    for position, budget in enumerate(budgets):
        others = tuple(other for other in budgets[position + 1 :] if other.rank == budget.rank)
        rehearser = rehearser_for(replace(budget, others=others))
        rehearser.show_status(budget.name)
        try:
            if script is None:
                script, outcome = rehearser.first(source)
            else:
                outcome = rehearser.with_other_ranks(script, rehearser.rehearse(script))
            reports[budget.name] = rehearser.report(script, outcome)
        except Exception as error:
            # An argument may suit some cards only, as `--fit` does with a small data set.
            if isinstance(error, DevtoolsError) and not isinstance(error, InvalidArgumentError):
                raise
            errors[budget.name] = error
            source.forget_failures()
    if not reports:
        raise next(iter(errors.values()))
    return CardComparison(reports, {name: _cause(error) for name, error in errors.items()})


def _cause(error: Exception) -> str:
    """Word an error to follow "For t4,"."""
    text = str(error)
    if isinstance(error, DevtoolsError):
        return text.replace("The ", "the ", 1) if text.startswith("The ") else text
    return f"the code raised {type(error).__name__}: {text}"


@contextmanager
def _showing_progress(activity: str) -> Iterator[ShowStatus]:
    """Count the seconds of an activity, and give a function that adds a status to the end of that line."""
    show_line = status_line.get()
    ending = ""

    def show_status(status: str) -> None:
        nonlocal ending
        ending = f" · {status}"

    def show_with_status(line: str) -> None:
        # An empty line removes the display.
        show_line(line + ending if line else "")

    token = status_line.set(show_with_status)
    try:
        with progress(activity):
            yield show_status
    finally:
        status_line.reset(token)
