"""Each of cvxpy's atoms has cvxpy's value inside a loss, or is refused by name."""

import importlib
import inspect
import pkgutil

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.atoms.affine import wraps
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.quad_form import QuadForm
from scipy.optimize import minimize_scalar

import wdro_cvx as wd
from wdro_cvx._backend.expressions import flat, walk
from wdro_cvx.families import LOSS_FAMILIES
from wdro_cvx.losses.atoms import RULES

RNG = np.random.default_rng(0)
SAMPLES = RNG.uniform(0.5, 2, size=(3, 12))
A = RNG.normal(size=(3, 3))
# cvxpy moves some atoms between these from one release to the next.
NLP = getattr(cp, "nlp", cp)
IS_RECENT = hasattr(NLP, "atan")  # cvxpy 1.10 brought it, huber's t and geo_mean's axis
CURVES = [NLP.sin, NLP.cos, NLP.tanh, NLP.normcdf, cp.abs, *([NLP.atan] if IS_RECENT else [])]


def matrix(x):
    return cp.reshape(x, (3, 4), order="F")


def cube(x):
    return cp.reshape(x, (2, 3, 2), order="C")


def square(x):
    return matrix(x)[:, :3]


def reductions(atom):
    return lambda x: [
        atom(matrix(x)),
        atom(matrix(x), axis=0),
        atom(matrix(x), axis=1, keepdims=True),
        atom(cube(x), axis=(0, 2)),
        atom(cube(x), axis=1),
    ]


def accumulations(atom):
    return lambda x: [atom(x), atom(matrix(x), axis=0), atom(matrix(x), axis=1), atom(cube(x), 1)]


USES = {
    "rearranging": lambda x: [
        *(x[::-2], x[[3, 0, 3]], matrix(x)[[0, 2], 1:], matrix(x).T, x[0] + matrix(x)),
        *(cp.reshape(matrix(x), (2, 6), order=order) for order in "CF"),
        *(cp.transpose(cube(x), (1, 2, 0)), cp.broadcast_to(x[:4], (3, 4))),
        *(cp.hstack([x, 1]), cp.vstack([x, -x]), cp.upper_tri(square(x))),
        *(cp.concatenate([matrix(x), 2 * matrix(x)], axis=axis) for axis in (0, 1, None)),
        *(cp.diag(y, k) for y in (x[:3], square(x)) for k in (0, 1, -1)),
    ],
    "complex parts": lambda x: [cp.real(x), cp.imag(x) + x, cp.conj(x)],
    "wraps": lambda x: [
        wraps.nonneg_wrap(x),
        wraps.nonpos_wrap(-x),
        *(w(square(x)) for w in (wraps.psd_wrap, wraps.nsd_wrap, wraps.symmetric_wrap)),
        *(w(square(x)) for w in (wraps.hermitian_wrap, wraps.skew_symmetric_wrap)),
    ],
    "products": lambda x: [
        *(A @ matrix(x), matrix(x).T @ A, matrix(x) @ matrix(x).T, sp.csr_array(A) @ x[:3]),
        *(cp.multiply(matrix(x), x[:4]), x / -3, x / x[::-1], x[0] / -x, cp.trace(square(x))),
        *(cp.kron(A[:2], matrix(x)), cp.kron(matrix(x), A[:2]), cp.kron(square(x), matrix(x))),
        *(cp.convolve(A[0], x), cp.convolve(x[:3], x[3:]), cp.conv(A[0], x)),
    ],
    "curves": lambda x: [
        *(atom(x) for atom in (cp.exp, cp.log, cp.log1p, cp.entr, cp.logistic, cp.xexp)),
        *(atom(3 * x - 2) for atom in CURVES),
    ],
    "powers": lambda x: [
        cp.power(x, p, approx=approx) for p in (-1.5, 0, 0.3, 1, 2, np.pi) for approx in (0, 1)
    ],
    "huber": lambda x: [
        *(cp.huber(x - 1, M) for M in (0, 0.3, 5)),
        *([cp.huber(x - 1, 0.3, t=x[0])] if IS_RECENT else []),
    ],
    "entropies": lambda x: [
        atom(*pair)
        for atom in (cp.rel_entr, cp.kl_div)
        for pair in [(x, x[::-1]), (x[0], x), (x, 2.0), (x[:4], matrix(x)), (A[0] ** 2, x[0])]
    ],
    "extremes": lambda x: [atom(matrix(x), x[:4], 1) for atom in (cp.maximum, cp.minimum)],
    **{a.__name__: reductions(a) for a in (cp.sum, cp.max, cp.min, cp.log_sum_exp, cp.prod)},
    "norms": lambda x: (
        [
            cp.pnorm(y, p, approx=approx, **axis)
            for y, axis in [(x, {}), (matrix(x), {"axis": 1, "keepdims": True})]
            for p, approx in [(1, True), (2, True), (2, False), ("inf", True)]
        ]
        + [cp.pnorm(x - 1, 3), cp.pnorm(x, 0.5), cp.pnorm(x, -1), cp.pnorm(x, np.pi, approx=False)]
    ),
    "sum_largest": lambda x: [
        *reductions(lambda y, **axis: cp.sum_largest(y, 1.5, **axis))(x),
        *(cp.sum_largest(cp.hstack([x, 2 - x]), k) for k in (2, 24, 30)),
        cp.sum_smallest(x, 3),
    ],
    "dotsort": lambda x: [cp.dotsort(x, A), cp.dotsort(x[:3], A[0]), cp.dotsort(x, [2.0])],
    "geo_mean": lambda x: [
        *(reductions(cp.geo_mean)(x) if IS_RECENT else [cp.geo_mean(x)]),
        *(cp.geo_mean(x[:3], [1, 0, np.pi], approx=approx) for approx in (False, True)),
    ],
    "quadratics": lambda x: [
        *reductions(lambda y, **axis: cp.quad_over_lin(y, x[0], **axis))(x),
        *(QuadForm(x[:3], P) for P in (A @ A.T, A + A.T, np.eye(3)[::-1], np.zeros((3, 3)))),
    ],
    **{atom.__name__: accumulations(atom) for atom in (cp.cumsum, cp.cummax, cp.cumprod)},
    "cumsum of everything": lambda x: [cp.cumsum(matrix(x), axis=None)],
}
# They are refused on ξ and y. On decisions alone they stay in cvxpy's hands.
REFUSED = """condition_number dist_ratio floor ceil sinh asinh atanh tan atan2 Not And Or Xor
    eye_minus_inv gen_lambda_max gmatmul lambda_sum_largest length log_det MatrixFrac normNuc
    one_minus_pos PerspectiveAtom perspective pf_eigenvalue SymbolicQuadForm quantum_rel_entr sign
    SuppFuncAtom tr_inv von_neumann_entr""".split()  # noqa: SIM905
# Each is tried in its family's own tests.
OF_FAMILIES = {name for family in LOSS_FAMILIES for name in family.atoms}
# What the constructors of the atoms that we translate take, beyond their arguments.
ATTRIBUTES = {"axis", "axes", "keepdims", "order", "shape", "key", "orig_key", "k", "p", "M"}
ATTRIBUTES |= {"max_denom"}  # cvxpy has applied it to p, or to the weights
ARGUMENTS = {"self", "args", "arg", "arg1", "arg2", "arg_groups", "expr", "x", "y", "t", "P", "A"}
ARGUMENTS |= {"X", "W", "lh_exp", "rh_exp", "lh_expr", "rh_expr"}


def cvxpys_atoms():
    for module in pkgutil.walk_packages(cp.atoms.__path__, "cvxpy.atoms."):
        importlib.import_module(module.name)
    found, pending = set(), [Atom]
    while pending:
        found.add(kind := pending.pop())
        pending += kind.__subclasses__()
    bases = {"BinaryOperator", "UnaryOperator", "Wrap", "LogicExpression", "_NaryLogicExpression"}
    own = (kind for kind in found if kind.__module__.startswith("cvxpy."))
    return [kind for kind in own if not inspect.isabstract(kind) and kind.__name__ not in bases]


def test_every_atom_of_cvxpy_is_translated_or_known_to_be_refused():
    names = {kind.__name__ for kind in cvxpys_atoms()}
    assert len(names) > 80
    assert names - set(RULES) - OF_FAMILIES - set(REFUSED) == set()
    assert set(REFUSED).isdisjoint(RULES)


def test_every_attribute_of_a_translated_atom_is_known():
    for kind in (each for each in cvxpys_atoms() if each.__name__ in RULES):
        assert set(inspect.signature(kind.__init__).parameters) <= ATTRIBUTES | ARGUMENTS, kind


@pytest.mark.filterwarnings("ignore:.*conv.* is deprecated")
def test_every_translated_atom_is_tried_below():
    x = wd.WassersteinBall(SAMPLES, 0).xi
    tried = {type(node).__name__ for use in USES.values() for node in walk(*use(x))}
    assert {kind.__name__ for kind in cvxpys_atoms()} & set(RULES) <= tried


@pytest.mark.filterwarnings("ignore:.*conv.* is deprecated")
@pytest.mark.parametrize("name", USES)
def test_an_atom_has_cvxpys_value(name):
    ball, point = wd.WassersteinBall(SAMPLES[:1], 0), cp.Parameter(12, value=SAMPLES[0])
    for ours, theirs in zip(USES[name](ball.xi), USES[name](point), strict=True):
        weights = np.random.default_rng(0).uniform(1, 2, ours.shape)
        risk = wd.expectation(cp.sum(cp.multiply(weights, ours)), ball)
        assert risk.value == pytest.approx(flat(weights) @ flat(theirs.value)), str(ours)


@pytest.mark.parametrize(
    "loss, name",
    [
        (lambda x: cp.lambda_sum_largest(cp.diag(x), 2), "lambda_sum_largest"),
        (lambda x: cp.log_det(cp.diag(x)), "log_det"),
        (lambda x: cp.ceil(x[0]), "ceil"),
        (lambda x: type("mine", (cp.exp,), {"numeric": None})(x[0]), "mine"),
        (lambda x: cp.sum(cube(x) @ np.ones(2)), "more than two axes"),
        (lambda x: cp.dotsort(x, x), "weights must be constant"),
        (lambda x: x[0] / 0, "denominator is 0"),
        (lambda x: cp.quad_over_lin(x, -1), "outside the atom's domain"),
        (lambda x: cp.huber(x[0], cp.abs(x[1])), "where only a constant may"),
    ],
)
def test_a_refusal_names_its_cause(loss, name):
    ball = wd.WassersteinBall(SAMPLES, 0.1)
    with pytest.raises(wd.UnsupportedLossError, match=name):
        wd.certify(wd.expectation(loss(ball.xi), ball))


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_the_worst_case_of_a_wave_is_that_on_a_grid(name, p):
    samples, radius = np.array([-2.0, 0.3, 1.1]), 0.7
    ball = wd.WassersteinBall(samples, radius, p=p)
    certificate = wd.certify(wd.expectation(getattr(NLP, name)(2 * ball.xi), ball))
    steps = np.linspace(-1, 1, 4001) * (radius if p == np.inf else 4)
    values = getattr(np, name)(2 * (samples[:, None] + steps))

    def dual(multiplier):
        excess = 0 * steps if p == np.inf else np.abs(steps) ** p - radius**p
        return (values - multiplier * excess).max(axis=1).mean()

    expected = minimize_scalar(dual, bounds=(0, 10), options={"xatol": 1e-9}).fun
    assert certificate.proven
    assert certificate.upper == pytest.approx(expected, abs=1e-5)
