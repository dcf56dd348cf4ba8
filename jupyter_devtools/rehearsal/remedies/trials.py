"""Rehearse the remedies for a script that does not fit, alone and then together."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from textwrap import shorten
from typing import NamedTuple, TypeAlias

from jupyter_devtools.display.wording import some_of
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.plan import RehearsalOutcome, ShowStatus
from jupyter_devtools.rehearsal.remedies.card_counts import fewest_cards, state_bytes
from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.editor import NoPlaceError
from jupyter_devtools.rehearsal.remedies.registry import RULES, SHARDING, RemedyRule
from jupyter_devtools.rehearsal.remedies.separability import NotSeparableError
from jupyter_devtools.rehearsal.remedies.sharding import WRAPPER
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.edits import EditableCode

Rules: TypeAlias = tuple[RemedyRule, ...]

# A remedy that is not enough is asked for edits that are this many times as strong.
_EFFORTS = (1, 2, 8)
# A further or stronger edit is only worth its cost if it needs less than this share of what is needed without it.
_WORTHWHILE_SHARE = 0.99
_NOTABLY_SLOWER = 1.25
_COSTS_TIME = 1.1
_MAX_ERROR_CHARACTERS = 120
_OUT_OF_TIME = "it needs a higher --time-limit"
_SHARED_LINE = re.compile(r"(?m);|^\s*(if|else)\b.*: *\w")
_EXACT_RULES = tuple(rule for rule in RULES if not rule.changes_training)
_MODEL_RULES = tuple(
    rule for rule in RULES if rule.kind.startswith("adapters") or rule.kind.endswith("-weights")
)


class EditedRun(NamedTuple):
    """A script with some remedies, and its rehearsal."""

    rules: Rules
    titles: tuple[str, ...]
    script: Script
    outcome: RehearsalOutcome
    changes_training: bool = False
    withheld_for: str = ""

    @property
    def report(self) -> PredictedMemory:
        return self.outcome.report

    @property
    def has_too_large_model(self) -> bool:
        """Whether the weights, their gradients and the optimizer's state leave no room for any step."""
        return state_bytes(self.report) + self.report.context_bytes > (self.report.capacity_bytes or 0)


class RemedyTrials:
    """Runs each combination of remedies at most once.

    Args:
        rehearse: Runs a script.
        script: The script that does not fit.
        outcome: Its rehearsal.
        show_status: Tells the user what is being tried.

    Attributes:
        objections: Why the first edit of a kind could not be offered.
        size_that_fits: That of a part of the batch, if parts fit and were refused for not adding up.
    """

    def __init__(
        self,
        rehearse: Callable[[Script], RehearsalOutcome],
        script: Script,
        outcome: RehearsalOutcome,
        show_status: ShowStatus,
    ) -> None:
        self._rehearse = rehearse
        self._show_status = show_status
        self.objections: dict[str, str] = {}
        self.size_that_fits: int | None = None

        self.original = script.with_files(outcome.step.earlier_code.values())
        spread = _one_statement_a_line(self.original, outcome.step)
        if spread.code != self.original.code:
            # The step's lines have moved.
            try:
                outcome = rehearse(spread)
            except TimeoutError:
                spread = self.original
        self.unedited = EditedRun((), (), spread, outcome)
        self.runs: dict[Rules, EditedRun | None] = {(): self.unedited}

    def run_with(self, rules: Rules) -> EditedRun | None:
        """Apply remedies in turn, each to the text and the step that those before it have led to.

        Returns:
            None if one of them cannot be applied, or would not lower the peak that is left.
        """
        if rules not in self.runs:
            start = self.run_with(rules[:-1])
            is_worth_trying = start is not None and rules[-1].could_help(start.outcome)
            self.runs[rules] = (
                self._apply_strongly_enough(rules[-1], start) if start and is_worth_trying else None
            )
        return self.runs[rules]

    def helpful_singles(self) -> list[EditedRun]:
        """Try each remedy that trains the same model by itself, unless none could be enough."""
        if self.unedited.has_too_large_model and self.unedited.outcome.step.has_backward:
            return []
        runs = [self.run_with((rule,)) for rule in _EXACT_RULES]
        return [run for run in runs if run is not None and _helps(run, self.unedited)]

    def best(self) -> EditedRun | None:
        """Find the fastest remedy that fits, or few that do together, or else all that help."""
        fitting = [run for run in self.helpful_singles() if run.report.fits_safely]
        if fitting:
            return self._sped_up(min(fitting, key=self._time))
        run = self.unedited
        for rule in _MODEL_RULES:
            if run.has_too_large_model:
                run = self._extended(run, (rule,))
        if run.has_too_large_model and run.outcome.step.has_backward and not run.rules:
            return None
        for rules in (_EXACT_RULES, RULES):
            run = self._extended(run, rules)
        if not run.rules:
            return None
        return self._pruned(run) if run.report.fits_safely else run

    def sharded(self) -> EditedRun | None:
        """Find the fewest cards that fit once the model is sharded, if need be with further remedies."""
        start = self.unedited
        if not start.outcome.step.has_backward:
            return None

        def run_on(count: int) -> EditedRun | None:
            on_more = start._replace(script=replace(start.script, world_size=count))
            proposal = self._propose(SHARDING, on_more, effort=1)
            return proposal and self._rehearse_edit(SHARDING, proposal, start)

        run = self.runs[SHARDING,] = fewest_cards(start.report, run_on)
        # What fits by itself needs no more cards.
        enough = {single.rules for single in self.helpful_singles() if single.report.fits_safely}
        run = run and self._extended(run, tuple(rule for rule in _EXACT_RULES if (rule,) not in enough))
        return run if run is not None and run.report.fits_safely else None

    def relative_time(self, run: EditedRun) -> float | None:
        """Compare the whole runs, since a remedy may change the number of steps."""
        before = self.unedited.report
        if SHARDING in run.rules and _seconds_of_steps(run.report) and _seconds_of_steps(before):
            # In a short run, gathering the shards for one checkpoint would outweigh all the steps.
            return _seconds_of_steps(run.report) / _seconds_of_steps(before)
        for new, old in (
            (run.report.total_seconds, before.total_seconds),
            (run.report.step_seconds, before.step_seconds),
        ):
            if new and old:
                return new / old
        return None

    def _time(self, run: EditedRun) -> float:
        return self.relative_time(run) or 1

    def _sped_up(self, run: EditedRun) -> EditedRun:
        """To a remedy that costs time, add one that is not enough alone but saves much, as mixed precision may."""
        fastest = min(self.helpful_singles(), key=self._time)
        if self._time(fastest) * _NOTABLY_SLOWER > 1 or self._time(run) < _COSTS_TIME:
            return run
        both = self.run_with((*fastest.rules, *run.rules))
        if both is None or not both.report.fits_safely:
            return run
        return both if self._time(both) * _NOTABLY_SLOWER < self._time(run) else run

    def _extended(self, run: EditedRun, rules: Rules) -> EditedRun:
        """Add those that help until it fits. One that is useless at first may matter once the peak has moved."""
        has_grown = True
        while has_grown:
            has_grown = False
            for rule in rules:
                if run.report.fits_safely:
                    return run
                longer = None if _is_covered(rule, run) else self.run_with((*run.rules, rule))
                if longer is not None and _helps(longer, run):
                    run = longer
                    has_grown = True
        return run

    def _pruned(self, run: EditedRun) -> EditedRun:
        """Drop each remedy that the later ones have made needless, unless it saves time."""
        for rule in reversed(run.rules[:-1]):
            if not rule.changes_training:
                fewer = self.run_with(tuple(other for other in run.rules if other is not rule))
                if fewer is None or not fewer.report.fits_safely:
                    continue
                if self._time(fewer) < _NOTABLY_SLOWER * self._time(run):
                    run = fewer
        return run

    def _apply_strongly_enough(self, rule: RemedyRule, start: EditedRun) -> EditedRun | None:
        """Raise a remedy's effort until the script fits, or until more effort changes nothing."""
        best: EditedRun | None = None
        for effort in _EFFORTS:
            proposal = self._propose(rule, start, effort)
            if proposal is None or (best is not None and proposal.script.code == best.script.code):
                break
            run = self._rehearse_edit(rule, proposal, start)
            if run is None and proposal.second_try is not None:
                run = self._rehearse_edit(rule, proposal.second_try, start)
            if run is None or (best is not None and not _helps(run, best)):
                break
            best = run
            if best.report.fits_safely:
                break
        return best

    def _propose(self, rule: RemedyRule, start: EditedRun, effort: int) -> Proposal | None:
        if not start.script.entry.text:
            return None
        try:
            return rule.edit(RemedyContext(rule.kind, start.script, start.outcome, effort))
        except NotSeparableError as error:
            self.objections.setdefault(rule.kind, str(error))
        except NoPlaceError as error:
            if error.args:
                self.objections.setdefault(rule.kind, str(error))
        return None

    def _rehearse_edit(self, rule: RemedyRule, proposal: Proposal, start: EditedRun) -> EditedRun | None:
        self._show_status(f"trying {lower_first(proposal.title)}")
        try:
            outcome = self._rehearse(proposal.script)
        except TimeoutError:
            objection = _OUT_OF_TIME
        except Exception as error:  # The edit does not suit this code, so it is not offered.
            objection = rule.explain_error(proposal.script, start.outcome.step) or _what_was_raised(error)
        else:
            try:
                title = self._checked_title(rule, proposal, outcome)
                return EditedRun(
                    (*start.rules, rule),
                    (*start.titles, title),
                    proposal.script,
                    outcome,
                    start.changes_training or rule.changes_training or proposal.changes_training,
                    start.withheld_for or rule.why_withhold(proposal.script, outcome, start.outcome.step),
                )
            except NotSeparableError as error:
                objection = str(error)
                if outcome.report.fits_safely and not start.rules:
                    self.size_that_fits = outcome.step.batch_size
        self.objections.setdefault(rule.kind, objection)
        return None

    def _checked_title(self, rule: RemedyRule, proposal: Proposal, outcome: RehearsalOutcome) -> str:
        """Return the title, with all in which the edited code differs."""
        if len(outcome.report.unseen) > len(self.unedited.report.unseen):
            if outcome.report.unseen[0].cause == "time-limit":
                raise NotSeparableError(_OUT_OF_TIME)
            raise NotSeparableError(f"its rehearsal did not see {outcome.report.unseen[0].what}")
        differences = [*filter(None, [rule.difference]), *proposal.check(outcome.step)]
        return f"{proposal.title} ({'; '.join(differences)})" if differences else proposal.title


def _seconds_of_steps(report: PredictedMemory) -> float:
    return (report.step_seconds or 0) * (report.step_count or 0)


def _what_was_raised(error: Exception) -> str:
    cause = shorten(f"{type(error).__name__}: {error}", _MAX_ERROR_CHARACTERS, placeholder=" …")
    notes = "\n".join(getattr(error, "__notes__", ()))
    lines = re.findall(r"(?m)^  (?:cell \d+|\S+), line \d+: (.+)$", notes)
    where = f"`{lines[0]}`" if lines else "it"
    return f"once edited, {where} raised {cause.rstrip('.')}"


def _helps(run: EditedRun, before: EditedRun) -> bool:
    has_lower_need = run.report.needed_bytes < _WORTHWHILE_SHARE * before.report.needed_bytes
    return has_lower_need or (run.report.fits_safely and not before.report.fits_safely)


def _is_covered(rule: RemedyRule, run: EditedRun) -> bool:
    """A smaller batch adds nothing to its own accumulation."""
    kinds = {applied.kind for applied in run.rules}
    return rule.kind in kinds or {"accumulation", "smaller-batch"} <= kinds | {rule.kind}


def _one_statement_a_line(script: Script, step: TrainingStep) -> Script:
    """Break up those of the step's lines that have several statements."""
    places = [*step.forward, *step.backward, *(step.optimizer.stack if step.optimizer else ())]
    places += [(call.file, call.end[0]) for call in step.calls if call.kind == WRAPPER]
    for source in script.code:
        lines = {line for file, line in places if file == source.file}
        if _SHARED_LINE.search(source.text) and lines:
            with suppress(SyntaxError):  # No remedy can edit such a text either.
                spread = EditableCode(source.text, source.first_line).one_statement_a_line(lines)
                script = script.with_text(source.file, spread.text)
    return script


def join_titles(titles: tuple[str, ...]) -> str:
    """Join titles into the start of one sentence."""
    return some_of([titles[0], *map(lower_first, titles[1:])], len(titles))


def lower_first(title: str) -> str:
    """A name such as "LoRA" keeps its capital."""
    first_word = title.partition(" ")[0]
    return title[0].lower() + title[1:] if first_word == first_word.capitalize() else title
