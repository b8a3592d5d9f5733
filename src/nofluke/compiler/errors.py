"""The compiler's errors."""


class CannotCompile(Exception):
    """PyTorch has to take the step. The message is the reason, and reads well after "plain loop:"."""


class ChangesArguments(CannotCompile):
    """Those at these positions are no mere inputs, and have to be followed as the model is."""

    def __init__(self, positions: frozenset[int]) -> None:
        super().__init__(positions)
        self.positions = positions

    def __str__(self) -> str:
        return "it changes one of its arguments"


class TooLong(CannotCompile):
    """The step has more operators than are worth recording."""


class SharedState(ValueError):
    """Replicates would disturb each other, even one after another."""


class Interruption(BaseException):
    """Carries its cause out through the user's function, past any `except Exception`."""


class StartAgain(BaseException):
    """What the replicates have done so far cannot stand. Users' `except Exception` lets it pass."""


class Mixing(StartAgain):
    """They share something that one of them changes, and have to run one after another."""


class Disagreement(StartAgain):
    """A compiled step did not give PyTorch's result."""

    reason = "a compiled step did not give PyTorch's result"

    def __init__(self, everyone: bool) -> None:
        super().__init__(self.reason)
        self.everyone = everyone  # or else only the replicate that it was found in
