"""Every case by name, in the table's order. A case takes `quick` and yields its rows."""

from importlib import import_module
from pkgutil import iter_modules

from ..harness import Case
from . import classifiers, newsvendor, portfolio, quadratic, scaling, smooth

CASES = {
    "cvar-skfolio-2k": Case(portfolio.against_skfolio_2k, peer="skfolio"),
    "cvar-skfolio-10k": Case(portfolio.against_skfolio_10k, peer="skfolio"),
    "cvar-million": Case(portfolio.million),
    "cvar-small": Case(portfolio.small),
    "cvar-wide": Case(portfolio.wide),
    "newsvendor": Case(newsvendor.fifty_items),
    "newsvendor-rsome": Case(newsvendor.against_rsome, peer="rsome"),
    "quadratic-million": Case(quadratic.million),
    "quadratic-clarabel": Case(quadratic.against_clarabel),
    "logistic-dro": Case(classifiers.logistic_against_dro, peer="dro"),
    "hinge-dro": Case(classifiers.hinge_against_dro, peer="dro"),
    "logistic-million": Case(classifiers.million, peer="sklearn"),
    "logistic-wide": Case(classifiers.wide, peer="sklearn"),
    "logistic-textbook": Case(smooth.against_textbook_loop),
    "logistic-skwdro": Case(smooth.against_skwdro, peer="skwdro"),
    "entropic-skwdro": Case(smooth.entropic_against_skwdro, peer="skwdro"),
    "softmax": Case(smooth.softmax),
    "growth": Case(scaling.growth),
    "radius-sweep": Case(scaling.radius_sweep),
}

# A module may also list its own cases, which follow in the order of the modules' names.
for _module in iter_modules(__path__):
    CASES |= getattr(import_module(f"{__name__}.{_module.name}"), "CASES", {})
