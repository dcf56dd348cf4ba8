"""Gymnasium: how long an episode lasts depends on the policy's actions, which a rehearsal only assumes.

A trained policy may keep an episode going until its time limit, and that takes the most memory. So each does.
"""

from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.libraries.exits import early_exits
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit


def _prolong_episodes(wrappers: ModuleType, guards: Guards) -> None:
    def prolonging(step: Function) -> Function:
        def wrapper(time_limit: Any, action: object) -> tuple[object, ...]:
            observation, reward, terminated, truncated, info = step(time_limit, action)
            guards.remark("whole-episodes", "Each episode is taken to last until its limit of steps.")
            # Some code waits for `terminated` alone.
            ends = early_exits.ends_episode() or truncated
            if terminated and not ends:
                # An environment may not be stepped after its end. The count of steps is the wrapper's, and goes on.
                observation, _ = time_limit.env.reset()
            return observation, reward, ends, truncated, info

        return wrapper

    keep_until_exit(wrapped(wrappers.TimeLimit, "step", prolonging))


LIBRARY = Library(
    "gymnasium",
    hooks={"gymnasium.wrappers.common": _prolong_episodes},
    watched_modules=r"gymnasium\.wrappers\.common",
)
