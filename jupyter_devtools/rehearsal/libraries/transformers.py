"""transformers: loading without weights, `generate`, Trainer, and its models' own switches for the remedies."""

from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.memory.roles import KEY_VALUE_CACHE
from jupyter_devtools.rehearsal.libraries.frameworks.generation import generate_to_full_length
from jupyter_devtools.rehearsal.libraries.frameworks.transformers import (
    load_without_weights,
    refuse_flash_attention,
)
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library, ModelSwitches
from jupyter_devtools.rehearsal.libraries.transformers_trainer import patch_trainer
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

_CHECKPOINTING = 'gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})'
_FUSED_ATTENTION = 'set_attn_implementation("sdpa")'


def _patch_models(modeling: ModuleType, guards: Guards) -> None:
    _keep_kernels_off(modeling)
    load_without_weights(modeling, guards)
    refuse_flash_attention(modeling)


def _keep_kernels_off(modeling: ModuleType) -> None:
    """A model that was copied from the kernel remembers that it may use them, and would ask again in `train()`."""
    keep_until_exit(replaced(modeling.PreTrainedModel, "set_use_kernels", _do_nothing, may_be_absent=True))


def _name_cache(caches: ModuleType, guards: Guards) -> None:
    def naming(update: Function) -> Function:
        def wrapper(*args: object, **kwargs: object) -> object:
            states = update(*args, **kwargs)
            # In training, the backward pass needs them anyway.
            if not caches.torch.is_grad_enabled():
                guards.give_role(KEY_VALUE_CACHE, states)
            return states

        return wrapper

    keep_until_exit(wrapped(caches.Cache, "update", naming))


def _do_nothing(*args: object, **kwargs: object) -> None:
    return None


def _switches_of(model: object) -> ModelSwitches | None:
    """The model is asked, and not its class, since a wrapper such as peft's passes these attributes on."""
    can_checkpoint = getattr(model, "supports_gradient_checkpointing", False) is True
    attention = getattr(getattr(model, "config", None), "_attn_implementation", None)
    can_fuse = attention == "eager" and hasattr(model, "set_attn_implementation")
    if not can_checkpoint and not can_fuse:
        return None
    return ModelSwitches(
        checkpointing=_CHECKPOINTING if can_checkpoint else None,
        fused_attention=_FUSED_ATTENTION if can_fuse else None,
        is_checkpointed=can_checkpoint and _is_checkpointed(model),
    )


def _is_checkpointed(model: Any) -> bool:
    """The model's own property for this has two names, and the older one warns."""
    return any(getattr(module, "gradient_checkpointing", False) for module in model.modules())


LIBRARY = Library(
    "transformers",
    # Kernels from the Hub are native code for the card.
    environment={"USE_HUB_KERNELS": "0"},
    watched_modules=r"transformers\.(trainer|trainer_callback|trainer_seq2seq|generation\.(utils|stopping_criteria))",
    takes_card=("pipeline", "Trainer", "TrainingArguments"),
    hooks={
        "transformers.cache_utils": _name_cache,
        "transformers.generation.utils": generate_to_full_length,
        "transformers.modeling_utils": _patch_models,
        "transformers.trainer": patch_trainer,
    },
    switches_of=_switches_of,
)
