"""Carry an error from a rehearsal's process to the user's. Its frames cannot be pickled, so they become a note."""

import pickle
import sys
import traceback
from collections.abc import Iterator, Sequence
from textwrap import indent

from jupyter_devtools.display.wording import some_of
from jupyter_devtools.errors import DevtoolsError, InvalidArgumentError, UnavailableError
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.libraries.native_cuda import NativeCallError
from jupyter_devtools.rehearsal.model import SkippedEffect
from jupyter_devtools.source.call_sites import users_line_of
from jupyter_devtools.source.location import TOOLKIT_FOLDER, is_users_file, source_at

_MARK = "rehearsed_frames"
_MAX_COMMANDS = 3
_MAX_PRINTED_LINES = 10


def is_from_rehearsal(error: BaseException) -> bool:
    """Tell whether an error has crossed from a rehearsal's process, so that its notes hold its traceback."""
    return hasattr(error, _MARK)


def portable(error: BaseException) -> BaseException:
    """Return an error that survives pickling, with its traceback as a note."""
    notes = list(getattr(error, "__notes__", ()))
    # The error of an obstacle has been made portable already.
    if not isinstance(error, DevtoolsError) and not is_from_rehearsal(error):
        lines = "\n".join(_traceback_lines(error))
        notes.append(f"It was raised in the rehearsal, which changed nothing:\n{lines}")
    copy = _picklable_copy(error)
    # This is the copy's own state, which is pickled with it. Its class may refuse to have attributes assigned.
    vars(copy).update({"__notes__": notes, _MARK: True})
    return copy


def exit_error(stop: SystemExit, printed: str) -> InvalidArgumentError:
    """Make the error for code that has exited with a failure, as a script does for an option that it does not know."""
    lines = printed.strip().splitlines()
    if not isinstance(stop.code, int):
        return InvalidArgumentError(f"The code exited: {stop.code}")
    last_words = f" {lines[-1]}" if lines else ""
    return InvalidArgumentError(f"The code exited with status {stop.code}.{last_words}")


def with_last_output(error: Exception, printed: str) -> Exception:
    """Add the end of what the code printed, since the user may have printed a shape to find this error."""
    lines = printed.strip().split("\n")[-_MAX_PRINTED_LINES:]
    if any(lines) and not isinstance(error, DevtoolsError):
        error.add_note("The last that it printed, with assumed values:\n" + indent("\n".join(lines), "  "))
    return error


def explained(error: Exception, is_download: bool, skipped: Sequence[SkippedEffect]) -> Exception:
    """Say what to do about an error that the rehearsal's own rules may have caused."""
    source = users_line_of(error)
    clearer = libraries.clearer_error(error)
    if clearer is not None:
        return clearer
    native = libraries.native_code_behind(error)
    if native is not None and source is not None:
        refusal = UnavailableError(
            f"A rehearsal cannot run {native}, which is native code that needs the card, and {source} calls it: "
            f"{source.text} Use torch's own operators there, such as scaled_dot_product_attention for attention."
        )
        if not isinstance(error, NativeCallError):
            refusal.add_note(f"It raised {type(error).__name__}: {error}")
        return refusal
    if is_download and source is not None:
        return UnavailableError(
            f"A rehearsal does not use the network, and {source} needs it: {source.text} "
            "Run that once for real, so that what it downloads is on this machine, and rehearse again. "
            "Only a model's config and tokenizer are fetched, if the Hub can be reached and HF_HUB_OFFLINE is not set. "
            "from_pretrained also turns to the Hub when it does not find a folder of that name."
        )
    commands = [effect for effect in skipped if effect.action == "run"]
    if commands and isinstance(error, OSError | ImportError):
        listed = some_of([f"`{effect.target}` ({effect.source})" for effect in commands], _MAX_COMMANDS)
        error.add_note(
            f"The rehearsal skipped {listed}. If the code needs what that makes, run it once for real."
        )
    return error


def _picklable_copy(error: BaseException) -> BaseException:
    stand_in_class = OSError if isinstance(error, OSError) else RuntimeError
    stand_in = stand_in_class(f"{type(error).__name__}: {error}")
    # To unpickle any other class, the user's process would have to import its module.
    package = type(error).__module__.partition(".")[0]
    if package not in (*sys.stdlib_module_names, "jupyter_devtools") or not isinstance(error, Exception):
        return stand_in
    try:
        # `args` alone would lose the file name of an OSError.
        arguments = error.__reduce__()[1] if isinstance(error, OSError) else error.args
        copy: BaseException = pickle.loads(pickle.dumps(type(error)(*arguments)))
    except Exception:
        return stand_in
    return copy


def _traceback_lines(error: BaseException) -> Iterator[str]:
    """List the user's frames, and those of the library that the last of them called."""
    frames = traceback.extract_tb(error.__traceback__)
    users_positions = [position for position, frame in enumerate(frames) if is_users_file(frame.filename)]
    last_users = max(users_positions, default=0)
    for position, frame in enumerate(frames):
        is_below_user = position > last_users
        # From the simulated card on, the frames are those of meta kernels.
        if is_below_user and frame.name == "__torch_dispatch__":
            break
        is_librarys = is_below_user and not frame.filename.startswith(TOOLKIT_FOLDER)
        if is_librarys or position in users_positions:
            source = source_at(frame.filename, frame.lineno or 1)
            yield f"  {source}: {source.text}"
    # Of the toolkit's own frames, only the one that raised the error is of interest.
    if frames and frames[-1].filename.startswith(TOOLKIT_FOLDER) and not isinstance(error, OSError):
        last = frames[-1]
        yield f"  {source_at(last.filename, last.lineno or 1)}: {last.line}"
