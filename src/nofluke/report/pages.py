"""The report: one HTML file that needs nothing else, and Markdown for a pull request."""

from base64 import b64encode
from collections.abc import Iterable
from importlib.resources import files

import jinja2

from nofluke.report import tables, words
from nofluke.report.grammar import listing
from nofluke.report.methods import methods
from nofluke.report.tables import markdown_text
from nofluke.stats.results import Results, StudyResult


def html(results: Results, pictures: dict[str, bytes], revision: str | None, whole: bool = True) -> str:
    """`revision` names the result files of a project that it shows. A notebook takes less than a whole page."""
    study = results.study
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(files("nofluke.report").joinpath("page.html").read_text("utf-8")).render(
        study=study,
        revision=revision,
        whole=whole,
        results=results,
        tables=tables,
        words=words,
        listing=listing,
        methods=methods(study),
        decisive=tables.in_order(study, study.decisive),
        exploratory=tables.in_order(
            study, [comparison for comparison in study.comparisons if comparison.family == "exploratory"]
        ),
        overview=[name for name in pictures if "." not in name and name.startswith(("replicates", "effects"))],
        pictures={name: b64encode(svg).decode() for name, svg in pictures.items()},
    )


def verdicts_markdown(study: StudyResult) -> str:
    blocks = [
        f"## {study.name}",
        markdown_text(study.question),
        markdown_text(words.headline(study)),
        "\n".join(f"- {markdown_text(sentence)}" for sentence in words.answer(study)),
        *(
            table.markdown()
            for table in (tables.summary(study), tables.by_task(study), tables.claims(study))
            if table.rows
        ),
    ]
    return _joined(blocks)


def markdown(results: Results, pictures: Iterable[str]) -> str:
    study = results.study
    folded = {
        "Effects": tables.in_order(study, study.decisive),
        "All metrics": tables.scores(results),
        "Tuning": tables.tuning(study),
        "Sweeps": tables.sweeps(study),
        "Effects of the settings": tables.setting_effects(study),
        "Cost": tables.training_costs(study),
        "Settings and versions": tables.settings(study),
    }
    return _joined(
        [
            verdicts_markdown(study),
            f"**Method.** {markdown_text(methods(study))}",
            *(f"![{name}](plots/{name}.png)" for name in pictures),
            *(
                f"<details><summary>{title}</summary>\n\n{table.markdown()}\n</details>"
                for title, table in folded.items()
                if table.rows
            ),
        ]
    )


def _joined(blocks: list[str]) -> str:
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"
