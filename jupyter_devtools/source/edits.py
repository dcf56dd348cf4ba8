"""Edit the user's code, and keep all that the edit does not touch: comments, blank lines, quotes and layout.

libcst does the work, since `ast.unparse` drops comments. It takes a while to import, so import this module only once
there is something to edit.
"""

import ast
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.metadata import CodePosition, CodeRange, MetadataWrapper, PositionProvider

# Is given a node, with the changes inside it already made. It returns the node, or the statements, to put there.
Change = Callable[[Any], cst.CSTNode | Sequence[cst.CSTNode]]


class EditableCode:
    """A piece of Python code. It never changes: each edit returns a new one.

    Args:
        text: Whole statements. They may be indented, as a method's are; `.text` is not.
        first_line: The number that the first line has in its file. All line numbers here are the file's.

    Raises:
        SyntaxError: If the text is not Python, or if taking its indentation away would change a string in it.

    Example:
        code = EditableCode("opt = Adam(params)  # the optimizer")
        call = code.calls("Adam")[0]
        code.changed({call: lambda call: with_keyword(call, "fused", "True")}).text
    """

    def __init__(self, text: str, first_line: int = 1) -> None:
        self.text = textwrap.dedent(text) if text[:1].isspace() else text
        self.first_line = first_line
        self._given_lines = text.split("\n")
        try:
            self.tree = cst.parse_module(self.text)
        except cst.ParserSyntaxError as error:
            raise SyntaxError(error.message) from None
        if self.text != text and self._has_string_across_lines():
            raise SyntaxError("a string of several lines would change without its indentation")

    def lines_of(self, node: cst.CSTNode) -> range:
        """Return the numbers of a node's lines, without the comments above it."""
        position = self._positions[node]
        offset = self.first_line - 1
        return range(position.start.line + offset, position.end.line + offset + 1)

    def text_of(self, node: cst.CSTNode) -> str:
        return self.tree.code_for_node(node)

    def calls(self, name: str | None = None) -> list[cst.Call]:
        """List all calls, or those of the functions and methods of one name, from the top down."""
        return [call for call in self._calls if name is None or last_name(call.func) == name]

    def call_ending_at(self, line: int, byte_column: int) -> cst.Call | None:
        """Find a call by the place just past its closing bracket, as `ast` and code objects give it."""
        end = self._position_at(line, byte_column)
        for call in self._calls:
            if self._positions[call].end == end:
                return call
        return None

    def expression_for(self, parsed: ast.expr) -> cst.BaseExpression | None:
        """Find the node for an expression that `ast` has read from the same text."""
        start = self._position_at(parsed.lineno, parsed.col_offset)
        end = self._position_at(parsed.end_lineno or parsed.lineno, parsed.end_col_offset or 0)
        for node, position in self._positions.items():
            if isinstance(node, cst.BaseExpression) and (position.start, position.end) == (start, end):
                return node
        return None

    def functions(self) -> list[cst.FunctionDef]:
        """List the definitions of all functions and methods, from the top down."""
        found = matchers.findall(self.tree, matchers.FunctionDef())
        return [cst.ensure_type(function, cst.FunctionDef) for function in found]

    def statements_covering(self, lines: Collection[int]) -> list[cst.BaseStatement]:
        """Find the fewest statements that follow one another in one block, and have all of some lines.

        It looks into every block but those of `except` and `case`. The list is empty if no statement has a line.
        """
        block: Sequence[cst.BaseStatement] = self.tree.body
        while True:
            indices = []
            for index, statement in enumerate(block):
                if any(line in self.lines_of(statement) for line in lines):
                    indices.append(index)
            if not indices:
                return []
            inner_block = self._block_with(lines, block[indices[0]])
            if inner_block is None:
                return list(block[indices[0] : indices[-1] + 1])
            block = inner_block

    def changed(self, changes: Mapping[cst.CSTNode, Change]) -> "EditableCode":
        """Make a change to each of some nodes of `.tree`. One node may lie inside another."""
        return EditableCode(self.tree.visit(_ApplyChanges(changes)).code, self.first_line)

    def replace_statements(
        self, old: Sequence[cst.BaseStatement], new: Sequence[cst.BaseStatement]
    ) -> "EditableCode":
        """Put new statements where the first of the old ones stands, and remove all the old ones."""
        changes: dict[cst.CSTNode, Change] = dict.fromkeys(old, lambda statement: [])
        changes[old[0]] = lambda statement: new
        return self.changed(changes)

    def insert_before(self, statement: cst.BaseStatement, lines: Sequence[str]) -> "EditableCode":
        """Insert lines of code between a statement and the comments above it. They are indented to suit."""
        first, *others = parse_statements(lines)
        first, moved = _hand_over_leading_lines(statement, first)
        return self.replace_statements([statement], [first, *others, moved])

    def insert_after(self, statement: cst.BaseStatement, lines: Sequence[str]) -> "EditableCode":
        return self.replace_statements([statement], [statement, *parse_statements(lines)])

    def wrap(self, statements: Sequence[cst.BaseStatement], header: str) -> "EditableCode":
        """Put statements of one block under a header, such as `with torch.no_grad():`."""
        wrapper, moved = _hand_over_leading_lines(statements[0], compound_statement(header, []))
        wrapper = wrapper.with_changes(body=cst.IndentedBlock([moved, *statements[1:]]))
        return self.replace_statements(statements, [wrapper])

    def one_statement_a_line(self, lines: Collection[int]) -> "EditableCode":
        """Break up lines such as `loss.backward(); optimizer.step()`, so that an edit can get between the parts."""
        changes: dict[cst.CSTNode, Change] = {}
        for node in matchers.findall(
            self.tree, matchers.SimpleStatementLine() | matchers.SimpleStatementSuite()
        ):
            if any(line in self.lines_of(node) for line in lines):
                changes[node] = _spread
        return self.changed(changes)

    def _block_with(
        self, lines: Collection[int], statement: cst.BaseStatement
    ) -> Sequence[cst.BaseStatement] | None:
        """Return the block directly inside a statement that has all of some lines, if there is one."""
        for block in _blocks_in(statement):
            first_line = self.lines_of(block[0]).start
            last_line = self.lines_of(block[-1])[-1]
            if first_line <= min(lines) and max(lines) <= last_line:
                return block
        return None

    def _position_at(self, line: int, byte_column: int) -> CodePosition | None:
        """Python counts bytes of the line as it was given. libcst counts characters of the dedented line."""
        index = line - self.first_line
        if not 0 <= index < len(self._given_lines):
            return None
        given = self._given_lines[index]
        removed = len(given) - len(self.text.split("\n")[index])
        column = len(given.encode()[:byte_column].decode(errors="replace")) - removed
        return CodePosition(index + 1, column)

    @cached_property
    def _calls(self) -> list[cst.Call]:
        return [cst.ensure_type(call, cst.Call) for call in matchers.findall(self.tree, matchers.Call())]

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        # Without a copy, the positions are those of the nodes that callers hold.
        return MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)

    def _has_string_across_lines(self) -> bool:
        strings = matchers.findall(self.tree, matchers.SimpleString() | matchers.FormattedString())
        return any(len(self.lines_of(string)) > 1 for string in strings)


class _ApplyChanges(cst.CSTTransformer):
    def __init__(self, changes: Mapping[cst.CSTNode, Change]) -> None:
        super().__init__()
        self._changes = changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        change = self._changes.get(original_node)
        if change is None:
            return updated_node
        result = change(updated_node)
        return result if isinstance(result, cst.CSTNode) else cst.FlattenSentinel(result)


def _spread(line: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> cst.CSTNode | Sequence[cst.CSTNode]:
    """A suite is what follows a colon on the same line."""
    if isinstance(line, cst.SimpleStatementSuite):
        return cst.IndentedBlock(_a_line_each(line))
    if len(line.body) == 1:
        return line
    first, *others = _a_line_each(line)
    return [first.with_changes(leading_lines=line.leading_lines), *others]


def _a_line_each(line: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> list[cst.SimpleStatementLine]:
    """Make a line of each statement on a line. The last one gets the comment."""
    lines = []
    for statement in line.body:
        lines.append(cst.SimpleStatementLine([statement.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)]))
    lines[-1] = lines[-1].with_changes(trailing_whitespace=line.trailing_whitespace)
    return lines


def _blocks_in(statement: cst.CSTNode) -> Iterator[Sequence[cst.BaseStatement]]:
    """List the indented body of a statement, and those of its `elif`, `else` and `finally`."""
    body = getattr(statement, "body", None)
    if isinstance(body, cst.IndentedBlock):
        yield body.body
    for name in ("orelse", "finalbody"):
        clause = getattr(statement, name, None)
        if clause is not None:
            yield from _blocks_in(clause)


def _hand_over_leading_lines(
    giver: cst.BaseStatement, taker: cst.BaseStatement
) -> tuple[cst.BaseStatement, cst.BaseStatement]:
    """Move the comments and blank lines above one statement to another. Return the taker, then the giver."""
    assert isinstance(giver, cst.SimpleStatementLine | cst.BaseCompoundStatement)
    return taker.with_changes(leading_lines=giver.leading_lines), giver.with_changes(leading_lines=())


def parse_statements(lines: Sequence[str]) -> list[cst.BaseStatement]:
    """Parse lines of code, to be put into other code. The first must not be a comment."""
    return list(cst.parse_module("".join(f"{line}\n" for line in lines)).body)


def compound_statement(header: str, body: Sequence[cst.BaseStatement]) -> cst.BaseStatement:
    """Make a statement from its first line, such as `for part in range(4):`, and its body."""
    return cst.parse_statement(f"{header} pass").with_changes(body=cst.IndentedBlock(body))


def comments_in(node: cst.CSTNode) -> list[str]:
    """List the comments in a node, and for a statement, also those above it and at its end."""
    return [cst.ensure_type(found, cst.Comment).value for found in matchers.findall(node, matchers.Comment())]


def variables_in(node: cst.CSTNode) -> Iterator[cst.Name]:
    """List the names in a node, but for those of attributes, keyword arguments and parameters."""
    if isinstance(node, cst.Name):
        yield node
    label = None
    if isinstance(node, cst.Attribute):
        label = node.attr
    elif isinstance(node, cst.Arg):
        label = node.keyword
    elif isinstance(node, cst.Param):
        label = node.name
    for child in node.children:
        if child is not label:
            yield from variables_in(child)


def last_name(node: cst.BaseExpression) -> str | None:
    """Return the last word of a name: `Adam` for `torch.optim.Adam`."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute):
        return node.attr.value
    return None


def with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    """Set a keyword argument of a call to the code `value`, in its place if the call has it, or else at the end."""
    expression = cst.parse_expression(value)
    arguments = list(call.args)
    for position, argument in enumerate(arguments):
        if argument.keyword is not None and argument.keyword.value == name:
            arguments[position] = argument.with_changes(value=expression)
            return call.with_changes(args=arguments)

    for position, argument in enumerate(arguments):
        if argument.star == "**":
            # The mapping may have that key too.
            entry = cst.DictElement(cst.SimpleString(f'"{name}"'), expression)
            is_literal = isinstance(argument.value, cst.Dict)
            entries = argument.value.elements if is_literal else [cst.StarredDictElement(argument.value)]  # type: ignore[attr-defined]
            arguments[position] = argument.with_changes(value=cst.Dict([*entries, entry]))
            return call.with_changes(args=arguments)

    no_space = cst.SimpleWhitespace("")
    added = cst.Arg(expression, cst.Name(name), cst.AssignEqual(no_space, no_space))
    if arguments:
        # The new argument takes over what stood before the closing bracket: a comma, a comment, a line break.
        last = arguments[-1]
        added = added.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
        value_of_last = last.value
        if isinstance(value_of_last, cst.GeneratorExp) and not value_of_last.lpar:
            value_of_last = value_of_last.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        comma: cst.Comma | cst.MaybeSentinel = cst.MaybeSentinel.DEFAULT
        line_start = call.whitespace_before_args
        line_end = (
            last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
        )
        if isinstance(line_start, cst.ParenthesizedWhitespace) and isinstance(
            line_end, cst.ParenthesizedWhitespace
        ):
            # Where the brackets have lines of their own, the new argument gets one too, and a comment stays put.
            comma = cst.Comma(whitespace_after=line_end.with_changes(last_line=line_start.last_line))
            closing = line_end.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
            added = added.with_changes(
                comma=cst.Comma(whitespace_after=closing), whitespace_after_arg=no_space
            )
        arguments[-1] = last.with_changes(value=value_of_last, comma=comma, whitespace_after_arg=no_space)
    return call.with_changes(args=[*arguments, added])
