"""The first release, unpacked from this repository's history and timed in a process of its own."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

COMMIT = "cb984c4"

# The release's own benchmarks draw the same samples and state the same model.
_MEAN_CVAR = """
import json, sys, time
from threadpoolctl import threadpool_limits
from benchmarks import datasets, models
n, d, radius, p, threads = json.loads(sys.argv[1])
with threadpool_limits(threads):
    models.mean_cvar(datasets.returns(50, 5), radius, p).solved()
    returns, start = datasets.returns(n, d), time.perf_counter()
    value = models.mean_cvar(returns, radius, p).solved().value
    print(json.dumps([time.perf_counter() - start, value]))
"""


def mean_cvar(n: int, d: int, radius: float, p: int) -> tuple[float, float] | None:
    """The seconds and the value of one solve; None where there is no git history."""
    from threadpoolctl import threadpool_info

    root, threads = Path(__file__).parents[2], max(x["num_threads"] for x in threadpool_info())
    try:
        archive = subprocess.check_output(
            ["git", "archive", COMMIT], cwd=root, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        command = [sys.executable, "-c", _MEAN_CVAR, json.dumps([n, d, radius, p, threads])]
        seconds, value = json.loads(subprocess.check_output(command, cwd=folder))
    return seconds, value
