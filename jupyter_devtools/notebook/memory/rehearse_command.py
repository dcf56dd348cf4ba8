"""`python -m jupyter_devtools rehearse`: rehearse a notebook or a script from a shell, or in CI."""

import argparse
import json
import sys
from enum import IntEnum
from pathlib import Path

from jupyter_devtools.errors import DevtoolsError
from jupyter_devtools.memory.report.cards import CardComparison
from jupyter_devtools.notebook.memory.saved_files import script_of_file
from jupyter_devtools.rehearsal.api import budgets_of
from jupyter_devtools.rehearsal.as_json import as_json
from jupyter_devtools.rehearsal.model import PredictedMemory
from jupyter_devtools.rehearsal.questions import FixedScript, answer


class _ExitStatus(IntEnum):
    FITS = 0
    DOES_NOT_FIT = 1
    ERROR = 2
    NOT_SURE = 3


def run_rehearse_command(words: list[str]) -> int:
    """Run the command with the words that follow its name, and return its exit status."""
    options, script_arguments = _parse(words)
    try:
        budgets = budgets_of(",".join(options.on), options.capacity)
        script = script_of_file(options.file, options.fit, script_arguments)
        result = answer(FixedScript(lambda folder: script), budgets, options.time_limit)
    except Exception as error:
        message = str(error)
        if not isinstance(error, DevtoolsError):
            message = "\n".join([*getattr(error, "__notes__", ()), f"{type(error).__name__}: {error}"])
        print(message, file=sys.stderr)
        if options.json:
            print(json.dumps({"fits": None, "error": message}))
        return _ExitStatus.ERROR
    print(json.dumps(as_json(result), indent=2) if options.json else result, flush=True)
    return _status_of(result)


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        "python -m jupyter_devtools rehearse",
        usage="%(prog)s FILE --on CARDS [--capacity SIZE] [--fit NAME] [--time-limit SECONDS] [--json] [-- ARGS]",
        description="Predict the GPU memory of a notebook or a script, without the GPU. It changes nothing.",
        epilog="ARGS go to the script. Exit status: 0 fits, 1 does not fit, 2 an error, 3 borderline or not sure.",
        allow_abbrev=False,
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="a notebook or a Python script")
    parser.add_argument(
        "--on",
        metavar="CARDS",
        action="append",
        required=True,
        help="a card such as t4, several as t4,l4, or all",
    )
    parser.add_argument("--capacity", metavar="SIZE", help="the memory that it has to fit in, such as 10GB")
    parser.add_argument(
        "--fit",
        metavar="NAME",
        help="find the largest value that fits, of a variable, a keyword or an option",
    )
    parser.add_argument(
        "--time-limit", metavar="SECONDS", type=float, help='say "Not sure" after this long (120)'
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the report")

    end = words.index("--") if "--" in words else len(words)
    own_words = words[:end]
    # argparse would take the option in `--fit --batch-size` for one of its own.
    if "--fit" in own_words[:-1]:
        position = own_words.index("--fit")
        own_words[position : position + 2] = [f"--fit={own_words[position + 1]}"]
    return parser.parse_args(own_words), words[end + 1 :]


def _status_of(result: PredictedMemory | CardComparison) -> _ExitStatus:
    """Of several cards, the best counts."""
    if isinstance(result, CardComparison):
        statuses = [_status_of(report) for report in result.reports.values()]
        return min(statuses, key=[_ExitStatus.FITS, _ExitStatus.NOT_SURE, _ExitStatus.DOES_NOT_FIT].index)
    if result.fits_safely and result.peak_bytes:
        return _ExitStatus.FITS
    is_firm = result.fits is False and not result.is_borderline
    return _ExitStatus.DOES_NOT_FIT if is_firm else _ExitStatus.NOT_SURE
