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
PAIRED = stats.ttest_rel(NEW, OLD).pvalue  # the differences have no skew
QUESTION = {"metric": "accuracy", "reference": "old", "higher_is_better": True}
TASKS = pd.DataFrame(
    {"variant": variant, "dataset": f"set {n}", "accuracy": score + n + wobble}
    for variant, scores in (("old", OLD), ("new", NEW))
    for n, score in enumerate(scores)
    for wobble in (-0.01, 0.01)
)
FLAGS = ["--metric", "accuracy", "--reference", "old", "--higher-is-better"]


def test_long_shuffled_and_wide_tables_pair_by_seed():
    renamed = LONG.sample(frac=1, random_state=0).set_axis(["Model", "k", "Accuracy"], axis=1)
    found = [
        nofluke.verdict(LONG, **QUESTION),
        nofluke.verdict(renamed, **QUESTION, variant_column="model", seed_column="k"),
        nofluke.verdict({"Seed": range(5), "old": OLD, "new": NEW}, **QUESTION),
    ]
    assert [each.p_adjusted for [each] in found] == pytest.approx([PAIRED] * 3)


def test_unmatched_seeds_get_welch_and_a_message():
    [found] = nofluke.verdict(LONG[:-1], **QUESTION)
    assert found.low == pytest.approx(stats.ttest_ind(NEW[:-1], OLD, equal_var=False).confidence_interval().low, 0.1)
    assert "new lacks seed 4" in found.note
    assert "Welch" in found.note


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame({"old": OLD, "new": NEW}).to_csv(),
        pd.DataFrame({"trial": range(1, 6), "old": OLD, "new": NEW}).to_csv(index=False) + "Average,0.81,0.85\n",
        pd.DataFrame({"seed": range(5), "old": OLD, "new": NEW}).to_csv(index=False)
        + "Avg.,0.81,0.85\nStd. Dev.,0,0\n",
        pd.DataFrame({"random_state": [7, 42, 3, 1, 9], "old": OLD, "new": NEW}).to_csv(index=False),
        LONG.to_csv() + "10,Total,,8.3\n",
        LONG.to_csv(index=False) + "old,mean,0.81\nnew,mean,0.85\n",
    ],
)
def test_an_index_or_a_row_of_totals_is_no_variant_and_no_seed(text, tmp_path):
    (tmp_path / "scores.csv").write_text(text)
    [found] = nofluke.verdict(tmp_path / "scores.csv", **QUESTION)
    assert (found.variant, found.p_adjusted) == ("new", pytest.approx(PAIRED))


def test_the_decimal_mark_can_be_given():
    table = {"seed": range(3), "old": ["1,234", "1,254", "1,244"], "new": ["1,111", "1,121", "1,101"]}
    assert nofluke.verdict(table, **QUESTION, decimal=",")[0].effect == pytest.approx(-0.133)


def test_each_task_counts_once():
    [found] = nofluke.verdict(TASKS, **QUESTION, task_column="dataset")
    assert (found.effect, found.p_adjusted, found.replicates) == pytest.approx((0.04, PAIRED, 5))


def test_folds_are_corrected_for_their_overlap():
    across = {"params": ["old", "new"]} | {f"split{k}_test_accuracy": [OLD[k], NEW[k]] for k in range(5)}
    [wanted] = nofluke.verdict(LONG, **QUESTION, design="resplit", test_share=0.2)
    named = [LONG.rename(columns={"seed": name}) for name in ("fold", "Fold #", "fold_idx")]
    labelled = {"run": [f"Fold {k}" for k in range(5)], "old": OLD, "new": NEW}
    for table in (*named, labelled, across | {"mean_test_accuracy": [0.81, 0.85]}):
        [found] = nofluke.verdict(table, **QUESTION)
        assert (found.low, found.high) == pytest.approx((wanted.low, wanted.high))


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
        (LONG, {"seed_column": "sede"}, "unknown column 'sede'"),
        (TASKS, {}, "--task-column dataset"),
        (TASKS.rename(columns={"dataset": "source"}), {}, "--task-column source"),
        (TASKS[:-2], {"task_column": "dataset"}, "new has no score on set 4"),
        ({"seed": range(5), "old": OLD, "new": NEW[:4]}, {}, "line 5 has no score for new"),
        ({"old": OLD, "new": [*NEW[:4], "NaN"]}, {}, "line 5 has no score for new"),
        ({"seed": [0, 1, 2, 3, "best"], "old": OLD, "new": NEW}, {}, "line 5 has a word for its seed"),
        ({"old": OLD, "new": [f"{each:.0%}" for each in NEW]}, {}, "'old' is in plain numbers and 'new' is in %"),
        ({"old": [f"{n} s" for n in OLD], "new": [f"{n} ms" for n in NEW]}, {}, "'old' is in s and 'new' is in ms"),
        ({"old": [*OLD, sum(OLD)], "new": [*NEW, sum(NEW)]}, {}, "line 6 looks like a summary"),
    ],
)
def test_nothing_is_dropped_in_silence(table, options, message):
    with pytest.raises(nofluke.UserError, match=message):
        nofluke.verdict(table, **QUESTION | options)


def test_the_command_is_light_and_never_guesses_the_direction(tmp_path):
    here = Project(tmp_path)
    LONG.to_csv(here / "scores.csv", index=False)
    assert "--lower-is-better" in here.nofluke("verdict", "scores.csv", *FLAGS[:-1], status=2)
    assert "allow for the seeds alone" in here.nofluke("verdict", "scores.csv", *FLAGS)
    command = [sys.executable, "-X", "importtime", "-m", "nofluke", "verdict", "scores.csv", *FLAGS, "--json"]
    printed, log = here.start(*command, stderr=-1).communicate()
    [row] = json.loads(printed)
    assert (tuple(row), row["verdict"], row["effect"]) == (VERDICT_COLUMNS, "better", pytest.approx(0.04))
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "mlflow", "dvc", "sklearn", "matplotlib"}


def test_an_mlflow_experiment_grouped_by_a_param(project):
    def judge(*flags, **options):
        return project.nofluke("verdict", "--experiment", "theirs", "--group-by", "net", *FLAGS, *flags, **options)

    client = project.mlflow()
    experiment = client.create_experiment("theirs")
    parent = {"mlflow.parentRunId": client.create_run(experiment).info.run_id}
    for row in LONG.itertuples():
        run = client.create_run(experiment, tags=parent, run_name=f"run_{row.Index}").info.run_id
        client.log_param(run, "net", row.variant)
        client.log_param(run, "replicate", row.seed)
        client.log_metric(run, "accuracy", row.accuracy)
        client.set_terminated(run)
    assert json.loads(judge("--json", stderr=-3))[0]["p_adjusted"] == pytest.approx(PAIRED)
    assert "unknown param 'sede'" in judge("--seed-column", "sede", status=2)
    client.log_metric(run, "accuracy", np.inf, step=1)
    assert "delete them: run_9 (finished)" in judge("--step", "last", status=2)
    client.set_terminated(run, "KILLED")
    assert "did not finish: run_9 (killed)" in judge(status=2)


def logged_folds(client):
    """Each run logs five folds as steps. The last alone would favour the worse variant."""
    experiment = client.create_experiment("folds")
    for row in LONG.itertuples():
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "net", row.variant)
        client.log_param(run, "seed", row.seed)
        for step, change in enumerate([0.1, 0.1, 0.1, 0.1, -0.4] if row.variant == "new" else [0] * 5):
            client.log_metric(run, "accuracy", row.accuracy + change, step=step)
        client.set_terminated(run)


def test_an_mlruns_folder_is_read_and_asked_which_step_counts(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        logged_folds(MlflowClient((tmp_path / "mlruns").as_uri()))
    here, before = Project(tmp_path), sorted(tmp_path.rglob("*"))
    command = ["verdict", "--experiment", "folds", "--group-by", "net", *FLAGS, "--json"]
    assert "--step last" in here.nofluke(*command, status=2)
    for step, effect in [("mean", 0.04), ("last", -0.36), (0, 0.14)]:
        [row] = json.loads(here.nofluke(*command, "mlruns", "--step", step, stderr=-3))
        assert row["effect"] == pytest.approx(effect)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("column", "finished", "cut_short"),
    [
        ("state", "COMPLETE", "PRUNED"),
        ("State", "finished", "crashed"),
        ("status", "ok", "out of memory"),
        ("outcome", "good", "killed"),
        ("finished", True, False),
        ("exit_code", 0, 137),
        ("error", "", "CUDA out of memory"),
    ],
)
def test_unfinished_runs_are_never_scored_in_silence(column, finished, cut_short):
    early = pd.DataFrame({"variant": ["new"], "seed": 9, "accuracy": 0.1, column: cut_short})
    table = pd.concat([LONG.assign(**{column: finished}), early])
    with pytest.raises(nofluke.UserError, match="did not finish: 11 "):
        nofluke.verdict(table, **QUESTION)
    [skipped], [scored] = (nofluke.verdict(table, **QUESTION, unfinished=fate) for fate in ("skip", "score"))
    assert skipped.p_adjusted == pytest.approx(PAIRED)
    assert scored.effect == pytest.approx(np.mean([*NEW, 0.1]) - np.mean(OLD))


CURVES = pd.concat(LONG.assign(epoch=epoch, accuracy=LONG["accuracy"] * epoch / 3) for epoch in (1, 2, 3))


@pytest.mark.parametrize(
    "table",
    [
        CURVES,
        CURVES.pivot_table("accuracy", ["seed", "epoch"], "variant"),
        CURVES.pivot_table("accuracy", ["variant", "seed"], "epoch").add_prefix("epoch_"),
    ],
    ids=["long", "wide", "steps across"],
)
def test_steps_are_not_runs(table):
    with pytest.raises(nofluke.UserError, match="steps are not runs"):
        nofluke.verdict(table, **QUESTION)
    effects = [nofluke.verdict(table, **QUESTION, step=step)[0].effect for step in ("last", "mean", 1)]
    assert effects == pytest.approx([0.04, 0.04 * 2 / 3, 0.04 / 3])


def test_the_curves_of_two_runs_give_no_verdict():
    chart = {"Step": [0, 10, 20, 30, 40], "old": sorted(OLD), "new": sorted(NEW)}
    with pytest.raises(nofluke.UserError, match="steps are not runs"):
        nofluke.verdict(chart, **QUESTION)
    assert nofluke.verdict(chart, **QUESTION, step="last")[0].verdict == "no_verdict"


def test_curves_show_by_their_values_whatever_the_steps_are_called():
    x, noise = np.arange(30), np.random.default_rng(0).normal(0, 0.01, (2, 30))
    chart = {"x": x, "old": 1 - np.exp(-x / 9) + noise[0], "new": 1 - np.exp(-x / 7) + noise[1]}
    with pytest.raises(nofluke.UserError, match="--step-column"):
        nofluke.verdict(chart, **QUESTION)
    assert nofluke.verdict(chart, **QUESTION, seed_column="x")[0].replicates == 30


def test_the_epoch_at_which_each_run_stopped_is_no_curve():
    [found] = nofluke.verdict(LONG.assign(epoch=[9, 4, 7, 8, 3, 5, 9, 2, 6, 6]), **QUESTION)
    assert found.p_adjusted == pytest.approx(PAIRED)


@pytest.mark.parametrize(
    "other",
    [
        {"new_std": [0.01, 0.02, 0.01, 0.03, 0.02]},
        {"rows": [310, 250, 900, 120, 77]},
        {"wall": [31.5] * 5},
        {"val_loss": [0.61, 0.58, 0.66, 0.6, 0.59]},
        {"day": [f"2024-01-1{n}" for n in range(5)]},
    ],
)
def test_a_wide_table_is_asked_for_its_variants_when_in_doubt(other):
    table = {"seed": range(5), "old": OLD, "new": NEW} | other
    with pytest.raises(nofluke.UserError, match="--variants old,new"):
        nofluke.verdict(table, **QUESTION)
    [found] = nofluke.verdict(table, **QUESTION, variants=["old", "new"])
    assert (found.variant, found.p_adjusted) == ("new", pytest.approx(PAIRED))


def test_rows_with_names_may_be_data_sets(tmp_path):
    table = pd.DataFrame({"old": OLD, "new": NEW}, index=["Apples", "Boats", "Clocks", "Dunes", "Eagles"])
    table.to_csv(tmp_path / "scores.csv")
    for scores in (table, tmp_path / "scores.csv"):
        with pytest.raises(nofluke.UserError, match="--task-column"):
            nofluke.verdict(scores, **QUESTION)
    [found] = nofluke.verdict(table.assign(kind="binary").rename_axis("name"), **QUESTION, task_column="name")
    assert (found.design, found.p_adjusted) == ("tasks", pytest.approx(PAIRED))


@pytest.mark.parametrize("ending", ["\n", ",\n"])
def test_seeds_may_run_across_the_columns(ending, tmp_path):
    text = LONG.pivot_table("accuracy", "variant", "seed").rename_axis("model").to_csv(lineterminator="\n")
    (tmp_path / "scores.csv").write_text(text.replace("\n", ending))
    assert nofluke.verdict(tmp_path / "scores.csv", **QUESTION)[0].p_adjusted == pytest.approx(PAIRED)
