"""The terminal. Users' text is never read as markup."""

import sys
from functools import partial

from rich.console import Console

plain_console = partial(Console, force_jupyter=False, markup=False, highlight=False, emoji=False)
console = plain_console(width=None if sys.stdout.isatty() else 200)  # a log has no width to fit


def say(text: str = "", style: str | None = None, on: Console = console) -> None:
    """A terminal breaks lines between words, but never in a link."""
    on.print(text, style=style, soft_wrap=not on.is_terminal or "://" in text)
