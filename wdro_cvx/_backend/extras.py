"""Optional dependencies."""

import importlib
from types import ModuleType

_EXTRAS = {
    "dask": "dask",
    "matplotlib": "plot",
    "pandas": "pandas",
    "sklearn": "sklearn",
    "xxhash": "dask",
}


def require(module: str) -> ModuleType:
    """Import an optional module, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        name = "scikit-learn" if package == "sklearn" else package
        raise ImportError(
            f"This needs {name}. Run `pip install {name}`, or "
            f'`pip install ".[{_EXTRAS[package]}]"` in a clone of wdro_cvx.'
        ) from error
