"""A study's main table for a paper. It needs the packages booktabs and graphicx."""

import re

from nofluke.report import tables, words
from nofluke.stats.results import StudyResult

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "×": r"$\times$"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": r"\ldots{}"}
_ESCAPES |= {special: f"\\{special}" for special in "&%$#_{}"}
_NOT_FOR_A_PAPER = ("What it is", "Seconds a run")


def escaped(text: str) -> str:
    """Spell text so that LaTeX prints it as it is, with a true minus before a number."""
    plain = " ".join(text.split()).translate(str.maketrans(_ESCAPES))
    return re.sub(r"(?<![^\s\[])-(?=\d)", "$-$", plain)


def main_table(study: StudyResult) -> str:
    """The verdicts with a caption, and the best score in bold. It shrinks if it is wider than the line."""
    summary = tables.summary(study)
    kept = [index for index, title in enumerate(summary.header) if title not in _NOT_FOR_A_PAPER]
    header, *rows = ([escaped(row[index]) for index in kept] for row in [summary.header, *summary.rows])
    best = rows[list(study.in_order).index(study.ranking[0])]
    best[:2] = [rf"\textbf{{{cell}}}" for cell in best[:2]]
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(_caption(study))}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        r"\toprule",
        _line(header),
        r"\midrule",
        *map(_line, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _caption(study: StudyResult) -> str:
    sentences = [
        study.question,
        f"Mean {study.metric} over {words.extent(study)}, with 95% intervals; {words.direction(study)}.",
        "The best mean is in bold.",
        words.headline(study),
    ]
    return " ".join(filter(None, sentences))


def _line(cells: list[str]) -> str:
    """The braces keep a first `[` or `*` from being read as an option of the line before."""
    return "{}" * cells[0].startswith(("[", "*")) + " & ".join(cells) + r" \\"
