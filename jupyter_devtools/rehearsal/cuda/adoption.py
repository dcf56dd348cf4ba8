"""Take what earlier cells left on the CPU or on meta to be on the GPU, as it would be on a machine that has one.

A tensor is adopted when the code first uses it as if it were there. It then loses its data, and stays the same object.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

from jupyter_devtools.frameworks.torch.operator_info import tensors_in
from jupyter_devtools.frameworks.torch.storages import is_view
from jupyter_devtools.rehearsal.cuda.arguments import map_tensors
from jupyter_devtools.rehearsal.cuda.frameworks.earlier_objects import EarlierObjects
from jupyter_devtools.rehearsal.cuda.frameworks.places import (
    GPU,
    HOST,
    META,
    Tag,
    drop_data,
    fills_storage,
    is_earlier,
    place_of,
    set_tag,
    start_cell,
    tag_of,
)
from jupyter_devtools.rehearsal.cuda.notes import DevicesMixed
from jupyter_devtools.rehearsal.cuda.trace import CardTrace
from jupyter_devtools.rehearsal.cuda.values.recipes import constant

# These are names of torch's Python functions and methods, which a function mode sees before any operator.
_RUN_BACKWARD = frozenset({"backward", "grad"})
# They take tensors from both sides, or only look at their shapes.
_MAY_MIX = frozenset(
    {
        "copy_",
        "__getitem__",
        "__setitem__",
        "index_put_",
        "index_put",
        "ctc_loss",
        "_pack_padded_sequence",
        "_pad_packed_sequence",
        "rnn_tanh",
        "rnn_relu",
        "view_as",
        "expand_as",
        "reshape_as",
        "tensor_split",
        "module_load",
        "is_set_to",
    }
)
# They take the lengths of a packed sequence from the host, and all else on one device.
_TAKE_LENGTHS_FROM_HOST = frozenset({"lstm", "gru"})


class Adoption:
    """Decides which tensors are taken to be on the card.

    Args:
        trace: Gets a note for each call that CUDA would refuse.
        on_adopted: Is given a model, a tensor or None, and all the tensors that went to the card with it.
        adopts_freely: Whether a model on the CPU is taken even where the code could mean to keep it there.
        fills_meta: Whether the code gives memory to what is on meta by itself, so that this has none until then.
    """

    def __init__(
        self,
        trace: CardTrace,
        on_adopted: Callable[[Module | Tensor | None, list[Tensor]], None],
        adopts_freely: bool,
        fills_meta: bool,
    ) -> None:
        self._adopts_freely = adopts_freely
        self._fills_meta = fills_meta
        self._earlier = EarlierObjects()
        self._trace = trace
        self._on_adopted = on_adopted
        self._has_adopted = False

    def start_cell(self) -> None:
        start_cell()
        self._earlier = EarlierObjects()

    def bring_together(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], move: Callable[[Tensor, str], Tensor]
    ) -> tuple[tuple[Any, ...], dict[str, Any], str | None]:
        """Put the tensors of a call of the function `name` in one place. `move` copies a tensor to a place.

        Returns:
            The arguments to call it with, and that place, which is None if the call has no tensor that tells.
        """
        tensors = tensors_in(args, *kwargs.values())
        if not tensors or name in _RUN_BACKWARD:
            return args, kwargs, None
        places = list(map(place_of, tensors))
        if places.count(GPU) == len(places):
            return args, kwargs, GPU
        if name in _MAY_MIX:
            return args, kwargs, places[0]

        self._take_what_is_used(tensors, places)
        places = list(map(place_of, tensors))
        if GPU in places:
            to_card = partial(self._to_card, move, name in _TAKE_LENGTHS_FROM_HOST)
            args = tuple(_map_argument(to_card, argument) for argument in args)
            kwargs = {key: _map_argument(to_card, argument) for key, argument in kwargs.items()}
            return args, kwargs, GPU
        if any(tensor.is_meta for tensor in tensors):
            for tensor in tensors:
                drop_data_of_trained_leaf(tensor)
        place = META if META in places else HOST
        return args, kwargs, place

    def take_tensor(self, tensor: Tensor) -> None:
        if place_of(tensor) != GPU and tensor.is_leaf:
            self._take(tensor, [tensor])

    def guess_model_of(self, tensor: Tensor) -> None:
        """Take a parameter's model if the code cannot mean it to stay where it is."""
        is_taken = not self._fills_meta if place_of(tensor) == META else self._adopts_freely
        if is_taken:
            self.take_model_of(tensor)

    def take_model_of(self, tensor: Tensor) -> None:
        """If this is an earlier model's parameter, take the whole model, with its gradients and its optimizer."""
        if not isinstance(tensor, Parameter) or not is_earlier(tensor) or place_of(tensor) == GPU:
            return
        model = self._earlier.model_of(tensor)
        if model is None:
            self._take(tensor, [tensor])
        else:
            self._take(model, [*model.parameters(), *model.buffers()])

    def take_state_of(self, parameter: Tensor) -> None:
        """Let an earlier optimizer's state follow a parameter that the code has moved."""
        state = self._state_to_move(parameter)
        if state:
            self._take(None, state)

    def _take_what_is_used(self, tensors: list[Tensor], places: list[str]) -> None:
        """Take each earlier model that is used as if it were on the card, and each earlier tensor that is on meta."""
        meets_data = any(tensor.dim() and not isinstance(tensor, Parameter) for tensor in tensors)
        for tensor, place in zip(tensors, places, strict=True):
            if GPU in places:
                self.take_model_of(tensor)
            elif meets_data:
                self.guess_model_of(tensor)
            stands_for_data = place == META and (GPU in places or not self._fills_meta)
            if stands_for_data and not isinstance(tensor, Parameter) and is_earlier(tensor):
                self.take_tensor(tensor)

    def _to_card(self, move: Callable[[Tensor, str], Tensor], takes_lengths: bool, tensor: Tensor) -> Tensor:
        """Return what stands for an argument of a call that has others on the card."""
        is_plain_number = tensor.dim() == 0 and not tensor.requires_grad
        is_lengths = takes_lengths and not tensor.is_floating_point()
        if place_of(tensor) == GPU or is_plain_number or is_lengths:
            return tensor
        if is_earlier(tensor) and tensor.is_leaf and not is_view(tensor):
            self.take_tensor(tensor)
            return tensor
        tag = tag_of(tensor)
        # A copy of an adopted model, such as an average of its weights, would be on the card for good.
        if self._has_adopted and tag and tag.is_clone and tensor.is_meta and fills_storage(tensor):
            tag.place = GPU
            self._on_adopted(None, [tensor])
            return tensor
        # Once something was adopted, a mix may be the rehearsal's doing and not the code's.
        if not self._has_adopted and not is_earlier(tensor):
            self._trace.note(DevicesMixed())
        return move(tensor, GPU)

    def _state_to_move(self, parameter: Tensor) -> list[Tensor]:
        # The count of steps is a single number, which stays on the host.
        state = self._earlier.optimizer_state_of(parameter)
        return [tensor for tensor in state if tensor.dim() and place_of(tensor) != GPU]

    def _take(self, owner: Module | Tensor | None, candidates: list[Tensor]) -> None:
        leaves = [tensor for tensor in candidates if place_of(tensor) != GPU and tensor.is_leaf]
        tensors = list(leaves)
        for leaf in leaves:
            tensors += self._state_to_move(leaf)
        for tensor in tensors:
            if place_of(tensor) == META and is_view(tensor):
                # Its whole storage goes with it, and so do the other views of that.
                set_tag(tensor, Tag(GPU, is_earlier=True))
            else:
                recipe = None if tensor.is_meta else constant(tensor)
                drop_data(tensor, Tag(GPU, recipe, is_earlier=True))
        self._has_adopted = True
        self._on_adopted(owner, tensors)


def _map_argument(replace: Callable[[Tensor], Tensor], argument: object) -> object:
    # A dict stays the same object, since the function may write to it.
    if type(argument) is dict:
        return argument
    return map_tensors(replace, argument)


def drop_data_of_trained_leaf(tensor: Tensor) -> None:
    """Prepare a tensor on the host for a gradient without data, which a real tensor would refuse."""
    if tensor.requires_grad and tensor.is_leaf and not tensor.is_meta:
        drop_data(tensor, Tag(HOST))
