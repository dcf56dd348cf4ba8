"""`python -m jupyter_devtools`: rehearsals, the doctor, and the installers of the compilers for `%program --on`."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jupyter_devtools.errors import DevtoolsError
from jupyter_devtools.hardware.table import Platform

# As a shell reports a program that Ctrl+C or a closed pipe has ended.
_INTERRUPTED_STATUS = 130
_BROKEN_PIPE_STATUS = 141


class _Command(NamedTuple):
    name: str
    summary: str
    run: Callable[[], None]


def _run_doctor() -> None:
    from jupyter_devtools.notebook.doctor.report import examine

    print(examine())


def _install_compiler(platform: Platform) -> None:
    from jupyter_devtools.xla.compiler import api, gpu_library, process, tpu_library

    installer = gpu_library if platform == "gpu" else tpu_library
    was_installed = installer.find() is not None
    path = installer.install()
    api.check_compiler(platform)
    state = "was already installed" if was_installed else "is now installed"
    print(f"The {platform.upper()} compiler {state}, and works: {path}")
    print(f"Try it in a notebook: %program f(x) --on {process.FIRST_TARGETS[platform]}")


_COMMANDS = (
    _Command("doctor", "list versions and devices, which features work, and why any does not", _run_doctor),
    _Command(
        "install-gpu-compiler",
        "put the XLA for NVIDIA cards that matches jax into a cache folder",
        partial(_install_compiler, "gpu"),
    ),
    _Command(
        "install-tpu-compiler",
        "put the libtpu that matches jax into a cache folder",
        partial(_install_compiler, "tpu"),
    ),
)


def main() -> None:
    """Run the command that the command line names. With none, list them."""
    parser = argparse.ArgumentParser("python -m jupyter_devtools")
    subparsers = parser.add_subparsers(title="commands", required=True)
    for command in _COMMANDS:
        subparser = subparsers.add_parser(command.name, help=command.summary, description=command.summary)
        subparser.set_defaults(run=command.run)
    subparsers.add_parser(
        "rehearse", help="predict the GPU memory of a notebook or a script, without the GPU"
    )
    try:
        if sys.argv[1:2] == ["rehearse"]:
            from jupyter_devtools.notebook.memory.rehearse_command import run_rehearse_command

            sys.exit(run_rehearse_command(sys.argv[2:]))
        parser.parse_args(sys.argv[1:] or ["--help"]).run()
    except DevtoolsError as error:
        sys.exit(str(error))
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_BROKEN_PIPE_STATUS)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)


if __name__ == "__main__":
    main()
