"""The terminal. Users' text is never read as markup."""

import sys

from rich.console import Console

# A log has no width to fit.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def say(text: str = "", style: str | None = None) -> None:
    """A terminal breaks lines between words, but never in a link."""
    console.print(text, style=style, soft_wrap=not console.is_terminal or "://" in text)
