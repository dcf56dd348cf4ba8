"""Add the remedies to the report of a script that does not fit: their code, their peaks, and why some are missing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from os.path import relpath

from jupyter_devtools.display.finding import Finding, Saving
from jupyter_devtools.display.units import format_bytes
from jupyter_devtools.display.wording import some_of
from jupyter_devtools.frameworks.patching import Function
from jupyter_devtools.memory.report.model import Buffer, Remedy
from jupyter_devtools.memory.report.trials import trial_finding
from jupyter_devtools.memory.roles import ACTIVATION, OPTIMIZER_STATE, PARAMETER
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.loops.recompiling import redefined
from jupyter_devtools.rehearsal.model import CodeEdit, PredictedMemory, Trial
from jupyter_devtools.rehearsal.plan import RehearsalOutcome, ShowStatus
from jupyter_devtools.rehearsal.remedies.card_counts import estimated_count, state_bytes
from jupyter_devtools.rehearsal.remedies.registry import RULES, SHARDING
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.remedies.trials import EditedRun, RemedyTrials, join_titles, lower_first
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.location import source_at

# Attention scores are worth a word if they take more than this much of the peak.
_NOTABLE_SCORES_PERCENT = 5
_MAX_NAMES = 3


def with_remedies(
    rehearse: Callable[[Script], RehearsalOutcome],
    script: Script,
    outcome: RehearsalOutcome,
    show_status: ShowStatus,
) -> PredictedMemory:
    """Rehearse the remedies for a script whose `outcome` does not fit, and return its report with theirs."""
    __tracebackhide__ = True
    before = outcome.report
    search = RemedyTrials(rehearse, script, outcome, show_status)
    singles = search.helpful_singles()
    best = search.best()
    runs = {run.rules: run for run in singles}
    if best is not None:
        runs.setdefault(best.rules, best)
    sharded = search.sharded()
    if sharded is not None and not sharded.withheld_for:
        runs[sharded.rules] = sharded
        best = _better(best, sharded, before)

    trials = {}
    remedies = []
    findings = list(before.findings)
    if any(rule.kind == "mixed-precision" for rules in runs for rule in rules):
        # The remedy's own rehearsal gives a better figure than that note's.
        findings = [finding for finding in findings if finding.kind != "float32-matmul"]
    # The fastest that fits comes first.
    for run in sorted(
        runs.values(),
        key=lambda run: (run is not best, not run.report.fits_safely, search.relative_time(run) or 1),
    ):
        rules = run.rules
        trial = _trial(run, search.original, search.unedited.script)
        trials[rules] = trial._replace(relative_time=search.relative_time(run))
        remedies.append(_remedy(run, trials[rules].code))
        findings.append(_finding(remedies[-1], before, run.report))
    if best is None or not best.report.fits_safely:
        findings += _what_else_would_help(search)
    findings += _graph_holders(outcome.step, trials.values())
    findings += _remedies_left_out(search, list(runs.values()))
    if sharded is not None and sharded.withheld_for:
        findings.append(_sharding_in_words(sharded))
    elif sharded is None and SHARDING.kind in search.objections:
        findings += _sharding_estimate(before, outcome.step)
    if not any("fused-attention" in trial.kinds for trial in trials.values()):
        findings += _attention_by_hand(before)
    return replace(
        before,
        findings=tuple(findings),
        remedies=tuple(remedies),
        trials=tuple(trials.values()),
        best_trial=None if best is None else trials[best.rules],
    )


def _better(on_same_cards: EditedRun | None, sharded: EditedRun, before: PredictedMemory) -> EditedRun:
    """More cards come last. On those that the job has, sharding goes before a change to the training."""
    if on_same_cards is None or not on_same_cards.report.fits_safely:
        return sharded
    has_cards = sharded.report.device_count == before.device_count
    return sharded if has_cards and on_same_cards.changes_training else on_same_cards


def _sharding_in_words(run: EditedRun) -> Finding:
    need = format_bytes(run.report.needed_bytes)
    message = f"{join_titles(run.titles)} fits, with a need of {need}. No edit is offered, since {run.withheld_for}."
    return Finding("sharding-fits", message, level="note")


def _sharding_estimate(report: PredictedMemory, step: TrainingStep) -> Iterator[Finding]:
    how = "fully_shard on each block, and the same batch on each card"
    shared_batch = 1
    if libraries.runs_training(step.running_modules):
        how = "the trainer's setting for FSDP, and the batch shared out among the cards"
        shared_batch = step.batch_size or 1
    count = estimated_count(report, shared_batch)
    # Before an optimizer's first step, its state is missing from the sizes.
    if count is not None and report.bytes_by_role[OPTIMIZER_STATE]:
        message = (
            f"With {how}, {count} cards may do. That is only estimated from the sizes at the peak, "
            "so compare counts once you have written it."
        )
        yield Finding("sharding-estimate", message, level="note")


def _trial(run: EditedRun, original: Script, unedited: Script) -> Trial:
    """Where only the rehearsed code is edited, that is all the code. Otherwise each part says what it replaces."""
    script = run.script
    old = {source.file: source for source in original.code}
    spread = {source.file: source.text for source in unedited.code}
    changed = [source for source in script.code if source not in unedited.code]
    changed = [
        replace(source, text=_joined_again(old[source.file].text, spread[source.file], source.text))
        for source in changed
    ]
    last_file = script.cells[-1].code.file if script.kind in ("cell", "call") else None
    rehearsed = next((source for source in changed if source.file == last_file), None)
    earlier = tuple(source for source in changed if source is not rehearsed)
    parts = [f"# In place of {source.label}:\n{source.as_typed()}" for source in earlier]
    if rehearsed is not None:
        text = rehearsed.as_typed()
        parts.append(f"# In place of the rehearsed cell:\n{text}" if earlier else text)
    edits = []
    for source in changed:
        path = None if source.cell is not None else relpath(source.file)
        edits.append(
            CodeEdit(source.label, path, old[source.file].as_typed(), source.as_typed(), source is rehearsed)
        )
    return Trial(
        kinds=tuple(rule.kind for rule in run.rules),
        titles=run.titles,
        code="\n\n".join(parts),
        peak_bytes=run.report.peak_bytes or 0,
        needed_bytes=run.report.needed_bytes,
        fits=run.report.fits,
        is_borderline=run.report.is_borderline,
        earlier_code=earlier,
        edits=tuple(edits),
        step_seconds=run.report.step_seconds,
        total_seconds=run.report.total_seconds,
        changes_training=run.changes_training,
        target=str(run.report.target),
        device_count=run.report.device_count or 1,
    )


def _joined_again(original: str, spread: str, edited: str) -> str:
    """Put statements back on their one line, where the edit has not come between them after all."""
    old_lines = original.split("\n")
    spread_lines = spread.split("\n")
    edited = f"\n{edited}\n"
    for change, start, end, spread_start, spread_end in SequenceMatcher(
        None, old_lines, spread_lines
    ).get_opcodes():
        if change == "replace":
            parted = "\n".join(["", *spread_lines[spread_start:spread_end], ""])
            edited = edited.replace(parted, "\n".join(["", *old_lines[start:end], ""]), 1)
    return edited[1:-1]


def _remedy(run: EditedRun, code: str) -> Remedy[Function]:
    apply = partial(redefined, run.script.entry.text)
    if len(run.rules) == 1:
        return Remedy(run.rules[0].kind, run.titles[0], code, apply)
    return Remedy("combination", f"Combining {lower_first(join_titles(run.titles))}", code, apply)


def _finding(remedy: Remedy[Function], before: PredictedMemory, after: PredictedMemory) -> Finding:
    """Speak of the peak if the remedy lowers that, and else of the need, which has the allocator's gaps in it."""
    finding = trial_finding(remedy, before, after)
    if finding is not None and remedy.kind != "expandable-segments":
        return finding
    old_need = format_bytes(before.needed_bytes)
    new_need = format_bytes(after.needed_bytes)
    advice = f"{remedy.title} lowers what has to fit from {old_need} to {new_need}."
    saving = Saving("peak", before.peak_bytes or 0, after.peak_bytes)
    return Finding(remedy.kind, advice, remedy.code, "note", saving=saving, advice=advice)


def _remedies_left_out(search: RemedyTrials, offered: list[EditedRun]) -> list[Finding]:
    """Give the reason for each remedy that a reader would miss."""
    reasons = []
    offered_kinds = {rule.kind for run in offered for rule in run.rules}
    for rule in (*RULES, SHARDING):
        if rule.kind in offered_kinds:
            continue
        run = search.runs.get((rule,))
        is_expected = rule.is_expected(search.unedited.outcome.step) and rule.could_help(
            search.unedited.outcome
        )
        if rule.kind in search.objections:
            reasons.append(f"{rule.name or rule.kind.replace('-', ' ')} ({search.objections[rule.kind]})")
        elif is_expected and run is not None:
            reasons.append(f"{rule.name} (its peak is {format_bytes(run.report.peak_bytes or 0)})")
        elif is_expected and (rule,) in search.runs:
            reasons.append(f"{rule.name} (it takes {rule.needs})")
    if not reasons:
        return []
    return [Finding("remedies-left-out", f"Not offered: {some_of(reasons, len(reasons))}.", level="note")]


def _what_else_would_help(search: RemedyTrials) -> Iterator[Finding]:
    """Say in words what no edit could be offered for."""
    report = search.unedited.report
    if search.unedited.has_too_large_model:
        what = "The weights alone take"
        nbytes = report.bytes_by_role[PARAMETER]
        if nbytes + report.context_bytes <= (report.capacity_bytes or 0):
            what = "The weights, their gradients and the optimizer's state take"
            nbytes = state_bytes(report)
        is_sharded = any(collective.kind == "reduce-scatter" for collective in report.collectives)
        more_cards = "more cards" if is_sharded else "sharding over several with FSDP"
        message = (
            f"{what} {format_bytes(nbytes)}, so no smaller batch helps. "
            f"It takes fewer trained weights, a narrower type, a larger card, or {more_cards}."
        )
        yield Finding("weights-too-large", message)
    elif search.size_that_fits is not None:
        message = f"A batch of {search.size_that_fits:,} fits. That changes the training: more steps, on fewer samples."
        yield Finding("batch-that-fits", message, level="note")


def _graph_holders(step: TrainingStep, trials: Iterable[Trial]) -> Iterator[Finding]:
    if not any("no-grad" in trial.kinds for trial in trials):
        return
    if step.evaluation_with_gradients:
        source = source_at(*step.evaluation_with_gradients[-1])
        message = (
            f"The model is evaluated with gradients on ({source}), so it keeps all its activations there."
        )
        yield Finding("graph-kept", message, level="note", source=source)
    elif step.graph_holders:
        names = some_of(step.graph_holders, _MAX_NAMES)
        message = (
            f"No backward pass follows, yet the graph behind {names} keeps the activations and the weights "
            "that made it, even of a model that was deleted."
        )
        yield Finding("graph-kept", message, level="note")


def _attention_by_hand(report: PredictedMemory) -> list[Finding]:
    """Point at attention that is written out in a form for which there is no edit."""
    squares = [buffer for buffer in report.at_peak if _side_of_squares(buffer) is not None]
    softmaxes = [buffer for buffer in squares if buffer.operation == "_softmax"]
    if not softmaxes:
        return []
    softmax = softmaxes[0]
    nbytes = 0
    for buffer in squares:
        if buffer.role == ACTIVATION and _side_of_squares(buffer) == _side_of_squares(softmax):
            nbytes += buffer.nbytes
    if 100 * nbytes <= _NOTABLE_SCORES_PERCENT * (report.peak_bytes or 0):
        return []
    message = (
        f"Attention scores take {format_bytes(nbytes)} of the peak ({softmax.source}). "
        "torch.nn.functional.scaled_dot_product_attention computes the same without keeping them."
    )
    return [Finding("attention-by-hand", message, source=softmax.source)]


def _side_of_squares(buffer: Buffer) -> int | None:
    """Return the length of the last two axes, if a buffer is a batch of square matrices, as scores are."""
    shape = buffer.layout.shape if buffer.layout else ()
    if len(shape) > 2 and shape[-1] == shape[-2]:
        return shape[-1]
    return None
