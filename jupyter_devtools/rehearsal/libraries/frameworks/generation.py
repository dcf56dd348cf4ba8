"""Let `generate` go on to the length that it was given. Whether a text ends sooner rests on assumed scores."""

from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.libraries.host_time import (
    INFERENCE_BATCH_SECONDS,
    count_each_call,
)
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit


def generate_to_full_length(generation: ModuleType, guards: Guards) -> None:
    mixin = generation.GenerationMixin

    def without_end_token(get_criteria: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> object:
            criteria = get_criteria(*args, **kwargs)
            criteria[:] = [test for test in criteria if not isinstance(test, generation.EosTokenCriteria)]
            return criteria

        return wrapper

    def with_all_positions(update: Function) -> Function:
        """The result is cut to the positions that have a beam's number, which skipped iterations do not write."""

        def wrapper(*args: Any, **kwargs: Any) -> object:
            sequences, scores, beam_numbers, is_finished = update(*args, **kwargs)
            return sequences, scores, beam_numbers.zero_(), is_finished

        return wrapper

    def may_still_improve(is_early_stop_heuristic_unsatisfied: object, **state: object) -> object:
        return is_early_stop_heuristic_unsatisfied

    keep_until_exit(wrapped(mixin, "_get_stopping_criteria", without_end_token))
    count_each_call(mixin, "_update_model_kwargs_for_generation", INFERENCE_BATCH_SECONDS, guards)
    # Older releases search in another way.
    if hasattr(mixin, "_check_early_stop_heuristic"):
        keep_until_exit(replaced(mixin, "_check_early_stop_heuristic", staticmethod(may_still_improve)))
        keep_until_exit(wrapped(mixin, "_update_finished_beams", with_all_positions))
