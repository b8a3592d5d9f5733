"""What goes into a paper."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import nofluke

DOCUMENT = r"""
\documentclass{article}\usepackage{booktabs,graphicx}
\begin{document}\input{table}\includegraphics{replicates}\end{document}
"""


@pytest.fixture(scope="module")
def result():
    variants = {"[ridge] & 50% _off": {"model": "mlp", "training": {"steps": 20}}, "line": "linear"}
    return nofluke.compare(variants, {"task": "teacher", "train_rows": 60}, replicates=5, question="Is #1 $best?")


def test_the_table_has_its_caption_its_replicates_and_only_the_best_in_bold(result):
    table = result.latex()
    assert r"\caption{Is \#1 \$best? Mean mse over 5 replicates" in table
    assert [line.partition(" &")[0] for line in table.splitlines() if "textbf" in line] == [r"\textbf{line}"]
    assert r"{}[ridge] \& 50\% \_off &" in table


def test_a_saved_result_has_its_scores_and_vector_figures_beside_other_files(result, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), result.scores)
    assert (tmp_path / "replicates.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "methods.txt").read_text("utf-8").strip() == result.methods()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_and_a_figure_compile_within_the_page(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "paper.tex").write_text(DOCUMENT)
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, text=True)
    assert "Overfull" not in log


def test_an_ablation_opens_with_every_main_effect():
    def run(seed, matters=False, idle=False):
        return {"score": matters + np.random.default_rng([seed, idle, matters]).normal() / 100}

    sweep = {"matters": [False, True], "idle": [False, True]}
    found = nofluke.compare({"net": {"run": run, "sweep": sweep}}, metrics={"score": {"higher_is_better": True}})
    opening = " ".join(repr(found).partition("64 replicates;")[0].split())
    assert "matters=True is better than matters=False" in opening
    assert "idle=True cannot be told from idle=False" in opening
    assert found.html().index("interaction") < found.html().index("<h2>Verdicts")
