import ast

import pytest

from jupyter_devtools.source.edits import EditableCode, comments_in, variables_in, with_keyword


def fused(call):
    return with_keyword(call, "fused", "True")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Adam()", "Adam(fused=True)"),
        ("Adam(p, lr=1e-3)  # 'quick'", "Adam(p, lr=1e-3, fused=True)  # 'quick'"),
        ("Adam(p, fused = False, lr=1)", "Adam(p, fused = True, lr=1)"),
        ("Adam(p for p in ps)", "Adam((p for p in ps), fused=True)"),
        (
            "Adam(\n    p,  # all\n    lr=1,  # low\n)",
            "Adam(\n    p,  # all\n    lr=1,  # low\n    fused=True,\n)",
        ),
    ],
)
def test_a_keyword_is_set_and_the_rest_of_the_text_stays(before, after):
    code = EditableCode(before)
    assert code.changed({code.calls("Adam")[0]: fused}).text == after


def test_calls_are_found_where_python_says_that_they_end():
    file = 'def f():\n    größe = g("é", h(1)) + (h(2))\n'
    code = EditableCode(file.split("\n")[1], first_line=2)
    calls = [node for node in ast.walk(ast.parse(file)) if isinstance(node, ast.Call)]
    assert len(calls) == 3
    for call in calls:
        found = code.call_ending_at(call.end_lineno, call.end_col_offset)
        assert ast.unparse(ast.parse(code.text_of(found))) == ast.unparse(call)


def test_a_change_may_lie_inside_another():
    code = EditableCode("f(f(1))")
    assert code.changed(dict.fromkeys(code.calls(), fused)).text == "f(f(1, fused=True), fused=True)"


@pytest.mark.parametrize("text", ["else: f()", '    f("""a\n    b""")'])
def test_text_that_cannot_stand_alone_is_refused(text):
    with pytest.raises(SyntaxError):
        EditableCode(text)


LOOP = """\
for x in data:
  # forward
  y = f(x)  # one
  if y:
    g('''a
  b''')
  else:
    h(y)
    k(y)
"""


@pytest.mark.parametrize(
    ("lines", "first_lines"),
    [([13], [13]), ([13, 18], [13, 14]), ([18, 19], [18, 19]), ([11, 19], [11]), ([40], [])],
)
def test_the_fewest_statements_that_cover_lines(lines, first_lines):
    code = EditableCode(LOOP, first_line=11)
    assert [code.lines_of(statement).start for statement in code.statements_covering(lines)] == first_lines


def test_wrapping_keeps_comments_strings_and_the_indentation_in_use():
    code = EditableCode(LOOP)
    text = code.wrap(code.statements_covering([3, 4]), "with mode:").text
    assert text.startswith("for x in data:\n  # forward\n  with mode:\n    y = f(x)  # one\n    if y:\n")
    assert "'''a\n  b'''" in text


def test_inserted_lines_are_indented_to_suit():
    code = EditableCode(LOOP)
    [statement] = code.statements_covering([3])
    text = code.insert_before(statement, ["if a:", "    b()  # new"]).text
    assert text == LOOP.replace("  y = f", "  if a:\n    b()  # new\n  y = f")


def test_statements_on_one_line_are_parted():
    code = EditableCode("x = 0\n# above\na(); b()  # end\nif c: d(); e()\nif f: g()\n")
    parted = "x = 0\n# above\na()\nb()  # end\nif c:\n    d()\n    e()\nif f:\n    g()\n"
    assert code.one_statement_a_line(range(99)).text == parted


def test_attributes_and_keywords_are_no_variables():
    code = EditableCode("f(x.y, y=z)  # y")
    assert [name.value for name in variables_in(code.tree)] == ["f", "x", "z"]
    assert comments_in(code.tree) == ["# y"]


def test_an_expression_is_found_from_pythons_own_tree():
    text = 'größe = g("é") + ((a) @ (b + c))'
    code = EditableCode(text)
    assert code.text_of(code.expression_for(ast.parse(text).body[0].value.right)) == "((a) @ (b + c))"
