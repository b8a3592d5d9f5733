"""How large a table may be."""

from pathlib import Path

from nofluke.errors import UserError

MOST_BYTES = 256 * 2**20
MOST_CELLS = 20_000_000
MOST_COLUMNS = 2_000


def check_limit(path: Path, unit: str, size: int, most: int) -> None:
    if size > most:
        raise UserError(f"{path} has {size:,} {unit}, which is over the limit of {most:,}")
