"""Run a script's statements in the rehearsal's process, each as its `Treatment` says."""

import __future__

import ast
import asyncio
import inspect
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from jupyter_devtools.display.finding import Finding
from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.rehearsal import findings, libraries
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.trace import ModuleCalled
from jupyter_devtools.rehearsal.loops.functions import users_functions, watch_function
from jupyter_devtools.rehearsal.loops.recompiling import compile_like, function_behind
from jupyter_devtools.rehearsal.loops.rewriting import watch_tree
from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun
from jupyter_devtools.rehearsal.magics import scoped_device
from jupyter_devtools.rehearsal.model import Unseen
from jupyter_devtools.rehearsal.patience import Patience
from jupyter_devtools.rehearsal.script import (
    Obstacle,
    ObstacleError,
    ObstacleKind,
    Script,
    ScriptCell,
    StatementKey,
    Treatment,
    rest_of_failed_statement,
    statements_of,
)
from jupyter_devtools.rehearsal.worker.copying.calls import PackedCall
from jupyter_devtools.rehearsal.worker.copying.restoring import ModuleState, ValueReader, main_namespace
from jupyter_devtools.rehearsal.worker.errors import portable
from jupyter_devtools.rehearsal.worker.frameworks import transport
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.rehearsal.worker.surroundings import Surroundings
from jupyter_devtools.source.call_sites import is_importing, users_line_of
from jupyter_devtools.source.location import Source, source_at

# If one of these variables names one of these devices, the code is taken to have chosen it for want of CUDA.
_DEVICE_VARIABLES = ("device", "DEVICE", "dev", "device_type", "torch_device")
_FALLBACK_DEVICES = ("cpu", "mps", "mps:0")
# What code raises when it counts on every iteration of a loop, as a plot of the losses does.
_ERRORS_FROM_SHORTENING = (LookupError, ValueError, AssertionError)


class Execution:
    """Runs one script. It changes the user's functions for good.

    Attributes:
        switched: The variables that were made to stand for "cuda".
        unseen: The statements that have failed, and might have gone on to use the card.
        failures: Notes on those that have failed, and would not have.
    """

    def __init__(
        self, script: Script, card: SimulatedCard, loops: WatchedRun, surroundings: Surroundings
    ) -> None:
        self.switched: list[str] = []
        self.unseen = list(script.left_out)
        self.failures: list[Finding] = []
        self._has_excused = False
        self._script = script
        self._card = card
        self._loops = loops
        self._surroundings = surroundings
        self._guards = surroundings.guards
        self._namespace = main_namespace()
        self._values = None if script.copied is None else ValueReader(script.copied)
        self._call: PackedCall | None = None
        self._patience = Patience(card.interest, surroundings.abort)
        self._compiler_flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        # The device variables that the code itself has pointed at the card, and may point elsewhere on purpose.
        self._chosen_devices: set[str] = set()
        # While a statement runs that counts only as set-up, what to end the rehearsal with if it runs a model.
        self._if_model_runs: ObstacleError | None = None
        # The same for one that must not read a file which is newer than a time.
        self._if_file_is_newer: tuple[float, ObstacleError] | None = None
        card.trace.subscribe(ModuleCalled, self._read_call)
        sys.addaudithook(self._audit)

    def variables(self) -> dict[str, Any]:
        """Return the variables by which the code knows its tensors."""
        if self._call is None:
            return self._namespace
        return self._call.variables()

    def start(self) -> None:
        """Restore what no statement makes."""
        __tracebackhide__ = True
        script = self._script
        if script.copied is not None:
            self._restore(script.copied.first)
        if script.fitted is not None and script.fitted.kind == "variable" and not script.fitted.files:
            exec(script.fitted.assignment, self._namespace)
        self._switch_devices(self._namespace)

    def run_cell(self, cell: ScriptCell) -> None:
        __tracebackhide__ = True
        if cell.folder is not None:
            self._guards.change_folder(cell.folder)
        if self._call is not None:
            self._run_call(self._call, cell)
            return
        device = scoped_device(cell.code)
        with nullcontext() if device is None else torch.device(device):
            self._run_statements(cell)

    def _run_statements(self, cell: ScriptCell) -> None:
        __tracebackhide__ = True
        for key, statement in statements_of(cell.code).items():
            treatment = cell.treatments.get(key, Treatment())
            if treatment.runs:
                self._run_with_treatment(cell, key, statement, treatment)
            for name in treatment.unbinds:
                self._namespace.pop(name, None)
            self._restore(treatment.copies)
            if treatment.then:
                [move] = ast.increment_lineno(ast.parse(treatment.then), statement.lineno - 1).body
                self._run_statement(move, cell)
            self._switch_devices(self._namespace)

    def _restore(self, count: int) -> None:
        __tracebackhide__ = True
        if self._values is None:
            return
        for name, value in self._values.read_until(count):
            self._card.count_arrived(transport.take_tensors_on_card())
            if isinstance(value, PackedCall):
                self._call = value
            elif isinstance(value, ModuleState):
                value.apply()
            else:
                self._namespace[name] = value
                for function in users_functions({name: value}):
                    watch_function(function)

    def _run_with_treatment(
        self, cell: ScriptCell, key: StatementKey, statement: ast.stmt, treatment: Treatment
    ) -> None:
        __tracebackhide__ = True
        file = cell.code.file
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._surroundings.check_before_import()
        if treatment.is_only_set_up:
            self._if_model_runs = ObstacleError(file, key, Obstacle(ObstacleKind.RUNS_A_MODEL))
        if treatment.files_as_of is not None:
            obstacle = ObstacleError(file, key, Obstacle(ObstacleKind.FILE_HAS_CHANGED))
            self._if_file_is_newer = (treatment.files_as_of, obstacle)
        if treatment.patience is not None:
            self._patience.start(
                treatment.patience, ObstacleError(file, key, Obstacle(ObstacleKind.TOO_SLOW))
            )
        allocations_before = self._card.memory.allocation_count
        try:
            if treatment.has_run:
                self._run_again(statement, cell)
            else:
                self._run_statement(statement, cell)
        except Exception as error:
            if treatment.on_error == "plan again":
                clearer = libraries.clearer_error(error) or error
                raise ObstacleError(file, key, Obstacle(ObstacleKind.FAILED, portable(clearer))) from None
            if treatment.on_error == "raise" and not self._is_excused(error):
                raise
            if treatment.on_error != "ignore":
                is_on_card = self._card.memory.allocation_count != allocations_before or self._may_use_card(
                    statement
                )
                self._note_failure(source_at(file, statement.lineno), error, is_on_card)
        finally:
            self._patience.stop()
            self._if_model_runs = None
            self._if_file_is_newer = None

    def _run_again(self, statement: ast.stmt, cell: ScriptCell) -> None:
        """What such a statement does to files, it has done already."""
        __tracebackhide__ = True
        try:
            with self._guards.log.paused():
                self._run_statement(statement, cell)
        finally:
            self._guards.forget_changes_to_real_files()

    def _run_statement(self, statement: ast.stmt, cell: ScriptCell) -> None:
        """Compile and run one statement, as IPython does."""
        __tracebackhide__ = True
        file = cell.code.file
        statements = [statement]
        if self._script.fitted is not None:
            statements = self._script.fitted.apply_to(statement, file)
        tree = watch_tree(ast.Module(statements, []), file)
        code = compile(tree, file, "exec", self._compiler_flags, dont_inherit=True)
        # A `from __future__ import annotations` holds for the statements after it.
        self._compiler_flags |= code.co_flags & __future__.annotations.compiler_flag
        _run_to_end(lambda: eval(code, self._namespace))

    def _run_call(self, call: PackedCall, cell: ScriptCell) -> None:
        """Give the function the cell's text, which a remedy may have edited, and call it."""
        __tracebackhide__ = True
        function = function_behind(call.function)
        for other in users_functions(call.variables()):
            if other is not function:
                watch_function(other)
        if function is not None:
            self._switch_devices(function.__globals__)
            if cell.code.text:
                code = compile_like(function, watch_tree(cell.code.parse(), cell.code.file))
                keep_until_exit(replaced(function, "__code__", code))
        if call.settings is not None:
            call.settings.apply()
        for tensor in tensors_in(call.args, *call.kwargs.values()):
            self._card.adopt(tensor)
        try:
            _run_to_end(lambda: call.function(*call.args, **call.kwargs))
        except Exception as error:
            if not self._is_excused(error):
                raise
            self._note_failure(users_line_of(error), error, is_on_card=True)

    def _is_excused(self, error: Exception) -> bool:
        """Code may fail for an assumed value, or for the results of iterations that were skipped, and really work."""
        if isinstance(error, NameError):
            return self._has_excused and self._is_assigned_somewhere(error.name)
        has_cause = bool(self._loops.results.shortened)
        self._has_excused |= has_cause and isinstance(error, _ERRORS_FROM_SHORTENING)
        return has_cause and isinstance(error, _ERRORS_FROM_SHORTENING)

    def _may_use_card(self, statement: ast.stmt) -> bool:
        """Tell a plot or a metric from a statement that has a tensor, a model or a function of the user's in it."""
        for node in ast.walk(statement):
            value = self._namespace.get(node.id) if isinstance(node, ast.Name) else None
            if (
                value is torch
                or isinstance(value, torch.Tensor | torch.nn.Module)
                or users_functions({"": value})
            ):
                return True
        return False

    def _note_failure(self, source: Source | None, error: Exception, is_on_card: bool) -> None:
        if is_on_card:
            self.unseen.append(
                Unseen(source, f"{rest_of_failed_statement(error)}, perhaps for an assumed value")
            )
        else:
            self.failures.append(findings.failed_on_host(source, error))

    def _is_assigned_somewhere(self, name: str | None) -> bool:
        for cell in self._script.cells:
            for node in ast.walk(cell.code.parse()):
                if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
                    return True
        return False

    def _switch_devices(self, namespace: dict[str, Any]) -> None:
        """Point variables such as `device` at the card, unless the code has done so itself before."""
        for name in _DEVICE_VARIABLES:
            device = namespace.get(name)
            if type(device) not in (str, torch.device) or name in self._chosen_devices:
                continue
            if str(device) in _FALLBACK_DEVICES:
                namespace[name] = "cuda" if isinstance(device, str) else torch.device("cuda")
                if name not in self.switched:
                    self.switched.append(name)
            elif name not in self.switched:
                self._chosen_devices.add(name)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self._if_file_is_newer is None:
            return
        path, _, flags = arguments
        if (
            not isinstance(path, str)
            or flags & (os.O_WRONLY | os.O_RDWR)
            or is_importing(threading.get_ident())
        ):
            return
        time, obstacle = self._if_file_is_newer
        # What the rehearsal has written is new too, and so is all in /proc.
        if not path.startswith((str(self._surroundings.scratch), "/proc", "/sys", "/dev")):
            with suppress(OSError):
                status = Path(path).stat()
                if stat.S_ISREG(status.st_mode) and status.st_mtime > time:
                    self._surroundings.abort(obstacle)

    def _read_call(self, event: ModuleCalled) -> None:
        if event.is_model and self._if_model_runs is not None:
            self._surroundings.abort(self._if_model_runs)


def _run_to_end(step: Callable[[], object]) -> None:
    """A statement with an `await` only gives a coroutine. The result is dropped, so that its memory is freed."""
    __tracebackhide__ = True
    result = step()
    if inspect.iscoroutine(result):
        asyncio.run(result)
