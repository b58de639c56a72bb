import dask
import pytest

from wdro_cvx.ambiguity.chunked import scan
from wdro_cvx.modeling.chunked import risk


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """So that some thousands of rows are subsampled and averaged as millions would be."""
    monkeypatch.setattr(scan, "_SUBSAMPLE_ROWS", 300)
    monkeypatch.setattr(scan, "_NEAR_ROWS", 10)
    monkeypatch.setattr(risk, "_LEAST_CELLS", 200)
    with dask.config.set(scheduler="synchronous"):
        yield
