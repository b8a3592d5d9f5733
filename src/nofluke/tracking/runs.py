"""Find runs, and name new ones."""

from collections.abc import Iterator
from itertools import count

from mlflow import MlflowClient
from mlflow.entities import Run

from nofluke.report.recipes import setting
from nofluke.tracking.contents import SCORE
from nofluke.tracking.tags import NAME

_MOST_CHANGES = 3


def all_runs(client: MlflowClient, experiment: str) -> Iterator[Run]:
    """The newest first."""
    page = client.search_runs([experiment])
    yield from page
    while page.token:
        page = client.search_runs([experiment], page_token=page.token)
        yield from page


def new_name(variant: str, params: dict[str, str], earlier: list[Run], taken: set[str]) -> str:
    """A rerun is named for how it differs from the variant's first run, and numbered if that is not enough."""
    name = variant
    if earlier:
        first = {key: value for key, value in earlier[-1].data.params.items() if key != SCORE}
        changed = [(key, params.get(key, "unset")) for key in params | first if params.get(key) != first.get(key)]
        shown = setting(dict(changed[:_MOST_CHANGES])) + ", ..." * (len(changed) > _MOST_CHANGES)
        name = f"{variant} ({shown[:120] or 'code or data changed'})"
    numbered = (f"{name} #{number}" if number > 1 else name for number in count(1))
    return next(each for each in numbered if each not in taken)


def names_of(runs: list[Run]) -> set[str]:
    return {name for run in runs for name in (run.data.tags.get(NAME), run.info.run_name) if name}
