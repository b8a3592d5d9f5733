"""The compiler's one error."""


class CannotCompile(Exception):
    """The plain loop has to run. The message is the reason, and reads well after "plain loop:"."""
