"""Lead the libraries' hooks, which are installed once for the worker, to the rehearsal that is running."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from jupyter_devtools.rehearsal.libraries.hub_files import HubRequest, HubResponse

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.cuda.card import SimulatedCard


class RehearsalLink:
    """`Guards` in `libraries/interface.py` explains the methods. While libraries are preloaded, they do nothing."""

    def __init__(self) -> None:
        self._card: SimulatedCard | None = None
        self._ask: Callable[[HubRequest], HubResponse | None] = lambda request: None

    def connect(self, card: "SimulatedCard", ask: Callable[[HubRequest], HubResponse | None]) -> None:
        self._card = card
        self._ask = ask

    def fetch(self, request: HubRequest) -> HubResponse | None:
        # A model whose config is slow to come must not be copied from the kernel instead.
        self.turn_to_card()
        return self._ask(request)

    def turn_to_card(self) -> None:
        if self._card is not None:
            self._card.show_interest()

    def remark(self, kind: str, message: str) -> None:
        if self._card is not None:
            self._card.remark(kind, message)

    def count_host_time(self, seconds: float) -> None:
        if self._card is not None:
            self._card.count_host_time(seconds)

    def give_role(self, role: str, tensors: object) -> None:
        if self._card is not None:
            self._card.memory.give_role(role, tensors)
