"""A process's place in a job, and the variables by which `torchrun` tells it. Nothing here imports torch."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from jupyter_devtools.errors import DevtoolsError, InvalidArgumentError, UnavailableError
from jupyter_devtools.hardware.links import GPUS_PER_HOST
from jupyter_devtools.source.call_sites import users_line_of

# The code may set torchrun's own variables, so the worker has this one. A library that counts the cards as it is
# imported reads it, and is then imported anew for another count.
_LOCAL_CARDS = "JUPYTER_DEVTOOLS_LOCAL_CARDS"


class Rank(NamedTuple):
    """One of `world_size` processes, each with a card. Full hosts have eight."""

    number: int
    world_size: int

    @property
    def local_number(self) -> int:
        return self.number % GPUS_PER_HOST

    @property
    def local_size(self) -> int:
        return min(self.world_size, GPUS_PER_HOST)

    def environment(self) -> dict[str, str]:
        variables = {
            "RANK": self.number,
            "WORLD_SIZE": self.world_size,
            "LOCAL_RANK": self.local_number,
            "LOCAL_WORLD_SIZE": self.local_size,
            "GROUP_RANK": self.number // GPUS_PER_HOST,
            "GROUP_WORLD_SIZE": self.world_size // self.local_size,
            "ROLE_NAME": "default",
            "ROLE_RANK": self.number,
            "ROLE_WORLD_SIZE": self.world_size,
            "MASTER_ADDR": "localhost",
            "MASTER_PORT": 29500,
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            _LOCAL_CARDS: self.local_size,
        }
        return {name: str(value) for name, value in variables.items()}


def local_card_count() -> int:
    """In the worker, return how many cards its host has."""
    return int(os.environ.get(_LOCAL_CARDS, "1"))


def first_rank(card: str, world_size: int) -> Rank:
    if world_size > GPUS_PER_HOST and world_size % GPUS_PER_HOST:
        more = (world_size // GPUS_PER_HOST + 1) * GPUS_PER_HOST
        raise InvalidArgumentError(
            f"A host has {GPUS_PER_HOST} cards, and a rehearsal fills each. "
            f"Use {card}:{more - GPUS_PER_HOST} or {card}:{more}."
        )
    return Rank(0, world_size)


def refusal(what: str, advice: str = "It covers DDP, FSDP and tensor parallelism") -> UnavailableError:
    return UnavailableError(f"A rehearsal of one rank cannot stand for {what}. {advice}.")


class Launchers:
    """In the worker: what all ways to start a job have in common.

    Attributes:
        rank: The one that this process is.
        has_count: Whether `--on` gives a number of cards.
    """

    def __init__(self) -> None:
        self.begin("", None)

    def begin(self, card: str, rank: Rank | None) -> None:
        self._card = card
        self.has_count = rank is not None
        self.rank = rank or Rank(0, 1)

    def run_as_process(self, function: Callable[..., object], *args: object) -> object:
        """The process would end with the function, and its group with it."""
        __tracebackhide__ = True
        result = function(*args)
        distributed = sys.modules["torch.distributed"]
        if distributed.is_initialized():
            distributed.destroy_process_group()
        return result

    def check_world_size(self, size: int) -> None:
        __tracebackhide__ = True
        if size == GPUS_PER_HOST and self.rank.world_size > size:
            raise InvalidArgumentError(
                f"The code starts the processes of one host, which has {size} cards, and --on gives it "
                f"{self.rank.world_size:,}. For several hosts, write it for torchrun, or set Lightning's num_nodes."
            )
        if size != self.rank.world_size:
            raise InvalidArgumentError(
                f"The code is written for {size:,} cards, and --on gives it {self.rank.world_size:,}. "
                f"Use --on {self._card}:{size}, or let the code ask torch.cuda.device_count()."
            )

    def clearer_error(self, error: Exception) -> DevtoolsError | None:
        """Return what to raise in place of an error that one of torchrun's variables is missing."""
        is_launchers = isinstance(error, KeyError) and str(error).strip("'") in self.rank.environment()
        if self.has_count or not is_launchers:
            return None
        source = users_line_of(error)
        message = (
            f"The code{f' at {source}' if source else ''} expects to be started by torchrun. "
            f"Give the number of cards, as in --on {self._card}:8."
        )
        if source is not None and source.cell is not None:
            message += " If that cell is left over from another job, restart the kernel."
        return InvalidArgumentError(message)


launchers = Launchers()
