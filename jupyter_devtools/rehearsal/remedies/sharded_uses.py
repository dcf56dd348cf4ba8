"""Search a sharded script's text for a use of the model that may not work on shards.

A rehearsal shows only the branches that run, and no values. Code that is not in the script cannot be searched, so the
model may be handed only to the few library functions that are known to work.
"""

import ast
import re
from collections.abc import Iterator, Sequence, Set

from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script

# The states of these are the same on all ranks.
_NOT_SHARDED = re.compile(r"(?i)schedul|scaler|sampler|loader|tokenizer|processor|config")
_SHARDS_THE_MODEL = re.compile(r"fully_shard|.*Trainer")
_TAKE_SHARDED_MODEL = frozenset(
    {"compile", "get_model_state_dict", "getattr", "hasattr", "isinstance", "print", "type", "unwrap_model"}
)

SAVES_SHARDS = (
    "may then get only one rank's shards. "
    "torch.distributed.checkpoint, or a trainer's save_model, saves them all"
)
_LOADS_WHOLE = "could not load whole tensors into shards. torch.distributed.checkpoint's set_state_dict can"
_ASSIGNS_DATA = "would have no effect on a shard. Change the weight in place instead"
_NAMES_WRAPPER = "names the weights as they are called only under DDP"
_HOOKS_WEIGHT = "would not see the gradient of a sharded weight"
_NOT_KNOWN = "is not known to work with a sharded model"


def unsafe_use(script: Script, step: TrainingStep) -> str:
    """Name a line that may not work on shards, with the reason. Return "" if there is none."""
    trees = [(source, source.parse()) for source in script.code]
    statements = [statement for _, tree in trees for statement in tree.body]
    earlier = _nodes_before_sharding(statements)
    models = {"model", *(name for name, _ in step.model.variables)}
    definitions = [node for node in _walk(statements) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    known = {definition.name for definition in definitions}
    # A function of the user's says nothing about a library's of the same name.
    modules = _imported_modules(statements)
    for source, tree in trees:
        for node in ast.walk(tree):
            reason = _reason_at_any_time(node)
            if not reason and node not in earlier:
                reason = _reason_once_sharded(node, models, known, modules)
            if reason:
                return f"`{ast.unparse(node)}` in {source.label} {reason}"
    return ""


def _reason_at_any_time(node: ast.AST) -> str:
    """What these make before the sharding would go on to stand for the old weights."""
    match node:
        case ast.Call(ast.Attribute(owner, "state_dict")) if not _NOT_SHARDED.search(ast.unparse(owner)):
            return SAVES_SHARDS
        case ast.Attribute(attr="register_hook"):
            return _HOOKS_WEIGHT
    return ""


def _reason_once_sharded(node: ast.AST, models: Set[str], known: Set[str], modules: Set[str]) -> str:
    match node:
        case ast.Attribute(owner, "load_state_dict") if not _NOT_SHARDED.search(ast.unparse(owner)):
            return _LOADS_WHOLE
        case ast.Call(ast.Attribute(_, "save_pretrained" | "push_to_hub" | "merge_and_unload")):
            is_safe = (
                _NOT_SHARDED.search(ast.unparse(node.func)) or ast.unparse(node.func) == "trainer.push_to_hub"
            )
            return "" if is_safe else SAVES_SHARDS
        case ast.Assign([ast.Attribute(attr="data")]):
            return _ASSIGNS_DATA
        case ast.Constant(str() as text) if text.startswith("module."):
            return _NAMES_WRAPPER
        case ast.Call(function, arguments, keywords):
            values = [*arguments, *(keyword.value for keyword in keywords)]
            called = ast.unparse(function)
            is_users = _name_of(function) in known and called.partition(".")[0] not in modules
            is_known = is_users or _name_of(function) in _TAKE_SHARDED_MODEL or _shards(node)
            if not is_known and any(_holds_model(value, models) for value in values):
                return SAVES_SHARDS if called == "torch.save" else _NOT_KNOWN
    return ""


def _imported_modules(statements: Sequence[ast.stmt]) -> set[str]:
    names = set()
    for node in _walk(statements):
        if isinstance(node, ast.Import):
            names |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    return names


def _holds_model(value: ast.expr, models: Set[str]) -> bool:
    match value:
        case ast.Name(name) | ast.Attribute(ast.Name("self" | "trainer"), name):
            return name in models
        case ast.Dict(values=parts) | ast.List(parts) | ast.Tuple(parts):
            return any(_holds_model(part, models) for part in parts)
    return False


def _nodes_before_sharding(statements: Sequence[ast.stmt]) -> set[ast.AST]:
    """Find the nodes that are sure to run before the model is sharded, with the functions that only those name."""
    earlier = set(_up_to_sharding(statements))
    functions = [node for node in statements if isinstance(node, ast.FunctionDef) and not _shards(node)]
    while True:
        named_later = {_name_of(node) for node in _walk(statements) if node not in earlier}
        added = [node for node in functions if node not in earlier and node.name not in named_later]
        if not added:
            return earlier
        earlier.update(_walk(added))


def _up_to_sharding(block: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """Go down to the first statement that shards. A function that is defined on the way may be called at any time."""
    for statement in block:
        if _shards(statement):
            yield from _up_to_sharding(getattr(statement, "body", []))
            return
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield from ast.walk(statement)


def _shards(code: ast.AST) -> bool:
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
    return any(_SHARDS_THE_MODEL.fullmatch(ast.unparse(call.func)) for call in calls)


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def _name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
    return None
