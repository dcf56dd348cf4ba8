"""Skip the saving of tensors that hold nothing, and load checkpoints without reading them whole."""

import os
import zipfile
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from jupyter_devtools.errors import UnavailableError
from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.libraries.weights import NOT_DOWNLOADED, is_loading_pretrained
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit, redirect_function

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.worker.guards.native_paths import NativePaths

_TICKET = "rehearsed checkpoint {:012}"
_TICKET_LENGTH = len(_TICKET.format(0))
# Into an open file or a buffer, tensors without data are written as zeros. More would take real memory and time.
_MOST_WRITTEN_BYTES = 2**24


class Checkpoints:
    """Keeps in memory what the code saves. Its file holds a *ticket* for that, and so can be renamed and copied."""

    _real_save: Function
    _real_load: Function
    _real_load_script: Function

    def __init__(self, paths: "NativePaths") -> None:
        self._paths = paths
        self._saved: dict[str, object] = {}
        self._is_really_saving = False

    def install(self) -> None:
        self._real_save = redirect_function(torch.save, self._save)
        self._real_load = redirect_function(torch.load, self._load)
        keep_until_exit(wrapped(torch.Tensor, "__reduce_ex__", self._pickling))
        # TorchScript and `torch.export` open files from native code.
        keep_until_exit(wrapped(torch._C, "PyTorchFileWriter", self._translating, 0, "w"))
        keep_until_exit(wrapped(torch._C, "import_ir_module", self._translating, 1, "r"))
        for script_class in (torch.jit.ScriptModule, torch.jit._script.RecursiveScriptModule):
            keep_until_exit(
                replaced(script_class, "save", lambda *args, **options: self.save_script(*args, **options))
            )
        self._real_load_script = redirect_function(torch.jit.load, self._load_script)
        # There is no other process to share with, and the kernel would refuse the file that this makes.
        keep_until_exit(replaced(torch.UntypedStorage, "share_memory_", lambda storage: storage))

    def keep(self, value: object) -> str:
        """Return the ticket for a copy of a value."""
        return self._ticket_for(_tensors().as_on_disk(value))

    def _ticket_for(self, value: object) -> str:
        ticket = _TICKET.format(len(self._saved))
        self._saved[ticket] = value
        return ticket

    def redeem(self, ticket: str, device: object) -> object:
        """Return what was kept, with its tensors on a device."""
        return self.moved_to(device, _tensors().as_on_disk(self._saved[ticket]))

    def save_script(self, model: object, f: str, **options: object) -> None:
        """Save a model that is compiled or exported. Only native code could copy it to the host."""
        Path(f).write_text(self._ticket_for(model))

    def saved_script(self, file: object) -> Any:
        """Return a second model like one that `save_script` was given, or None for any other file."""
        return deepcopy(self._saved.get(_start_of(file)))

    def _load_script(
        self, f: object, map_location: object = None, *args: object, **options: object
    ) -> object:
        model = self.saved_script(f)
        if model is None:
            return self._real_load_script(f, map_location, *args, **options)
        return model if map_location is None else model.to(map_location)

    def moved_to(self, device: object, loaded: object) -> object:
        return _tensors().moved_to(device, loaded)

    def bytes_of(self, tensor: torch.Tensor) -> bytes | None:
        """Return None for a tensor that has no data."""
        contents: bytes | None = _tensors().bytes_of(tensor)
        return contents

    # The parameters have torch's names, since callers may use those.
    def _save(self, obj: object, f: Any, *args: object, **options: object) -> None:
        is_zipped = options.get("_use_new_zipfile_serialization", True)
        if isinstance(f, str | os.PathLike):
            Path(f).write_text(self.keep(obj))
        elif _tensors().dataless_bytes(obj) > (_MOST_WRITTEN_BYTES if is_zipped else 0):
            f.write(self.keep(obj).encode())
        else:
            # An open file is a scratch file already.
            with replaced(self, "_is_really_saving", True):
                self._real_save(obj, f, *args, **options)

    def _pickling(self, reduce: Function) -> Function:
        """Plain `pickle` has native code write a tensor's bytes, which would crash on one that has none."""

        def wrapper(tensor: torch.Tensor, protocol: int) -> object:
            if (
                self._is_really_saving
                or type(tensor) is not torch.Tensor
                or not _tensors().has_no_data(tensor)
            ):
                return reduce(tensor, protocol)
            return _tensors().as_pickled(tensor)

        return wrapper

    def _load(self, f: Any, map_location: object = None, *args: object, **options: object) -> object:
        ticket = _start_of(f)
        if ticket in self._saved:
            if not isinstance(f, str | os.PathLike):
                f.read(_TICKET_LENGTH)
            return self.redeem(ticket, map_location)
        if ticket.startswith(NOT_DOWNLOADED.decode()):
            raise UnavailableError(
                f"A rehearsal downloads no weights, and only they tell what {Path(f).name} holds. "
                "Download it once for real, and rehearse again."
            )
        # A mapped file takes no memory until it is read, and nothing on the card is.
        if isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f):
            options["mmap"] = True
            f = self._paths.to_read(f)
        loaded = _tensors().load_to_host(self._real_load, f, *args, **options)
        if is_loading_pretrained():
            loaded = _tensors().without_weights(loaded)
        return self.moved_to(map_location, loaded)

    def _translating(self, position: int, mode: str, function: Function) -> Function:
        def wrapper(*args: object) -> object:
            return function(
                *args[:position], self._paths.to_open(args[position], mode), *args[position + 1 :]
            )

        return wrapper


def _tensors() -> ModuleType:
    """This file is imported along with torch, and so perhaps in the middle of the import of the card's own files."""
    return import_module("jupyter_devtools.rehearsal.worker.frameworks.saved_tensors")


def _start_of(file: Any) -> str:
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            return _start_of(opened)
    position = file.tell()
    start: bytes = file.read(_TICKET_LENGTH)
    file.seek(position)
    return start.decode("latin-1")
