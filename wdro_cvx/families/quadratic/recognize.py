"""Recognising quadratics in ξ, and maxima of them."""

from __future__ import annotations

from math import sqrt

import numpy as np

from wdro_cvx._backend.linear import Linear
from wdro_cvx.ambiguity.transport import Transport
from wdro_cvx.errors import InfiniteRiskError
from wdro_cvx.families.quadratic.structure import (
    FixedQuadratic,
    Quadratic,
    QuadraticPiece,
    steps_of,
)
from wdro_cvx.losses.atoms import MAX_PIECES
from wdro_cvx.losses.functions import SQUARE
from wdro_cvx.losses.polynomials import (
    Polynomial,
    combine,
    count_pieces,
    forms,
    linear,
    parts,
    pieces,
)

_ONE = np.ones(1)
_ROUNDING = 1e-12  # an eigenvalue this small beside the largest may be 0


def recognize_quadratic(loss: Polynomial, columns: int, transport: Transport) -> Quadratic | None:
    for part in parts(loss):
        for symbol, size in part.symbols.items():
            inner = symbol.inputs[0]
            if symbol.function != SQUARE or not inner.is_affine:
                return None
            if size < 0 and inner.uses_decisions:
                return None
    if count_pieces(loss) > MAX_PIECES:
        return None
    return Quadratic(tuple(_piece(piece, columns) for piece in pieces(loss)))


def _piece(piece: Polynomial, columns: int) -> QuadraticPiece:
    side = columns + 1
    triplets = []
    for (entry, first, second), size in piece.terms.items():
        i, j = first % side, second % side  # no column means the last: the constant 1
        triplets += [(i * side + j, entry, size / 2), (j * side + i, entry, size / 2)]
    form = linear([each for each in triplets if each[1]], side * side).compact()
    constant = linear([each for each in triplets if not each[1]], side * side)(_ONE)

    squares = [(symbol.inputs[0], size) for symbol, size in piece.symbols.items()]
    known = [(inner, size) for inner, size in squares if not inner.uses_decisions]
    fixed = FixedQuadratic(
        constant.reshape(side, side),
        _rows([inner for inner, _ in known], columns)(_ONE).reshape(-1, side),
        np.array([size for _, size in known]),
    )
    free = [combine([(sqrt(size), inner)]) for inner, size in squares if inner.uses_decisions]
    return QuadraticPiece(fixed, form, _rows(free, columns))


def _rows(affine: list[Polynomial], columns: int) -> Linear:
    """Each form's slopes followed by its offset."""
    if not affine:
        return Linear.zeros(0)
    both = forms(affine, range(columns))
    return Linear.interleave([both.slopes, both.offsets], both.count)


def quadratic_obstacle(quadratic: Quadratic, transport: Transport) -> str | None:
    if transport.radius == 0:
        return None
    if transport.p < 2 and any(_outgrows(piece, transport) for piece in quadratic.pieces):
        raise InfiniteRiskError(
            f"With p={transport.p:g}, {quadratic} outgrows the cost wherever it curves upwards, so "
            "its worst case is infinite. Use p=2 or more, or a bounded support."
        )
    if transport.p != 2 or (transport.norm != 2 and transport.rank > 1):
        return f"{quadratic} has an exact program for p = 2 and norm 2 only"
    if transport.region and not transport.ellipsoid:
        return f"{quadratic} has no exact program on a Box or a Polytope"
    return None


def _outgrows(piece: QuadraticPiece, transport: Transport) -> bool:
    """Whether it curves upwards along some unbounded ray, at all but degenerate decisions."""
    if transport.coupled is not None:
        return False  # left to the search of the general family
    ends = np.ones((2, transport.rank), dtype=bool)  # which ways each entry of a shift is open
    if transport.box:
        ends = np.isinf([transport.box.lower, transport.box.upper])
    steps = steps_of(transport, piece.side)
    lines = steps[ends.all(axis=0)]
    subspaces = [ray[None] for ray in steps[ends.sum(axis=0) == 1]] + [lines] * bool(len(lines))
    for basis in subspaces:
        curvature = piece.between(basis, basis).compact()
        if curvature.is_constant:
            values = np.linalg.eigvalsh(curvature(np.ones(1)).reshape(len(basis), -1))
            noise = _ROUNDING * np.abs(values).max()
            squared = piece.residuals_on(basis).vals.size and values[0] >= -noise
            if values[-1] > noise or squared:
                return True
    return False
