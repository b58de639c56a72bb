"""Coverage at 0.95 on data that no constant was tuned on. It prints a table of docs/radius.md."""

import argparse
import warnings

import numpy as np
from joblib import Parallel, delayed

import wdro_cvx as wd

from . import series
from .coverage import needed_radius

# Each with its name in the table, and the calibration's ``block``.
DESIGNS = {
    "ar-squares": (
        "least squares, AR(1)",
        series.SeriesRegression(400, 5, series.autoregressive),
        "auto",
    ),
    "ar-cvar": ("mean-CVaR, AR(1)", series.SeriesPortfolio(400, 5, series.autoregressive), "auto"),
    "garch-squares": (
        "least squares, GARCH",
        series.SeriesRegression(400, 5, series.garch),
        "auto",
    ),
    "garch-cvar": ("mean-CVaR, GARCH", series.SeriesPortfolio(400, 5, series.garch), "auto"),
    "lognormal": ("newsvendor, lognormal", series.LognormalNewsvendor(200), None),
    "mixture": ("mean-CVaR, normal mixture", series.SeriesPortfolio(400, 5, series.mixture), None),
}
HEADER = (
    "| Loss and data | n, d | `block` | Coverage | Radius / best | Refusals | Warnings |\n"
    "|---|---|---|---|---|---|---|"
)


def repetition(population, block, seed):
    """Whether it covers, its radius, the radius that was needed, and whether it warned."""
    problem, _, (w,) = population.model(*population.draw(np.random.default_rng(seed)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            radius = wd.calibrate_radius(problem, block=block, progress=False).radius
        except wd.CalibrationError:
            return False, np.nan, np.inf, False
    path = wd.radius_path(problem, [radius, radius / 2], progress=False)
    margins = path.values - [population.risk(each[w]) for each in path.decisions]
    warned = any("autocorrelated" in str(each.message) for each in caught)
    return margins[0] >= 0, radius, needed_radius(path.radii, margins), warned


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--repetitions", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=1, help="processes (default: 1)")
    args = parser.parse_args()
    print(HEADER)
    for name, population, block in map(DESIGNS.get, args.designs):
        jobs = (delayed(repetition)(population, block, seed) for seed in range(args.repetitions))
        covered, radii, needed, warned = np.array(Parallel(args.jobs)(jobs)).T
        best = np.quantile(needed, 0.95, method="inverted_cdf")
        print(
            f"| {name} | {population.n}, {population.d} | {block} | {covered.mean():.3f} | "
            f"{np.nanmedian(radii) / best:.2f} | {np.isnan(radii).mean():.3f} | "
            f"{warned.mean():.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
