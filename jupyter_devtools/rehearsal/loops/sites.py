"""The places in rewritten code that report to the watch, and what the syntax says about each."""

import ast
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from jupyter_devtools.source.location import Source, source_at

# Code that calls nothing else takes no memory worth the name.
_HARMLESS_CALLS = frozenset(
    [
        "print",
        "format",
        "len",
        "int",
        "float",
        "str",
        "round",
        "abs",
        "min",
        "max",
        "range",
        "item",
        "time",
        "perf_counter",
        "log",
        "info",
        "debug",
        "warn",
        "warning",
        "write",
        "flush",
        "save",
        "state_dict",
        "save_pretrained",
        "set_description",
        "set_postfix",
        "add_scalar",
        "update",
        "join",
        "get_last_lr",
        "split",
        "strip",
        "lower",
        "ord",
        "isinstance",
    ]
)

COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}


class SiteKind(Enum):
    LOOP = auto()
    # `a < b`, `a % b == c`, or a value that is tested for its truth.
    COMPARISON = auto()
    # `a in b`
    MEMBERSHIP = auto()
    # `a % b` and `a // b`, whose results change their course where the remainder starts again.
    DIVISION = auto()
    # `a[i]`
    LOOKUP = auto()
    # `a[-n:]` and `a[:n]`, which compare the length of `a` with `n`.
    CROP = auto()
    # Where items are taken from an iterator.
    CURSOR = auto()


class Side(Enum):
    """What one outcome of a test leads to."""

    NOTHING = auto()
    # It may take memory.
    WORK = auto()
    # It leaves out the rest of the iteration or of the function.
    SKIP = auto()
    ERROR = auto()
    LOOP_END = auto()


@dataclass(eq=False)
class WatchSite:
    """One loop, test or lookup.

    Attributes:
        compare: The function of a comparison.
        sides: For a test of the user's that decides an `if` or a `while`: what False leads to, and what True does.
        reads: The names and attributes in it.
        decides: The names and attributes whose values depend on its outcome.
        is_in_helper: Whether it stands in a function, outside its loops. Each caller may give it other numbers.
        is_curve: Whether its members are the turning points of a function, such as one that schedules a size.
        is_measured: Whether a slice ends at a length that the code has measured, as with `n = lengths.max().item()`.
        is_measured_in_call: Whether the slice's own function has measured its length, if only before its loops.
        reads_learning_rate: Whether it tests that, which a scheduler may change at any time out of the watch's sight.
    """

    kind: SiteKind
    file: str
    line: int
    compare: Callable[[Any, Any], Any] = operator.ne
    sides: tuple[Side, Side] | None = None
    reads: frozenset[str] = frozenset()
    decides: frozenset[str] = frozenset()
    is_in_helper: bool = False
    is_curve: bool = False
    is_measured: bool = False
    is_measured_in_call: bool = False
    reads_learning_rate: bool = False

    @property
    def source(self) -> Source:
        return source_at(self.file, self.line)


# Rewritten code refers to a site by its position here.
SITES: list[WatchSite] = []


def register(site: WatchSite) -> int:
    SITES.append(site)
    return len(SITES) - 1


def side_of(code: Iterable[ast.AST], *, is_in_loop: bool = False) -> Side:
    """Tell what one branch of an `if` does. `is_in_loop` says that a `return` would leave one."""
    parts = list(code)
    if any(isinstance(part, ast.Break) or (is_in_loop and isinstance(part, ast.Return)) for part in parts):
        return Side.LOOP_END
    if any(isinstance(part, ast.Raise) or _calls_exit(part) for part in parts):
        return Side.ERROR
    if any(map(may_take_memory, parts)) or any(map(_may_choose_size, parts)):
        return Side.WORK
    if any(isinstance(part, ast.Continue | ast.Return) for part in parts):
        return Side.SKIP
    return Side.NOTHING


def _may_choose_size(code: ast.AST) -> bool:
    """Tell whether a branch picks a number or a variable that may be a size or a batch, as `length = 1024` does."""
    match code:
        case ast.Constant(int() as number) | ast.Assign(value=ast.Constant(int() as number)):
            return number > 1
    return isinstance(code, ast.Name | ast.Attribute | ast.BinOp)


def may_take_memory(code: ast.AST) -> bool:
    for node in ast.walk(code):
        if isinstance(node, ast.Call) and called_name(node) not in _HARMLESS_CALLS:
            return True
        if isinstance(node, ast.MatMult) or getattr(node, "attr", None) == "requires_grad":
            return True
    return False


def measured_names(tree: ast.AST) -> frozenset[str]:
    """List the variables that may hold a length which was read off a batch, or one that is computed from that."""
    return measured_within(filter(_may_run_for_each_batch, ast.walk(tree)))


def measured_within(blocks: Iterable[ast.AST]) -> frozenset[str]:
    """List those that some parts of the code assign."""
    assignments = [node for block in blocks for node in ast.walk(block) if isinstance(node, ast.Assign)]
    names: frozenset[str] = frozenset()
    while True:
        targets = [
            target for node in assignments if is_measured(node.value, names) for target in node.targets
        ]
        found = frozenset(target.id for target in targets if isinstance(target, ast.Name))
        if found == names:
            return names
        names = found


def _may_run_for_each_batch(code: ast.AST) -> bool:
    """What a function with a loop does outside that is taken for its set-up."""
    if isinstance(code, ast.FunctionDef):
        return not any(isinstance(node, ast.For | ast.While) for node in ast.walk(code))
    return isinstance(code, ast.For | ast.While)


def is_measured(number: ast.expr, measured: frozenset[str]) -> bool:
    """Tell whether an expression is a maximum or a count over some data, or rests on a variable that is."""
    match number:
        case ast.Name(name):
            return name in measured
        case ast.BinOp(left, _, right):
            return is_measured(left, measured) or is_measured(right, measured)
        case ast.UnaryOp(_, operand):
            return is_measured(operand, measured)
        case ast.Call(ast.Name("max"), [_]) | ast.Call(ast.Attribute(_, "max" | "amax" | "sum" | "item")):
            return True
        case ast.Call(ast.Name("int" | "min" | "max") | ast.Attribute(_, "ceil"), arguments):
            return any(is_measured(argument, measured) for argument in arguments)
    return False


def called_name(call: ast.Call) -> str | None:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    if isinstance(call.func, ast.Name):
        return call.func.id
    return None


def names_in(code: Iterable[ast.AST], context: type[ast.Load | ast.Store]) -> frozenset[str]:
    """List the names, attributes and keys that code reads, or those that it assigns."""
    return frozenset(_names(code, context))


def _names(code: Iterable[ast.AST], context: type[ast.Load | ast.Store]) -> Iterator[str]:
    for part in code:
        for node in ast.walk(part):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, context):
                yield node.id if isinstance(node, ast.Name) else node.attr
            match node:
                case ast.Subscript(_, ast.Constant(str() as key), used) if isinstance(used, context):
                    yield key


def _calls_exit(statement: ast.AST) -> bool:
    match statement:
        case ast.Expr(ast.Call() as call):
            return called_name(call) in ("exit", "quit")
    return False
