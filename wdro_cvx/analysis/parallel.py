"""Running jobs through joblib, with a progress bar.

A job takes all its state along and sends it back, so results do not depend on where it ran.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from joblib import Parallel, delayed, wrap_non_picklable_objects
from tqdm.auto import tqdm

from wdro_cvx.errors import InvalidInputError

Output = TypeVar("Output")

_CVXPY = threading.RLock()  # cvxpy numbers its objects from a counter that threads would race on
_CHAIN = 8  # it is fixed, so that n_jobs changes no result
_BAR_DELAY = 2.0  # seconds; shorter work needs no bar


def chains(steps: Any) -> list[Any]:
    """Consecutive steps, cut into jobs within which each solve starts from the one before."""
    return [steps[start : start + _CHAIN] for start in range(0, len(steps), _CHAIN)]


def _locked(job: Callable[[], Output]) -> Output:
    with _CVXPY:
        return job()


@dataclass(eq=False)
class Workers:
    parallel: Parallel
    bar: tqdm

    def map(self, job: Callable[..., Output], arguments: Sequence[tuple[Any, ...]]) -> list[Output]:
        # The multiprocessing backend's own pickler refuses a SmoothLoss that holds a lambda.
        jobs = (wrap_non_picklable_objects(partial(job, *each), False) for each in arguments)
        outputs = []
        for output in self.parallel(map(delayed(_locked), jobs)):
            outputs.append(output)
            self.bar.update()
        return outputs


@contextmanager
def workers(
    name: str, n_jobs: int | None, progress: bool, total: int | None = None
) -> Iterator[Workers]:
    """Workers of joblib's current backend. The bar is drawn on a terminal or in a notebook only."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise InvalidInputError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}.")
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:  # the backend can only return all results at once
        parallel = Parallel(n_jobs)
    hidden = None if progress else True  # None hides it where the stream is no terminal
    with tqdm(desc=name, total=total, delay=_BAR_DELAY, leave=False, disable=hidden) as bar:
        yield Workers(parallel, bar)
