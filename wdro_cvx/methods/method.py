"""What the package asks of a solution method."""

from abc import ABC, abstractmethod

from wdro_cvx.methods.epigraph import Epigraph, EpigraphForm, Result, Settings


class Method(ABC):
    """It says what it needs and when it pays; ``choice.py`` and ``explain()`` read that."""

    name: str
    #: Whether "auto" goes on to the next method if this one leaves a gap.
    may_stall = False
    #: Whether the objective where it starts is what a minimum near 0 is judged against.
    judges_by_start = False

    @abstractmethod
    def obstacle(self, form: EpigraphForm, settings: Settings) -> str | None:
        """What it needs and this problem lacks; None if it can run."""

    @abstractmethod
    def advantage(self, form: EpigraphForm, settings: Settings) -> str | None:
        """Why to prefer it to the methods listed after it; None if there is no reason to."""

    @abstractmethod
    def describe(self, epigraph: Epigraph, settings: Settings) -> list[str]:
        """Lines on what it makes of one risk."""

    @abstractmethod
    def solve(self, form: EpigraphForm, settings: Settings) -> Result:
        """If it finds a decision, the user's variables hold it."""
