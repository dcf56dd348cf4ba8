"""safetensors: it reads and writes from native code, and could not write a tensor that has no data.

So its files are written here, in the real format. Where a tensor has no data the file has a hole, which takes no
room, and a ticket by which `load_file` returns tensors without data again.

Pretrained weights are not read: `from_pretrained` gets their shapes from the header (`safetensors_header.py`).
"""

import json
import struct
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.libraries.native_files import PathArgument, translate
from jupyter_devtools.rehearsal.libraries.safetensors_header import HeaderFile, is_only_header
from jupyter_devtools.rehearsal.libraries.weights import is_loading_pretrained
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit, redirect_function

_TICKET = "rehearsal"
_ALIGNMENT = 8


def _guard_native_functions(package: ModuleType, guards: Guards) -> None:
    arguments = (
        PathArgument("safe_open", 0, "filename", "r"),
        PathArgument("serialize_file", 1, "filename", "w"),
    )
    translate(arguments, package, guards)
    keep_until_exit(wrapped(package, "safe_open", _reading_no_weights))


def _reading_no_weights(safe_open: Function) -> Function:
    def wrapper(filename: Any, framework: str, device: object = "cpu", **options: object) -> object:
        if framework in ("pt", "torch") and _is_left_unread(filename):
            return HeaderFile(filename, device, vars(import_module("safetensors.torch"))["_TYPES"])
        return safe_open(filename, framework, device, **options)

    return wrapper


def _is_left_unread(filename: object) -> bool:
    return is_loading_pretrained() or is_only_header(filename)


def _guard_torch_files(files: ModuleType, guards: Guards) -> None:
    checkpoints = guards.checkpoints()
    type_names = {dtype: name for name, dtype in vars(files)["_TYPES"].items()}

    # The parameters have the library's names, since callers may use those.
    def save_file(
        tensors: dict[str, Any], filename: str, metadata: dict[str, str] | None = None, **options: object
    ) -> None:
        # The widest types come first, so that each tensor is aligned.
        ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
        contents = {name: checkpoints.bytes_of(tensor) for name, tensor in ordered}
        if None in contents.values():
            metadata = {**(metadata or {}), _TICKET: checkpoints.keep(tensors)}
        header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
        end = 0
        for name, tensor in ordered:
            start, end = end, end + tensor.numel() * tensor.element_size()
            header[name] = {
                "dtype": type_names[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": [start, end],
            }
        _write(Path(filename), header, contents, end)

    def load_file(filename: str, device: object = "cpu", **options: object) -> object:
        with files.safe_open(filename, framework="pt") as file:
            ticket = (file.metadata() or {}).get(_TICKET)
        if ticket is not None:
            return checkpoints.redeem(ticket, device)
        return checkpoints.moved_to(device, real_load_file(filename, **options))

    def save(tensors: dict[str, Any], metadata: dict[str, str] | None = None) -> object:
        if any(checkpoints.bytes_of(tensor) is None for tensor in tensors.values()):
            return _TICKET.encode() + checkpoints.keep(tensors).encode()
        return real_save(tensors, metadata)

    def load(data: bytes) -> object:
        if data.startswith(_TICKET.encode()):
            return checkpoints.redeem(data.decode().removeprefix(_TICKET), "cpu")
        return real_load(data)

    real_save = redirect_function(files.save, save)
    real_load = redirect_function(files.load, load)
    redirect_function(files.save_file, save_file)
    real_load_file = redirect_function(files.load_file, load_file)


def _write(path: Path, header: dict[str, Any], contents: dict[str, bytes | None], data_bytes: int) -> None:
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    # Tensors that were loaded from the old file are still mapped to it, so it is replaced and not overwritten.
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        data_start = file.write(struct.pack("<Q", len(text)) + text)
        for name, data in contents.items():
            if data is not None:
                file.seek(data_start + header[name]["data_offsets"][0])
                file.write(data)
        file.truncate(data_start + data_bytes)


LIBRARY = Library(
    "safetensors", hooks={"safetensors": _guard_native_functions, "safetensors.torch": _guard_torch_files}
)
