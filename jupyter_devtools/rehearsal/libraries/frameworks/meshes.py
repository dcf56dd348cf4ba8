"""Put device meshes, and the fake tensors by which DTensor finds shapes, on the simulated card."""

from typing import Any

import torch

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.libraries.interface import Guards
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit


def find_shapes_on_meta(schemas: Any) -> None:
    """On a fake CUDA tensor, a method such as `copy_` asks the driver to select the card."""

    def fake_tensor(spec: Any) -> torch.Tensor:
        shape, strides, dtype = spec.tensor_meta
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta")

    keep_until_exit(replaced(schemas, "_rebuild_tensor_from_dtensor_meta", fake_tensor))


def take_cpu_meshes_for_cards(meshes: Any, guards: Guards) -> None:
    """Such a mesh is how sharding is tried out without GPUs. Its buffers would be real, and its weights not."""

    def on_cards(initialise: Function) -> Function:
        def wrapper(mesh: object, device_type: str, *args: object, **kwargs: object) -> None:
            __tracebackhide__ = True
            if device_type == "cpu":
                guards.remark("cpu-mesh", 'A device mesh on "cpu" is taken to be one on "cuda".')
                device_type = "cuda"
            initialise(mesh, device_type, *args, **kwargs)

        return wrapper

    keep_until_exit(wrapped(meshes.DeviceMesh, "__init__", on_cards))
