"""Rules for the source that no linter checks."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PACKAGE = TESTS.parent / "jupyter_devtools"
TREES = {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def places(is_at_fault):
    return [
        f"{file}:{node.lineno}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if is_at_fault(node)
    ]


def files_in_import_order(folder, *, with_type_imports):
    """A circle raises, and the error lists its files."""
    grimp = pytest.importorskip("grimp", reason="it comes with import-linter")
    graph = grimp.build_graph(
        "jupyter_devtools", exclude_type_checking_imports=not with_type_imports, cache_dir=None
    )
    modules = {folder, *graph.find_descendants(folder)}
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    return list(TopologicalSorter(imports).static_order())


def test_no_file_imports_itself_in_a_circle():
    assert len(files_in_import_order("jupyter_devtools", with_type_imports=False)) == len(TREES)


def test_the_parts_of_the_extension_do_not_know_each_other_in_a_circle_even_as_types():
    files = files_in_import_order("jupyter_devtools.notebook", with_type_imports=True)
    assert len(files) == len(list(PACKAGE.glob("notebook/**/*.py")))


def test_the_folders_of_the_tests_are_those_of_the_package():
    # These go by what they need to run, and cross the features.
    by_need = {"browser", "gpu", "tutorials"}
    folders = {file.parent.relative_to(TESTS) for file in TESTS.rglob("test_*.py")}
    assert [
        folder for folder in folders if str(folder) not in by_need and not (PACKAGE / folder).is_dir()
    ] == []
    packages = [file.parent.name for file in PACKAGE.glob("*/__init__.py")]
    assert [package for package in packages if not (TESTS / package).is_dir()] == []


def test_no_name_says_nothing():
    def is_empty(node):
        return getattr(node, "id", None) in ("it", "each") or getattr(node, "arg", None) in ("it", "each")

    assert places(is_empty) == []


def test_no_ternary_is_nested():
    def is_nested(node):
        return isinstance(node, ast.IfExp) and sum(isinstance(part, ast.IfExp) for part in ast.walk(node)) > 1

    assert places(is_nested) == []


def test_nothing_is_multiplied_by_a_condition():
    def is_condition(node):
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) in ("bool", "any", "all", "isinstance")
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return isinstance(node, ast.Compare) or is_negation or name.startswith(("is_", "has_", "uses_"))

    def is_text(node):
        return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)

    def is_at_fault(node):
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
            return False
        return (is_text(node.left) or isinstance(node.left, ast.List | ast.Tuple)) and is_condition(
            node.right
        )

    assert places(is_at_fault) == []


def test_a_public_class_has_a_name_of_its_own():
    classes = (node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    counts = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


# The files that change somebody else's object without `patching.py`, each with what it changes.
NOT_PATCHES = {
    "frameworks/patching.py": "it is the one that patches",
    "frameworks/import_watch.py": "a loader that was made for one import",
    "frameworks/torch/devices.py": "torch's note of the default device, which `set_default_device` writes too",
    "modes/frameworks/torch/switches/switch.py": "a setting that the user asks to reset",
    "modes/frameworks/torch/switches/precision.py": "a setting that the user asks to reset",
    "modes/frameworks/torch/switches/compiler.py": "a setting that the user asks to reset",
    "notebook/machinery/arguments.py": "the result of argparse, as its actions do",
    "notebook/machinery/call.py": "an entry of linecache, as IPython makes for a cell",
    "notebook/memory/shell_holdings.py": "IPython's `_`, which `%memory --free` is asked to clear",
    "notebook/tracebacks.py": "IPython's hook on one error",
    "placement/frameworks/torch/default_device.py": "the assignment that its wrapper of `__setattr__` was asked for",
    "rehearsal/cuda/frameworks/torch_patches.py": "the options of a DataLoader, in the rehearsal's process",
    "rehearsal/libraries/frameworks/exporters.py": "its own copy of a model",
    "rehearsal/loops/state.py": "the user's counters, which a jump moves on in the rehearsal's process",
    "rehearsal/magics.py": "`sys.argv`, as `%run` does",
    "rehearsal/run.py": "`sys.argv`, as Python does for a script",
    "rehearsal/worker/copying/restoring.py": "the variables of a module that it has just imported for a rehearsal",
    "rehearsal/worker/preloading.py": "`sys.path`, which it takes over from the user's process",
    "rehearsal/worker/errors.py": "its own copy of an error",
    "rehearsal/worker/frameworks/transport.py": "a tensor that it is unpickling",
}


def patches_in(tree):
    """List the lines that change an imported object, another object's `__dict__` or code, or use `setattr`."""
    imported = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.update((alias.asname or alias.name).partition(".")[0] for alias in node.names)

    def is_patch(node):
        if isinstance(node, ast.Call):
            return uses_setattr_on_another(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return re.search(r"\bmock\b", ast.unparse(node))
        if not isinstance(node, ast.Attribute | ast.Subscript) or isinstance(node.ctx, ast.Load):
            return False
        target = ast.unparse(node)
        if target.startswith("os.environ["):
            return False
        first_name, dot, _ = target.partition(".")
        return (dot and first_name in imported) or re.search(
            r"^vars\(|\.__dict__\[|\.__(code|class|globals)__", target
        )

    def uses_setattr_on_another(call):
        """It may be called, or handed on with its arguments, as in `partial(setattr, owner, ...)`."""
        words = [ast.unparse(part) for part in (call.func, *call.args)]
        if re.fullmatch(r"(vars\((?!self\b).*\)|.*\.__dict__)\.update", words[0]):
            return True
        return any(word in ("setattr", "delattr") and owner != "self" for word, owner in pairwise(words))

    return [node.lineno for node in ast.walk(tree) if is_patch(node)]


@pytest.mark.parametrize(
    "code",
    [
        "import sys\nsys.stdout = file",
        "import sys\nsys.modules['torch'].save = save",
        "from torch import nn\nnn.Module.__call__ = call",
        "import torch\ndel torch.save",
        "function.__code__ = code",
        "vars(session)['send'] = send",
        "vars(module).update(open=open)",
        "setattr(owner, name, value)",
        "stack.callback(setattr, owner, name, value)",
        "from unittest import mock",
    ],
)
def test_each_way_to_patch_is_noticed(code):
    assert patches_in(ast.parse(code)) == [code.count("\n") + 1]


def test_only_the_patching_module_patches():
    patching = {file.as_posix() for file, tree in TREES.items() if patches_in(tree)}
    assert patching == set(NOT_PATCHES)


def test_no_pattern_has_a_possessive_group():
    # Python 3.11.2, which Debian 12 ships, matches these wrongly. `(?>(?:…)*)` means the same.
    def has_one(node):
        text = node.value if isinstance(node, ast.Constant) else None
        return isinstance(text, str) and re.search(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+", text)

    assert places(has_one) == []
