"""Wasserstein distributionally robust optimisation in cvxpy, with certificates."""

from wdro_cvx.ambiguity.ball import WassersteinBall
from wdro_cvx.ambiguity.supports import Box, Ellipsoid, Points, Polytope
from wdro_cvx.analysis.backtest import backtest
from wdro_cvx.analysis.calibration import calibrate_radius
from wdro_cvx.analysis.comparison import compare
from wdro_cvx.analysis.critical import critical_radius
from wdro_cvx.analysis.path import radius_path
from wdro_cvx.analysis.tuning import tune_radius
from wdro_cvx.analysis.uniform import uniform_radius
from wdro_cvx.errors import (
    AccuracyWarning,
    CalibrationError,
    GatherWarning,
    InfiniteRiskError,
    InvalidInputError,
    NotConvexError,
    ProgramTooLargeError,
    SaturationWarning,
    SolverFailedError,
    UnsupportedLossError,
    WDROError,
)
from wdro_cvx.losses.smooth import SmoothLoss
from wdro_cvx.modeling.certificate import Certificate, certify
from wdro_cvx.modeling.deviation import std, variance
from wdro_cvx.modeling.entropic import entropic_expectation
from wdro_cvx.modeling.events import probability
from wdro_cvx.modeling.recourse import recourse
from wdro_cvx.modeling.risks import cvar, expectation
from wdro_cvx.modeling.spectral import spectral
from wdro_cvx.modeling.supremum import supremum
from wdro_cvx.modeling.value_at_risk import value_at_risk
from wdro_cvx.problem import Problem

__all__ = [
    "AccuracyWarning",
    "Box",
    "CalibrationError",
    "Certificate",
    "Ellipsoid",
    "GatherWarning",
    "InfiniteRiskError",
    "InvalidInputError",
    "NotConvexError",
    "Points",
    "Polytope",
    "Problem",
    "ProgramTooLargeError",
    "SaturationWarning",
    "SmoothLoss",
    "SolverFailedError",
    "UnsupportedLossError",
    "WDROError",
    "WassersteinBall",
    "backtest",
    "calibrate_radius",
    "certify",
    "compare",
    "critical_radius",
    "cvar",
    "entropic_expectation",
    "expectation",
    "probability",
    "radius_path",
    "recourse",
    "spectral",
    "std",
    "supremum",
    "tune_radius",
    "uniform_radius",
    "value_at_risk",
    "variance",
]
