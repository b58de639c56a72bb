"""Series whose rows depend on their neighbours: how far that reaches, and what it does to a mean.

Each function takes a matrix with one series in each column, in the order of time.
"""

from __future__ import annotations

import numpy as np
from scipy import fft, stats

from wdro_cvx._backend.numerics import Array, ratio

_QUIET_LAGS = 5  # autocorrelations in a row that must be insignificant (Politis and White)
_PLAIN_SCORE = 4.0  # standard errors; independent rows pass it about once in a thousand times
_PLAIN_SUM = 0.25  # of autocorrelations: the variance of the mean is then understated 1.5 times
_LAGS = np.array([1, 10])  # over which they are summed, for short and for long memory


def _autocorrelations(series: Array) -> Array:
    """At lags 1, 2, …; 0 for a constant series."""
    count = len(series)
    power = np.abs(fft.rfft(series - series.mean(axis=0), 2 * count, axis=0)) ** 2
    covariances = fft.irfft(power, axis=0)[:count] * (np.ptp(series, axis=0) > 0)
    return ratio(covariances[1:], covariances[0])


def is_autocorrelated(series: Array) -> bool:
    """Whether some series is plainly so. Ranks keep a few large values from deciding."""
    lags = _LAGS[len(series) > _LAGS, None]
    sums = np.cumsum(_autocorrelations(stats.rankdata(series, axis=0)), axis=0)[lags[:, 0] - 1]
    score = np.sqrt(_PLAIN_SCORE**2 + 2 * np.log(series.shape[1]))  # for the largest of many
    return bool((sums > np.maximum(score * np.sqrt(lags / len(series)), _PLAIN_SUM)).any())


def block_length(series: Array) -> int:
    """The longest of the series' block lengths, (1.5·n·(Σ|k|ρₖ / Σρₖ)²)^(1/3).

    The sums have a flat-top window, twice as wide as the autocorrelations ρ are significant
    (Politis and White 2004, for the circular bootstrap; Patton, Politis and White 2009).
    """
    count, longest = len(series), 1.0
    widest = int(np.sqrt(count)) + _QUIET_LAGS
    for correlations in _autocorrelations(series)[: widest + _QUIET_LAGS].T:
        is_quiet = np.abs(correlations) < 2 * np.sqrt(np.log10(count) / count)
        quiet_from = (k for k in range(widest) if is_quiet[k : k + _QUIET_LAGS].all())
        width = min(2 * next(quiet_from, widest), widest, count - 1)
        lags = np.arange(1, width + 1)
        tapered = 2 * np.minimum(2 - 2 * lags / max(width, 1), 1) * correlations[:width]
        reach = (lags @ tapered) / max(1 + tapered.sum(), 1)
        longest = max(longest, (1.5 * count * reach**2) ** (1 / 3))
    return int(np.ceil(min(longest, 3 * np.sqrt(count), count / 3)))


def variance_inflation(series: Array, block: int) -> tuple[Array, int]:
    """Long-run variance / variance, at least 1, and the degrees of freedom ν of that estimate.

    It is the mean square of the ν slowest cosine coefficients, and Student's t with ν degrees of
    freedom allows for its error (Lazarus, Lewis, Stock and Watson 2018). Their rule is
    ν = 0.4·n^(2/3); ν is lowered until the shortest period spans four blocks.
    """
    count = len(series)
    freedom = max(int(min(0.4 * count ** (2 / 3), count / (2 * block))), 2)
    power = fft.dct(series, norm="ortho", axis=0)[1:] ** 2
    return np.maximum(ratio(power[:freedom].mean(axis=0), power.mean(axis=0)), 1), freedom
