"""The function mode that shows the card to Python: `.cuda()`, `device="cuda"`, `.device`, printing and the like.

Inside torch every tensor without data is on "meta". This mode translates on the way in and on the way out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from jupyter_devtools.frameworks.patching import Function
from jupyter_devtools.frameworks.torch import devices
from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.rehearsal.cuda.adoption import Adoption, drop_data_of_trained_leaf
from jupyter_devtools.rehearsal.cuda.frameworks.distributed import is_only_finding_shapes, is_partly_here
from jupyter_devtools.rehearsal.cuda.frameworks.host_data import (
    HOST_FUNCTIONS,
    made_on_host,
    only_prepares_data,
)
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    DEVICES,
    GPU,
    HOST,
    META,
    Tag,
    drop_data,
    meta_like,
    place_named,
    place_of,
    set_tag,
)
from jupyter_devtools.rehearsal.cuda.notes import OtherCardUsed, ShardRead, ValueAssumed
from jupyter_devtools.rehearsal.cuda.operators.kernels import MetaKernels
from jupyter_devtools.rehearsal.cuda.trace import CardTrace
from jupyter_devtools.rehearsal.cuda.values.numbers import assumed
from jupyter_devtools.rehearsal.cuda.values.recipes import constant, recipe_of, value_of

# The stubs do not know that a property has `__get__` and `__set__`, which are what a mode is called with.
_Tensor: Any = Tensor
# `Module.to` parses its arguments with this.
_parse_to = torch._C._nn._parse_to
_MOVES = frozenset({Tensor.to, Tensor.cuda, _parse_to})
_READ_VALUES = frozenset({Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__float__, Tensor.__format__})
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
# These do not use a tensor's data, so they must not cause its adoption.
_ONLY_READ = (Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.is_floating_point, Tensor.__hash__)


class _Destination(NamedTuple):
    """The arguments of `to`, in the order in which torch's parser returns them."""

    device: torch.device | None
    dtype: torch.dtype | None
    is_non_blocking: bool
    memory_format: torch.memory_format | None


class CudaCalls(TorchFunctionMode):
    """Translates between the "cuda" of the user's code and the "meta" that torch works with."""

    def __init__(self, kernels: MetaKernels, adoption: Adoption, trace: CardTrace) -> None:
        super().__init__()
        self._kernels = kernels
        self._adoption = adoption
        self._trace = trace
        self._constructors = _device_constructors()
        # What is called in place of each of these functions.
        self._handlers: dict[object, Callable[..., object]] = {
            _Tensor.device.__get__: self._device,
            _Tensor.is_cuda.__get__: lambda tensor: self._device(tensor).type == GPU,
            _Tensor.is_cpu.__get__: lambda tensor: place_of(tensor) == HOST,
            _Tensor.is_meta.__get__: lambda tensor: place_of(tensor) == META,
            Tensor.get_device: lambda tensor: DEVICES[GPU].index if place_of(tensor) == GPU else -1,
            _Tensor.data.__set__: self._set_data,
            _Tensor.grad.__set__: _set_gradient,
            Tensor.to: self._to,
            Tensor.cuda: partial(self._to_place, GPU),
            Tensor.cpu: partial(self._to_place, HOST),
            Tensor.type: self._type,
            Tensor.type_as: self._to,
            Tensor.item: _item,
            Tensor.tolist: partial(self._call_on_value, "tolist"),
            Tensor.numpy: partial(self._call_on_value, "numpy"),
            Tensor.__array__: partial(self._call_on_value, "__array__"),
            Tensor.__repr__: _repr,
            Tensor.__format__: _format,
            Tensor.data_ptr: _address,
            Tensor.is_pinned: lambda tensor, device=None: False,
            Tensor.pin_memory: lambda tensor, device=None: tensor,
            torch._has_compatible_shallow_copy_type: _can_set_data,
            torch.device: _make_device,
            _parse_to: _parse_destination,
        }
        for function in _ONLY_READ:
            self._handlers[function] = function

    def __torch_function__(self, func: Function, types: object, args: Any = (), kwargs: Any = None) -> object:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if is_only_finding_shapes():
            return func(*args, **kwargs)
        if func in HOST_FUNCTIONS and not kwargs and only_prepares_data(func, args):
            return made_on_host(partial(func, *args))
        if func is Tensor.new and args[0].is_sparse and args[0].is_meta:
            # This old way to make a tensor, which `SparseAdam` takes, does not know sparse ones on meta.
            return self._call_for(place_of(args[0]), torch.sparse_coo_tensor, args[1:], {"device": META})
        if func in _MOVES:
            self._note_other_cards(*args[:2], kwargs.get("device"))
        elif "device" in kwargs:
            self._note_other_cards(kwargs["device"])
        if func in _READ_VALUES and is_partly_here(args[0]):
            self._trace.note(ShardRead())
        handler = self._handlers.get(func)
        if handler is not None:
            return handler(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":  # Any other property is read as it is.
            return func(*args)

        device = kwargs.get("device")
        if device is None and func in self._constructors:
            device = _default_device()
        if "pin_memory" in kwargs:
            kwargs = kwargs | {"pin_memory": False}
        if func in _FROM_DATA:
            return self._from_data(func, args, kwargs, device)
        args, kwargs, place = self._adoption.bring_together(name, args, kwargs, self._move)
        if device is not None:
            place = place_named(device)
            real_place = HOST if place == HOST else META
            kwargs = kwargs | {"device": DEVICES[real_place]}
        return self._call_for(place, func, args, kwargs)

    def _call_for(self, place: str | None, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a call, and let its operators know which place "meta" stands for."""
        __tracebackhide__ = True
        outer_place = self._kernels.wanted_place
        self._kernels.wanted_place = place
        try:
            return func(*args, **kwargs)
        finally:
            self._kernels.wanted_place = outer_place

    def _note_other_cards(self, *arguments: object) -> None:
        for argument in arguments:
            device = torch.device(argument) if isinstance(argument, str) else argument
            number = device.index if isinstance(device, torch.device) and device.type == GPU else device
            if type(number) is int and number >= 0 and number != DEVICES[GPU].index:
                self._trace.note(OtherCardUsed(f"{GPU}:{number}"))

    def _device(self, tensor: Tensor) -> torch.device:
        # Code that asks where a model is sends its data there next.
        self._adoption.guess_model_of(tensor)
        return DEVICES[place_of(tensor)]

    def _set_data(self, tensor: Tensor, data: Tensor) -> None:
        tensor.data = _make_assignable(tensor, data)
        if place_of(data) == GPU:
            self._adoption.take_state_of(tensor)

    def _value(self, tensor: Tensor) -> Tensor:
        known = value_of(tensor)
        if known.is_assumed:
            self._trace.note(ValueAssumed("placeholder values"))
        return known.tensor

    def _call_on_value(self, method: str, tensor: Tensor, *args: object, **kwargs: object) -> object:
        return getattr(self._value(tensor), method)(*args, **kwargs)

    def _to(self, tensor: Tensor, *args: object, copy: bool = False, **kwargs: object) -> Tensor:
        # torch's parser refuses the fourth argument, which is `copy`.
        destination = _parse_destination(*args[:3], **kwargs)
        place = place_of(tensor) if destination.device is None else place_named(destination.device)
        return self._move(tensor, place, destination.dtype, destination.memory_format, copy)

    def _to_place(
        self,
        place: str,
        tensor: Tensor,
        *args: object,
        memory_format: torch.memory_format | None = None,
        **kwargs: object,
    ) -> Tensor:
        return self._move(tensor, place, memory_format=memory_format)

    def _move(
        self,
        tensor: Tensor,
        place: str,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        copy: bool = False,
    ) -> Tensor:
        options: dict[str, Any] = {"dtype": dtype, "memory_format": memory_format or torch.preserve_format}
        if torch.nn.parameter.is_lazy(tensor):
            tensor = tensor.data
        # A subclass with a `to` of its own has had its turn, and is what calls this.
        if place == place_of(tensor):
            return Tensor.to(tensor, copy=copy, **options)
        if torch.is_grad_enabled():
            drop_data_of_trained_leaf(tensor)
        moved: Tensor = self._call_for(place, Tensor.to, (tensor, META), options | {"copy": True})
        return moved

    def _type(self, tensor: Tensor, dtype: Any = None, *args: object, **kwargs: object) -> Tensor | str:
        """`Tensor.type` names a tensor's type, or converts it to a dtype or the likes of "torch.cuda.HalfTensor"."""
        if dtype is None:
            prefix = "cuda." if place_of(tensor) == GPU else ""
            return tensor.type().replace("meta.", prefix)
        if isinstance(dtype, torch.dtype):
            return tensor.to(dtype)
        *modules, class_name = tensor_type_name(dtype).split(".")
        place = GPU if GPU in modules else HOST
        if class_name == "Tensor":
            return self._move(tensor, place, torch.get_default_dtype())
        return self._move(tensor, place, getattr(torch, class_name).dtype)

    def _from_data(self, func: Function, args: Any, kwargs: dict[str, Any], device: Any) -> Tensor:
        """Run `torch.tensor` or one of its kin on the host and move the result, which keeps its values."""
        options = {name: kwargs[name] for name in kwargs.keys() - {"device", "requires_grad", "data"}}
        if func is Tensor.new_tensor:
            like, *args = args
            func = torch.tensor
            options = {"dtype": options.get("dtype") or like.dtype}
            device = device or place_of(like)
        data = args[0] if args else kwargs["data"]

        if isinstance(data, Tensor):
            place = place_of(data) if device is None else place_named(device)
            # Only `torch.tensor` always makes a copy, with no graph behind it.
            if func is torch.tensor:
                tensor = self._move(data.detach(), place, options.get("dtype"), copy=True)
            else:
                tensor = self._move(data, place, options.get("dtype"))
        else:
            if isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data):
                data = [self._value(item) if isinstance(item, Tensor) else item for item in data]
            tensor = made_on_host(partial(func, data, *args[1:], **options, device=HOST))
            if device is not None:
                tensor = self._move(tensor, place_named(device))
        if kwargs.get("requires_grad"):
            tensor.requires_grad_()
        return tensor


def tensor_type_name(kind: type | str) -> str:
    """Spell out one of torch's old tensor types: "torch.cuda.HalfTensor"."""
    if isinstance(kind, str):
        return kind
    return f"{kind.__module__}.{kind.__name__}"


def _item(tensor: Tensor) -> object:
    number = tensor.item()
    recipe = recipe_of(tensor)
    is_assumed = tensor.is_meta and (recipe is None or recipe.is_assumed)
    return assumed(number) if is_assumed else number


def _default_device() -> torch.device | None:
    """`set_default_device` puts its mode at the bottom of the stack, where this one could not translate for it."""
    contexts = devices.contexts()
    return contexts[-1].device if contexts else None


def _make_device(*args: Any, **kwargs: Any) -> torch.device:
    # For a bare number, torch would ask the real machine what kind of accelerator it has.
    if args and isinstance(args[0], int):
        return torch.device(GPU, args[0])
    return torch.device(*args, **kwargs)


def _parse_destination(*args: Any, **kwargs: Any) -> _Destination:
    """Parse the arguments of `to`, where a number is a card and a tensor stands for its place and dtype."""
    first = args[0] if args else None
    # `to` calls such a tensor `tensor`, and `type_as` calls it `other`.
    for keyword in ("tensor", "other"):
        first = kwargs.pop(keyword, first)
    if isinstance(first, Tensor):
        return _Destination(DEVICES[place_of(first)], first.dtype, False, kwargs.get("memory_format"))
    if type(first) is int:
        args = (GPU, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = GPU
    return _Destination(*_parse_to(*args, **kwargs))


def _can_set_data(tensor: Tensor, data: Tensor) -> bool:
    """Tell `Module.to` that it may assign to a parameter's `.data`, though one is real and one is on meta.

    Otherwise `model.cuda()` would make new parameters, and untie those that are shared.
    """
    return tensor.layout is data.layout


def _make_assignable(tensor: Tensor, assigned: Tensor) -> Tensor:
    """Return what to assign to a tensor's `.data` or `.grad`. If one of the two has no data, neither may."""
    if assigned.is_meta and not tensor.is_meta:
        drop_data(tensor, Tag(HOST))
    if tensor.is_meta and not assigned.is_meta:
        with undispatched():
            stand_in = meta_like(assigned)
        set_tag(stand_in, Tag(HOST, constant(assigned)))
        return stand_in
    return assigned


def _set_gradient(tensor: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        gradient = _make_assignable(tensor, gradient)
    tensor.grad = gradient


def _address(tensor: Tensor) -> int:
    if not tensor.is_meta:
        return tensor.data_ptr()
    # The storage's address is made up in `torch_patches`.
    return int(tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size())


def _repr(tensor: Tensor, **options: object) -> str:
    if not tensor.is_meta:
        with undispatched():
            return repr(tensor)
    return (
        f"tensor(..., device='{DEVICES[place_of(tensor)]}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
    )


def _format(tensor: Tensor, style: str) -> str:
    if style and type(tensor).__name__ == "DTensor":
        # As torch does, even if it holds a single number.
        raise TypeError("unsupported format string passed to DTensor.__format__")
    if tensor.dim() == 0:
        return format(tensor.item(), style)
    return format(_repr(tensor), style)
