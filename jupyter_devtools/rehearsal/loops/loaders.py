"""Let a loop skip a DataLoader's batches without loading them, and tell it which of them are the largest."""

import weakref
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)

from jupyter_devtools.frameworks.patching import Function, replaced, wrapped
from jupyter_devtools.rehearsal.loops.cursors import ENDLESS, Cursor, CursorListener, Unmeasured
from jupyter_devtools.rehearsal.loops.frameworks.loader_iterators import replace_fetching, replace_sampler
from jupyter_devtools.rehearsal.loops.item_sizes import (
    SizeTable,
    UnlikeItemsError,
    sizes_of,
    varying,
)
from jupyter_devtools.rehearsal.loops.rewriting import DRAWS
from jupyter_devtools.rehearsal.loops.sample_sizes import SampleMeasurer, SampleSizes, has_padding
from jupyter_devtools.rehearsal.loops.sites import SiteKind, WatchSite
from jupyter_devtools.source.location import is_users_file

# In a larger batch of samples that are all of one size, this many are loaded and then repeated.
_MOST_LOADED = 128
# The same for samples of so many bytes, such as photographs.
_MOST_LARGE_LOADED = 16
_LARGE_SAMPLE = 2**17
# A sampler that gives its data set more often than this, and more samples than that, is taken to repeat itself.
_MOST_PASSES = 8
_MOST_LISTED = 2**16
# A sampler that gives less of its data set than this leaves the rest to other ranks.
_MOST_OF_SHARE = 0.75
_SETTLED_BATCH = 2
# Of so many samples, one is taken to show it if they are padded or have texts.
_FIRST_SAMPLES = 12


class LoadingListener(CursorListener, Protocol):
    def loading(self) -> AbstractContextManager[None]:
        """Within this, the code prepares data, and its tests say nothing about the loop."""

    def watching_again(self) -> AbstractContextManager[None]:
        """Within this, a part of the loading counts as the loop's own code."""

    def takes_worst_order(self) -> bool:
        """Tell whether shuffled samples are to meet in the way that takes the most."""


class _FirstSamples(NamedTuple):
    """What the first few samples of a loader show."""

    are_padded: bool
    have_text: bool
    are_large: bool


class LoaderWatch:
    """Gives each DataLoader's iterator a cursor in place of its sampler's iterator."""

    def __init__(self, reader: LoadingListener) -> None:
        self.reader = reader
        self._sites: weakref.WeakKeyDictionary[DataLoader[Any], WatchSite] = weakref.WeakKeyDictionary()
        self._firsts: weakref.WeakKeyDictionary[DataLoader[Any], _FirstSamples] = weakref.WeakKeyDictionary()
        self.samples = SampleMeasurer(reader.loading)

    def watching(self) -> AbstractContextManager[None]:
        return wrapped(DataLoader, "_get_iterator", self._with_cursor)

    def _with_cursor(self, make_iterator: Function) -> Function:
        def wrapper(loader: DataLoader[Any]) -> object:
            __tracebackhide__ = True
            iterator = make_iterator(loader)
            if isinstance(loader.dataset, IterableDataset):
                replace_fetching(iterator, lambda fetch, index: self._fetch(fetch, index))
                return iterator
            site = self._sites.setdefault(loader, WatchSite(SiteKind.CURSOR, "", 0))
            replace_sampler(iterator, lambda indices: _BatchCursor(self, site, indices, loader))
            replace_fetching(iterator, lambda fetch, index: self._fetch_few(loader, fetch, index))
            return iterator

        return wrapper

    def _fetch(self, fetch: Function, index: object) -> object:
        __tracebackhide__ = True
        with self.reader.loading():
            return fetch(index)

    def _fetch_few(self, loader: DataLoader[Any], fetch: Function, index: Any) -> object:
        """Loading images, or the batches of thousands that `--fit` tries, would take most of a rehearsal's time."""
        __tracebackhide__ = True
        if _draws_numbers(loader.collate_fn):
            return self._fetch_watching_collation(loader, fetch, index)
        is_large = loader.batch_sampler is not None and len(index) > _MOST_LARGE_LOADED
        loads_in_bulk = hasattr(loader.dataset, "__getitems__") and not isinstance(loader.dataset, Subset)
        count = self._count_to_load(loader, index) if is_large and not loads_in_bulk else None
        if count is None or count >= len(index):
            return self._fetch(fetch, index)
        collate = loader.collate_fn

        def collate_repeated(samples: Any) -> object:
            if _stacks(loader):
                return _with_rows(collate(samples), len(index))
            if isinstance(samples, list):
                samples = (samples * (len(index) // len(samples) + 1))[: len(index)]
            return collate(samples)

        # Samples from all over the batch keep the shares of its labels.
        few = [index[position * len(index) // count] for position in range(count)]
        with replaced(fetch.__self__, "collate_fn", collate_repeated):  # type: ignore[attr-defined]
            return self._fetch(fetch, few)

    def _fetch_watching_collation(self, loader: DataLoader[Any], fetch: Function, index: Any) -> object:
        """A function that makes the batch may draw its size, as in training at several scales."""
        __tracebackhide__ = True

        def collate(samples: Any) -> object:
            __tracebackhide__ = True
            with self.reader.watching_again():
                return loader.collate_fn(samples)

        with replaced(fetch.__self__, "collate_fn", collate):  # type: ignore[attr-defined]
            return self._fetch(fetch, index)

    def _count_to_load(self, loader: DataLoader[Any], index: Any) -> int | None:
        """Return how many samples can stand for a batch, or None if they differ in size."""
        if _stacks(loader) and type(loader.dataset) is not TensorDataset:
            samples = self.first_samples(loader, index)
            if samples.are_padded:
                return None
            if not samples.have_text:
                return _MOST_LARGE_LOADED if samples.are_large else _MOST_LOADED
        sizes = self.samples.sizes_of(loader.dataset) if len(index) > _MOST_LOADED else None
        return _MOST_LOADED if sizes is not None and sizes.table is None else None

    def first_samples(self, loader: DataLoader[Any], index: Any) -> _FirstSamples:
        if loader not in self._firsts:
            with self.reader.loading():
                samples = [loader.dataset[position] for position in index[:_FIRST_SAMPLES]]
            self._firsts[loader] = _FirstSamples(
                any(map(has_padding, samples)),
                any(map(_has_text, samples)),
                _is_large(samples[0]),
            )
        return self._firsts[loader]


def _with_rows(batch: Any, count: int) -> Any:
    """Repeat the rows of a batch as `default_collate` makes it: tensors and lists of texts, in tuples and dicts."""
    if isinstance(batch, torch.Tensor):
        return batch[torch.arange(count) % len(batch)]
    if isinstance(batch, Mapping):
        return {key: _with_rows(part, count) for key, part in batch.items()}
    if batch and isinstance(batch[0], str | bytes):
        return list(islice(cycle(batch), count))
    parts = [_with_rows(part, count) for part in batch]
    return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)


class _BatchCursor(Cursor):
    """Hands out a sampler's indices. It lists them all only once a loop wants to skip some."""

    def __init__(
        self, watch: LoaderWatch, site: WatchSite, indices: Iterator[Any], loader: DataLoader[Any]
    ) -> None:
        super().__init__(watch.reader, site, [])
        self._watch = watch
        self._indices = indices
        self._loader = loader
        self._dataset = loader.dataset
        self._stacks = _stacks(loader)
        self._repeats = False
        self._is_trimmed = False

    def __next__(self) -> object:
        __tracebackhide__ = True
        if not self._items and torch.distributed.is_initialized():
            self._take_longest_of_other_ranks()
        if self._repeats:
            return self._next_repeated()
        if self.position == len(self._items):
            with self._watch.reader.loading():
                self._items.append(next(self._indices))
        return super().__next__()

    def _next_repeated(self) -> object:
        if self.position >= self.length:
            raise StopIteration
        self._reader.note_read(self._site, self.position, self)
        self.position += 1
        return self._items[(self.position - 1) % len(self._items)]

    def _take_longest_of_other_ranks(self) -> None:
        """If a sampler shares out samples of several sizes, this rank stands for the one that gets the longest."""
        if not self.length or np.ndim(self._items[0]) != 1 or self._is_stacked:
            return
        is_share = sum(map(len, self._items)) < _MOST_OF_SHARE * len(self._dataset)  # type: ignore[arg-type]
        samples = self._sample_sizes() if is_share else None
        if samples is None or samples.table is None:
            return
        # By then the optimizer has its state. The last batch may be short.
        position = max(min(_SETTLED_BATCH, self.length - 2), 0)
        self._put_in_batch(_longest_in_each_respect(samples.table), position)

    def note_trimming(self) -> None:
        if self._is_trimmed:
            return
        samples = None if self._is_stacked else self._sample_sizes()
        if samples is None or samples.table is None:
            self._is_trimmed = True
            self._is_stacked = False
            vars(self).pop("sizes", None)

    def _sample_sizes(self) -> SampleSizes | None:
        return self._watch.samples.sizes_of(self._dataset, without_padding=self._is_trimmed)

    @cached_property
    def _is_stacked(self) -> bool:
        """Whether all batches are as large as their number of samples. Texts are not stacked."""
        if not self._stacks or type(getattr(self._dataset, "dataset", self._dataset)) is TensorDataset:
            return False
        return not self._watch.first_samples(self._loader, self._items[0]).have_text

    @cached_property
    def length(self) -> int:
        data_length = len(self._dataset) if isinstance(self._dataset, Sized) else 0
        samples_left = max(_MOST_PASSES * data_length, _MOST_LISTED)
        with self._watch.reader.loading():
            for batch in self._indices:
                self._items.append(batch)
                samples_left -= len(batch) if isinstance(batch, list) else 1
                if samples_left < 0:
                    self._repeats = True
                    return self._stated_length()
        return len(self._items)

    def _stated_length(self) -> int:
        try:
            return len(self._loader)
        except TypeError:  # The sampler has none.
            return ENDLESS

    @cached_property
    def sizes(self) -> SizeTable | None:
        if self._is_stacked:
            return self._sizes_by_count()
        samples = self._sample_sizes()
        if samples is None:
            raise UnlikeItemsError
        batches = self._items[: self.length]
        # Without a batch size, a sampler may still give lists, for a data set that makes whole batches.
        if np.ndim(batches[0]) == 0:
            return None if samples.table is None else varying(samples.table[np.asarray(batches)])
        if samples.table is None:
            return self._sizes_by_count()
        self._let_longest_meet(samples.table)
        return _sizes_of_batches(samples.table, self._items[: self.length])

    def _let_longest_meet(self, sizes: SizeTable) -> None:
        """The longest source and the longest target may be of two samples, and be shuffled into one batch.

        A sampler that draws with replacement may leave them out of this epoch, and come to them in another.
        """
        longest = _longest_in_each_respect(sizes)
        sampler = _sampler_of(self._loader)
        if not isinstance(sampler, RandomSampler | WeightedRandomSampler):
            return
        if len(longest) == 1 and any(longest[0] in batch for batch in self._items):
            return
        # The last batch may be short.
        coming = range(self.position, min(self.length, len(self._items)) - 1)
        position = next((at for at in coming if longest[0] in self._items[at]), coming.start)
        if position in coming and self._watch.reader.takes_worst_order():
            self._put_in_batch(longest, position)

    def _put_in_batch(self, indices: list[int], position: int) -> None:
        batch = self._items[position]
        self._items[position] = [*indices, *(index for index in batch if index not in indices)][: len(batch)]

    def _sizes_by_count(self) -> SizeTable | None:
        """A last batch that is shorter runs anyway."""
        counts = np.array(list(map(len, self._items[: self.length][:-1])), np.float64)
        if (counts == counts[:1]).all():
            return None
        return np.append(counts, len(self._items[-1]))[:, None]

    @property
    def total_size(self) -> float:
        samples = None if self._is_stacked else self._sample_sizes()
        return 0 if samples is None or samples.table is None else float(samples.table.sum())

    @property
    def hides_sizes(self) -> bool:
        return False

    @property
    def unmeasured(self) -> Unmeasured | None:
        samples = None if self._is_stacked else self._sample_sizes()
        if samples is None or not samples.unseen_count:
            return None
        seen_count = len(self._dataset) - samples.unseen_count  # type: ignore[arg-type]
        return Unmeasured(seen_count, have_varied=samples.table is not None)


def _draws_numbers(collate: Any) -> bool:
    code = getattr(collate, "__code__", None) or getattr(type(collate).__call__, "__code__", None)
    return code is not None and is_users_file(code.co_filename) and not DRAWS.isdisjoint(code.co_names)


def _stacks(loader: DataLoader[Any]) -> bool:
    """Tell whether a loader stacks several samples, which takes their arrays to be all of one size."""
    return loader.collate_fn is default_collate and (loader.batch_size or 0) > 1


def _sampler_of(loader: Any) -> object:
    """A library may wrap the sampler of batches in one of its own."""
    while getattr(loader, "batch_sampler", None) is not None:
        loader = loader.batch_sampler
    return getattr(loader, "sampler", None)


def _longest_in_each_respect(sizes: SizeTable) -> list[int]:
    """List few samples that have the largest of each column among them."""
    longest: list[int] = []
    for column in sizes.T:
        if not longest or column[longest].max() < column.max():
            longest.append(int(column.argmax()))
    return longest


def _is_large(sample: Any) -> bool:
    try:
        return max(sizes_of(sample, counts_numbers=False), default=0) >= _LARGE_SAMPLE
    except UnlikeItemsError:
        return False


def _has_text(sample: Any) -> bool:
    """A word alone is a label or a file's name."""
    if isinstance(sample, str):
        return " " in sample
    parts = sample.values() if isinstance(sample, Mapping) else sample
    return isinstance(sample, Mapping | tuple | list) and any(map(_has_text, parts))


def _sizes_of_batches(samples: SizeTable, batches: Sequence[Sequence[int]]) -> SizeTable | None:
    """A batch may be padded to its longest sample, or have its samples joined."""
    counts = np.array(list(map(len, batches)))
    starts = np.cumsum(counts) - counts
    rows = samples[np.concatenate(batches).astype(np.int64)]
    longest = np.maximum.reduceat(rows, starts)
    return varying(np.hstack([longest, longest * counts[:, None], np.add.reduceat(rows, starts)]))
