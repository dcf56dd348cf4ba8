"""Rewrite code so that its loops can skip iterations, and so that the watch sees what decides each iteration's course.

The rewritten code calls the methods of a `LoopWatch`, here written WATCH. The first argument is a site's number.

    for x in items:     ->  with WATCH.loop(0) as loop:
                                for x in loop.over(items):
    while test:         ->  with WATCH.loop(0) as loop:
                                while loop.goes_on() and (test or loop.ends()):
    [f(x) for x in xs]  ->  WATCH.collect(0, (f(x) for x in WATCH.cursor(1, xs)))
    a < b               ->  WATCH.compare(0, a, b)
    a % b == c          ->  WATCH.compare_remainder(0, a, b, c)
    if value:           ->  if WATCH.truth(0, WATCH.mark(), value):
    a // b              ->  WATCH.divide(0, a, b)
    table.get(a)        ->  table.get(WATCH.among(0, a, table))
    min(a, b)           ->  min(*WATCH.both(0, a, b))
    data[i]             ->  WATCH.look_up(0, data, i)
    data[-n:]           ->  WATCH.crop(0, data, slice(-n, None))
    zip(a, b)           ->  WATCH.visible(0, zip)(a, b)

Each new node takes the line of the one that it stands for, so tracebacks are as they would be. The code is only run,
and never shown.
"""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jupyter_devtools.rehearsal.loops.sites import (
    COMPARISONS,
    Side,
    SiteKind,
    WatchSite,
    called_name,
    is_measured,
    may_take_memory,
    measured_names,
    measured_within,
    names_in,
    register,
    side_of,
)
from jupyter_devtools.source.location import is_users_file

# The name, among the builtins, of the rehearsal's `LoopWatch`.
WATCH = "__rehearsed_loops__"
_MIDDLE = "__middle_of_chain__"
# Such a compiler, as Numba's or Triton's, would not know the watch.
_COMPILERS = re.compile("jit|vectorize")
_LEARNING_RATE = re.compile(r"\[.lr.\]|get_(last_)?lr\(|^(current_)?lr\b")
# The functions that `LoopWatch.visible` has stand-ins for.
DRAWS = frozenset(
    {"choice", "choices", "sample", "randint", "randrange", "integers", "uniform"}
    | {"gauss", "normal", "normalvariate", "poisson"}
)
_WATCHED_FUNCTIONS = DRAWS | {
    "enumerate",
    "zip",
    "map",
    "iter",
    "next",
    "reversed",
    "islice",
    "cycle",
    "count",
}
# Where a wave has its first crest. So many crests and troughs are known to the watch.
_FIRST_CRESTS = {"sin": math.pi / 2, "cos": 0}
_WAVE_TURNS = 32

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def watch_tree(tree: ast.Module, file: str) -> ast.Module:
    """Rewrite the code of a file, in place. Of a library, only the functions are rewritten."""
    rewriter = _Rewriter(file, tree)
    if is_users_file(file):
        rewriter.visit(tree)
    else:
        for function in _outermost_functions(tree):
            rewriter.visit(function)
    return ast.fix_missing_locations(tree)


def _outermost_functions(node: ast.AST) -> Iterator[_Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield child
        elif isinstance(child, ast.stmt):
            yield from _outermost_functions(child)


def _yields(node: ast.AST) -> bool:
    """Tell whether a function is a generator. The functions within it do not count."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(child, _Function | ast.Lambda) and _yields(child):
            return True
    return False


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, tree: ast.Module) -> None:
        self._file = file
        self._is_users = is_users_file(file)
        self._measured = measured_names(tree) if self._is_users else frozenset()
        self._measured_in_function: frozenset[str] = frozenset()
        # False in a generator, whose loops run in step with those of its consumer, and in a class's body.
        self._may_skip = True
        # The variables that the assignment which is being visited sets.
        self._targets: frozenset[str] = frozenset()
        self._is_in_comprehension = False
        self._is_in_helper = False

    def generic_visit(self, node: ast.AST) -> ast.AST:
        outer = self._is_in_comprehension
        self._is_in_comprehension |= hasattr(node, "generators")
        super().generic_visit(node)
        self._is_in_comprehension = outer
        return node

    @contextmanager
    def _scope(self, *, may_skip: bool, is_helper: bool = False) -> Iterator[None]:
        outer = (self._may_skip, self._is_in_helper)
        self._may_skip = may_skip
        self._is_in_helper = is_helper
        yield
        self._may_skip, self._is_in_helper = outer

    def _site(self, kind: SiteKind, node: Any) -> WatchSite:
        return WatchSite(kind, self._file, node.lineno, is_in_helper=self._is_in_helper)

    def _call(self, method: str, place: Any, site: WatchSite | None, *arguments: ast.expr) -> ast.expr:
        if site is not None:
            arguments = (ast.Constant(register(site)), *arguments)
        return _method_call(WATCH, method, place, *arguments)

    def visit_FunctionDef(self, function: _Function) -> ast.AST:
        if any(_COMPILERS.search(ast.unparse(decorator)) for decorator in function.decorator_list):
            return function
        is_plain = isinstance(function, ast.FunctionDef) and not _yields(function)
        outside = self._measured_in_function
        self._measured_in_function = measured_within([function]) if self._is_users else frozenset()
        with self._scope(may_skip=is_plain, is_helper=is_plain):
            function.body = self._visit_block(function.body)
        self._measured_in_function = outside
        return function

    visit_AsyncFunctionDef = visit_FunctionDef  # type: ignore[assignment]

    def visit_Lambda(self, function: ast.Lambda) -> ast.AST:
        with self._scope(may_skip=self._may_skip, is_helper=True):
            return self.generic_visit(function)

    def visit_ClassDef(self, definition: ast.ClassDef) -> ast.AST:
        with self._scope(may_skip=False):
            definition.body = self._visit_block(definition.body)
        return definition

    def visit_AnnAssign(self, assignment: ast.AnnAssign) -> ast.AST:
        if assignment.value is not None:
            assignment.value = self.visit(assignment.value)
        return assignment

    def visit_Assign(self, assignment: ast.Assign) -> ast.AST:
        self._targets = names_in(assignment.targets, ast.Store)
        self.generic_visit(assignment)
        self._targets = frozenset()
        return assignment

    def visit_Match(self, statement: ast.Match) -> ast.AST:
        self.generic_visit(statement)
        constants: list[ast.expr] = []
        for case in statement.cases:
            constants += [node for node in ast.walk(case.pattern) if isinstance(node, ast.Constant)]
        statement.subject = self._among(statement.subject, ast.Tuple(constants, ast.Load()))
        return statement

    def visit_match_case(self, case: ast.match_case) -> ast.AST:
        case.body = self._visit_block(case.body)
        return case

    def _visit_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [self.visit(statement) for statement in statements]

    def visit_For(self, loop: ast.For) -> ast.AST:
        with self._scope(may_skip=self._may_skip):
            self.generic_visit(loop)
        if not self._may_skip:
            loop.iter = self._cursor(loop.iter)
            return loop
        variable = f"__loop_{loop.lineno}_{loop.col_offset}__"
        loop.iter = _method_call(variable, "over", loop.iter, loop.iter)
        return self._within_watch(loop, variable)

    def visit_While(self, loop: ast.While) -> ast.AST:
        with self._scope(may_skip=self._may_skip):
            loop.test = self._test(loop.test, (Side.LOOP_END, Side.NOTHING), frozenset())
            loop.body = self._visit_block(loop.body)
        loop.orelse = self._visit_block(loop.orelse)
        if not self._may_skip:
            return loop
        variable = f"__loop_{loop.lineno}_{loop.col_offset}__"
        goes_on = _method_call(variable, "goes_on", loop.test)
        test = ast.BoolOp(ast.Or(), [loop.test, _method_call(variable, "ends", loop.test)])
        loop.test = ast.copy_location(ast.BoolOp(ast.And(), [goes_on, test]), loop.test)
        return self._within_watch(loop, variable)

    def _within_watch(self, loop: ast.For | ast.While, variable: str) -> ast.With:
        watched = self._call("loop", loop, self._site(SiteKind.LOOP, loop))
        return ast.copy_location(
            ast.With([ast.withitem(watched, ast.Name(variable, ast.Store()))], [loop]), loop
        )

    def _cursor(self, items: ast.expr) -> ast.expr:
        return self._call("cursor", items, self._site(SiteKind.CURSOR, items), items)

    def visit_YieldFrom(self, delegation: ast.YieldFrom) -> ast.AST:
        items = self.visit(delegation.value)
        delegation.value = self._call("delegate", items, self._site(SiteKind.CURSOR, items), items)
        return delegation

    def visit_GeneratorExp(self, generator: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(generator)
        for clause in generator.generators:
            if not clause.is_async:
                clause.iter = self._cursor(clause.iter)
        return generator

    def visit_ListComp(self, comprehension: ast.ListComp) -> ast.AST:
        is_async = any(
            isinstance(node, ast.Await) or getattr(node, "is_async", 0) for node in ast.walk(comprehension)
        )
        if not self._is_users or not self._may_skip or is_async or not may_take_memory(comprehension.elt):
            return self.generic_visit(comprehension)
        generator = ast.copy_location(
            ast.GeneratorExp(comprehension.elt, comprehension.generators), comprehension
        )
        return self._call(
            "collect", comprehension, self._site(SiteKind.LOOP, comprehension), self.visit(generator)
        )

    def visit_If(self, branch: ast.If) -> ast.AST:
        is_in_loop = not self._is_in_helper
        sides = (side_of(branch.orelse, is_in_loop=is_in_loop), side_of(branch.body, is_in_loop=is_in_loop))
        branch.test = self._test(branch.test, sides, names_in([*branch.body, *branch.orelse], ast.Store))
        branch.body = self._visit_block(branch.body)
        branch.orelse = self._visit_block(branch.orelse)
        return branch

    def visit_IfExp(self, choice: ast.IfExp) -> ast.AST:
        choice.test = self._test(
            choice.test, (side_of([choice.orelse]), side_of([choice.body])), self._targets
        )
        choice.body = self.visit(choice.body)
        choice.orelse = self.visit(choice.orelse)
        return choice

    def _test(self, test: ast.expr, sides: tuple[Side, Side], decides: frozenset[str]) -> ast.expr:
        """Rewrite each part of a test that has a truth value of its own."""
        test = _without_chain(test, may_assign=not self._is_in_comprehension)
        if isinstance(test, ast.BoolOp):
            test.values = [self._test(part, sides, decides) for part in test.values]
            return test
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._test(test.operand, (sides[1], sides[0]), decides)
            return test
        site = self._site(SiteKind.COMPARISON, test)
        if self._is_users:
            site = replace(site, sides=sides, reads=names_in([test], ast.Load), decides=decides)
            site.reads_learning_rate = bool(_LEARNING_RATE.search(ast.unparse(test)))
        if isinstance(test, ast.Compare):
            return self._comparison(test, site)
        if isinstance(test, ast.Constant):
            return test
        if isinstance(test, ast.BinOp) and isinstance(test.op, ast.Mod):
            operands = (self.visit(test.left), self.visit(test.right), ast.Constant(0))
            return self._call("compare_remainder", test, site, *operands)
        return self._call("truth", test, site, self._call("mark", test, None), self.visit(test))

    def visit_Compare(self, comparison: ast.Compare) -> ast.AST:
        unchained = _without_chain(comparison, may_assign=not self._is_in_comprehension)
        if unchained is not comparison:
            return self.generic_visit(unchained)
        site = self._site(SiteKind.COMPARISON, comparison)
        return self._comparison(
            comparison, replace(site, decides=self._targets if self._is_users else frozenset())
        )

    def _comparison(self, comparison: ast.Compare, site: WatchSite) -> ast.expr:
        left = comparison.left
        right = comparison.comparators[0]
        operator = type(comparison.ops[0])
        is_of_text = any(isinstance(getattr(side, "value", None), str) for side in (left, right))
        if len(comparison.ops) > 1 or operator not in COMPARISONS or is_of_text:
            self.generic_visit(comparison)
            return comparison
        site.compare = COMPARISONS[operator]
        if operator in (ast.In, ast.NotIn):
            site.kind = SiteKind.MEMBERSHIP
        if isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mod):
            operands = map(self.visit, (left.left, left.right, right))
            return self._call("compare_remainder", comparison, site, *operands)
        return self._call("compare", comparison, site, self.visit(left), self.visit(right))

    def visit_BinOp(self, operation: ast.BinOp) -> ast.AST:
        self.generic_visit(operation)
        if not isinstance(operation.op, ast.Mod | ast.FloorDiv) or isinstance(operation.left, ast.Constant):
            return operation
        method = "remainder" if isinstance(operation.op, ast.Mod) else "divide"
        return self._call(
            method, operation, self._site(SiteKind.DIVISION, operation), operation.left, operation.right
        )

    def visit_Subscript(self, lookup: ast.Subscript) -> ast.AST:
        key = lookup.slice
        if self._is_users and isinstance(lookup.ctx, ast.Load) and _may_crop(key):
            site = replace(self._site(SiteKind.CROP, lookup), compare=COMPARISONS[ast.Lt])
            slices = [part for part in ast.walk(key) if isinstance(part, ast.Slice) and not part.lower]
            ends = [part.upper for part in slices if part.upper is not None]
            site.is_measured = any(is_measured(end, self._measured) for end in ends)
            site.is_measured_in_call = any(is_measured(end, self._measured_in_function) for end in ends)
            self.generic_visit(lookup)
            return self._call("crop", lookup, site, lookup.value, self._as_value(lookup.slice))
        is_fixed = not any(isinstance(node, ast.Name) for node in ast.walk(key))
        if not self._is_users or is_fixed or isinstance(key, ast.Tuple):
            return self.generic_visit(lookup)
        site = self._site(SiteKind.LOOKUP, lookup)
        if isinstance(lookup.ctx, ast.Load) and isinstance(key, ast.BinOp) and isinstance(key.op, ast.Mod):
            return self._call(
                "look_up_remainder", lookup, site, *map(self.visit, (lookup.value, key.left, key.right))
            )
        self.generic_visit(lookup)
        key = self._as_value(lookup.slice)
        if isinstance(lookup.ctx, ast.Load):
            return self._call("look_up", lookup, site, lookup.value, key)
        if isinstance(lookup.ctx, ast.Store) and _is_plain(lookup.value):
            lookup.slice = self._call("key_to_store", lookup, site, lookup.value, key)
        return lookup

    def _as_value(self, key: ast.expr) -> ast.expr:
        """Turn what stands in square brackets into an expression that may stand anywhere."""
        if isinstance(key, ast.Tuple):
            return ast.copy_location(ast.Tuple([self._as_value(part) for part in key.elts], ast.Load()), key)
        if isinstance(key, ast.Slice):
            bounds = [bound or ast.Constant(None) for bound in (key.lower, key.upper, key.step)]
            return self._call("slice", key, None, *bounds)
        return key

    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        if called_name(call) in _WATCHED_FUNCTIONS:
            call.func = self._call("visible", call, self._site(SiteKind.CURSOR, call), call.func)
        elif self._is_users and not any(isinstance(argument, ast.Starred) for argument in call.args):
            call.args = self._arguments_of_hidden_test(call)
            if _gives_plain_number(call.func):
                call.func = self._call("keeping_mark", call, self._site(SiteKind.CURSOR, call), call.func)
        return call

    def _arguments_of_hidden_test(self, call: ast.Call) -> list[ast.expr]:
        """Some functions compare their arguments out of the watch's sight, or turn round at certain points."""
        match called_name(call), call.func, call.args:
            case "abs", _, [number]:
                return [self._among(number, ast.Tuple([ast.Constant(0)], ast.Load()))]
            case "get", ast.Attribute(table), [key, *rest] if _is_plain(table):
                return [self._among(key, table), *rest]
            case "bisect" | "bisect_left" | "bisect_right" | "searchsorted", _, [bounds, key] if _is_plain(
                bounds
            ):
                return [bounds, self._among(key, bounds)]
            case "interp", _, [number, corners, values] if _is_plain(corners):
                return [self._among(number, corners, is_curve=True), corners, values]
            case "sin" | "cos" as wave, ast.Name() | ast.Attribute(ast.Name("math" | "np")), [angle]:
                turns = tuple(_FIRST_CRESTS[wave] + turn * math.pi for turn in range(_WAVE_TURNS))
                return [self._among(angle, ast.Constant(turns), is_curve=True)]  # type: ignore[arg-type]
            case "min" | "max", ast.Name(), [first, second]:
                site = replace(self._site(SiteKind.COMPARISON, call), compare=COMPARISONS[ast.Lt])
                return [ast.Starred(self._call("both", call, site, first, second), ast.Load())]
            case "divmod", _, [first, second]:
                site = self._site(SiteKind.DIVISION, call)
                return [ast.Starred(self._call("both", call, site, first, second), ast.Load())]
        return call.args

    def _among(self, number: ast.expr, bounds: ast.expr, *, is_curve: bool = False) -> ast.expr:
        site = replace(
            self._site(SiteKind.MEMBERSHIP, number), compare=COMPARISONS[ast.In], is_curve=is_curve
        )
        return self._call("among", number, site, number, bounds)


def _method_call(owner: str, method: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    """The call has the first line of a statement alone. Python reports a method's call at its attribute's last line."""
    function = ast.Attribute(ast.Name(owner, ast.Load()), method, ast.Load())
    call = ast.copy_location(ast.Call(function, list(arguments), []), place)
    for node in (function, function.value):
        ast.copy_location(node, place)
        node.end_lineno = node.lineno
        node.end_col_offset = node.col_offset
    return call


def _gives_plain_number(function: ast.expr) -> bool:
    """Tell whether a function's result would no longer show that it comes from an assumed number."""
    match function:
        case ast.Name("float") | ast.Attribute(ast.Name("math")) | ast.Attribute(_, "index"):
            return True
    return False


def _may_crop(key: ast.expr) -> bool:
    """Tell whether a key may keep only so many of the first or the last items. `[1:]` and `[:-1]` do not."""
    match key:
        case ast.Tuple(parts):
            return any(map(_may_crop, parts))
        case ast.Slice(lower, None) if lower is not None:
            return not isinstance(lower, ast.Constant)
        case ast.Slice(None, upper) if upper is not None:
            return not isinstance(upper, ast.UnaryOp)
    return False


def _is_plain(expression: ast.expr) -> bool:
    """Tell whether an expression can be evaluated once more without changing anything."""
    return all(
        isinstance(node, ast.Name | ast.Attribute | ast.Constant | ast.List | ast.Tuple | ast.Load)
        for node in ast.walk(expression)
    )


def _without_chain(test: ast.expr, *, may_assign: bool) -> ast.expr:
    """Turn `a < x < b` into `a < x and x < b`. With `may_assign`, a variable holds an `x` that is computed."""
    if not isinstance(test, ast.Compare) or len(test.ops) == 1:
        return test
    if not may_assign and not all(map(_is_plain, test.comparators[:-1])):
        return test
    left = test.left
    parts: list[ast.expr] = []
    for operator, right in zip(test.ops, test.comparators, strict=True):
        again = right
        if right is not test.comparators[-1] and not _is_plain(right):
            again = ast.copy_location(ast.Name(_MIDDLE, ast.Load()), right)
            right = ast.copy_location(ast.NamedExpr(ast.Name(_MIDDLE, ast.Store()), right), right)
        parts.append(ast.copy_location(ast.Compare(left, [operator], [right]), test))
        left = again
    return ast.copy_location(ast.BoolOp(ast.And(), parts), test)
