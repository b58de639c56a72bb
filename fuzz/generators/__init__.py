"""One module a generator, with ``WEIGHT`` and ``generate(rng, units)``, as ``fuzz`` describes."""

import importlib
import pkgutil
import zlib
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..case import Case
from ..units import KINDS, Units

GENERATORS: dict[str, ModuleType] = {
    found.name: importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
    if not found.name.startswith("_")
}


def _stream(name: str, seed: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), seed, purpose])


def generator_of(seed: int, names: Sequence[str]) -> str:
    """By weighted rendezvous hashing: a new generator takes its share, and no other seed moves."""
    return min(names, key=lambda n: _stream(n, seed, 0).exponential() / GENERATORS[n].WEIGHT)


def generate(name: str, seed: int, wild: Sequence[str] = KINDS) -> Case:
    """Only the kinds of unit in ``wild`` may differ from 1."""
    return GENERATORS[name].generate(_stream(name, seed, 1), Units(_stream(name, seed, 2), wild))
