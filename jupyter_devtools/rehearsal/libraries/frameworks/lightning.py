"""Lightning's own reader of checkpoints."""

import os
from types import ModuleType

from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import redirect_function


def load_through_torch(loading: ModuleType, guards: Guards) -> None:
    """For FSDP it opens the archive itself, and would not find what a rehearsal has saved."""

    def load(filename: str | os.PathLike[str]) -> object:
        return loading.torch.load(filename, map_location="cpu", weights_only=False)

    redirect_function(loading._lazy_load, load)
