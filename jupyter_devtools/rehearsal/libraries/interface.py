"""What a library's file can say about the library, and what its hooks are given."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from jupyter_devtools.rehearsal.libraries.settings import SettingRule

if TYPE_CHECKING:
    from jupyter_devtools.rehearsal.libraries.hub_files import HubRequest, HubResponse
    from jupyter_devtools.rehearsal.worker.frameworks.checkpoints import Checkpoints
    from jupyter_devtools.rehearsal.worker.guards.native_paths import NativePaths


class Guards(NamedTuple):
    """The parts of a rehearsal to which a hook can send a library's work."""

    paths: "NativePaths"
    # Calling it imports torch.
    checkpoints: Callable[[], "Checkpoints"]
    # Is given the name of a package that is a copy of `multiprocessing`.
    keep_in_this_process: Callable[[str], None]
    # Has the user's process fetch a small file from the Hub. It returns None if that may not or cannot be done.
    fetch: Callable[["HubRequest"], "HubResponse | None"]
    # Gives a block, or a decorator, in which writes are left out of the report.
    unlisted: Callable[[], Any]
    # Says that the running statement makes something for the card, so that it is waited for and not copied.
    turn_to_card: Callable[[], None]
    # Is given a finding's kind and its message, for a note in the report. Of each kind the last message stands.
    remark: Callable[[str, str], None]
    # Is given a role, and a tensor or a nest of them that the report is to list under it.
    give_role: Callable[[str, object], None]
    # Adds seconds to the predicted time, in which only the library's Python runs.
    count_host_time: Callable[[float], None]


class ModelSwitches(NamedTuple):
    """Calls of a model's own methods that a remedy can offer, each as the code that follows `model.`."""

    checkpointing: str | None = None
    fused_attention: str | None = None
    is_checkpointed: bool = False


# Is given a module that has been imported. Its patches last until the process ends.
Hook: TypeAlias = Callable[[ModuleType, Guards], None]


@dataclass(frozen=True)
class Library:
    """What a rehearsal has to know of one library. But for `environment`, all of it waits until that is imported.

    Attributes:
        package: The name under which it is imported.
        environment: Variables to set in the rehearsal's process, which the library reads as it is imported.
        is_offline_error: Tells whether an error is the library's way to say that it would have to download.
        hooks: By the name of one of its modules, what to patch there.
        takes_card: The names of its classes and functions that put something on the card without being told to.
        reduce: For one of its objects that stands for something outside Python, returns what `__reduce__` should.
            Such an object is copied to a rehearsal, and not made again. For anything else it returns None.
        switches_of: Returns a model's switches, or None if the model has none of this library's.
        unwrap_iterable: Returns what one of its wrappers iterates over, and anything else as it is.
        training_module: A pattern for the module of its trainer, which is on the stack while that runs a step.
        settings: Its own remedies, by their kind.
        factories: By the name of a class whose calls it notes, the function that makes those, if not the class.
        watched_modules: A pattern for those of its modules whose loops and tests are rewritten like the user's.
        has_irrelevant_state: True if nothing that its objects count decides what a loop does on the card.
        indexed_by: Returns the collection that one of its indexers stands for, and anything else as it is.
        sizes_of: Returns the lengths in one of its items, such as an image's width and height, or None for any other.
        lengths_in_data_set: For one of its data sets, returns for each field the length of that in every sample.
        native_modules: Those of its modules that call CUDA themselves. An error from one is reported as a refusal.
        clearer_error: Returns what to raise in place of an error that has to do with it, even if it is not installed.
    """

    package: str
    environment: Mapping[str, str] = field(default_factory=dict)
    is_offline_error: Callable[[BaseException], bool] = lambda error: False
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    takes_card: tuple[str, ...] = ()
    reduce: Callable[[Any], tuple[Any, ...] | None] = lambda value: None
    switches_of: Callable[[object], ModelSwitches | None] = lambda model: None
    unwrap_iterable: Callable[[Iterable[object]], Iterable[object]] = lambda items: items
    training_module: str | None = None
    settings: Mapping[str, SettingRule] = field(default_factory=dict)
    factories: Mapping[str, str] = field(default_factory=dict)
    watched_modules: str | None = None
    has_irrelevant_state: bool = False
    indexed_by: Callable[[Any], Any] = lambda items: items
    sizes_of: Callable[[Any], list[float] | None] = lambda item: None
    lengths_in_data_set: Callable[[Any], list[Any] | None] = lambda dataset: None
    native_modules: tuple[str, ...] = ()
    clearer_error: Callable[[Exception], Exception | None] = lambda error: None
