"""A lower bound on the least risk of a linear model, from any slopes that a method proposes.

Give each sample a random slope S in the domain of ℓ's conjugate, with mean s. By Fenchel's
inequality and the best move against S, every decision has

    Φ(m, r) ≥ E[s·m − ℓ*(S)] + R·r,

where R is the norm of S in L^q; for p = 1 it is ℓ's Lipschitz constant. The right side is bounded
below if the gradient of E[s·m] vanishes on the entries that r leaves out, and on the others is at
most R in the norm dual to r. Lasso solvers bound their gap so (Fercoq, Gramfort and Salmon 2015).

The slopes are first changed to meet those conditions: shifted for the free entries, then shrunk if
p = 1, and otherwise split between two values, which raises R. Only the test decides.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import brentq

from wdro_cvx._backend.numerics import Array, lengths, ratio
from wdro_cvx.ambiguity.transport import DUAL_NORM
from wdro_cvx.families.link.curves import LinkCurve, Logistic
from wdro_cvx.families.link.linear_model import SELECTED_ENTRIES, LinearModel
from wdro_cvx.proof.correction import ROUNDING

_RANK = 1e-13  # a singular value this small, relatively, belongs to dependent columns
_WIDEST_SPLIT = 1e6  # times the R that is needed, where the slopes have no limit
_SPLIT_ERROR = 1e-11  # relative, of the root that gives the narrowest split


def lower_bound(linear: LinearModel, slopes: Array, rate: float, v: Array) -> float:
    """A bound on Φ at every decision, or -inf.

    ``rate`` proposes R, and ``v`` gives the size of the rounding errors that are taken off.
    """
    if not np.isfinite(slopes).all() or not _has_the_balls_regulariser(linear):
        return -np.inf
    slopes = _balanced(linear, np.clip(slopes, *linear.curve.slopes))
    weights, (places, offsets) = linear.model.weights, linear.intercepts
    has_free_columns = linear.is_free.sum() > len(places)
    if has_free_columns:
        slopes = _balanced_on_some_rows(linear, slopes)
    rates = weights * slopes
    gradient, terms = linear.gradient(rates), np.zeros(linear.size)
    if has_free_columns:
        terms = linear.column_sums(np.abs(rates), abs)
    else:
        terms[places] = _by_group(linear, np.abs(rates)) @ np.abs(offsets)
    errors = np.abs(gradient) * linear.is_free
    if not (errors <= ROUNDING * terms).all():
        return -np.inf
    return dual_value(linear, slopes, gradient, rate) - float(errors @ np.abs(v))


def dual_value(linear: LinearModel, slopes: Array, gradient: Array, rate: float) -> float:
    """The bound, if this gradient of E[s·m] is right and vanishes on the free entries."""
    regulariser, curve, weights = linear.regulariser, linear.curve, linear.model.weights
    dual_norm = DUAL_NORM[regulariser.norm]
    needed, constant, width = regulariser.dual(gradient), float(gradient[0]), 0.0
    if not linear.model.transport.radius:
        rate = 0.0
    elif linear.p == 1:
        rate = curve.slopes[1]
        if needed > rate:
            slopes, constant, needed = slopes * (rate / needed), constant * (rate / needed), rate
    else:
        width, rate = _narrowest_split(linear, slopes, max(needed, rate * (regulariser.fixed > 0)))
    if not needed <= rate:
        return -np.inf
    # What the decisions leave of the dual norm's ball goes to the fixed slopes.
    share = float(ratio(needed, rate))
    left = 1.0 if dual_norm == np.inf else (1 - share**dual_norm) ** (1 / dual_norm)
    conjugate = weights @ _mean_of(lambda s: _conjugate(curve, s), curve, slopes, width)
    rounding = ROUNDING * (abs(constant) + abs(conjugate))
    return float(constant - conjugate + left * rate * regulariser.fixed - rounding)


def _conjugate(curve: LinkCurve, slopes: Array) -> Array:
    """Within its domain. The Huber loss and the squares differ only in that domain."""
    if curve != Logistic():
        return slopes**2 / 4
    rest = 1 - slopes  # scipy's entr takes three times as long
    return slopes * np.log(slopes + (slopes == 0)) + rest * np.log(rest + (rest == 0))


def _mean_of(
    function: Callable[[Array], Array], curve: LinkCurve, slopes: Array, width: float
) -> Array:
    """E f(S) for each sample. A slope within ``width`` of the middle one splits to both ends."""
    values, (low, high) = function(slopes), curve.slopes
    middle = (low + high) / 2 if high < np.inf else 0.0
    ends = np.clip([middle - width, middle + width], low, high)
    if ends[0] < ends[1]:
        inside = (ends[0] < slopes) & (slopes < ends[1])
        values[inside] = np.interp(slopes[inside], ends, function(ends))
    return values


def _narrowest_split(linear: LinearModel, slopes: Array, wanted: float) -> tuple[float, float]:
    """The least width at which R reaches ``wanted``, if any does; and that R."""
    curve, weights, q = linear.curve, linear.model.weights, DUAL_NORM[linear.p]

    def rate(width: float) -> float:
        return float(weights @ _mean_of(lambda s: np.abs(s) ** q, curve, slopes, width)) ** (1 / q)

    if (plain := rate(0.0)) >= wanted:
        return 0.0, plain
    widest, aim = min(curve.slopes[1], wanted), wanted * (1 + 10 * _SPLIT_ERROR)
    while rate(widest) <= aim:
        if widest >= min(curve.slopes[1], _WIDEST_SPLIT * wanted):
            return widest, rate(widest)
        widest *= 4
    width = brentq(lambda each: rate(each) - aim, 0, widest, xtol=_SPLIT_ERROR * wanted, disp=False)
    return width, rate(width)


def _by_group(linear: LinearModel, values: Array) -> Array:
    return np.add.reduceat(values, np.cumsum([0, *linear.counts[:-1]]))


def _rooms(curve: LinkCurve, slopes: Array) -> Array:
    low, high = curve.slopes
    return np.minimum(np.minimum(slopes - low, high - slopes), np.abs(slopes).max())


def _balanced_on_some_rows(linear: LinearModel, slopes: Array) -> Array:
    """The same as ``_balanced`` for every free entry, by the rows that have the most room."""
    weights, rooms, is_free = linear.model.weights, _rooms(linear.curve, slopes), linear.is_free
    if (count := SELECTED_ENTRIES // linear.size) < min(is_free.sum(), len(slopes)):
        return slopes
    rows = np.sort(np.argsort(-weights * rooms)[:count])
    roots = np.sqrt(weights[rows] * rooms[rows])
    table = linear.table(rows, linear.size)[:, is_free].T * roots
    sizes, slopes = lengths(table, 2), slopes.copy()
    wanted = ratio(-linear.gradient(weights * slopes)[is_free] * (sizes > 0), sizes)
    shifts = lstsq(ratio(table, sizes[:, None]), wanted, _RANK, lapack_driver="gelsy")[0]
    slopes[rows] += shifts * roots / weights[rows]
    return np.clip(slopes, *linear.curve.slopes)


def _balanced(linear: LinearModel, slopes: Array) -> Array:
    """Slopes at which the intercepts have no gradient. Each moves in proportion to its room."""
    offsets, (low, high) = linear.intercepts[1], linear.curve.slopes
    if not offsets.size:
        return slopes
    offsets, weights = offsets / np.abs(offsets).max(axis=0), linear.model.weights
    rooms = _rooms(linear.curve, slopes)
    sums, totals = _by_group(linear, weights * slopes), _by_group(linear, weights * rooms)
    shifts = offsets @ np.linalg.lstsq(offsets.T * totals @ offsets, -sums @ offsets)[0]
    return np.clip(slopes + rooms * shifts.repeat(linear.counts), low, high)


def _has_the_balls_regulariser(linear: LinearModel) -> bool:
    """Too large a one would make 0 the minimiser, where no oracle could show the fault."""
    transport, regulariser = linear.model.transport, linear.regulariser
    v = np.ones(linear.size)
    v[regulariser.places] = (2 + np.cos(regulariser.places)) / regulariser.factors
    v[regulariser.places] *= regulariser.fixed or 1.0
    slopes = np.array([link.margin.slopes(v)[: transport.size] for link in linear.links])
    reaches = transport.radius * transport.slope_norm(transport.pull(slopes))
    return bool((np.abs(reaches - regulariser(v)) <= ROUNDING * reaches).all())
