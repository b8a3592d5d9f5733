from itertools import combinations

import matplotlib.style
import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from projects import ROOT

from nofluke.project.storage.results import read_results
from nofluke.report import latex, numbers, pages, tables
from nofluke.report.curve_figures import loss_curves
from nofluke.report.drawing import STYLE
from nofluke.report.figures import score_figures
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Estimate
from nofluke.stats.results import Results
from nofluke.stats.sampling import INDEPENDENT

HOSTILE = r"<script>alert(1)</script> *a* _b_ [c](d) `e` $\frac$ | & 50% #1 ~{x}"


def results_with(count):
    """The stored study, with its first variant copied under many long names."""
    stored = read_results("line", ROOT / "tests/data/format_1")
    study, rng = stored.study, np.random.default_rng(0)
    names = [f"a_variant_with_a_long_name_{n}" for n in range(count)]
    scores = {
        name: {key: each * rng.lognormal(n / 9, 0.2, len(each)) for key, each in stored.scores["net"].items()}
        for n, name in enumerate(names)
    }
    changed = {
        "variants": dict.fromkeys(names, study.variants["net"]),
        "references": names[:1],
        "claims": [],
        "sweeps": {},
        "task": "generated",
    }
    changed["comparisons"] = Comparisons(
        scores, study.scales, study.metric, 0, INDEPENDENT, [], names[:1], {}
    ).standard()
    return Results(
        study=study.model_copy(update=changed), scores=scores, curves=dict.fromkeys(names, stored.curves["net"])
    )


@pytest.mark.parametrize("count", [2, 30])
def test_labels_neither_overlap_nor_leave_the_figure(count):
    with matplotlib.style.context(["default", STYLE]):
        for name, figure in score_figures(results_with(count), {}):
            drawn = []
            for text in figure.findobj(Text):  # ticks outside the axes exist, but are not drawn
                text.draw = lambda renderer, text=text, drawn=drawn: drawn.append(text)
            FigureCanvasAgg(figure).draw()
            boxes = [
                (text.get_text(), text.get_window_extent())
                for text in set(drawn)
                if text.get_visible() and text.get_text()
            ]
            assert len(boxes) >= count
            assert [
                text for text, box in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())
            ] == [], name
            assert [(a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])] == [], name


def test_users_text_stays_text():
    table = tables.Table(["name"], [[HOSTILE]])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table.markdown())
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", HOSTILE)]
    assert r"\$\textbackslash{}frac\$ \textbar{} \& 50\% \#1 \textasciitilde{}\{x\}" in latex.escaped(HOSTILE)

    results = results_with(2)
    results.study.question = results.study.data["target"] = HOSTILE
    page = pages.html(results, {"replicates": b""}, "revision")
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 2


def test_a_column_has_the_notation_of_most_of_its_numbers():
    column = [Estimate(mean=9.553e-5), Estimate(mean=1.634e-4), Estimate(mean=0.05)]
    assert numbers.estimates(column) == ["0.00009553", "0.0001634", "0.05"]
    assert numbers.estimates([*column, Estimate(mean=2e-12)]) == [*numbers.estimates(column), "2.00e-12"]
    assert numbers.estimates([Estimate(mean=mean) for mean in (2e-12, 3e-9, 0.05)]) == [
        "2.00e-12",
        "3.00e-09",
        "5.00e-02",
    ]


def test_different_losses_do_not_share_an_axis_and_divergence_shows():
    results = results_with(3)
    variants, (first, _, last) = results.study.variants, results.study.variants
    variants[last] = variants[first].model_copy(update={"settings": {"training.loss": "mae"}, "diverged": [0, 1, 2]})
    del results.curves[last]
    one, two, three = loss_curves(results).axes
    assert (one.get_shared_y_axes().joined(one, two), one.get_shared_y_axes().joined(one, three)) == (True, False)
    assert [each.get_text() for each in three.texts] == ["3 diverged"]
