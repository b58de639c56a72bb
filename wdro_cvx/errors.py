"""Errors and warnings."""

import cvxpy as cp


class WDROError(Exception):
    """Base of every error that wdro_cvx raises."""


class InvalidInputError(WDROError, ValueError):
    """An argument is malformed, or past a stated limit."""


class UnsupportedLossError(WDROError):
    """The loss cannot be handled as written."""


class InfiniteRiskError(WDROError):
    """The loss outgrows the transport cost, so its worst case is infinite."""


class CalibrationError(WDROError):
    """No radius reaches the requested confidence."""


class SolverFailedError(WDROError, cp.SolverError):
    """The conic solver returned no answer. It is cvxpy's ``SolverError`` too."""


class NotConvexError(InvalidInputError, cp.error.DCPError):
    """The problem breaks cvxpy's rules of convexity. It is cvxpy's ``DCPError`` too."""


class ProgramTooLargeError(InvalidInputError):
    """The finite program would be past the size limit."""


class AccuracyWarning(UserWarning):
    """A result is less accurate, or less certain, than was asked for."""


class GatherWarning(UserWarning):
    """Samples in Dask are being read into this process's memory."""


class SaturationWarning(UserWarning):
    """The radius is so large that the samples no longer matter."""
