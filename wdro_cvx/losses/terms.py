"""A polynomial's plain terms: a dict, or arrays where a wide loss has thousands."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from wdro_cvx._backend.numerics import Array

NONE = -1  # in place of a column of the data
Monomial = tuple[int, int, int]  # an entry of v, then two columns, the larger first
Terms = Mapping[Monomial, float]
_MANY = 200  # terms from which numpy's overhead is less than a loop's


@dataclass(frozen=True, eq=False)
class AffineTerms(Mapping[Monomial, float]):
    """Terms of at most one column. Reading them one by one builds the dict."""

    entries: Array
    columns: Array
    sizes: Array

    @staticmethod
    def merged(entries: Array, columns: Array, sizes: Array) -> AffineTerms:
        """With like terms added up."""
        keys = entries * (columns.max(initial=0) + 2) + columns
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        totals = np.bincount(places, sizes, len(firsts))
        return AffineTerms(entries[firsts], columns[firsts], totals).where(totals != 0)

    def where(self, is_kept: Array) -> AffineTerms:
        return AffineTerms(self.entries[is_kept], self.columns[is_kept], self.sizes[is_kept])

    @cached_property
    def _dict(self) -> dict[Monomial, float]:
        keys = zip(self.entries.tolist(), self.columns.tolist(), repeat(NONE))
        return dict(zip(keys, self.sizes.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Monomial]:
        return iter(self._dict)

    def __getitem__(self, key: Monomial) -> float:
        return self._dict[key]

    def keys(self) -> KeysView[Monomial]:
        return self._dict.keys()

    def items(self) -> ItemsView[Monomial, float]:
        return self._dict.items()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and len(self) == len(other) and self._dict == other


def are_affine(terms: Terms) -> bool:
    return isinstance(terms, AffineTerms) or all(second == NONE for _, _, second in terms)


def by_row(height: int, rows: Array, entries: Array, columns: Array, sizes: Array) -> list[Terms]:
    """Affine terms, added up within each row."""
    counts = np.bincount(rows, minlength=height)
    is_short = counts[rows] < _MANY
    short: list[dict[Monomial, float]] = [{} for _ in range(height)]
    lists = (each[is_short].tolist() for each in (rows, entries, columns, sizes))
    for row, entry, column, size in zip(*lists, strict=True):
        if total := short[row].pop((entry, column, NONE), 0.0) + size:
            short[row][entry, column, NONE] = total
    terms: list[Terms] = [*short]
    if not is_short.all():
        order, ends = rows.argsort(kind="stable"), counts.cumsum()
        for row in np.flatnonzero(counts >= _MANY):
            own = order[ends[row] - counts[row] : ends[row]]
            terms[row] = AffineTerms.merged(entries[own], columns[own], sizes[own])
    return terms


def stacked(parts: Sequence[Terms]) -> tuple[Array, AffineTerms]:
    """The part that each affine term is from, and all the terms, not yet added up."""
    owners = np.arange(len(parts)).repeat([len(each) for each in parts])
    if any(isinstance(each, AffineTerms) for each in parts):
        arrays = (each if isinstance(each, AffineTerms) else stacked([each])[1] for each in parts)
        triplets = ((each.entries, each.columns, each.sizes) for each in arrays)
        return owners, AffineTerms(*map(np.concatenate, zip(*triplets, strict=True)))
    keys = np.fromiter(chain.from_iterable(chain.from_iterable(parts)), np.intp).reshape(-1, 3)
    sizes = np.fromiter(chain.from_iterable(each.values() for each in parts), float)
    return owners, AffineTerms(keys[:, 0], keys[:, 1], sizes)


def select(terms: Terms, *, with_data: bool) -> Terms:
    """The terms that depend on the data, or the others."""
    if isinstance(terms, AffineTerms):
        return terms.where((terms.columns != NONE) == with_data)
    return {key: size for key, size in terms.items() if (key[1] != NONE) == with_data}


def add(parts: Sequence[tuple[float, Terms]]) -> Terms:
    """A linear combination."""
    parts = [(factor, terms) for factor, terms in parts if factor and terms]
    is_long = any(isinstance(terms, AffineTerms) and len(terms) >= _MANY for _, terms in parts)
    if is_long and all(are_affine(terms) for _, terms in parts):
        owners, all_ = stacked([terms for _, terms in parts])
        factors = np.array([factor for factor, _ in parts])
        return AffineTerms.merged(all_.entries, all_.columns, factors[owners] * all_.sizes)
    total: dict[Monomial, float] = {}
    for factor, terms in parts:
        for key, size in terms.items():
            total[key] = total.get(key, 0.0) + factor * size
    return {key: size for key, size in total.items() if size}
