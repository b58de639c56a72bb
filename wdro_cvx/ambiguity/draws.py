"""The cvxpy leaves that stand for one draw."""

from typing import Any

import cvxpy as cp

from wdro_cvx.errors import InvalidInputError


class Draw(cp.Parameter):
    """``ball.xi`` or ``ball.y``.

    It has no value: one would let a plain cvxpy problem solve the non-robust model in silence.
    """

    @property
    def value(self) -> Any:
        raise self.misuse()

    @value.setter
    def value(self, value: Any) -> None:
        raise self.misuse()

    @property
    def is_label(self) -> bool:
        return self.name() == "y"

    def misuse(self) -> InvalidInputError:
        return InvalidInputError(
            f"ball.{self.name()} stands for a random draw and has no value. Use it only inside "
            "a risk, such as wd.expectation(loss, ball) or wd.cvar(loss, ball), and solve with "
            "wd.Problem."
        )

    def __repr__(self) -> str:
        return f"ball.{self.name()}"


def draw(shape: tuple[int, ...], name: str, lowest: float, support_function: float) -> Draw:
    """A leaf whose sign is that of the range it is drawn from."""
    sign = {"nonneg": True} if lowest >= 0 else {"nonpos": True} if support_function <= 0 else {}
    return Draw(shape, name=name, **sign)
