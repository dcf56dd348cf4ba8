"""Make up the values that do not exist without the card, such that the code takes the path that it usually would."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

# No value is made up or worked out for more elements than this.
MAX_ELEMENTS = 2**22
# A row of scores up to this length is a choice among experts or classes. A longer one is a vocabulary.
MAX_CHOICES = 512
_LIKELIEST = 0.75


def assumed_values(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return zeros for indices and masks, ones for single numbers, and otherwise rows of scores.

    Scores peak in the middle of their row, since the tokens that end a text lie at the ends of a vocabulary.
    """
    if not dtype.is_floating_point:
        return torch.zeros((), dtype=dtype, device="cpu").expand(shape)
    if not shape or shape[-1] < 2:
        return torch.ones((), dtype=dtype, device="cpu").expand(shape)
    length = shape[-1]
    if length > MAX_CHOICES or prod(shape) > MAX_ELEMENTS:
        return (1 - torch.linspace(-0.5, 0.5, length, device="cpu").abs()).to(dtype).expand(shape)
    # Each row peaks one place further on, so that a router gives all experts as many tokens. A tie would spoil that.
    peaks = length // 2 + torch.arange(prod(shape[:-1]), device="cpu")[:, None]
    places_after_peak = (torch.arange(length, device="cpu") - peaks) % length
    scores = 0.5 + 0.5 / (1 + places_after_peak)
    if len(shape) <= 2:
        # They may be probabilities, whose sum is checked. The peak stays above a half, which is the usual threshold.
        others = scores * (places_after_peak > 0)
        scores = torch.where(
            others > 0, others / others.sum(dim=1, keepdim=True) * (1 - _LIKELIEST), _LIKELIEST
        )
    return scores.to(dtype).view(shape)
