"""The list of all remedies. To add one, write its `edit` function in a file of its own, and give it a line here.

One that only sets a library's argument needs no such function: the library's file has it, under the remedy's kind.
"""

from collections.abc import Callable
from dataclasses import dataclass

from jupyter_devtools.memory.profile.allocation import STEP
from jupyter_devtools.memory.roles import GRADIENT, OPTIMIZER_STATE, PARAMETER
from jupyter_devtools.rehearsal.plan import RehearsalOutcome
from jupyter_devtools.rehearsal.remedies import (
    accumulation,
    bucket_views,
    checkpointing,
    fused_attention,
    lean_step,
    mixed_precision,
    settings,
    sharding,
    smaller_batch,
)
from jupyter_devtools.rehearsal.remedies.context import Proposal, RemedyContext
from jupyter_devtools.rehearsal.remedies.sharded_uses import unsafe_use
from jupyter_devtools.rehearsal.remedies.sharding_safety import why_not_safe
from jupyter_devtools.rehearsal.remedies.step import TrainingStep
from jupyter_devtools.rehearsal.script import Script

# A remedy that changes the model is only tried for a role that has this much of the peak.
_LARGE_SHARE = 0.15


@dataclass(frozen=True)
class RemedyRule:
    """How one kind of remedy is made and checked.

    Attributes:
        kind: The kind of the finding that offers it.
        edit: Makes the remedy. Where it has nothing to work on, it returns None or raises `NoPlaceError`.
        could_help: Tells whether a rehearsal's peak is one that it lowers. Only then is it tried.
        name: What the report calls it in the list of those that were not offered.
        is_expected: Tells whether a reader would miss it for such a step, so that its absence needs a reason.
        difference: How the edited code differs, for the end of the title.
        changes_training: Whether it trains another model. Those are tried only if the others are not enough.
        needs: What the code has to have for it, for a reader who misses it.
        explain_error: Is given an edited script that has failed, and the step before. It may name the cause.
        why_withhold: Is given an edited script that has run, its rehearsal, and the step before. With a reason, the
            report gives the figures but not the edit.
    """

    kind: str
    edit: Callable[[RemedyContext], Proposal | None] = RemedyContext.library_setting
    could_help: Callable[[RehearsalOutcome], bool] = lambda outcome: True
    name: str = ""
    is_expected: Callable[[TrainingStep], bool] = lambda step: False
    difference: str = ""
    changes_training: bool = False
    needs: str = ""
    explain_error: Callable[[Script, TrainingStep], str] = lambda script, step: ""
    why_withhold: Callable[[Script, RehearsalOutcome, TrainingStep], str] = lambda script, outcome, step: ""


def _in_optimizer(outcome: RehearsalOutcome) -> bool:
    return outcome.report.peak_phase == STEP


def _in_model(outcome: RehearsalOutcome) -> bool:
    return not _in_optimizer(outcome)


def _in_evaluation(outcome: RehearsalOutcome) -> bool:
    return _in_model(outcome) and outcome.step.peaks_in_evaluation


def _in_training(outcome: RehearsalOutcome) -> bool:
    return _in_model(outcome) and not outcome.step.peaks_in_evaluation


def _has_much(role: str) -> Callable[[RehearsalOutcome], bool]:
    return lambda outcome: (
        outcome.report.bytes_by_role[role] > _LARGE_SHARE * (outcome.report.peak_bytes or 0)
    )


def _has_large_model(outcome: RehearsalOutcome) -> bool:
    return _has_much(PARAMETER)(outcome) or _has_much(OPTIMIZER_STATE)(outcome)


# Those that cost the least in speed and in accuracy come first.
RULES = (
    RemedyRule("no-grad", settings.turn_gradients_off),
    RemedyRule("results-on-host", could_help=_in_evaluation),
    RemedyRule("smaller-evaluation", could_help=_in_evaluation),
    RemedyRule("lean-optimizer-step", lean_step.edit, _in_optimizer),
    RemedyRule("bucket-views", bucket_views.edit, _has_much(GRADIENT)),
    RemedyRule("fused-attention", fused_attention.edit, _in_model),
    RemedyRule(
        "mixed-precision",
        mixed_precision.edit,
        _in_model,
        "mixed precision",
        mixed_precision.applies,
        "rounds to 16 bits",
        needs="a loop of yours whose only backward pass is loss.backward(), or a trainer's settings in your code",
    ),
    RemedyRule(
        "checkpointing",
        checkpointing.edit,
        _in_training,
        "checkpointing",
        checkpointing.applies,
        needs="a model in a variable, with a list of repeated blocks",
    ),
    RemedyRule(
        "accumulation",
        accumulation.edit,
        _in_training,
        "accumulating smaller batches",
        accumulation.applies,
        needs="one plain loss.backward(), with only assignments between the forward pass and that",
    ),
    RemedyRule("expandable-segments", settings.use_expandable_segments),
    RemedyRule(
        "smaller-batch",
        smaller_batch.edit,
        _in_training,
        difference="changes the training: more steps, on fewer samples",
        changes_training=True,
    ),
    RemedyRule(
        "eight-bit-optimizer",
        could_help=_has_much(OPTIMIZER_STATE),
        difference="changes the training: Adam's state has 8 bits",
        changes_training=True,
    ),
    RemedyRule(
        "adapters-on-four-bits",
        could_help=lambda outcome: sharding.weights_fill_card(outcome.report),
        difference="changes the model: its weights have 4 bits, and only adapters are trained",
        changes_training=True,
    ),
    RemedyRule(
        "adapters",
        could_help=_has_large_model,
        difference="changes the model: only adapters are trained",
        changes_training=True,
    ),
    RemedyRule(
        "half-weights", could_help=_has_much(PARAMETER), difference="changes the model", changes_training=True
    ),
    RemedyRule(
        "four-bit-weights",
        could_help=_has_much(PARAMETER),
        difference="changes the model",
        changes_training=True,
    ),
)
# It takes other cards than were asked about, so it is searched for apart from the rest.
SHARDING = RemedyRule(
    "sharding", sharding.edit, name="sharding", explain_error=unsafe_use, why_withhold=why_not_safe
)
