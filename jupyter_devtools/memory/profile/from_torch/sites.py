"""Find the `CallSite` of an allocation: its operator, the user's line and the torch module."""

from collections.abc import Callable
from types import FrameType

from torch import Tensor

from jupyter_devtools.arrays.module_names import ModuleNames, NamedModule
from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.frameworks.torch.modules import module_members
from jupyter_devtools.memory.profile.allocation import CallSite
from jupyter_devtools.source.call_sites import CallSiteFinder, place_of


class SiteTable:
    """Keeps one `CallSite` for all the calls that come the same way.

    Args:
        name_tensor: Is given each parameter and buffer of a model that runs, its path, and its module's path.
        own_file: A file that counts as the user's, wherever it lies.
    """

    def __init__(self, name_tensor: Callable[[Tensor, str, str], None], own_file: str | None) -> None:
        self._name_tensor = name_tensor
        self._finder = CallSiteFinder(own_file)
        self._modules = ModuleNames(self._finder, self._name_tensors)
        self._sites: dict[tuple[str | None, Place | None, str | None, int], CallSite] = {}

    def find(self, operation: str | None, frame: FrameType | None) -> CallSite:
        """Return the site of an operation that was called from `frame`."""
        users_frame = self._finder.users_frame(frame)
        place = place_of(users_frame) if users_frame else None
        running = self._modules.running(frame)
        module = running.path if running else None
        key = (operation, place, module, _route(frame, users_frame))
        site = self._sites.get(key)
        if site is None:
            site = self._sites[key] = CallSite(operation, place, module)
        return site

    def _name_tensors(self, variable: str | None, modules: list[NamedModule]) -> None:
        for module, path in modules:
            # FSDP1 keeps a block's weights in one tensor, which would else go by the name of the first view of it.
            flat_weights = getattr(vars(module).get("_handle"), "__dict__", {}).get("flat_param")
            if flat_weights is not None and issubclass(type(flat_weights), Tensor):
                self._name_tensor(flat_weights, f"{path}._handle.flat_param", path)
            for name, member, role, step in module_members(type(module), vars(module)):
                if member is not None and role in ("parameter", "buffer"):
                    self._name_tensor(member, path + (step or f".{name}"), path)


def _route(frame: FrameType | None, users_frame: FrameType | None) -> int:
    """Sum up the instructions that lead from the user's line to a frame, to tell two calls on one line apart."""
    route = 0
    while frame is not None:
        route += frame.f_lasti
        if frame is users_frame:
            break
        frame = frame.f_back
    return route
