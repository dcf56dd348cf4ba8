"""transformers: a Trainer's early stopping, and the remedies as arguments of it and of `from_pretrained`.

The configs of TRL and sentence-transformers are subclasses of `TrainingArguments`.
"""

import re
from math import gcd
from types import ModuleType
from typing import Any

from jupyter_devtools.frameworks.patching import Function, wrapped
from jupyter_devtools.rehearsal.libraries.calls import NotedCall, note_calls
from jupyter_devtools.rehearsal.libraries.exits import early_exits
from jupyter_devtools.rehearsal.libraries.interface import Guards, Library
from jupyter_devtools.rehearsal.libraries.settings import CallEdit, Situation
from jupyter_devtools.rehearsal.worker.lifetime import keep_until_exit

_SETTINGS = (
    "per_device_train_batch_size",
    "per_device_eval_batch_size",
    "gradient_accumulation_steps",
    "eval_accumulation_steps",
    "gradient_checkpointing",
    "fp16",
    "bf16",
    "fsdp",
)
# Above this share of trained weights, a model has no adapters yet.
_ADAPTERS_SHARE = 0.2
# peft's name for what a model does, by the end of its class's name.
_TASKS = {
    "CausalLM|LMHeadModel": "CAUSAL_LM",
    "ConditionalGeneration": "SEQ_2_SEQ_LM",
    "SequenceClassification": "SEQ_CLS",
    "TokenClassification": "TOKEN_CLS",
    "QuestionAnswering": "QUESTION_ANS",
}


def _watch_arguments(module: ModuleType, guards: Guards) -> None:
    def read(arguments: Any) -> dict[str, Any]:
        optimizer = getattr(arguments.optim, "value", arguments.optim)
        # Releases that call the list of words legacy take True for the same.
        sharding = "True" if hasattr(arguments, "_apply_legacy_fsdp_to_config") else '"full_shard auto_wrap"'
        return {name: getattr(arguments, name) for name in _SETTINGS} | {
            "optim": optimizer,
            "sharding": sharding,
        }

    note_calls(module.TrainingArguments, "__post_init__", read)


def _watch_models(module: ModuleType, guards: Guards) -> None:
    note_calls(module.PreTrainedModel, "__init__")


def _ask_before_stopping(module: ModuleType, guards: Guards) -> None:
    def asking(on_evaluate: Function) -> Function:
        def wrapper(callback: object, arguments: object, state: object, control: Any, **rest: object) -> None:
            was_stopping = control.should_training_stop
            on_evaluate(callback, arguments, state, control, **rest)
            if not was_stopping:
                control.should_training_stop = early_exits.ends_training(control.should_training_stop)

        return wrapper

    keep_until_exit(wrapped(module.EarlyStoppingCallback, "on_evaluate", asking))


def _arguments(situation: Situation) -> NotedCall | None:
    is_in_trainer = "transformers.trainer" in situation.running_modules
    return situation.last_call("TrainingArguments") if is_in_trainer else None


def _mixed_precision(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    if call is None or call.values["fp16"]:
        return None
    if call.values["bf16"]:
        return CallEdit("fp16=True in place of bf16", call, {"bf16": "False", "fp16": "True"})
    flag = "bf16" if situation.half == "bfloat16" else "fp16"
    return CallEdit(f"{flag}=True", call, {flag: "True"})


def _checkpointing(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    if call is None or call.values["gradient_checkpointing"]:
        return None
    # The other kind gives adapters no gradients, and is the default before transformers 5.
    keywords = {"gradient_checkpointing": "True", "gradient_checkpointing_kwargs": '{"use_reentrant": False}'}
    return CallEdit("gradient_checkpointing=True", call, keywords)


def _smaller_batch(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    size = call and situation.smaller_batch(call.values["per_device_train_batch_size"])
    if call is None or not size:
        return None
    return CallEdit(f"per_device_train_batch_size={size}", call, {"per_device_train_batch_size": str(size)})


def _accumulation(situation: Situation) -> CallEdit | None:
    smaller = _smaller_batch(situation)
    if smaller is None:
        return None
    values = smaller.call.values
    samples = values["per_device_train_batch_size"] * values["gradient_accumulation_steps"]
    steps = samples // int(smaller.keywords["per_device_train_batch_size"])
    keywords = {**smaller.keywords, "gradient_accumulation_steps": str(steps)}
    return CallEdit(f"{smaller.title} with gradient_accumulation_steps={steps}", smaller.call, keywords)


def _sharding(situation: Situation) -> CallEdit | None:
    """Share out a step's samples, so that more cards do not make it larger."""
    call = _arguments(situation)
    if call is None or call.values["fsdp"] or situation.is_quantized:
        return None
    batch = call.values["per_device_train_batch_size"]
    steps = call.values["gradient_accumulation_steps"]
    samples = batch * steps * situation.card_count
    count = situation.wanted_card_count
    own_samples = max(samples // count, 1)
    # The batch shrinks first, since that saves memory.
    new_batch = gcd(max(batch * situation.card_count // count, 1), own_samples)
    keywords = {"fsdp": call.values["sharding"]}
    if new_batch != batch:
        keywords["per_device_train_batch_size"] = str(new_batch)
    if own_samples // new_batch != steps:
        keywords["gradient_accumulation_steps"] = str(own_samples // new_batch)
    title = f"Sharding with fsdp={keywords['fsdp']} on {count} cards"
    if own_samples * count != samples:
        title += f" (changes the training: a step has {own_samples * count:,} samples, not {samples:,})"
    elif count != situation.card_count:
        title += " (dropout draws other masks; an epoch's last batch is filled up)"
    return CallEdit(title, call, keywords, changes_training=own_samples * count != samples)


def _results_on_host(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    if call is None or call.values["eval_accumulation_steps"] == 1:
        return None
    title = (
        "eval_accumulation_steps=1 (the host needs room for the joined logits, "
        "unless preprocess_logits_for_metrics shrinks them)"
    )
    return CallEdit(title, call, {"eval_accumulation_steps": "1"})


def _smaller_evaluation(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    size = call and situation.smaller_batch(call.values["per_device_eval_batch_size"])
    if call is None or not size:
        return None
    title = f"per_device_eval_batch_size={size} (the evaluation's loss is a mean over other batches)"
    return CallEdit(title, call, {"per_device_eval_batch_size": str(size)})


def _fused_optimizer(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    if call is None or call.values["optim"] != "adamw_torch":
        return None
    return CallEdit('optim="adamw_torch_fused"', call, {"optim": '"adamw_torch_fused"'})


def _eight_bit_optimizer(situation: Situation) -> CallEdit | None:
    call = _arguments(situation)
    if call is None or call.values["optim"] not in ("adamw_torch", "adamw_torch_fused"):
        return None
    return CallEdit('optim="adamw_bnb_8bit"', call, {"optim": '"adamw_bnb_8bit"'})


def _loading(situation: Situation) -> NotedCall | None:
    """Find where the first model that ran is loaded."""
    for call in situation.calls:
        # peft calls the `forward` of the model that it wraps, so only that model's layers are seen to run.
        family = re.split("For|LMHead|Model", call.class_name)[0]
        if call.kind == "PreTrainedModel" and any(
            name.startswith(family) for name in situation.module_classes
        ):
            return call
    return None


def _adapters(situation: Situation) -> CallEdit | None:
    call = _loading(situation)
    if call is None or not situation.trains or situation.trained_share < _ADAPTERS_SHARE:
        return None
    config = 'r=16, lora_alpha=32, target_modules="all-linear"'
    for ending, task in _TASKS.items():
        if re.search(f"({ending})$", call.class_name):
            config += f', task_type="{task}"'
    return CallEdit(
        "LoRA",
        call,
        lines_before=("from peft import LoraConfig, get_peft_model",),
        lines_after=(f"{{made}} = get_peft_model({{made}}, LoraConfig({config}))",),
    )


def _frozen_model(situation: Situation) -> NotedCall | None:
    """Weights that are trained have to keep their type."""
    is_frozen = not situation.trains or situation.trained_share < _ADAPTERS_SHARE
    return _loading(situation) if is_frozen and not situation.is_quantized else None


def _half_weights(situation: Situation) -> CallEdit | None:
    call = _frozen_model(situation)
    if call is None or not situation.is_float32 or situation.trains:
        return None
    return CallEdit(f"Weights in {situation.half}", call, {"dtype": f'"{situation.half}"'})


def _four_bit_weights(situation: Situation) -> CallEdit | None:
    call = _frozen_model(situation)
    if call is None:
        return None
    config = (
        'BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", '
        f'bnb_4bit_compute_dtype="{situation.half}")'
    )
    imports = ("from transformers import BitsAndBytesConfig",)
    return CallEdit("Weights in 4 bits", call, {"quantization_config": config}, imports)


def _adapters_on_four_bits(situation: Situation) -> CallEdit | None:
    adapters = _adapters(situation)
    four_bits = _four_bit_weights(situation._replace(trains=False))
    if adapters is None or four_bits is None:
        return None
    lines = (*adapters.lines_before, *four_bits.lines_before)
    return adapters._replace(title="QLoRA", keywords=four_bits.keywords, lines_before=lines)


LIBRARY = Library(
    "transformers",
    hooks={
        "transformers.trainer_callback": _ask_before_stopping,
        "transformers.training_args": _watch_arguments,
        "transformers.modeling_utils": _watch_models,
    },
    training_module=r"transformers\.trainer",
    factories={"PreTrainedModel": "from_pretrained"},
    settings={
        "mixed-precision": _mixed_precision,
        "checkpointing": _checkpointing,
        "accumulation": _accumulation,
        "smaller-batch": _smaller_batch,
        "sharding": _sharding,
        "results-on-host": _results_on_host,
        "smaller-evaluation": _smaller_evaluation,
        "lean-optimizer-step": _fused_optimizer,
        "eight-bit-optimizer": _eight_bit_optimizer,
        "adapters": _adapters,
        "adapters-on-four-bits": _adapters_on_four_bits,
        "half-weights": _half_weights,
        "four-bit-weights": _four_bit_weights,
    },
)
