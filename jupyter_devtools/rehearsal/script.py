"""The input of a rehearsal: the user's cells and files, and what to do with each statement.

It crosses to the worker's process, so it holds text and the names of files, and none of the user's objects.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from textwrap import shorten
from typing import Literal, NamedTuple, TypeAlias

from jupyter_devtools.rehearsal.fitted import FittedSetting
from jupyter_devtools.rehearsal.magics import with_timed_code_inline
from jupyter_devtools.rehearsal.model import Unseen
from jupyter_devtools.source.cells import UsersCode

# A statement's syntax, and how many before it in its cell have the same. An edit elsewhere in the cell leaves it alone.
StatementKey: TypeAlias = tuple[str, int]
# FSDP1 calls `to_empty` itself.
_FILLS_META = re.compile(r"\.to_empty\(|\bassign=True|\b(FSDP|FullyShardedDataParallel)\(")
_MAX_ERROR_LENGTH = 200


def statements_of(code: UsersCode) -> dict[StatementKey, ast.stmt]:
    """Parse the statements at the top level of a cell or a file."""
    counts: Counter[str] = Counter()
    statements = {}
    for statement in with_timed_code_inline(code.parse()).body:
        syntax = ast.dump(statement)
        statements[syntax, counts[syntax]] = statement
        counts[syntax] += 1
    return statements


class ObstacleKind(Enum):
    TOO_SLOW = auto()
    # Of a cell that counts only for its set-up.
    RUNS_A_MODEL = auto()
    # It would not read what it has read.
    FILE_HAS_CHANGED = auto()
    FAILED = auto()


class Obstacle(NamedTuple):
    """Why a statement of an earlier cell could not run again."""

    kind: ObstacleKind
    error: BaseException | None = None

    @property
    def is_from_outside(self) -> bool:
        """Whether it failed for want of the network, of input or of a file, and not by its own fault."""
        return isinstance(self.error, OSError | EOFError)


class ObstacleError(Exception):
    """Ends a rehearsal, so that it can be planned anew without one statement."""

    def __init__(self, file: str, key: StatementKey, obstacle: Obstacle) -> None:
        super().__init__(file, key, obstacle)
        self.file = file
        self.key = key
        self.obstacle = obstacle


class LoopLimit(NamedTuple):
    """A loop, by its file and line, that must not skip iterations: none at all, or none that keep memory."""

    file: str
    line: int
    only_growth: bool = False


class MispredictedLoopError(Exception):
    """Ends a rehearsal in which a loop has not gone on as its jump foresaw, so that it can run again within a limit."""

    def __init__(self, limit: LoopLimit) -> None:
        super().__init__(limit)
        self.limit = limit


def rest_of_failed_statement(error: BaseException | None) -> str:
    """Word an `Unseen` for a statement that has raised an error in the rehearsal."""
    cause = shorten(f"{type(error).__name__}: {error}", _MAX_ERROR_LENGTH).rstrip(".")
    return f"the rest of a statement that raised {cause}"


@dataclass(frozen=True)
class Treatment:
    """What a rehearsal does with one statement. The defaults are for code that is rehearsed as it stands.

    Attributes:
        runs: False skips it.
        has_run: Whether it has really run, so that the files that it writes are there already.
        on_error: "raise" ends the rehearsal, and "plan again" makes the statement an obstacle. "report" and "ignore"
            go on to the next.
        patience: The seconds after which it is an obstacle, unless it has turned to the card by then.
        is_only_set_up: Whether it is an obstacle if it runs a model.
        files_as_of: It is an obstacle if it reads a file that has changed since this time.
        unbinds: The variables that it would replace, whose old values go even if it is skipped.
        copies: How many of the script's copied values must have been restored after it.
        then: Code that follows those, such as `x = x.to(device)`.
    """

    runs: bool = True
    has_run: bool = False
    on_error: Literal["raise", "plan again", "report", "ignore"] = "raise"
    patience: float | None = None
    is_only_set_up: bool = False
    files_as_of: float | None = None
    unbinds: tuple[str, ...] = ()
    copies: int = 0
    then: str = ""


@dataclass(frozen=True)
class ScriptCell:
    """A cell, a script, or the definition of a function that is called.

    Attributes:
        treatments: Those that are not the default.
        folder: The working directory to start in. None keeps that of the cell before.
        identity: The cell's id in its notebook.
    """

    code: UsersCode
    treatments: Mapping[StatementKey, Treatment] = field(default_factory=dict)
    folder: str | None = None
    identity: str | None = None


class CopiedValues(NamedTuple):
    """Values of the user's process, in files of the worker's scratch folder.

    Attributes:
        path: A series of pickles, which share their objects.
        buffers: The files that hold the data of large arrays, in the order in which the pickles ask for them.
        names: What each pickle holds.
        first: How many are restored before any code runs.
    """

    path: str
    buffers: tuple[str, ...]
    names: tuple[str, ...]
    first: int


@dataclass(frozen=True, kw_only=True)
class Script:
    """All that a rehearsal runs.

    Attributes:
        name: What the report calls it.
        kind: A "cell" is the last of `cells`, after what it needs of the others. A "notebook" and a "script" run
            whole. For a "call", the one cell is the function's definition, and the copied value is the call.
        edited_files: Modules of the user's, which are imported with this text in place of their own.
        entry_file: The cell that remedies edit. None is the one in which the peak comes.
        fitted: What `--fit` changes, with the value to try.
        arguments: `sys.argv`.
        first_import_folder: The script's own folder, or "" for the working directory.
        adopts_freely: Whether the code was written for a CPU, so that an earlier model that runs is on the card.
        assumes_least: Whether unknown values are taken to be those that need the least memory, and not the most.
        is_split: Whether a remedy has split the step into parts, whose side effects are then watched.
        world_size: The number of cards that a remedy has sharded it over, in place of those that were asked about.
        received_objects: The pickles that rank 0 has broadcast, by the function that did.
        loop_limits: What earlier tries have shown that the loops must not skip.
        taken_names: The kernel's variables, which a remedy must not assign.
        only_rehearsed: The cells that would change what it needs, and are left out since they never ran.
        left_out: What was given up while the script was planned.
    """

    name: str
    kind: Literal["cell", "notebook", "script", "call"]
    cells: tuple[ScriptCell, ...]
    edited_files: tuple[UsersCode, ...] = ()
    entry_file: str | None = None
    copied: CopiedValues | None = None
    fitted: FittedSetting | None = None
    arguments: tuple[str, ...] = ("",)
    first_import_folder: str | None = None
    adopts_freely: bool = False
    assumes_least: bool = False
    is_split: bool = False
    world_size: int | None = None
    received_objects: Mapping[str, Sequence[bytes]] = field(default_factory=dict)
    loop_limits: frozenset[LoopLimit] = frozenset()
    taken_names: frozenset[str] = frozenset()
    only_rehearsed: tuple[str, ...] = ()
    left_out: tuple[Unseen, ...] = ()

    @property
    def code(self) -> tuple[UsersCode, ...]:
        """All text that a remedy may edit."""
        return (*(cell.code for cell in self.cells), *self.edited_files)

    @property
    def entry(self) -> UsersCode:
        """The cell, script or function that remedies work from. Its text is empty if that is not known."""
        for cell in self.cells:
            if cell.code.file == self.entry_file:
                return cell.code
        return self.cells[-1].code

    @property
    def fills_meta(self) -> bool:
        """Whether it gives memory to a model that it has made on meta, as is usual after sharding."""
        return any(_FILLS_META.search(source.text) for source in self.code)

    def with_text(self, file: str, text: str) -> "Script":
        """Return the script with another text for one of its cells or files."""

        def edited(code: UsersCode) -> UsersCode:
            return replace(code, text=text) if code.file == file else code

        cells = [replace(cell, code=edited(cell.code)) for cell in self.cells]
        return replace(self, cells=tuple(cells), edited_files=tuple(map(edited, self.edited_files)))

    def with_files(self, code: Iterable[UsersCode]) -> "Script":
        """Make more of the user's modules editable."""
        known = {part.file for part in self.code}
        new = [part for part in code if part.file not in known]
        return replace(self, edited_files=(*self.edited_files, *new))

    def without_obstacles(self) -> "Script":
        """Return the script for further rehearsals, once one has shown that its plan works."""
        cells = []
        for cell in self.cells:
            treatments = {}
            for key, treatment in cell.treatments.items():
                on_error = "raise" if treatment.on_error == "plan again" else treatment.on_error
                treatments[key] = replace(
                    treatment, on_error=on_error, patience=None, is_only_set_up=False, files_as_of=None
                )
            cells.append(replace(cell, treatments=treatments))
        return replace(self, cells=tuple(cells))
