"""Tell whether a script would still do the same once its model is sharded. If that is in doubt, no edit is offered.

The rehearsal shows only the branches that run, and no values. So the text is searched as well.
"""

import ast
import re
from collections.abc import Iterator, Sequence, Set

from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.rehearsal.plan import RehearsalOutcome
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.source.cells import UsersCode

# The states of these are the same on all ranks.
_NOT_SHARDED = re.compile(r"(?i)schedul|scaler|sampler|loader|tokenizer|processor|config")
_SHARDS_THE_MODEL = re.compile(r"fully_shard|.*Trainer")

_SAVES_SHARDS = (
    "may then get only one rank's shards. "
    "torch.distributed.checkpoint, or a trainer's save_model, saves them all"
)
_LOADS_WHOLE = "could not load whole tensors into shards. torch.distributed.checkpoint's set_state_dict can"
_ASSIGNS_DATA = "would have no effect on a shard. Change the weight in place instead"
_NAMES_WRAPPER = "names the weights as they are called only under DDP"
_RANKS_MAY_DIFFER = (
    "may come out differently on the ranks, and all have to call or save a sharded model together"
)
_HOOKS_WEIGHT = "would not see the gradient of a sharded weight"
_SKIPS_WEIGHTS = "lets the ranks use different weights, and all have to gather each shard"


def why_not_safe(script: Script, outcome: RehearsalOutcome, unsharded: TrainingStep) -> str:
    """Say why a sharded script would not do what the original did, though it runs. Return "" if it would."""
    for finding in outcome.report.findings:
        line = f"`{finding.source.text.strip()}`" if finding.source else "the code"
        if finding.kind == "shard-read":
            return (
                f"{line} would then get the number of one rank's shard. It needs .full_tensor(), on all ranks"
            )
        if finding.kind == "collectives-differ":
            return (
                "the ranks do not all call or save the model equally often, as they must once it is sharded"
            )
        if finding.kind == "rank-not-rehearsed":
            return "it could not be rehearsed for all the ranks that differ"
    if outcome.report.unseen:
        return f"its rehearsal did not see {outcome.report.unseen[0].what}"
    if unsharded.finds_unused_weights:
        return f"`find_unused_parameters=True` {_SKIPS_WEIGHTS}"
    before = unsharded.optimizer
    after = outcome.step.optimizer
    if before and after and after.has_shards and before.group_sizes != after.group_sizes:
        return "the optimizer's groups would then train other weights. Under DDP, their names start with `module.`"
    if after and after.has_stale_weights:
        return "something that is made before the sharding, such as a list, would keep the old, whole weights"
    return hazard_in_text(script, outcome.step) or _gathering_in_doubt(script, outcome)


def _gathering_in_doubt(script: Script, outcome: RehearsalOutcome) -> str:
    """All ranks have to gather at once. So that must have been seen, and rest on nothing that each has for itself."""
    gathering = {
        place for kind, stack in outcome.collective_stacks if kind == "all-gather" for place in stack
    }
    for source, node, _ in _nodes_of(script):
        match node:
            case ast.If(test) if _has_line_in(source, [test], outcome.unforeseeable_tests):
                if _has_line_in(source, [*node.body, *node.orelse], gathering):
                    return f"`{ast.unparse(test)}` in {source.label} {_RANKS_MAY_DIFFER}"
            case ast.Call(ast.Name("get_model_state_dict")) if not _has_line_in(source, [node], gathering):
                return f"the rehearsal did not come to the saving in {source.label}, which all ranks have to join"
    return ""


def _has_line_in(source: UsersCode, nodes: Sequence[ast.stmt | ast.expr], places: Set[Place]) -> bool:
    lines = range(nodes[0].lineno, (nodes[-1].end_lineno or 0) + 1)
    return any((source.file, line) in places for line in lines)


def hazard_in_text(script: Script, step: TrainingStep) -> str:
    """Name a line of a sharded script that may not work on shards. Return "" if there is none."""
    models = {name for name, _ in step.model.variables}
    for source, node, is_before in _nodes_of(script):
        hazard = _SAVES_SHARDS if _reads_whole_state(node, models) else ""
        if isinstance(node, ast.Attribute) and node.attr == "register_hook":
            hazard = _HOOKS_WEIGHT
        if not hazard and not is_before:
            hazard = _hazard_once_sharded(node)
        if hazard:
            return f"`{ast.unparse(node)}` in {source.label} {hazard}"
    return ""


def _nodes_of(script: Script) -> Iterator[tuple[UsersCode, ast.AST, bool]]:
    """List all nodes, each with whether it is sure to run before the model is sharded."""
    trees = [(source, source.parse()) for source in script.code]
    earlier = set(_before_sharding([statement for _, tree in trees for statement in tree.body]))
    for source, tree in trees:
        for node in ast.walk(tree):
            yield source, node, node in earlier


def _before_sharding(block: list[ast.stmt]) -> Iterator[ast.AST]:
    """Go down to the first statement that shards. A function that is defined on the way may be called at any time."""
    for statement in block:
        if _shards(statement):
            yield from _before_sharding(getattr(statement, "body", []))
            return
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield from ast.walk(statement)


def _shards(statement: ast.stmt) -> bool:
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return any(_SHARDS_THE_MODEL.fullmatch(ast.unparse(call.func)) for call in calls)


def _reads_whole_state(node: ast.AST, models: set[str]) -> bool:
    match node:
        case ast.Call(ast.Attribute(owner, "state_dict")):
            return not _NOT_SHARDED.search(ast.unparse(owner))
        case ast.Call(ast.Attribute(_, "save_pretrained" | "merge_and_unload")):
            return not _NOT_SHARDED.search(ast.unparse(node.func))
        case ast.Call(ast.Attribute(_, "save"), [saved, *_]):
            return any(isinstance(part, ast.Name) and part.id in models for part in ast.walk(saved))
    return False


def _hazard_once_sharded(node: ast.AST) -> str:
    match node:
        case ast.Attribute(owner, "load_state_dict") if not _NOT_SHARDED.search(ast.unparse(owner)):
            return _LOADS_WHOLE
        case ast.Assign([ast.Attribute(attr="data")]):
            return _ASSIGNS_DATA
        case ast.Constant(str() as text) if text.startswith("module."):
            return _NAMES_WRAPPER
    return ""
