"""`nofluke verdict`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from projects import Project
from scipy import stats

import nofluke
from nofluke.stats.results import VERDICT_COLUMNS

OLD, NEW = [0.80, 0.83, 0.79, 0.82, 0.81], [0.84, 0.86, 0.84, 0.85, 0.86]
LONG = pd.DataFrame({"variant": ["old"] * 5 + ["new"] * 5, "seed": [*range(5), *range(5)], "accuracy": OLD + NEW})
QUESTION = {"metric": "accuracy", "reference": "old", "higher_is_better": True}
FLAGS = ["--metric", "accuracy", "--reference", "old", "--higher-is-better"]


def test_long_shuffled_and_wide_tables_pair_by_seed():
    renamed = LONG.sample(frac=1, random_state=0).set_axis(["Model", "k", "Accuracy"], axis=1)
    found = [
        nofluke.verdict(LONG, **QUESTION),
        nofluke.verdict(renamed, **QUESTION, variant_column="model", seed_column="k"),
        nofluke.verdict({"Seed": range(5), "old": OLD, "new": NEW}, **QUESTION),
    ]
    assert [each.p_adjusted for [each] in found] == pytest.approx([stats.ttest_rel(NEW, OLD).pvalue] * 3)


def test_unmatched_seeds_get_welch_and_a_message():
    [found] = nofluke.verdict(LONG[:-1], **QUESTION)
    assert found.p_adjusted == pytest.approx(stats.ttest_ind(NEW[:-1], OLD, equal_var=False).pvalue)
    assert "new lacks seed 4" in found.note
    assert "Welch" in found.note


def test_resplits_are_corrected():
    [plain], [resplit] = (
        nofluke.verdict(LONG, **QUESTION),
        nofluke.verdict(LONG, **QUESTION, design="resplit", test_share=0.2),
    )
    assert resplit.high - resplit.low == pytest.approx((plain.high - plain.low) * np.sqrt(1 + 5 / 4))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.concat([LONG, LONG[:1]]), {}, "line 11 repeats a seed of old"),
        (LONG.assign(accuracy=[np.nan, *OLD[1:], *NEW]), {}, "line 1 has no score for old"),
        (LONG.assign(accuracy=["failed", *OLD[1:], *NEW]), {}, "'failed' is not a number"),
        (LONG.replace({"variant": {"old": "New"}}), {}, "line 6 spells a variant in another letter case"),
        (LONG, {"reference": "base"}, "unknown reference 'base'.*old, new"),
        (LONG, {"metric": "loss"}, "unknown column 'loss'"),
        (LONG, {"design": "resplit"}, "needs a test share"),
    ],
)
def test_nothing_is_dropped_in_silence(table, options, message):
    with pytest.raises(nofluke.UserError, match=message):
        nofluke.verdict(table, **QUESTION | options)


def test_the_command_is_light_and_never_guesses_the_direction(tmp_path):
    here = Project(tmp_path)
    LONG.to_csv(here / "scores.csv", index=False)
    assert "--lower-is-better" in here.nofluke("verdict", "scores.csv", *FLAGS[:-1], status=2)
    assert "holds for that split alone" in here.nofluke("verdict", "scores.csv", *FLAGS)
    command = [sys.executable, "-X", "importtime", "-m", "nofluke", "verdict", "scores.csv", *FLAGS, "--json"]
    printed, log = here.start(*command, stderr=-1).communicate()
    [row] = json.loads(printed)
    assert (tuple(row), row["verdict"], row["effect"]) == (VERDICT_COLUMNS, "better", pytest.approx(0.04))
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "mlflow", "dvc", "sklearn", "matplotlib"}


def test_an_mlflow_experiment_grouped_by_a_param(project):
    client = project.mlflow()
    experiment = client.create_experiment("theirs")
    for row in LONG.itertuples():
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "net", row.variant)
        client.log_param(run, "seed", row.seed)
        client.log_metric(run, "accuracy", row.accuracy)
    output = project.nofluke("verdict", "--experiment", "theirs", "--group-by", "net", *FLAGS, "--json", stderr=-3)
    assert json.loads(output)[0]["p_adjusted"] == pytest.approx(stats.ttest_rel(NEW, OLD).pvalue)
