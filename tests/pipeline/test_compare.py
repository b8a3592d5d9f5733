"""From a table to verdicts and predictions."""

import io

import numpy as np
import pandas as pd
import pytest
from projects import Project, stages
from sample_tables import shop
from sklearn.linear_model import LinearRegression

from nofluke import load
from nofluke.cli.predict import predict
from nofluke.data.tables.columns.values import Locale
from nofluke.errors import UserError
from nofluke.project.storage.datasets import StoredDataset

TARGET = "<b>$\\cost$ ${x}</b>"  # markup to HTML, Matplotlib and DVC
RAW = """\
def fit_predict(train, test_inputs, seed):
    assert "kind" not in test_inputs and {"review", "code"} <= set(test_inputs)
    assert not set(train["order_id"]) & set(test_inputs["order_id"])
    return test_inputs["colour"].map(train.groupby("colour")["kind"].first())
"""


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    here = Project(tmp_path_factory.mktemp("table"))
    table = shop().dropna().rename(columns={"price": TARGET})[["order_id", "size", "noise", TARGET]]
    table.to_csv(here / "my shop.csv", index=False, sep=";", decimal=",")
    (here / "splits.json").write_text(str([list(range(k, 100, 5)) for k in range(2)]))
    command = ["compare", "my shop.csv", "--target=-1", "--out", "out", "--splits", "splits.json", "--metric", "mae"]
    return Project(here / "out"), table.reset_index(drop=True), here.nofluke(*command), here, command


def test_compare_scores_in_the_targets_units(priced):
    project, table, output, *_ = priced
    errors = []
    for k in range(2):
        test = table.index.isin(range(k, 100, 5))
        line = LinearRegression().fit(table[~test][["size", "noise"]], table[~test][TARGET])
        errors.append(np.abs(line.predict(table[test][["size", "noise"]]) - table[test][TARGET]).mean())
    assert project.metrics("table", "linear")["mae"] == pytest.approx(np.mean(errors))
    for name in ("trees", "mlp", "transformer"):
        assert project.metrics("table", name)["mae"] < 0.7 * project.metrics("table", "constant")["mae"]
    assert "taken as regression and judged on mae" in output
    assert "left out: it only names the rows" in output
    assert TARGET in output
    assert "<b>" not in (project / "reports/table/report.html").read_text(encoding="utf-8")
    assert "up to date" in project.dvc("status")


def test_compare_goes_on_with_its_own_project_and_overwrites_no_other(priced):
    *_, here, command = priced
    assert stages(here.nofluke(*command)) == set()
    assert "Nothing was written" in here.nofluke(*command, "--seed", "1", status=2)


@pytest.mark.parametrize("variant", ["linear", "mlp", "transformer"])
def test_a_loaded_replicate_gives_its_scored_predictions(priced, variant, monkeypatch, tmp_path):
    project, table, *_ = priced
    test = table.iloc[StoredDataset(project / "data/generated/table").splits(1)["test"].inputs]
    [scored] = [
        row for row in project.table("results/table/scores.csv") if (row["variant"], row["replicate"]) == (variant, "1")
    ]
    each = [load(variant, k, project.path).predict(test) for k in range(2)]
    assert np.abs(each[1] - test[TARGET]).mean() == pytest.approx(float(scored["mae"]), rel=1e-5)

    monkeypatch.chdir(project.path)
    test[::-1][["noise", "size"]].rename(columns=str.upper).to_csv(tmp_path / "new.csv", index=False)
    printed = pd.read_csv(io.StringIO(predict(variant, tmp_path / "new.csv", None, Locale())))
    assert printed["prediction"].tolist() == pytest.approx(np.mean(each, axis=0)[::-1], rel=1e-5)
    test[["size"]].to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(UserError, match="lacks the column 'noise'"):
        predict(variant, tmp_path / "new.csv", None, Locale())


def test_raw_rows_reach_a_function_and_labels_stay_text(tmp_path):
    table = shop().assign(kind=lambda table: np.where(table["colour"] == "red", "=1+1", "plain"))
    params = """
        studies:
          line: {replicates: 3, data: {task: table, file: shop.csv, target: kind, kind: classification, time: day}}
        variants: {raw: {study: line, model: "raw.py:fit_predict"}}
    """
    project = Project.create(tmp_path, params, {"raw.py": RAW, "shop.csv": table.to_csv(index=False)})
    assert "rolling origins" in project.nofluke("run")
    assert project.metrics("line", "raw")["balanced_accuracy"] == 1
    table.drop(columns="kind").assign(order_id=0).to_csv(project / "new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(project.nofluke("predict", "raw", "new.csv")))
    assert predicted["prediction"].tolist() == table["kind"].str.replace("=", "'=").tolist()


def test_roots_are_predicted_from_coefficients(tmp_path):
    params = """
        studies: {line: {replicates: 2, data: {task: roots, min_degree: 2, max_degree: 4, train_rows: 9, test_rows: 9}}}
        variants: {solver: {study: line, model: companion_matrix}}
    """
    project = Project.create(tmp_path, params, {"new.csv": "0,2,0,-0.5\n1,0,-0.25,0\n", "line.csv": "1,2\n3,4\n"})
    project.nofluke("run")
    assert project.nofluke("predict", "solver", "new.csv").split()[1:] == ["-0.5,0.5,,", "-0.5,0,0.5,"]
    assert "row 1 is not of degree 2 to 4" in project.nofluke("predict", "solver", "line.csv", status=2)
