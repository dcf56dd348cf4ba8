"""Measure the samples of a data set, so that a loop can find its largest batch without loading the others."""

import random
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from jupyter_devtools.frameworks.torch.reading import undispatched
from jupyter_devtools.rehearsal import libraries
from jupyter_devtools.rehearsal.loops.item_sizes import (
    SizeTable,
    as_table,
    integers_in,
    sizes_of,
    table_of,
    varying,
)

# So many samples are always looked at, and more for as long as this. If a larger one may yet come, it takes longer.
_LEAST_SAMPLES = 32
_SECONDS_IF_SETTLED = 2.0
_SECONDS_IF_UNSETTLED = 20.0
# It also goes on if that brings it to the last sample in this time.
_SECONDS_FOR_ALL = 12.0


class SampleSizes(NamedTuple):
    """The sizes of a data set's samples, or None if they are all alike.

    Those that were not seen count as empty. They are left out of `unseen_count` if none of them can be the largest.
    """

    table: SizeTable | None
    unseen_count: int = 0


@dataclass
class _Measured:
    """A data set as it was when it was measured. The reference tells it from another that has got the same id."""

    dataset: Callable[[], Any]
    length: int
    numbers: dict[str, float]
    probe: list[list[float]]
    sizes: SampleSizes | None


class SampleMeasurer:
    """Measures each data set once. The user's code runs within `loading`."""

    def __init__(self, loading: Callable[[], AbstractContextManager[None]]) -> None:
        self._loading = loading
        # By the data set's id, and whether padding was left out.
        self._known: dict[tuple[int, bool], _Measured] = {}

    def sizes_of(self, dataset: Any, *, without_padding: bool = False) -> SampleSizes | None:
        """Return None if the samples cannot be measured. `without_padding` measures only the lengths of padded rows."""
        key = (id(dataset), without_padding)
        try:
            known = self._known.get(key)
            if known is not None and self._still_holds(known, dataset):
                return known.sizes
            with self._loading():
                sizes = self._measure(dataset, without_padding)
            probe = self._probe(dataset, sizes)
        # The code may never come to the sample that fails.
        except Exception:
            return None
        if type(dataset).__weakrefoffset__:
            self._known[key] = _Measured(
                weakref.ref(dataset), len(dataset), _numbers_of(dataset), probe, sizes
            )
        return sizes

    def _still_holds(self, known: _Measured, dataset: Any) -> bool:
        """A new number may be a longer limit on the samples' length, or only the seed of an epoch."""
        if known.length != len(dataset) or known.dataset() is not dataset:
            return False
        numbers = _numbers_of(dataset)
        if numbers != known.numbers and self._probe(dataset, known.sizes) != known.probe:
            return False
        known.numbers = numbers
        return True

    def _probe(self, dataset: Any, sizes: SampleSizes | None) -> list[list[float]]:
        """Measure the longest samples, which a new limit would change."""
        if sizes is None or not _numbers_of(dataset):
            return []
        order = np.arange(len(dataset)) if sizes.table is None else np.argsort(-sizes.table.sum(axis=1))
        with self._loading():
            return [sizes_of(dataset[int(index)], counts_numbers=False) for index in order[:_LEAST_SAMPLES]]

    def _measure(self, dataset: Any, without_padding: bool) -> SampleSizes | None:
        if type(dataset) is TensorDataset:
            return SampleSizes(_lengths_in_tensors(dataset.tensors))
        if type(dataset) is Subset:
            whole = self.sizes_of(dataset.dataset, without_padding=without_padding)
            if whole is None or whole.table is None:
                return whole
            return whole._replace(table=varying(whole.table[np.asarray(dataset.indices)]))
        sizes = None if without_padding else _measure_without_loading(dataset)
        if sizes is not None:
            return sizes
        # Loading is some twenty times as fast out of the card's sight. Samples that are made on the card need it.
        with suppress(Exception), undispatched():
            return _measure_by_loading(dataset, without_padding)
        return _measure_by_loading(dataset, without_padding)


def _numbers_of(dataset: object) -> dict[str, float]:
    attributes = getattr(dataset, "__dict__", {})
    return {name: value for name, value in attributes.items() if isinstance(value, int | float)}


def has_padding(sample: object) -> bool:
    return any(_unpadded_lengths(row) < len(row) for row in _rows_of_integers(sample))


def _measure_without_loading(dataset: Any) -> SampleSizes | None:
    columns = libraries.lengths_in_data_set(dataset)
    if columns is not None:
        return SampleSizes(varying(np.array(columns, np.float64).reshape(len(columns), len(dataset)).T))
    if hasattr(dataset, "ndim") and getattr(getattr(dataset, "dtype", None), "kind", "") not in ("O", "U"):
        return SampleSizes(None)
    if isinstance(dataset, list | tuple | np.ndarray):
        return SampleSizes(varying(table_of(dataset, counts_numbers=False)))
    return None


def _lengths_in_tensors(tensors: Sequence[torch.Tensor]) -> SizeTable | None:
    """A loop may trim its padded texts to the longest of each batch, by their mask."""
    arrays = [integers_in(tensor) for tensor in tensors if tensor.dim() == 2]
    columns = [_unpadded_lengths(array) for array in arrays if array is not None]
    return varying(np.stack(columns, axis=1).astype(np.float64)) if columns else None


def _unpadded_lengths(rows: np.ndarray) -> np.ndarray:
    # Rows without padding may have a zero here and there.
    is_full = rows[..., -2:].any(axis=-1)
    lengths: np.ndarray = np.where(is_full, rows.shape[-1], np.count_nonzero(rows, axis=-1))
    return lengths


def _rows_of_integers(sample: object) -> Iterator[np.ndarray]:
    """Find the parts of a sample that may be a text's tokens or their mask."""
    if isinstance(sample, torch.Tensor):
        sample = integers_in(sample) if sample.squeeze().dim() == 1 else None
    if isinstance(sample, list) and sample and all(isinstance(part, int) for part in sample):
        sample = np.array(sample)
    if isinstance(sample, np.ndarray) and sample.squeeze().ndim == 1 and sample.dtype.kind in "biu":
        yield sample.squeeze()
    elif isinstance(sample, Mapping | tuple | list):
        for part in sample.values() if isinstance(sample, Mapping) else sample:
            yield from _rows_of_integers(part)


def _measure_by_loading(dataset: Any, without_padding: bool) -> SampleSizes:
    """Go through the samples in an order that is spread over all of them, for as long as is worth it."""
    length = len(dataset)
    started = time.monotonic()
    is_even = True
    # No sample can be longer than one that fills its padding.
    has_seen_longest = False
    indices: list[int] = []
    rows: list[list[float]] = []
    for index in _spread(length):
        indices.append(index)
        if without_padding:
            parts = list(_rows_of_integers(dataset[index]))
            rows.append([float(_unpadded_lengths(part)) for part in parts])
            has_seen_longest |= all(
                size in (0, len(part)) for size, part in zip(rows[-1], parts, strict=True)
            )
        else:
            rows.append(sizes_of(dataset[index], counts_numbers=False))
        is_even &= rows[-1] == rows[0]
        elapsed = time.monotonic() - started
        may_finish = elapsed / len(rows) * length < _SECONDS_FOR_ALL
        is_settled = (is_even or has_seen_longest) and not may_finish
        if len(rows) >= _LEAST_SAMPLES and elapsed > (
            _SECONDS_IF_SETTLED if is_settled else _SECONDS_IF_UNSETTLED
        ):
            break
    seen = varying(as_table(rows))
    if seen is None:
        return SampleSizes(None, length - len(indices))
    table = np.zeros((length, seen.shape[1]))
    table[indices] = seen
    return SampleSizes(table, 0 if has_seen_longest else length - len(indices))


def _spread(length: int) -> Iterator[int]:
    """Give each index once, in steps that have no factor in common with the length."""
    choose = random.Random(0).randrange
    step = 1
    while length > 2 and np.gcd(step := choose(1, length), length) != 1:
        pass
    return ((length - 1 + position * step) % length for position in range(length))
