"""Count the Python that a library's loop runs for each batch. For a small model, that is most of a step.

`python -m benchmarks.host_time` measures these figures.
"""

from functools import wraps

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

TRAINING_BATCH_SECONDS = 1e-3
# Also for each token that is generated.
INFERENCE_BATCH_SECONDS = 0.4e-3


def count_each_call(owner: type, method: str, seconds: float, guards: Guards) -> None:
    def counting(function: Function) -> Function:
        def wrapper(*args: object, **kwargs: object) -> object:
            __tracebackhide__ = True
            guards.count_host_time(seconds)
            return function(*args, **kwargs)

        # Libraries read the signatures of their own methods.
        return wraps(function)(wrapper)

    keep_until_exit(wrapped(owner, method, counting))
