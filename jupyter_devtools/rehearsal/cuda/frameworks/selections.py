"""Tell a selection among a model's results, such as its right answers, from a router's within the model."""

from traceback import walk_stack

from jupyter_devtools.frameworks.torch.dispatch_stack import backward_node
from jupyter_devtools.source.call_sites import frame_at
from jupyter_devtools.source.location import is_users_file


def is_selecting_results() -> bool:
    """Tell whether the user's own line has made the running call, outside any module."""
    frames = [frame for frame, _ in walk_stack(frame_at(1))]
    if backward_node() is not None or any(
        frame.f_code.co_qualname == "Module._call_impl" for frame in frames
    ):
        return False
    for frame in frames:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "jupyter_devtools"):
            return is_users_file(frame.f_code.co_filename)
    return False
