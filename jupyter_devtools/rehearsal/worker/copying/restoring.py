"""Unpickle copied values in the rehearsal's process. The pickles call the small functions here."""

import linecache
import mmap
import pickle
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jupyter_devtools.errors import DevtoolsError, UnsupportedTypeError
from jupyter_devtools.rehearsal.script import CopiedValues
from jupyter_devtools.source.location import cell_finders

# By the name of its file, each cell's text and number.
CellTexts: TypeAlias = dict[str, tuple[str, int | None]]


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def variable_named(name: str) -> object:
    return main_namespace()[name]


class MainNamespace:
    """Is unpickled as the rehearsal's own variables."""

    def __reduce__(self) -> tuple[object, ...]:
        return main_namespace, ()


class ModuleState(NamedTuple):
    """The variables that one of the user's modules has in their process."""

    name: str
    variables: dict[str, object]

    def apply(self) -> None:
        vars(import_module(self.name)).update(self.variables)


def register_cells(texts: CellTexts) -> None:
    """Let tracebacks and reports find the text and the number of cells. The first text stays: it may be edited."""
    numbers = {}
    for file, (text, number) in texts.items():
        # An entry without a time is never checked against the disk.
        linecache.cache.setdefault(file, (len(text), None, text.splitlines(keepends=True), file))
        numbers[file] = number
    cell_finders.append(numbers.get)


class ValueReader:
    """Reads the values in the order in which they were written."""

    def __init__(self, copied: CopiedValues) -> None:
        self._names = copied.names
        self._count = 0
        file = Path(copied.path).open("rb")  # noqa: SIM115
        self._unpickler = pickle.Unpickler(file, buffers=map(_mapped, copied.buffers))
        register_cells(self._unpickler.load())

    def read_until(self, count: int) -> Iterator[tuple[str, Any]]:
        """Give the next values with their names, until `count` have been read in all."""
        __tracebackhide__ = True
        while self._count < count:
            name = self._names[self._count]
            self._count += 1
            namespace = main_namespace()
            remade = dict(namespace)
            try:
                value = self._unpickler.load()
            except DevtoolsError:
                raise
            except Exception as error:
                raise UnsupportedTypeError(
                    f"{name} cannot be copied to the rehearsal's process ({type(error).__name__}: {error}). "
                    "Make it inside the rehearsed code."
                ) from None
            # A copied function brings copies of its globals, which must not replace those that were made here.
            namespace.update(remade)
            del remade
            yield name, value


def _mapped(path: str) -> mmap.mmap:
    with Path(path).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
