"""Tell whether a script would still do the same once its model is sharded. If that is in doubt, no edit is offered."""

import ast
from collections.abc import Sequence, Set

from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.plan import RehearsalOutcome
from jupyter_devtools.rehearsal.remedies.sharded_uses import SAVES_SHARDS, unsafe_use
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.cells import UsersCode
from jupyter_devtools.source.location import Source

_RANKS_MAY_DIFFER = (
    "may come out differently on the ranks, and all have to call or save a sharded model together"
)
_LEAVING = (ast.Break, ast.Continue, ast.Return)
_SKIPS_WEIGHTS = "lets the ranks use different weights, and all have to gather each shard"


def why_not_safe(script: Script, outcome: RehearsalOutcome, unsharded: TrainingStep) -> str:
    """Say why a sharded script would not do what the original did, though it runs. Return "" if it would."""
    for finding in outcome.report.findings:
        line = _quoted(script, finding.source)
        if finding.kind == "shard-read":
            return (
                f"{line} would then get the number of one rank's shard. It needs .full_tensor(), on all ranks"
            )
        if finding.kind == "collectives-differ":
            return f"the ranks do not all call or save the model equally often at {line}, as shards need"
        if finding.kind == "rank-not-rehearsed":
            return finding.message[0].lower() + finding.message[1:].rstrip(".")
    if outcome.report.unseen:
        return f"its rehearsal did not see {outcome.report.unseen[0].what}"
    # A Trainer sets that by itself, just in case.
    is_named = any("find_unused_parameters" in source.text for source in script.code)
    is_trainers_default = libraries.runs_training(unsharded.running_modules) and not is_named
    if unsharded.finds_unused_weights and not is_trainers_default:
        return f"`find_unused_parameters=True` {_SKIPS_WEIGHTS}"
    before = unsharded.optimizer
    after = outcome.step.optimizer
    if before and after and after.has_shards and before.group_sizes != after.group_sizes:
        return "the optimizer's groups would then train other weights. Under DDP, their names start with `module.`"
    if after and after.has_stale_weights:
        return "something that is made before the sharding, such as a list, would keep the old, whole weights"
    reason = unsafe_use(script, outcome.step)
    if not reason and outcome.step.saves_shards_at is not None:
        reason = f"{_quoted(script, outcome.step.saves_shards_at)} {SAVES_SHARDS}"
    return reason or _gathering_in_doubt(script, outcome)


def _quoted(script: Script, place: Source | None) -> str:
    """The edit has moved the lines, so the text has to come from the edited code."""
    for source in script.code:
        if place is not None and source.has_line(place.file, place.line):
            line = source.text.split("\n")[place.line - source.first_line]
            return f"`{line.strip()}`"
    return f"`{place.text.strip()}`" if place else "the code"


def _gathering_in_doubt(script: Script, outcome: RehearsalOutcome) -> str:
    """All ranks have to gather at once. So that must have been seen, and rest on nothing that each has for itself."""
    gathering = _lines_that_lead_to("all-gather", outcome)
    for source in script.code:
        for node in ast.walk(source.parse()):
            for test in _tests_that_decide_on_gathering(source, node, outcome):
                if _has_line_in(source, [test], outcome.unforeseeable_tests):
                    return f"`{ast.unparse(test)}` in {source.label} {_RANKS_MAY_DIFFER}"
            match node:
                case ast.Call(ast.Name("get_model_state_dict")) if not _has_line_in(
                    source, [node], gathering
                ):
                    return f"the rehearsal did not come to the saving in {source.label}, which all ranks have to join"
    return ""


def _tests_that_decide_on_gathering(
    source: UsersCode, node: ast.AST, outcome: RehearsalOutcome
) -> list[ast.expr]:
    if not isinstance(node, ast.If | ast.For | ast.While):
        return []
    block = [*node.body, *node.orelse]
    if not _has_line_in(source, block, _lines_that_lead_to("all-gather", outcome)):
        return []
    if isinstance(node, ast.If):
        return [node.test]
    # Under DDP too, all ranks have to make the same number of backward passes.
    if _has_line_in(source, block, _lines_that_lead_to("reduce-scatter", outcome)):
        return []
    tests = [node.test] if isinstance(node, ast.While) else []
    for inner in ast.walk(node):
        if isinstance(inner, ast.If) and any(isinstance(part, _LEAVING) for part in ast.walk(inner)):
            tests.append(inner.test)
    return tests


def _lines_that_lead_to(kind: str, outcome: RehearsalOutcome) -> set[Place]:
    return {place for seen_kind, stack in outcome.collective_stacks if seen_kind == kind for place in stack}


def _has_line_in(source: UsersCode, nodes: Sequence[ast.stmt | ast.expr], places: Set[Place]) -> bool:
    lines = range(nodes[0].lineno, (nodes[-1].end_lineno or 0) + 1)
    return any((source.file, line) in places for line in lines)
