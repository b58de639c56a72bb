"""The radius at which the robust value bounds the fitted decision's true risk.

Azizian, Iutzeler and Malick (2023) show that one of order 1/√n does. Its constant is unknown, so
we look for the radius at which the robust value meets a confidence limit on the held-out risk.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_cvx._backend.numerics import Array
from wdro_cvx.ambiguity.inputs import read_confidence, read_number, read_random_state
from wdro_cvx.analysis.dependence import block_length, is_autocorrelated
from wdro_cvx.analysis.held_out import folds, with_gap
from wdro_cvx.analysis.parallel import workers
from wdro_cvx.analysis.radius_search import least_radius
from wdro_cvx.analysis.refits import warn_if_inaccurate
from wdro_cvx.analysis.subject import Subject, natural_radius
from wdro_cvx.analysis.validation import Validation
from wdro_cvx.errors import AccuracyWarning, CalibrationError, InvalidInputError
from wdro_cvx.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What :func:`~wdro_cvx.calibrate_radius` returns."""

    radius: float
    #: The risk's robust value at that radius, or the bound of the constraint that it stands in.
    #: It has the risk's shape; for several risks of which none stands out, their entries in a row.
    bound: Any
    #: With which ``bound`` is at least the true risk. It is estimated, not proven.
    confidence: float
    #: The cross-validated risk, before any shift.
    held_out_risk: Any
    #: The block length that was used, or None.
    block: int | None
    #: How many times the problem was solved.
    fits: int
    #: Whether each of those solves is proven, to within its tolerance.
    fits_proven: bool

    def __repr__(self) -> str:
        bounds, held = np.ravel(self.bound), np.ravel(self.held_out_risk)
        k = np.argmin(bounds - held)
        lines = [
            f"Calibration{f', at the tightest of {len(held)} entries' if len(held) > 1 else ''}",
            f"radius         {self.radius:.4g}",
            f"bound on risk  {bounds[k]:.4g}, with confidence {self.confidence:g} "
            "(estimated, not proven)",
            f"held-out risk  {held[k]:.4g}, from {self.fits} fits"
            + ("" if self.fits_proven else ", not all proven optimal"),
        ]
        return "\n  ".join(lines + ([f"block length   {self.block}"] if self.block else []))


def calibrate_radius(
    problem: Problem,
    *,
    confidence: float = 0.95,
    shift: float = 0.0,
    cv: Any = 5,
    groups: Any = None,
    block: int | str | None = None,
    risk: cp.Expression | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    solve_options: Mapping[str, Any] | None = None,
) -> Calibration:
    """Find the radius at which the robust value bounds the fitted decision's true risk.

    For a risk in a constraint, it is the radius at which the constraint truly holds. Without
    ``risk``, all the risks on the ball are bounded at once. The confidence is estimated by
    cross-validation, not proven. The ball keeps its radius. The last options are :func:`compare`'s.

    :param shift: The bound should survive any shift of the distribution by this distance.
    :param cv: A number of shuffled folds, or a scikit-learn splitter.
    :param groups: Passed to the splitter.
    :param block: For samples that are dependent in their given order: the number of rows over which
        the dependence dies out, or ``"auto"``. A number of folds is then contiguous, with that gap.
    :param random_state: A seed or a numpy generator, for the shuffle.
    :raises CalibrationError: If no radius reaches the confidence.
    """
    subject, rng = Subject.of(problem, risk), read_random_state(random_state)
    confidence, shift = read_confidence(confidence), read_number(shift, "shift")
    is_length = isinstance(block, Integral) and not isinstance(block, bool) and int(block) >= 1
    if not (is_length or block is None or (isinstance(block, str) and block == "auto")):
        raise InvalidInputError(f"block must be None, 'auto' or a number of rows, not {block!r}.")
    with workers("calibrate_radius", n_jobs, progress) as pool:
        validation = Validation(subject, solve_options, pool)
        found = calibrated_radius(validation, confidence, cv, groups, block, rng)
        fit, seen = validation.whole(found + shift)
    if shift and (obstacle := validation.obstacle(found + shift)):
        raise CalibrationError(
            f"The samples need radius {found:.4g}, but with the shift of {shift:g} added, "
            f"{obstacle}. Ask for a smaller shift."
        )
    warn_if_inaccurate(validation.fits)
    if block is None and is_autocorrelated(_series(validation, found)):
        message = (
            "The losses are autocorrelated in the samples' order, so the confidence is overstated. "
            "Pass block='auto'; or shuffle the samples, if they are independent and only sorted."
        )
        warnings.warn(message, AccuracyWarning, stacklevel=2)

    def reported(values: list[Array]) -> Any:
        pairs = zip(validation.claims, values, strict=True)
        own = (each for claim, each in pairs if claim.risk is subject.risk)
        return next((each.reshape(np.shape(fit.robust))[()] for each in own), np.hstack(values))

    return Calibration(
        radius=found + shift,
        bound=reported([each.bounds for each in seen]),
        confidence=confidence,
        held_out_risk=reported(validation.held_out[found]),
        block=validation.block,
        fits=len(validation.fits),
        fits_proven=all(each.proven for each in validation.fits),
    )


def calibrated_radius(
    validation: Validation,
    confidence: float,
    cv: Any,
    groups: Any,
    block: Any,
    rng: np.random.Generator | None,
) -> float:
    ball = validation.subject.ball
    first, splits = natural_radius(ball), folds(ball._samples, cv, groups, None if block else rng)
    if block == "auto":
        # A radius that is too large may leave no decision, and so no losses.
        block = block_length(_series(validation, first if not validation.obstacle(first) else 0.0))
    validation.use(with_gap(splits, block) if block and isinstance(cv, Integral) else splits, block)
    return float(least_radius(validation, first, confidence).radius)


def _series(validation: Validation, radius: float) -> Array:
    """In the samples' order, what the errors of the fit's risks depend on: one series a column.

    The few losses in a tail say little of their dependence, which shows sooner in the size of all.
    """
    fit, seen = validation.whole(radius)
    if fit.values is None:
        raise CalibrationError(f"At radius {radius:.4g}, the problem is {fit.status}.")
    weights, columns = validation.samples.weights, []
    for claim, whole in zip(validation.claims, seen, strict=True):
        columns.append(claim.terms([whole], whole, weights))
        if not claim.risk.measure.is_linear:
            columns += [whole.losses, np.abs(whole.losses - np.median(whole.losses, axis=0))]
    return np.hstack(columns)
