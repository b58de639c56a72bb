"""A problem written once, then stated in random units and refereed in tame ones."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

import wdro_cvx as wd

from .case import TERM_SIZE, Case, Decision, NoRefereeError, Truth
from .referee import solve_tightly
from .sides import LARGEST_DECISION, Outline, Side, Stated, Term, times
from .units import Units, pick

#: Larger multipliers mean that the problem is barely feasible.
LARGEST_SENSITIVITY = 1e3
#: A problem is clearly infeasible if it still is with every row relaxed by this much.
CLEAR_MARGIN = 1e-3
#: A decision this near the referee's is the same one, and needs no second program.
SAME_DECISION = 1e-8
#: Cutting planes take five times as long as the others, and "auto" picks them for some losses.
METHOD_ODDS = ["auto"] * 12 + ["conic"] * 5 + ["working_set"] * 3 + ["cutting_plane"]


@dataclass
class _Row:
    term: Term
    bound: Any
    is_equality: bool
    shape: tuple[int, ...]


class Model:
    """x has ``size`` real entries, then ``count`` entries of the kind ``discrete``.

    That is "boolean", "integer" or "finite", with the ``values`` that the referee enumerates.
    Set ``magnitude`` to make x and the objective that much larger than the data even in tame units.
    Set ``nonneg`` or ``bounds`` to give the real entries that attribute, clear ``is_linear`` if a
    term other than a risk needs a cone, and append to ``notes`` for the recipe.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        units: Units,
        size: int,
        *,
        discrete: str | None = None,
        count: int = 0,
        values: Sequence[float] = (0, 1),
    ) -> None:
        self.rng, self.units, self.size = rng, units, size
        self.discrete, self.count, self.values = discrete, count, np.array(values, float)
        self.nonneg, self.is_linear, self.magnitude = False, True, 1.0
        self.bounds: tuple[float, float] | None = None
        self.notes: list[str] = [discrete] if discrete else []
        self._outline = Outline(size + count)
        self._terms: list[Term] = []
        self._rows: list[_Row] = []
        self._best: tuple[np.ndarray, Truth] | None = None

    def minimize(self, term: Term) -> None:
        """Add a term to the objective."""
        self._terms.append(term)

    def at_most(self, term: Term, bound: Any) -> None:
        self._rows.append(_Row(term, bound, False, term(self._outline).shape))

    def equal(self, term: Term, value: Any) -> None:
        self._rows.append(_Row(term, value, True, term(self._outline).shape))

    def case(self, **options: Any) -> Case:
        """With a random sense, method and solver, unless ``options`` name the last two."""
        self._objective(self._outline)
        rng, risks = self.rng, list(self._outline.found.values())
        self._error = sum(risk.error for risk in risks)
        method = pick(rng, [m for m in METHOD_ODDS if all(m in risk.methods for risk in risks)])
        is_linear = self.is_linear and all(risk.is_linear for risk in risks)
        solvers = ["SCS", "HIGHS", "HIGHS", "OSQP"] if is_linear else ["SCS"]
        solver = pick(rng, [None] * 10 + (["HIGHS"] if self.discrete else solvers))
        options = {"method": method, **({"solver": solver} if solver else {}), **options}
        unit = self.units.draw("objective", around=self.magnitude) * pick(rng, [1, 1, 1, -1])
        inside = rng.random() < 0.5
        words = [*risks, *self.notes, *["Maximize"] * (unit < 0), *options.values(), self.units]
        recipe = " ".join(map(str, words))
        return Case(
            recipe, self._referee, lambda: self._state(unit, inside), self._inspect, unit, options
        )

    def _objective(self, side: Side) -> cp.Expression:
        return sum((term(side) for term in self._terms[1:]), self._terms[0](side))

    def _state(self, unit: float, inside: bool) -> cp.Problem:
        parts, constraints = [], []
        if self.size:
            scale = self.units.draw("variables", (self.size,), self.magnitude)
            bounds = self.bounds and [side * scale for side in self.bounds]
            real = cp.Variable(self.size, "x", nonneg=self.nonneg, bounds=bounds)
            parts.append(times(1 / scale, real))
        if self.discrete == "finite":
            step, chosen = self.units.draw("variables"), cp.Variable(self.count, "z")
            constraints.append(cp.FiniteSet(chosen, self.values * step))
            parts.append(times(1 / step, chosen))
        elif self.discrete:
            parts.append(cp.Variable(self.count, "z", **{self.discrete: True}))
            if self.discrete == "integer":
                constraints += [parts[-1] >= self.values.min(), parts[-1] <= self.values.max()]
        self._x = parts[0] if len(parts) == 1 else cp.hstack(parts)
        side = Stated(self._x, self.units, inside)
        objective = side.term(self._objective, abs(unit))
        for row in self._rows:
            units = self.units.draw("rows", row.shape, self.magnitude)
            left = times(units, row.term(side)) if row.shape else side.term(row.term, units)
            right = units * row.bound
            constraints.append(left == right if row.is_equality else left <= right)
        return wd.Problem(
            cp.Minimize(objective) if unit > 0 else cp.Maximize(-objective), constraints
        )

    def _excesses(self, side: Side) -> list[cp.Expression]:
        """Every constraint, as an expression that must not be positive."""
        found = []
        for row in self._rows:
            excess = row.term(side) - row.bound
            found += [excess, -excess] if row.is_equality else [excess]
        real = side.x[: self.size] if self.count and self.size else side.x
        found += [-real] if self.nonneg else []
        return found + ([self.bounds[0] - real, real - self.bounds[1]] if self.bounds else [])

    def _referee(self) -> Truth:
        """The least value over every choice of the discrete entries."""
        side = Side(x := cp.Variable(self.size + self.count))
        objective, excesses = cp.Minimize(self._objective(side)), self._excesses(side)
        rows, others = [excess <= 0 for excess in excesses], side.constraints
        if self.count:
            others.append(x[self.size :] == (fixed := cp.Parameter(self.count)))
        program = cp.Problem(objective, rows + others)
        relaxed = cp.Problem(
            cp.Minimize(0), [excess <= CLEAR_MARGIN for excess in excesses] + others
        )
        best = Truth(np.inf)
        for choice in itertools.product(self.values, repeat=self.count):
            if self.count:
                fixed.value = np.array(choice)
            truth = solve_tightly(program)
            if np.isinf(truth.value):
                # A ray may exist although no point is feasible.
                if solve_tightly(relaxed).value == np.inf:
                    continue
                if truth.value == np.inf:
                    raise NoRefereeError("barely infeasible")
                return _clearly_unbounded(program, x)
            if np.abs(x.value).max() > LARGEST_DECISION:
                raise NoRefereeError("the minimiser is far away")
            if truth.value < best.value:
                sensitivity = sum(np.abs(row.dual_value).sum() for row in rows)
                best = replace(truth, sensitivity=sensitivity)
                self._best = x.value.copy(), best
        if best.sensitivity > LARGEST_SENSITIVITY:
            raise NoRefereeError("barely feasible")
        return replace(best, error=best.error + self._error * (1 + best.sensitivity))

    def _inspect(self) -> Decision:
        x, off = np.array(self._x.value, float), 0.0
        if self.count:
            # Rounded first, so that x ≤ 1e9·z cannot pass with z = 1e-9.
            nearest = self.values[np.abs(x[self.size :, None] - self.values).argmin(axis=1)]
            off, x[self.size :] = np.abs(x[self.size :] - nearest).max(), nearest
        if self._best and np.abs(x - self._best[0]).max() <= SAME_DECISION:
            return Decision(self._best[1].value, off, 30 * SAME_DECISION + self._error)
        side = Side(cp.Constant(x))
        objective, excesses = self._objective(side), self._excesses(side)
        truth = solve_tightly(cp.Problem(cp.Minimize(sum(side.risks.values())), side.constraints))
        if not np.isfinite(truth.value):
            raise NoRefereeError("the risks at the decision have no value")
        violation = max([off, *(np.max(excess.value) for excess in excesses)])
        error = 2 * truth.error + self._error + TERM_SIZE * min(off, 1e-6)
        return Decision(float(objective.value), float(violation), error)


def _clearly_unbounded(program: cp.Problem, x: cp.Variable) -> Truth:
    """Clarabel found a ray. There must be a feasible point too, and a slope well below 0."""
    near, far = (
        solve_tightly(cp.Problem(program.objective, [*program.constraints, cp.abs(x) <= size]))
        for size in (LARGEST_DECISION, 2 * LARGEST_DECISION)
    )
    if not near.value - far.value > CLEAR_MARGIN * LARGEST_DECISION or near.value == np.inf:
        raise NoRefereeError("barely unbounded")
    return Truth(-np.inf)
