"""Let the rehearsal decide where a library would end a loop on an assumed value, as early stopping does."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class EarlyExits:
    """The loops set these.

    Attributes:
        ends_training: Is given the library's own decision, and returns the one to follow.
        ends_episode: Tells whether an episode ends now, before its limit of steps.
    """

    ends_training: Callable[[bool], bool] = lambda decision: decision
    ends_episode: Callable[[], bool] = lambda: False


early_exits = EarlyExits()
