"""Samples in Dask, on a cluster of two worker processes with one thread each.

Of the small runs only ``on_disk`` starts one, since that takes longer than their work.
"""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from .. import datasets, models
from ..baselines import scores
from ..harness import Case, DisagreementError, Row, at_most, check_equal, timed

D, WORKERS, CHUNKS = 50, 2, 100
CVAR_RADIUS, LOGISTIC_RADIUS = 0.002, 0.1
NAMES = {"cvar": "Mean-CVaR, p = 2", "logistic": "Logistic, p = 2"}


class Run(NamedTuple):
    seconds: float
    value: float
    decision: list[np.ndarray]
    passes: int


@contextmanager
def _cluster(memory_limit):
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "memory_limit": memory_limit, "dashboard_address": None}
    with (
        LocalCluster(n_workers=WORKERS, silence_logs=50, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _block(kind, rows, block_id):
    if kind == "cvar":
        return datasets.returns(rows, D, seed=block_id[0])
    return np.column_stack(datasets.two_classes(rows, D, seed=block_id[0]))


def _generated(kind, rows, chunks):
    """Drawn afresh, and alike, at every reading. Labels are the last column."""
    import dask.array as da

    sizes = (rows,) * chunks, (D + (kind == "logistic"),)
    return da.map_blocks(_block, kind, rows, chunks=sizes, meta=np.empty((0, 0)))


def _model(kind, data):
    if kind == "cvar":
        return models.mean_cvar(*data, CVAR_RADIUS, 2)
    return models.classifier(*data, LOGISTIC_RADIUS, 2)


def _split(kind, table):
    return [table] if kind == "cvar" else [table[:, :D], table[:, D]]


def _run(kind, data):
    start = time.perf_counter()
    model = _model(kind, data).solved()
    if not model.problem.bounds.proven:
        raise DisagreementError("the answer is not proven")
    return Run(time.perf_counter() - start, model.value, model.decision, model.ball._data.passes)


def _opened(kind, folder):
    import dask.array as da
    import dask.dataframe as dd

    if kind == "cvar":
        return [dd.read_parquet(folder / "returns")]
    return [da.from_zarr(folder / name) for name in ("features", "labels")]


def _as_client(folder, rows, chunks):
    """In a process of its own, whose peak memory is then the client's and the scheduler's."""
    import dask.array as da
    import dask.dataframe as dd

    with _cluster("1 GB") as client, threadpool_limits(1):
        names = [f"asset {k}" for k in range(D)]
        dd.from_dask_array(_generated("cvar", rows, chunks), columns=names).to_parquet(
            folder / "returns", write_index=False, use_dictionary=False
        )
        features, labels = _split("logistic", _generated("logistic", rows, chunks))
        da.to_zarr(features, folder / "features")
        da.to_zarr(labels, folder / "labels")
        runs = {kind: _run(kind, _opened(kind, folder)) for kind in NAMES}
        status = Path("/proc/self/status").read_text()
        megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

        worker = min(client.run(os.getpid).values())
        model = _model("cvar", _opened("cvar", folder))
        killer = threading.Thread(target=_end_in_a_pass, args=(worker, model.ball._data))
        killer.start()
        model.solved()
        killer.join()
        if worker in client.run(os.getpid).values():
            raise DisagreementError("the worker was not ended")
    return runs, megabytes, model.value


def _end_in_a_pass(worker, samples):
    first = samples.passes
    while samples.passes == first:
        time.sleep(0.01)
    time.sleep(samples.count / 1e7)  # well into that pass
    os.kill(worker, signal.SIGKILL)


def _check(kind, data, run):
    """Against numpy. The worst case sees a row only through its product with the weights."""
    w, *rest = run.decision
    size, array = np.linalg.norm(w), data[0]
    array = array.to_dask_array() if hasattr(array, "columns") else array
    column = array.map_blocks(np.dot, w[:, None] / size, dtype=float).compute()
    if kind == "cvar":
        score = scores.mean_cvar_worst_case(column, CVAR_RADIUS, 2, np.array([size]))
    else:
        margins = np.sort(np.asarray(data[1]) * (column[:, 0] + rest[0] / size))
        # The referee iterates on every row. Means of neighbours change its value by under 1e-9.
        means = margins.reshape(min(len(margins), 100_000), -1).mean(axis=1, keepdims=True)
        score = scores.logistic_worst_case(
            means, np.ones(len(means)), LOGISTIC_RADIUS, 2, np.array([size]), 0.0
        )
    check_equal(run.value, score, "numpy")


def on_disk(quick):
    rows, chunks = (2_500, 4) if quick else (100_000, CHUNKS)
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as name, ProcessPoolExecutor(1, context) as pool:
        runs, megabytes, disturbed = pool.submit(_as_client, Path(name), rows, chunks).result()
        for kind, source in ("cvar", "Parquet"), ("logistic", "Zarr"):
            _check(kind, _opened(kind, Path(name)), run := runs[kind])
            work = f"{NAMES[kind]}, n = {rows * chunks:,}, d = {D}, from {source}, workers of 1 GB"
            note = f"proven in {run.seconds:.0f} s"
            yield Row(work, run.passes, target=at_most(15), unit="passes", note=note)
    yield Row("Peak memory of the client in both", megabytes, target=at_most(500), unit="MB")
    check_equal(disturbed, runs["cvar"].value, "an undisturbed run", rtol=1e-12)
    difference = abs(disturbed / runs["cvar"].value - 1)
    yield Row("Change in the value when a worker is killed mid-solve", 100 * difference, unit="%")


def more_rows(quick):
    rows, chunks = (2_500, 2) if quick else (100_000, CHUNKS // 10)
    with nullcontext() if quick else _cluster("1 GB"):
        for kind, name in NAMES.items():
            few, many = (
                _run(kind, _split(kind, _generated(kind, rows, k * chunks))) for k in (1, 10)
            )
            check_equal(
                many.value, few.value, "a tenth of the rows", rtol=20 / (rows * chunks) ** 0.5
            )
            work = f"{name}, n = {10 * rows * chunks:,}, d = {D}, drawn at each reading"
            yield Row(work, many.passes, "a tenth of the rows", few.passes, at_most(1), "passes")


def persisted(quick):
    from distributed import wait

    rows, chunks = (2_500, 4) if quick else (100_000, 20)
    with nullcontext() if quick else _cluster(None):
        for kind, name in NAMES.items():
            parts = _split(kind, _generated(kind, rows, chunks))
            data = [each.map_blocks(np.ascontiguousarray).persist() for each in parts]
            if not quick:
                wait(data)
            ours, run = timed(_run, kind, data)
            arrays = [each.compute() for each in data]
            theirs = np.inf
            for threads in {1, 1 if quick else WORKERS}:
                with threadpool_limits(threads):
                    seconds, model = timed(lambda k=kind, a=arrays: _model(k, a).solved())
                theirs = min(theirs, seconds)
            check_equal(run.value, model.value, "the samples in numpy")
            work = f"{name}, n = {rows * chunks:,}, d = {D}, persisted"
            yield Row(
                work,
                ours,
                f"ours on numpy, the better of 1 and {WORKERS} threads",
                theirs,
                at_most(2),
            )


CASES = {
    "dask-disk": Case(on_disk, peer="zarr", page="dask"),
    "dask-rows": Case(more_rows, peer="distributed", page="dask"),
    "dask-persisted": Case(persisted, peer="distributed", page="dask"),
}
