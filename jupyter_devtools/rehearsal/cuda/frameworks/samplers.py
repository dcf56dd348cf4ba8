"""End the loops in which torch draws again until all numbers are accepted. Assumed numbers never would be."""

from dataclasses import dataclass
from traceback import walk_stack

from jupyter_devtools.source.call_sites import frame_at

_REJECTION_SAMPLERS = {
    ("torch.nn.init", "_no_grad_trunc_normal_"),
    ("torch.distributions.von_mises", "_rejection_sample"),
}
# By then a round has run on top of what the one before has left.
_TESTS_UNTIL_DONE = 3


@dataclass
class RejectionLoops:
    _test_count: int = 0

    def outcome(self, assumed: bool) -> bool:
        """Return what a test of assumed numbers is to give. Within such a loop, every third comes out otherwise."""
        frames = walk_stack(frame_at(1))
        functions = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in frames}
        if functions.isdisjoint(_REJECTION_SAMPLERS):
            return assumed
        self._test_count += 1
        return assumed if self._test_count % _TESTS_UNTIL_DONE else not assumed
