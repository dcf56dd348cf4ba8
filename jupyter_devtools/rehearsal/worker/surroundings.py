"""What the worker gives the rehearsal that runs in it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from jupyter_devtools.rehearsal.cuda.slot import CardSlot
from jupyter_devtools.rehearsal.libraries.hub_files import HubRequest, HubResponse
from jupyter_devtools.rehearsal.worker.guards import ProcessGuards


class Surroundings(NamedTuple):
    """The parts of the worker that a rehearsal uses.

    Attributes:
        slot: Where `torch.cuda` looks for the card.
        scratch: The folder that gets all that the code writes.
        check_before_import: Raises if the worker has imported a library too early for this code.
        abort: Ends the rehearsal with an error, from any thread.
        fetch: Has the user's process fetch a small file from the Hub.
    """

    guards: ProcessGuards
    slot: CardSlot
    scratch: Path
    check_before_import: Callable[[], None]
    abort: Callable[[BaseException], NoReturn]
    fetch: Callable[[HubRequest], HubResponse | None]
