"""One rehearsal. It runs in a process of its own, and leaves that process unfit for anything else.

It sets up the simulated card and the readers of its trace, runs the cells, and reports.
"""

import builtins
import io
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from types import ModuleType

import torch

from jupyter_devtools.frameworks.patching import replaced
from jupyter_devtools.rehearsal import findings
from jupyter_devtools.rehearsal.assemble import predicted_memory, replayed_for, shorten_output
from jupyter_devtools.rehearsal.cell_peaks import CellPeaks
from jupyter_devtools.rehearsal.cuda.card import SimulatedCard
from jupyter_devtools.rehearsal.cuda.memory.figures import log_for
from jupyter_devtools.rehearsal.cuda.memory.replay import AllocationLog
from jupyter_devtools.rehearsal.cuda.notes import BatchHoldsAllData, NoteLog
from jupyter_devtools.rehearsal.deadline import TimeIsUp, time_limit
from jupyter_devtools.rehearsal.execution import Execution
from jupyter_devtools.rehearsal.loops.importing import use_edited_files
from jupyter_devtools.rehearsal.loops.watch import watch
from jupyter_devtools.rehearsal.loops.watched_run import WatchedRun
from jupyter_devtools.rehearsal.magics import StandInShell
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.plan import Budget, RehearsalOutcome
from jupyter_devtools.rehearsal.ranks.differences import other_ranks
from jupyter_devtools.rehearsal.ranks.findings import of_ranks
from jupyter_devtools.rehearsal.ranks.frameworks.objects import sent_objects
from jupyter_devtools.rehearsal.ranks.groups import GroupLog
from jupyter_devtools.rehearsal.ranks.launch import launchers
from jupyter_devtools.rehearsal.remedies.step_recorder import StepRecorder
from jupyter_devtools.rehearsal.script import Script
from jupyter_devtools.rehearsal.timing.estimate import with_time
from jupyter_devtools.rehearsal.timing.steps import StepCounter
from jupyter_devtools.rehearsal.verdict import with_unseen
from jupyter_devtools.rehearsal.worker.copying.restoring import main_namespace, register_cells
from jupyter_devtools.rehearsal.worker.errors import exit_error, explained, with_last_output
from jupyter_devtools.rehearsal.worker.guards import ProcessGuards, is_download_error
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit
from jupyter_devtools.rehearsal.worker.surroundings import Surroundings
from jupyter_devtools.source.cells import read_code
from jupyter_devtools.source.location import is_users_file


def rehearse(
    script: Script, budget: Budget, folder: str, seconds: float, surroundings: Surroundings
) -> RehearsalOutcome:
    """Run a script on a simulated card, with `folder` as its working directory, for at most so many `seconds`."""
    __tracebackhide__ = True
    guards = surroundings.guards
    # The host's own work is small, and one thread gives the same values on any machine.
    torch.set_num_threads(1)

    card = SimulatedCard(
        budget,
        surroundings.slot,
        script.cells[-1].code.file,
        script.adopts_freely,
        script.assumes_least,
        script.fills_meta,
    )
    allocations = AllocationLog(budget.allocator_bytes)
    allocations.follow(card.trace)
    notes = NoteLog(card.trace)
    recorder = StepRecorder(script, card)
    loops = watch.run = WatchedRun(card, script, surroundings.abort)
    clock = loops.progress.clock
    peaks = CellPeaks(card, budget, clock, allocations)
    steps = StepCounter(card.trace, clock)
    groups = GroupLog(card.trace)
    sent_objects.begin(script.received_objects)
    launchers.begin(budget.gpu.name, budget.rank)

    guards.begin(surroundings.scratch, card.users_line)
    guards.link.connect(card, surroundings.fetch)
    guards.change_folder(folder)
    guards.watch_for_deadlock(surroundings.abort)
    printed = _capture_output()
    _become_main_module(script, guards)
    execution = Execution(script, card, loops, surroundings)
    with card.running(execution.variables), loops.watching():
        try:
            with time_limit(seconds, surroundings.abort):
                execution.start()
                for cell in script.cells:
                    card.start_cell()
                    peaks.start_cell(cell)
                    recorder.start_cell(cell.code, execution.variables())
                    execution.run_cell(cell)
        except TimeIsUp as stop:
            execution.unseen.append(findings.rest_of_run(stop))
            execution.failures += findings.of_loops_run_whole(script.loop_limits)
        except SystemExit as error:
            if error.code:
                raise exit_error(error, printed.getvalue()) from None
        except Exception as error:
            clearer = explained(error, is_download_error(error), guards.log.effects)
            raise with_last_output(clearer, shorten_output(printed.getvalue())) from None
        finally:
            peaks.end_cell()

    entry_file = script.entry_file or peaks.file_of_peak() or script.entry.file
    step = recorder.step_of(entry_file)
    step.uses_autocast = card.has_used_autocast
    report = replace(
        predicted_memory(script, budget, card.memory, allocations, notes, loops, peaks),
        skipped=guards.log.effects,
        printed=shorten_output(printed.getvalue()),
        protection=guards.protection,
        batch_size=step.batch_size,
        data_parallel_size=launchers.rank.world_size // groups.ranks_per_batch,
    )
    if groups.nccl_bytes:
        budget = replace(budget, nccl_bytes=groups.nccl_bytes)
        allocations.limit = budget.allocator_bytes
        report = replayed_for(report, budget, allocations)
    first = 0 if report.is_whole_file else [0, *(stretch.start for stretch in peaks.stretches.values())][-1]
    work = steps.count(peaks.stretches, range(first, clock.position + 1), loops.results, not execution.unseen)
    adopted = _adopted_bytes_by_name(execution, notes)

    def completed(report: PredictedMemory, budget: Budget) -> PredictedMemory:
        found = findings.of_run(
            report, notes, adopted, execution.switched, work, is_complete=not execution.unseen
        )
        found += execution.failures
        found += findings.of_samples(loops.results.taken_to_be_alike)
        found += findings.of_untimed_branches(loops.results.untimed_branches)
        found += findings.of_replay(script, report, guards.is_fully_protected)
        found += of_ranks(report, groups.has_seen_collective)
        unseen = [*execution.unseen, *loops.results.unseen.values()]
        return with_time(with_unseen(replace(report, findings=tuple(found)), unseen), work, budget.gpu)

    data_set_sizes = [note.samples for note in notes.by_line(BatchHoldsAllData).values()]
    outcome = RehearsalOutcome(
        completed(report, budget),
        entry_file,
        step,
        allocations,
        max(data_set_sizes, default=None),
        findings.overestimates(notes, loops.uncertainty.choices),
        work,
        collective_stacks=frozenset(groups.call_stacks),
        unforeseeable_tests=frozenset((site.file, site.line) for site in loops.uncertainty.unforeseeable),
        sent_objects=dict(sent_objects.sent),
        other_ranks=_ranks_to_compare(script, budget),
    )
    twins = {}
    for twin in budget.others:
        if twin.gpu in card.model.twins:
            other = replace(twin, nccl_bytes=groups.nccl_bytes)
            log = log_for(other.gpu, other.allocator_bytes, allocations)
            twin_report = completed(replayed_for(report, other, log), other)
            # Only `--fit` reads the allocations, which take long to send.
            twins[other.gpu.name] = outcome._replace(
                report=twin_report, allocations=log if script.fitted else AllocationLog(0)
            )
    return outcome._replace(twins=twins)


def _ranks_to_compare(script: Script, budget: Budget) -> tuple[int, ...]:
    if budget.rank is None:
        return ()
    files = {
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType
    }
    imported = [
        read_code(file)
        for file in files
        if isinstance(file, str) and file.endswith(".py") and is_users_file(file)
    ]
    trees = []
    for code in filter(None, [*script.code, *imported]):
        with suppress(SyntaxError):  # The cell has not run.
            trees.append(code.parse())
    return tuple(other_ranks(trees, budget.rank.world_size))


def _capture_output() -> io.StringIO:
    printed = io.StringIO()
    keep_until_exit(redirect_stdout(printed))
    keep_until_exit(redirect_stderr(printed))
    return printed


def _become_main_module(script: Script, guards: ProcessGuards) -> None:
    """Give the code a `__main__` of its own, as a kernel or `python` would, and let reports find its text."""
    sys.modules.update(__main__=ModuleType("__main__"))
    namespace = main_namespace()
    arguments = list(script.arguments)
    if script.fitted is not None:
        arguments = script.fitted.apply_to_arguments(arguments)
    sys.argv[:] = arguments
    if script.kind == "script":
        namespace["__file__"] = script.entry.file
    else:
        shell = StandInShell(namespace, guards.log.skip_command)
        keep_until_exit(replaced(builtins, "get_ipython", lambda: shell, may_be_absent=True))
        keep_until_exit(replaced(builtins, "display", lambda *args, **kwargs: None, may_be_absent=True))

    use_edited_files(script.edited_files)
    if script.kind != "call":
        texts = {}
        for cell in script.cells:
            code = cell.code
            texts[code.file] = ("\n" * (code.first_line - 1) + code.text, code.cell)
        register_cells(texts)


def _adopted_bytes_by_name(execution: Execution, notes: NoteLog) -> Counter[str]:
    """Add up what was taken to be on the card, under the first variable that holds each model or tensor."""
    variables: dict[int | None, str] = {}
    for name, value in execution.variables().items():
        variables.setdefault(id(value), name)
    adopted: Counter[str] = Counter()
    for adoption in notes.adoptions:
        adopted[variables.get(adoption.owner_id, adoption.description)] += adoption.nbytes
    return adopted
