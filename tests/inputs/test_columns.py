"""A column's role: as it was declared, or as its values prove. Otherwise nofluke asks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from projects import Project

import nofluke
from nofluke.data.table_task import TableTask
from nofluke.errors import UserError

RNG = np.random.default_rng(0)
ROWS = 120
KIND, NOISE = RNG.integers(6, size=ROWS), RNG.normal(size=ROWS)
EFFECT = np.array([0.5, 5, -3, 2, -4, 1])[KIND]
VERSIONS = np.array(["1.4.13", "1.5.15", "1.6.13", "1.6.15", "2.4.13", "2.6.12"])[KIND]
COUNTER, SORTED_CLASSES = np.arange(1000, 1000 + ROWS), np.repeat(["a", "b", "c"], ROWS // 3)


def compare(table, **study):
    return nofluke.compare({"line": "linear"}, table, target="y", replicates=2, workers=1, **study)


def error_of(table, **study):
    return compare(table, **study).scores.query("variant == 'line'")["rmse"].max()


def role_in_file(folder, values, target, **settings):
    pd.DataFrame({"x": values, "noise": NOISE, "y": target}).to_csv(folder / "table.csv", index=False)
    return TableTask(file=str(folder / "table.csv"), target="y", **settings).metadata().columns["x"].role


@pytest.mark.parametrize("stored", [False, True], ids=["DataFrame", "Parquet"])
@pytest.mark.parametrize("values", [pd.Categorical(7 * KIND + 101), pd.Categorical(KIND / 2), (KIND + 10).astype(str)])
def test_a_declared_category_is_no_number(values, stored, tmp_path):
    table = pd.DataFrame({"shop": values, "y": EFFECT})
    table.to_parquet(tmp_path / "table.parquet")
    result = compare(tmp_path / "table.parquet" if stored else table)
    assert result.columns.to_numpy().tolist() == [["shop", "category", "one-hot, 6 values"]]
    assert_allclose(result.load("line").predict(table), EFFECT, atol=1e-4)


def test_a_declared_category_is_a_target_of_classes():
    assert "accuracy" in compare(pd.DataFrame({"x": NOISE, "y": pd.Categorical(10 * KIND)})).scores


def test_columns_overrides_any_reading():
    table = pd.DataFrame({"zone": KIND, "y": EFFECT})
    assert error_of(table, columns={"zone": "category"}) < 1e-4 < 2 < error_of(table)
    table = pd.DataFrame({"id": COUNTER, "noise": NOISE, "y": COUNTER / 2})
    assert error_of(table, columns={"id": "number"}) < 1e-4 < 10 < error_of(table)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"zoen": "category"}, "unknown column 'zoen'"),
        ({"zone": "number"}, "column 'zone': '[ab]' is not a number"),
        ({"zone": "factor"}, "'category'"),
        ({"y": "category"}, "the target 'y' has no role"),
    ],
)
def test_a_role_that_cannot_apply_is_refused(columns, message):
    with pytest.raises(UserError, match=message):
        compare(pd.DataFrame({"zone": np.where(KIND > 2, "a", "b"), "y": EFFECT}), columns=columns)


def test_only_an_index_with_no_name_is_left_out(tmp_path):
    table = pd.DataFrame({"column_1": KIND, "column_2": NOISE, "y": KIND + NOISE}, index=3 * KIND)
    table.to_csv(tmp_path / "named.csv", index=False)
    assert max(error_of(table), error_of(tmp_path / "named.csv")) < 1e-4
    table.set_axis(["a", "b", "y"], axis=1).to_csv(tmp_path / "indexed.csv")
    assert compare(tmp_path / "indexed.csv").columns["role"].tolist() == ["identifier", "number", "number"]


def test_durations_are_seconds():
    seconds = RNG.integers(100_000, size=ROWS)
    clock = [f"{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}" for n in seconds]
    for spelt in (clock, pd.to_timedelta(seconds, "s").astype(str)):
        assert error_of(pd.DataFrame({"wait": spelt, "y": seconds / 3600})) < 1e-4


@pytest.mark.parametrize(
    ("values", "target", "role"),
    [
        (COUNTER, SORTED_CLASSES, "identifier"),
        (COUNTER[::-1], np.sort(NOISE), "identifier"),
        (RNG.permutation(COUNTER), EFFECT, "identifier"),
        (COUNTER + 900, COUNTER + NOISE, "number"),
        ([f"{n} kg" for n in COUNTER], COUNTER + NOISE, "number"),
        (RNG.choice(10**6, ROWS, replace=False), SORTED_CLASSES, "number"),
    ],
)
def test_a_counter_is_left_out_only_on_evidence(values, target, role, tmp_path):
    assert role_in_file(tmp_path, values, target) == role


@pytest.mark.parametrize(
    ("values", "target", "role"),
    [
        (VERSIONS, EFFECT, "category"),
        (COUNTER, COUNTER + 10 * NOISE, "number"),
        (COUNTER, np.sin(COUNTER / 3), "number"),
        (7 * COUNTER, SORTED_CLASSES, "identifier"),
        ([f"{n}h {n % 60}m" for n in range(ROWS)], EFFECT, "identifier"),
    ],
)
def test_a_column_that_is_in_doubt_is_asked_about(values, target, role, tmp_path):
    with pytest.raises(UserError, match=f"`--column x={role}`"):
        role_in_file(tmp_path, values, target)
    assert role_in_file(tmp_path, values, target, columns={"x": role}) == role


def test_a_features_function_may_work_in_place():
    def in_place(inputs):
        inputs[:, 0] = np.log(inputs[:, 0])
        return inputs

    inputs = RNG.uniform(2, 50, (ROWS, 2))
    variant = {"model": "linear", "prepare": {"features": in_place, "inputs": "standard"}}
    result = nofluke.compare({"line": variant}, (inputs, np.log(inputs[:, 0])), replicates=2, workers=1)
    assert result.scores.query("variant == 'line'")["mse"].max() < 1e-10


def test_the_command_asks_for_a_role_before_it_writes_anything(tmp_path):
    here = Project(tmp_path)
    pd.DataFrame({"version": VERSIONS, "y": EFFECT}).to_csv(here / "table.csv", index=False)
    command = ["compare", "table.csv", "--target", "y", "--out", "made"]
    assert "--column version=category" in here.nofluke(*command, status=2)
    assert "NAME=ROLE" in here.nofluke(*command, "--column", "version", status=2)
    assert not (here / "made").exists()
