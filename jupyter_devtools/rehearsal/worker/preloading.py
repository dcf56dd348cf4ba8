"""Import libraries in the worker, once for all its rehearsals, and tell when that would change an answer.

A library keeps what it has learned while it was imported: variables of the environment, the card's name, and which
other libraries are installed. A job for which any of that differs needs a new worker.
"""

import ast
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.cuda.twins import CardModel
from jupyter_devtools.rehearsal.script import Treatment, statements_of
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.rehearsal.worker.messages import Job, StaleWorkerError
from jupyter_devtools.source.call_sites import frame_at
from jupyter_devtools.source.location import is_users_file, path_in_library

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.slot import CardSlot

# These read every variable in order to copy them, and learn nothing.
_COPYING_FUNCTIONS = ("copy", "__iter__", "__or__", "__ror__")


class Preloader:
    """Make it once the guards are on.

    Args:
        given_environment: The user's, before the worker and its guards changed any of it.
    """

    def __init__(self, given_environment: dict[str, str]) -> None:
        self._given_environment = given_environment
        # The worker's own settings stand, whatever the user has.
        self._own_variables = {
            name for name, value in os.environ.items() if given_environment.get(name) != value
        }
        # What libraries have read, with the value that they left.
        self._read_variables: dict[str, str | None] = {}
        self._packages: set[str] = {"torch"}
        self._installed: dict[str, int] = {}
        self._known_modules: set[str] = set()
        self._slot: CardSlot | None = None

    def import_torch(self, job: Job) -> "CardSlot":
        """Import torch, and make `torch.cuda` answer for the card before any other library can ask."""
        self._installed = _installation_times(job.import_path)
        with self._importing(job):
            from jupyter_devtools.rehearsal import run  # noqa: F401
            from jupyter_devtools.rehearsal.cuda.frameworks.cuda_api import cuda_patches
            from jupyter_devtools.rehearsal.cuda.slot import CardSlot
            from jupyter_devtools.rehearsal.loops.importing import watch_imports
            from jupyter_devtools.rehearsal.ranks.frameworks.launchers import launcher_patches
            from jupyter_devtools.rehearsal.ranks.frameworks.process_groups import group_patches

            watch_imports()
            self._slot = CardSlot(job.budget.gpu)
            for patch in (*cuda_patches(self._slot), *group_patches(), *launcher_patches()):
                keep_until_exit(patch)
        return self._slot

    def suits(self, job: Job) -> bool:
        if self._slot is not None and not self._slot.suits(job.budget.gpu):
            return False
        if self._installed != _installation_times(job.import_path):
            return False
        if not job.may_preload and self._packages != {"torch"}:
            return False
        return not self._changed_variables(job.environment) and not self._is_shadowed(_import_path_of(job))

    def import_libraries_of(self, job: Job) -> None:
        """Run the script's own imports of installed libraries. The user's modules may have effects, and wait."""
        with self._importing(job):
            for statement in _imports_of(job):
                modules = [alias.name for alias in statement.names]
                if isinstance(statement, ast.ImportFrom):
                    modules = [statement.module or ""]
                if all(self._may_preload(module, job) for module in modules):
                    # The rehearsal meets the same error, and reports it.
                    with suppress(Exception):
                        exec(compile(ast.Module([statement], []), __file__, "exec"), {})

    def import_modules(self, modules: Iterable[str], job: Job) -> None:
        """Import what a rehearsal has had to import on its way."""
        with self._importing(job):
            for module in modules:
                if module not in sys.modules and self._may_preload(module, job):
                    with suppress(Exception):
                        importlib.import_module(module)

    def enter(self, job: Job) -> None:
        """In the rehearsal's process, take on the user's environment and import path."""
        self._known_modules = set(sys.modules)
        self._take_environment(job)
        sys.path[:] = _import_path_of(job)
        importlib.invalidate_caches()

    def newly_imported(self) -> list[str]:
        """In the rehearsal's process, list the modules of libraries that it has imported."""
        modules = []
        for name in list(sys.modules.keys() - self._known_modules):
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and not is_users_file(file):
                modules.append(name)
        return sorted(modules)

    def check_before_import(self, job: Job) -> None:
        """In the rehearsal's process, see whether the code has set something up that came too late for a library.

        Raises:
            StaleWorkerError: If it has.
        """
        if not job.may_preload:
            return
        changed = self._changed_variables(dict(os.environ)) & os.environ.keys()
        is_shadowed = sys.path != _import_path_of(job) and self._is_shadowed(sys.path)
        if changed or is_shadowed:
            import_path = tuple(str(Path(entry).absolute()) for entry in sys.path) if is_shadowed else None
            raise StaleWorkerError({name: os.environ[name] for name in changed}, import_path)

    def _take_environment(self, job: Job) -> None:
        for name in (job.environment.keys() | self._given_environment.keys()) - self._own_variables:
            value = job.environment.get(name)
            if value == self._given_environment.get(name):
                continue
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._given_environment = job.environment

    def _changed_variables(self, environment: dict[str, str]) -> set[str]:
        changed = set()
        for name, left in self._read_variables.items():
            is_as_then = environment.get(name) in (left, self._given_environment.get(name))
            if not is_as_then and name not in self._own_variables:
                changed.add(name)
        return changed

    def _is_shadowed(self, import_path: list[str]) -> bool:
        """Tell whether the name of an imported library now leads elsewhere, as to the user's own file of that name."""
        for package in self._packages:
            imported = getattr(sys.modules.get(package), "__file__", None)
            found = _origin_of(package, import_path)
            if imported and found and found != imported:
                return True
        return False

    def _may_preload(self, module: str, job: Job) -> bool:
        package = module.partition(".")[0]
        if not job.may_preload:
            return False
        if package not in self._packages:
            origin = _origin_of(package, _import_path_of(job))
            if origin is None or is_users_file(origin):
                return False
            self._packages.add(package)
        return True

    @contextmanager
    def _importing(self, job: Job) -> Iterator[None]:
        """Note what libraries read in the block."""
        self._take_environment(job)
        own_folders = {"", ".", job.folder, job.script.first_import_folder}
        sys.path[:] = [entry for entry in job.import_path if entry not in own_folders]
        if self._slot is not None:
            self._slot.insert(CardModel(job.budget.gpu))
        read: set[str] = set()

        def noting(get: Function) -> Function:
            def wrapper(environment: object, name: str) -> object:
                if environment is os.environ and frame_at(1).f_code.co_name not in _COPYING_FUNCTIONS:
                    read.add(name)
                return get(environment, name)

            return wrapper

        with wrapped(type(os.environ), "__getitem__", noting):
            yield
        for name in read:
            self._read_variables.setdefault(name, os.environ.get(name))


def _import_path_of(job: Job) -> list[str]:
    first = job.script.first_import_folder
    return list(job.import_path) if first is None else [first, *job.import_path]


def _origin_of(package: str, import_path: list[str]) -> str | None:
    spec = PathFinder.find_spec(package, import_path)
    return None if spec is None else spec.origin


def _imports_of(job: Job) -> Iterator[ast.Import | ast.ImportFrom]:
    for cell in job.script.cells:
        with suppress(SyntaxError):
            for key, statement in statements_of(cell.code).items():
                is_import = isinstance(statement, ast.Import | ast.ImportFrom)
                if (
                    is_import
                    and not getattr(statement, "level", 0)
                    and cell.treatments.get(key, Treatment()).runs
                ):
                    assert isinstance(statement, ast.Import | ast.ImportFrom)
                    yield statement


def _installation_times(import_path: Iterable[str]) -> dict[str, int]:
    """An installer changes the time of the folder that it installs into."""
    times = {}
    for entry in import_path:
        if path_in_library(str(Path(entry, "module.py"))):
            with suppress(OSError):
                times[entry] = Path(entry).stat().st_mtime_ns
    return times
