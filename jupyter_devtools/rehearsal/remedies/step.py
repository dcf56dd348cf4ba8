"""What a rehearsal learns about the code's training step. It crosses between processes, so it holds no tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from jupyter_devtools.frameworks.introspection import Place
from jupyter_devtools.rehearsal.libraries.calls import NotedCall
from jupyter_devtools.rehearsal.libraries.interface import ModelSwitches
from jupyter_devtools.source.cells import UsersCode
from jupyter_devtools.source.location import Source

# The file and line of each of the user's frames, outermost first. The first is in the script's entry.
Stack: TypeAlias = tuple[Place, ...]
Shape: TypeAlias = tuple[int, ...]


class FrameVariable(NamedTuple):
    """The name by which a frame knows an object, and where that frame was."""

    name: str
    place: Place


class LoggedTensor(NamedTuple):
    """A tensor, with the position of the operator that last wrote to it. That is None if it is older than the log."""

    shape: Shape
    source: int | None


class OperatorUse(NamedTuple):
    """One call of an operator before the backward pass. `options` are its arguments that are no tensors, by name."""

    name: str
    inputs: tuple[LoggedTensor, ...]
    options: Mapping[str, Any]
    result: Shape


class SideEffects(NamedTuple):
    """What has changed from one backward pass to the next. `variables` are paths, such as `criterion.calls`."""

    variables: tuple[str, ...]
    changes_buffers: bool
    draws_random: bool


@dataclass(frozen=True)
class CalledModel:
    """A model that the step calls. The defaults stand for a step that calls none."""

    parameter_count: int = 0
    trained_count: int = 0
    variables: tuple[FrameVariable, ...] = ()
    is_float32: bool = False
    is_quantized: bool = False
    # The paths from the model to its lists of repeated blocks, such as ".encoder.layers".
    block_lists: tuple[str, ...] = ()
    # Its number of layers, if it is a plain `nn.Sequential`.
    sequential_length: int = 0
    switches: ModelSwitches = field(default_factory=ModelSwitches)


@dataclass(frozen=True)
class SteppedOptimizer:
    class_name: str
    variables: tuple[FrameVariable, ...]
    # Whether its step is fused or goes tensor by tensor, and so makes no copy of all weights at once.
    is_lean: bool
    # Whether its weights are the shards that `fully_shard` makes.
    has_shards: bool
    # Whether the code still holds the weights that those have replaced.
    has_stale_weights: bool
    # How many numbers each of its groups trains.
    group_sizes: tuple[int, ...]
    stack: Stack


@dataclass
class TrainingStep:
    """The code up to its first backward pass, and the first optimizer that makes a step."""

    # Where a model was first called: with gradients on, if one ever was.
    forward: Stack = ()
    has_gradients: bool = False
    has_backward: bool = False
    backward: Stack = ()
    # Where the trained model was first called after `eval()`, but with gradients on.
    evaluation_with_gradients: Stack = ()
    uses_autocast: bool = False
    # Whether the peak came after a call of a model without gradients.
    peaks_in_evaluation: bool = False
    # The largest model.
    model: CalledModel = field(default_factory=CalledModel)
    optimizer: SteppedOptimizer | None = None
    # The names of the classes of all modules that were called.
    module_classes: set[str] = field(default_factory=set)
    # By the name of its class, the text of each such `forward` of an earlier cell.
    earlier_forwards: dict[str, str] = field(default_factory=dict)
    # The variables that were there before the entry started.
    earlier_names: frozenset[str] = frozenset()
    # The earlier cells and the files that the stacks, variables and calls refer to, by file.
    earlier_code: dict[str, UsersCode] = field(default_factory=dict)
    # The Python modules that were on the stack when the model was called.
    running_modules: frozenset[str] = frozenset()
    calls: tuple[NotedCall, ...] = ()
    # The variables that hold a result with its graph when the entry ends.
    graph_holders: tuple[str, ...] = ()
    # Only for a script that the remedy has sharded.
    saves_shards_at: Source | None = None

    # The rest tells whether and how the batch can be split.
    # The length of the first input. By each place of `forward`, the variables that are that long, each with whether
    # it is a mapping.
    batch_size: int = 0
    batched: dict[Place, dict[str, bool]] = field(default_factory=dict)
    operators: list[OperatorUse] = field(default_factory=list)
    loss: LoggedTensor | None = None
    # By each place of `backward`, the tensors in its variables, and in their fields, as `outputs.logits`.
    results: dict[Place, dict[str, LoggedTensor]] = field(default_factory=dict)
    # Only for a script that `is_split`.
    side_effects: SideEffects | None = None
    # Whether a loss has left out some of its targets, as it does with padding, in any step.
    ignores_targets: bool = False
    # The lengths of the sequences that attention and RNNs see.
    sequence_lengths: set[int] = field(default_factory=set)

    @property
    def finds_unused_weights(self) -> bool:
        return any(call.values.get("find_unused_parameters") for call in self.calls)

    @property
    def has_batch_norm(self) -> bool:
        return any("batch_norm" in use.name and use.options.get("training") for use in self.operators)

    @property
    def has_dropout(self) -> bool:
        return any(
            "dropout" in use.name or "bernoulli" in use.name or use.options.get("dropout_p")
            for use in self.operators
        )
