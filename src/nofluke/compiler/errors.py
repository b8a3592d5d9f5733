"""The compiler's errors."""


class CannotCompile(Exception):
    """PyTorch has to take the step. The message is the reason, and reads well after "plain loop:"."""


class SharedState(ValueError):
    """Replicates would disturb each other, even one after another."""


class StartAgain(BaseException):
    """What the replicates have done so far cannot stand. Users' `except Exception` lets it pass."""


class Mixing(StartAgain):
    """They share something that one of them changes, and have to run one after another."""


class Disagreement(StartAgain):
    """A compiled step did not give PyTorch's result."""

    def __init__(self, everyone: bool) -> None:
        super().__init__("a compiled step did not give PyTorch's result")
        self.everyone = everyone  # or else only the replicate that it was found in
