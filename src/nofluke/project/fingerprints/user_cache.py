"""Keep what is slow to find out in the user's cache folder."""

import json
import os
from contextlib import suppress
from pathlib import Path


def keep(entry: Path, content: object) -> None:
    """Write an entry as JSON, whole or not at all. A cache that cannot be written is done without."""
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        draft = entry.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(content))
        draft.replace(entry)
