"""What a study that was run from Python found."""

from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from nofluke.api.loading import Replicate
from nofluke.config.objects import unwrapped
from nofluke.data.no_data import NO_DATA
from nofluke.data.seeds import preserving_generators
from nofluke.engine.in_memory import Memory
from nofluke.engine.replicate_curves import replicate_curves
from nofluke.engine.restored import TrainedReplicate
from nofluke.errors import UserError, unknown
from nofluke.report import terminal
from nofluke.report.latex import main_table
from nofluke.report.methods import methods
from nofluke.report.recipes import plain
from nofluke.stats import records
from nofluke.stats.results import Results, Tuning

if TYPE_CHECKING:
    from pandas import DataFrame


class Result:
    """What `nofluke.compare` found. It shows itself as the report in a notebook, and as the table in a terminal."""

    def __init__(self, results: Results, memory: Memory) -> None:
        self._results, self._memory = results, memory

    @property
    def best(self) -> str:
        """The variant with the best mean score. `contenders` says whether it is clearly ahead."""
        return self._results.study.ranking[0]

    @property
    def contenders(self) -> list[str]:
        """The best variant, and those that it is not shown to beat."""
        return self._results.study.contenders

    @property
    def claims(self) -> dict[str, str]:
        """For each claim: "holds", "refuted" or "inconclusive"."""
        return {claim.name: claim.outcome for claim in self._results.study.claims}

    @property
    def scores(self) -> DataFrame:
        """A row for each replicate of each variant and baseline, as in `scores.csv`."""
        return _frame(records.scores(self._results))

    @property
    def verdicts(self) -> DataFrame:
        """A row for each comparison with the reference or a baseline, as in `verdicts.csv`."""
        return _frame(records.verdicts(self._results))

    @property
    def curves(self) -> DataFrame:
        """The training loss, and with `eval_every` the scores, at each step, as in `curves.csv`."""
        return _frame(records.curves(self._results))

    @property
    def replicate_curves(self) -> DataFrame:
        """The curves of each replicate, with a row for each `variant`, `replicate` and `step`."""
        return replicate_curves(self._results.study, lambda study: self._memory.studies[study.name][1])

    @property
    def chosen(self) -> dict[str, Any]:
        """For each tuned variant, the settings that its search chose. A tuned sweep has a list, with each point's.

        Where the replicates chose for themselves, it is the commonest choice.
        """
        if self._results.tasks:
            return {task: result.chosen for task, result in self.tasks.items()}
        (_, runs), study = self._memory.studies[self._results.study.name], self._results.study

        def settings(run: str, point: int, tuning: Tuning) -> dict[str, Any]:
            spec = runs[run].about.spec
            return _short(unwrapped(spec.trials[spec.points[point][tuning.trials.index(tuning.best)]].setting))

        found: dict[str, Any] = {
            name: settings(study.run_name(name), variant.point or 0, variant.tuning)
            for name, variant in study.variants.items()
            if variant.tuning
        }
        for name, points in study.sweeps.items():
            if tuned := [settings(name, place, point.tuning) for place, point in enumerate(points) if point.tuning]:
                found[name] = tuned
        return found

    @property
    def trials(self) -> DataFrame:
        """A row for each trial of each search, with its settings, its validation `score` and its `replicates`."""
        return _frame(records.trials(self._results))

    @property
    def sweeps(self) -> DataFrame:
        """A row for each replicate of each combination of a sweep's settings."""
        return _frame(records.sweeps(self._results))

    @property
    def effects(self) -> DataFrame:
        """The main effects and the interactions of a sweep over several settings."""
        return _frame(records.effects(self._results))

    @property
    def columns(self) -> DataFrame:
        """For a table, a row for each of its inputs: the `column`, its `role` and its `treatment`."""
        from nofluke.data.tables.columns.roles import treatment

        data, _ = self._memory.studies.get(self._results.study.name, (None, None))
        if data is None or not data.metadata.columns:
            raise UserError("only a study of one table has columns. A suite has them for each of `result.tasks`")
        rows = [[name, own.role, treatment(data.table[name], own)] for name, own in data.metadata.columns.items()]
        return _frame(records.Records(["column", "role", "treatment"], rows))

    @property
    def tasks(self) -> dict[str, Result]:
        """For a suite, the result on each task."""
        return {name: Result(task, self._memory) for name, task in self._results.tasks.items()}

    def model(self, variant: str, replicate: int = 0) -> Any:
        """One trained `torch.nn.Module`, Keras model or scikit-learn estimator."""
        return self.load(variant, replicate).model

    def load(self, variant: str, replicate: int = 0) -> Replicate:
        """One trained replicate with its preprocessing, as `nofluke.load` gives for a project."""
        study = self._results.study
        if study.tasks:
            raise UserError(f"a suite has models for each task: use result.tasks[{next(iter(study.tasks))!r}]")
        if study.task == NO_DATA:
            raise UserError(f"{variant} reports its own scores, so nofluke has no model of it to load")
        if variant not in study.trained:
            raise unknown("variant", variant, study.trained)
        (data, runs), scored = self._memory.studies[study.name], study.variants[variant]
        with preserving_generators():
            trained = TrainedReplicate.of(runs[study.run_name(variant)], data, scored, replicate)
        return Replicate(trained, data, nullcontext)

    def methods(self) -> str:
        """The rows, the pairing, the search, the intervals and their corrections, as a paragraph for a paper."""
        return methods(self._results.study)

    def latex(self) -> str:
        """The main table for a paper, with a caption and the best in bold. It needs booktabs and graphicx."""
        return main_table(self._results.study)

    def save(self, folder: str | Path) -> None:
        """Write the report, the LaTeX table, the method, the scores, and each figure as PDF and SVG.

        The folder is made if need be. Files in it that have these names are replaced, and others are left.
        """
        texts = {"report.html": self.html(), "table.tex": self.latex(), "methods.txt": self.methods() + "\n"}
        texts |= {"scores.csv": self.scores.to_csv(index=False), "verdicts.csv": self.verdicts.to_csv(index=False)}
        files = {name: text.encode() for name, text in texts.items()}
        for name, formats in self._drawn(["pdf", "svg"]).items():
            files |= {f"{quote(name, safe=' ')}.{kind}": content for kind, content in formats.items()}
        target = Path(folder).expanduser()
        target.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (target / name).write_bytes(content)

    def html(self) -> str:
        """The report, as a page that needs no other file."""
        return self._page(whole=True)

    def __repr__(self) -> str:
        return terminal.verdicts_text(self._results.study)

    def _repr_html_(self) -> str:
        return self._page(whole=False)

    def _page(self, whole: bool) -> str:
        from nofluke.report import pages

        return pages.html(self._results, self._pictures, None, whole)

    @cached_property
    def _pictures(self) -> dict[str, bytes]:
        return {name: formats["svg"] for name, formats in self._drawn(["svg"]).items()}

    def _drawn(self, formats: list[str]) -> dict[str, dict[str, bytes]]:
        from nofluke.engine.pictures import draw, of_predictions, of_scores

        pictures: dict[str, dict[str, bytes]] = {}
        for figures in (of_scores, of_predictions):
            pictures |= draw(figures, self._results, lambda study: self._memory.studies[study.name], formats)
        return pictures


def _short(setting: dict[str, Any]) -> dict[str, Any]:
    """With the keys that `tune` takes: `lr` for `training.lr`, unless that would be two settings' name."""
    names = [key.removeprefix("training.").removeprefix("options.") for key in setting]
    return {name if names.count(name) == 1 else key: setting[key] for name, key in zip(names, setting, strict=True)}


def _frame(table: records.Records) -> DataFrame:
    import pandas as pd

    rows = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in table.rows]
    return pd.DataFrame(rows, columns=table.columns)
