"""Fit the cards' shares and kernel costs to the measured steps, and print them for `hardware/calibration.py`.

It needs the libraries of `.ci/models`, with its transformers 4.46 on the path.
`--cache FOLDER` keeps the counted work, so that each row is rehearsed once.

The fit minimises a robust loss of the logarithm of predicted over measured time. Each figure is drawn towards its
assumed value below, and keeps that value if no row says anything about it.
"""

import argparse
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np

from jupyter_devtools.hardware.calibration import KernelCosts, Shares
from jupyter_devtools.hardware.table import GPUS
from jupyter_devtools.rehearsal.timing.phase_time import seconds_of
from tests.support.measured_times import ROWS, counted_step

_USUAL = Shares(
    matmul=0.8, convolution=0.7, attention=0.6, float32=0.75, float32_attention=0.4, bandwidth=0.88
)
# A GeForce card adds up in float32 at half its tensor cores' rate, so that peak is easy to reach.
_GEFORCE = _USUAL._replace(matmul=0.95, convolution=0.9, attention=0.8, float32=0.65)
# From Hopper on, the power limit holds the tensor cores back, and flash attention does not use their new instructions.
_HOPPER = _USUAL._replace(matmul=0.68, convolution=0.55, attention=0.35)
ASSUMED_SHARES = {
    # These two have a limit of about 70 W.
    "t4": Shares(0.42, 0.38, 0.2, 0.48, 0.25, 0.8),
    "l4": Shares(0.5, 0.45, 0.4, 0.35, 0.25, 0.8),
    "l40s": _USUAL._replace(matmul=0.62, convolution=0.55, attention=0.45, float32=0.5, bandwidth=0.8),
    "a10g": _GEFORCE._replace(matmul=0.9, convolution=0.85, attention=0.75, bandwidth=0.82),
    "v100": _USUAL._replace(matmul=0.72, convolution=0.62, attention=0.25, float32=0.85),
    "a100-40gb": _USUAL._replace(float32=0.9, float32_attention=0.8),
    "a100-80gb": _USUAL._replace(float32=0.9, float32_attention=0.8),
    "h100": _HOPPER,
    "b200": _HOPPER._replace(matmul=0.62, convolution=0.45, float32=0.85),
    "rtx3090": _GEFORCE,
    "rtx4090": _GEFORCE,
    "rtx5090": _GEFORCE,
}
SAME_CHIP = {"h200": "h100"}
ASSUMED_COSTS = KernelCosts(
    element=0.5,
    scattered_element=1.5,
    row=200,
    window_element=0.4,
    depthwise=0.1,
    depthwise_channels_last=0.05,
    narrow_loads=0.0015,
    conversion=1.0,
    host_microseconds=15,
)
# How far off a row is expected to be, and an assumed share and cost, as logarithms.
_ROW_SPREAD = 0.05
_SHARE_SPREAD = 0.12
_COST_SPREAD = 0.6
_NUDGE = 0.01

_CARDS = list(ASSUMED_SHARES)
ASSUMED = np.log([*ASSUMED_COSTS, *(share for shares in ASSUMED_SHARES.values() for share in shares)])
_COSTS, _SHARES = len(ASSUMED_COSTS), len(_USUAL)
_SPREADS = np.array([_COST_SPREAD] * _COSTS + [_SHARE_SPREAD] * (len(ASSUMED) - _COSTS))


def cards_with(figures):
    """The table's cards, with the logarithms of the costs and of each card's shares in place of their own."""
    values = np.exp(figures).tolist()
    costs = KernelCosts(*values[:_COSTS])
    cards = {}
    for name, gpu in GPUS.items():
        start = _COSTS + _SHARES * _CARDS.index(SAME_CHIP.get(name, name))
        cards[name] = replace(gpu, kernel_costs=costs, shares=Shares(*values[start : start + _SHARES]))
    return cards


def step_seconds(phases, gpu):
    """The time of a step, from the count of each work in each phase."""
    return sum(seconds_of(counts, gpu) for counts in phases)


def log_errors(steps, figures):
    cards = cards_with(figures)
    return np.log([1e3 * step_seconds(phases, cards[row["gpu"]]) / row["step_ms"] for row, phases in steps])


def fit(steps, start=ASSUMED, rounds=10):
    """Gauss-Newton, with the weights of Huber's loss."""
    figures = start.copy()
    first_share = np.array([_COSTS + _SHARES * _CARDS.index(row["gpu"]) for row, _ in steps])
    for _ in range(rounds):
        errors = log_errors(steps, figures)
        slopes = np.zeros((len(steps), len(figures)))
        for field in range(_COSTS + _SHARES):
            # A row depends only on its own card, so one nudge serves a share of all cards.
            columns = np.full(len(steps), field) if field < _COSTS else first_share + field - _COSTS
            nudged = figures.copy()
            nudged[columns] += _NUDGE
            slopes[np.arange(len(steps)), columns] = (log_errors(steps, nudged) - errors) / _NUDGE
        weights = 1 / (_ROW_SPREAD * np.maximum(np.abs(errors), _ROW_SPREAD))
        curvature = slopes.T @ (weights[:, None] * slopes) + np.diag(_SPREADS**-2)
        gradient = slopes.T @ (weights * errors) + (figures - ASSUMED) / _SPREADS**2
        figures -= np.clip(np.linalg.solve(curvature, gradient), -0.4, 0.4)
    return figures


def left_out_errors(steps, figures):
    """The relative error of each row, by a fit to the rows of all other models. `figures` is where each fit starts."""
    errors = np.zeros(len(steps))
    for model in {row["model"] for row, _ in steps}:
        own = [index for index, (row, _) in enumerate(steps) if row["model"] == model]
        others = [step for step in steps if step[0]["model"] != model]
        errors[own] = np.expm1(log_errors([steps[index] for index in own], fit(others, figures, rounds=4)))
    return errors


def table_text(figures):
    cards = cards_with(figures)
    costs = ", ".join(f"{name}={value:.3g}" for name, value in cards["t4"].kernel_costs._asdict().items())
    lines = [
        f'    "{name}": Shares({", ".join(f"{share:.3f}" for share in gpu.shares)}),'
        for name, gpu in cards.items()
    ]
    return "\n".join([f"KERNEL_COSTS = KernelCosts({costs})", "SHARES = {", *lines, "}"])


def counted_steps(cache=None):
    """Each row, with the counts of its step's phases."""
    steps = []
    for index, row in enumerate(ROWS):
        file = cache and cache / f"{index}.pickle"
        if file and file.exists():
            phases = pickle.loads(file.read_bytes())
        else:
            phases = counted_step(row)
            if file:
                cache.mkdir(parents=True, exist_ok=True)
                file.write_bytes(pickle.dumps(phases))
        steps.append((row, phases))
    return steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path)
    print(table_text(fit(counted_steps(parser.parse_args().cache))))
