"""Walk forward through 12 US industries: a tuned and a calibrated radius, ERM, and equal weights.

The monthly returns are from Kenneth R. French's Data Library, as shipped in linearmodels. Each
year's portfolio is fitted to the ten years before it. Trading is free.
"""

import argparse

import cvxpy as cp
import numpy as np
import pandas as pd
from linearmodels.datasets import french
from sklearn.model_selection import TimeSeriesSplit

import wdro_cvx as wd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--years", "--repetitions", type=int, default=50, help="to test on (default: 50)"
)
years = parser.parse_args().years

data = french.load().set_index("dates")
returns = data.loc[:"2016", "NoDur":"Other"]

ball = wd.WassersteinBall(returns, radius=0)
w = cp.Variable(12, nonneg=True)
risk = wd.cvar(-ball.xi @ w, ball, level=0.9, mean_weight=1)
problem = wd.Problem(cp.Minimize(risk), [cp.sum(w) == 1])

windows = TimeSeriesSplit(years, max_train_size=120, test_size=12)
tuned = wd.backtest(problem, cv=windows, radius="tune")
calibrated = wd.backtest(problem, cv=windows, radius="calibrate")

dates = tuned.index
losses = pd.DataFrame(
    {
        "equal weights": -returns.loc[dates].mean(axis=1),
        "ERM": tuned.erm_losses,
        "tuned": tuned.losses,
        "calibrated": calibrated.losses,
    }
)
excess = (-losses).sub(data.loc[dates, "RF"], axis=0)
tails = losses.apply(lambda column: column.nlargest(round(0.1 * len(column))).mean())
turnovers = [tuned.erm_turnover, tuned.turnover, calibrated.turnover]
table = pd.DataFrame(
    {
        "mean + CVaR": losses.mean() + tails,
        "Sharpe ratio": np.sqrt(12) * excess.mean() / excess.std(),
        "turnover": [0, *np.nanmean(turnovers, axis=1)],
        "over the bound": [np.nan, tuned.erm_exceeded, tuned.exceeded, calibrated.exceeded],
    }
)
print("Returns: Kenneth R. French's Data Library, 12 industry portfolios, monthly.")
print(f"Tested on {dates[0]:%Y-%m} to {dates[-1]:%Y-%m}.\n")
print(table.to_string(float_format="{:.4f}".format, na_rep=""))
print(f"\nThe lowest risk: {table['mean + CVaR'].idxmin()}.", end=" ")
print(f"The best Sharpe ratio: {table['Sharpe ratio'].idxmax()}.")
print(f"A Sharpe ratio has a standard error of about {years**-0.5:.2f}.")

ax = tuned.plot()
ax.plot(losses["equal weights"].cumsum(), ":", color="black", label="equal weights")
ax.legend()
ax.figure.savefig("backtest.png", dpi=100)
print("Saved backtest.png")
