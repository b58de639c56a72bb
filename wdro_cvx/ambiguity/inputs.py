"""Reading users' numbers: every array, frame and scalar enters through here."""

import numbers
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import scipy.sparse as sp

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.rows import MAX_DENSE_ENTRIES, as_rows
from wdro_cvx.errors import InvalidInputError

Names = tuple[Hashable, ...] | None


def is_dask(value: Any) -> bool:
    """A Dask array, data frame or series."""
    return hasattr(value, "__dask_graph__") and hasattr(type(value), "to_delayed")


def column_names(value: Any) -> Names:
    return tuple(value.columns) if hasattr(value, "columns") else None


def row_names(value: Any) -> Sequence[Hashable] | None:
    """The index of a pandas object. Lists have an ``index`` too, hence the test on ``iloc``."""
    return value.index if hasattr(value, "iloc") else None


def locate(place: Sequence[int], columns: Names = None) -> str:
    """Words for a position in an array."""
    if len(place) > 2:
        return f" at row {place[0]}, entry {tuple(map(int, place[1:]))}"
    if len(place) < 2:
        return f" at row {place[0]}" if len(place) else ""
    return f" at row {place[0]}, column {columns[place[1]] if columns else int(place[1])!r}"


def read_array(value: Any, name: str, *, infinite: bool = False) -> Array:
    """A read-only float64 copy of ``value``, or an error that says where it is not a number."""
    columns = column_names(value)
    if columns is not None:
        array = np.empty(value.shape)
        table = value.iloc if hasattr(value, "iloc") else value
        for j, column in enumerate(columns):
            array[:, j] = _floats(table[:, j], f"{name} column {column!r}")
    else:
        array = _floats(value, name)
    with np.errstate(all="ignore"):
        suspect = not np.isfinite(array.sum())
    if suspect and (bad := np.isnan(array) if infinite else ~np.isfinite(array)).any():
        place = tuple(np.argwhere(bad)[0])
        raise _not_finite(name, array[place], place, columns)
    array.flags.writeable = False
    return array


def read_rows(value: Any, name: str) -> Any:
    """As ``read_array``, but a sparse matrix stays sparse unless it is small."""
    if not sp.issparse(value) or value.ndim != 2 or value.dtype.kind not in "fiub":
        return read_array(value, name)
    matrix = sp.csr_array(value, dtype=float, copy=True)
    matrix.sum_duplicates()
    for entry in np.flatnonzero(~np.isfinite(matrix.data)):
        place = np.searchsorted(matrix.indptr, entry, side="right") - 1, matrix.indices[entry]
        raise _not_finite(name, matrix.data[entry], place, None)
    rows = as_rows(matrix)
    return read_array(rows, name) if isinstance(rows, np.ndarray) else rows


def _not_finite(name: str, entry: float, place: Any, columns: Names) -> InvalidInputError:
    fault = "NaN or a missing value" if np.isnan(entry) else "an infinite value (inf)"
    return InvalidInputError(f"{name} has {fault}{locate(place, columns)}.")


def _floats(value: Any, name: str) -> Array:
    if sp.issparse(value):
        if np.prod(value.shape, dtype=float) > MAX_DENSE_ENTRIES:
            raise InvalidInputError(
                f"{name} is sparse with shape {value.shape}. It is used dense, and the "
                f"limit is {MAX_DENSE_ENTRIES:,} entries: select fewer columns or rows."
            )
        value = value.toarray()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidInputError(
            f"{name} must be rectangular: its rows differ in length."
        ) from error
    if array.dtype.kind == "O":
        cells = [_cell(cell, name, place) for place, cell in np.ndenumerate(array)]
        array = np.reshape(cells, array.shape)
    elif array.dtype.kind not in "fiub":
        held = {"c": "complex numbers", "M": "dates", "m": "durations"}.get(array.dtype.kind)
        raise InvalidInputError(
            f"{name} holds {held or 'text'}, not real numbers: drop or convert it."
        )
    array = np.array(array, dtype=float, order="C")
    if np.ma.is_masked(value):
        array[np.ma.getmaskarray(value)] = np.nan
    return array


def _cell(cell: Any, name: str, place: tuple[int, ...]) -> float:
    if isinstance(cell, numbers.Real | Decimal | np.bool_):
        return float(cell)
    if cell is None or type(cell).__name__ == "NAType":
        return np.nan
    raise InvalidInputError(
        f"{name} holds {cell!r} ({type(cell).__name__}){locate(place)}, not a real number: "
        "drop or convert it."
    )


def read_number(
    value: Any, name: str, *, low: float = 0.0, strict: bool = False, infinite: bool = False
) -> float:
    """A real number of at least ``low`` (above it, if ``strict``)."""
    if infinite and isinstance(value, str) and value.lower() == "inf":
        return np.inf
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        number = float(value)
        if (number > low if strict else number >= low) and (infinite or np.isfinite(number)):
            return number
    kind = "a number" if infinite else "a finite number"
    limit = "" if low == -np.inf else f" {'above' if strict else 'of at least'} {low:g}"
    raise InvalidInputError(f"{name} must be {kind}{limit}, not {value!r}.")


def read_sizes(value: Any, name: str) -> Array:
    """A number or a list of numbers, none negative."""
    sizes = np.atleast_1d(read_array(value, name))
    if sizes.ndim != 1:
        raise InvalidInputError(f"{name} must be a list of numbers, not shape {sizes.shape}.")
    for place in np.flatnonzero(sizes < 0):
        raise InvalidInputError(f"{name} is negative at entry {place}: {sizes[place]:g}.")
    return sizes


def read_level(value: Any, name: str, *, low: float = 0.0, strict: bool = False) -> float:
    """A probability below 1."""
    level = read_number(value, name, low=low, strict=strict)
    if level >= 1:
        raise InvalidInputError(f"{name} must be below 1, such as 0.95, not {level:g}.")
    return level


def read_confidence(value: Any) -> float:
    return read_level(value, "confidence", low=0.5)


def read_random_state(value: Any) -> np.random.Generator:
    if isinstance(value, np.random.RandomState):  # as scikit-learn's users pass
        value = value.randint(2**31)
    try:
        return np.random.default_rng(value)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"random_state must be None, a seed of at least 0 or a numpy generator, not {value!r}."
        ) from error


def order_by_name(names: Sequence[Hashable] | None, columns: Names, name: str) -> Array | slice:
    """The order that lines ``names`` up with the samples' ``columns``, if both exist."""
    if names is None or columns is None or tuple(names) == columns:
        return slice(None)
    given = list(names)
    if given == list(range(len(columns))) and set(given) != set(columns):
        return slice(None)  # pandas' default labels name nothing
    if len(given) != len(columns) or set(given) != set(columns) or len(set(given)) < len(given):
        missing = [column for column in columns if column not in given]
        extra = [column for column in given if column not in columns]
        raise InvalidInputError(
            f"{name} must have each of the samples' columns once: missing {missing}, "
            f"unexpected {extra}."
        )
    return np.array([given.index(column) for column in columns])
