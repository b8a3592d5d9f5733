"""Column roles, splits and preparation."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sample_tables import shop

from nofluke.config.training import Prepare
from nofluke.data import splits
from nofluke.data.preprocessing import Preprocessing
from nofluke.data.rows import Rows, TaskMetadata, attach, hold_out
from nofluke.data.seeds import Seeds
from nofluke.data.splits import join_groups
from nofluke.data.table_task import TableTask
from nofluke.data.tables.columns.values import Locale
from nofluke.data.tables.reading.totals import without_totals
from nofluke.data.task import sample_replicate
from nofluke.errors import UserError


def task_for(folder, table, **settings):
    table.to_csv(folder / "shop.csv", index=False)
    return TableTask(**{"file": str(folder / "shop.csv"), "target": "Price", "kind": "regression", **settings})


def test_each_column_gets_its_role(tmp_path):
    contents = task_for(tmp_path, shop().assign(cents=lambda table: table["price"] * 100), drop=["noise"]).parsed
    assert {name: role for name, role, _ in contents.treatments()} == {
        **{"price": "target", "order_id": "identifier", "code": "identifier", "size": "number", "cents": "number"},
        **{"colour": "category", "day": "date", "planet": "constant", "review": "text", "noise": "dropped"},
    }
    left_out, warning = contents.notes
    assert "identifiers of the rows: order_id, code" in left_out
    assert "cents alone gives price away" in warning


def test_preparation_learns_from_training_rows_alone(tmp_path):
    task = task_for(tmp_path, shop())
    rows = attach(sample_replicate(task, 0, 0, 2), task.table())
    preparation = Preprocessing.fit(Prepare(), task.metadata(), rows["train"], Seeds(0, 0))
    train = preparation.rows(rows["train"])
    assert np.abs(train.inputs.mean(0)).max() < 1e-9
    assert train.targets.std() == pytest.approx(1)
    assert np.abs(preparation.inputs(rows["test"].raw_inputs).mean(0)).max() > 0.01

    row = rows["test"].raw_inputs[:1]
    empty, median = (
        preparation.inputs(row.assign(size=value)) for value in (np.nan, rows["train"].raw_inputs["size"].median())
    )
    assert (empty != median).sum() == 1  # the flag
    assert (preparation.inputs(row.assign(colour="mauve")) == preparation.inputs(row.assign(colour="teal"))).all()


def test_repeated_rows_and_groups_stay_on_one_side(tmp_path):
    table = shop()
    table = pd.concat([table, table[:50]]).assign(order_id=range(len(table) + 50))
    for settings, key in [({}, "price"), ({"group": "day"}, "day")]:
        rows = sample_replicate(task_for(tmp_path, table, **settings), 0, 0, 2)
        parts = [*hold_out(rows["train"], 0.2, Seeds(0, 0)), rows["test"]]
        assert sum(table[key].iloc[part.inputs].nunique() for part in parts) == table[key].nunique()


def test_rows_that_repeat_by_chance_are_split_like_any_others(tmp_path):
    few_values = pd.DataFrame(np.random.default_rng(0).integers(3, size=(500, 3)), columns=["a", "b", "price"])
    assert not task_for(tmp_path, few_values).parsed.copies_together
    assert task_for(tmp_path, pd.concat([shop()] * 4), drop=["code", "order_id"]).parsed.copies_together


def test_given_splits_count_the_files_rows(tmp_path):
    table = shop()
    table.loc[1, "price"] = np.nan
    (tmp_path / "splits.json").write_text(json.dumps([[0, 1, 5], [2, 7]]))
    task = task_for(tmp_path, table, splits=str(tmp_path / "splits.json"))
    assert sample_replicate(task, 0, 0, 2)["test"].targets.tolist() == table["price"][[0, 5]].tolist()
    (tmp_path / "splits.json").write_text("[[0, 120]]")
    with pytest.raises(UserError, match="120 is not a row number from 0 to 119"):
        task_for(tmp_path, table, splits=str(tmp_path / "splits.json")).metadata()


def test_a_missing_target_lists_the_columns(tmp_path):
    with pytest.raises(UserError, match=r"unknown column 'cost'.*order_id, code, size"):
        task_for(tmp_path, shop(), target="cost").metadata()


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 200), st.integers(0, 2)), min_size=8, max_size=60),
    st.integers(0, 99),
)
def test_a_random_split_parts_the_rows_and_no_group(rows, seed):
    first, second, classes = np.array(rows).T
    groups = join_groups(first, second)
    assume(groups.max() >= 2)
    split = splits.at_random(splits.shuffled(groups, classes, np.random.default_rng(seed)), 0.2)
    train, validation = hold_out(Rows(split.train, split.train, blocks=split.blocks), 0.2, Seeds(seed, 0))
    parts = [train.inputs, validation.inputs, split.test]
    assert all(map(len, parts))
    assert sorted(np.concatenate(parts)) == list(range(len(rows)))
    for key in (first, second):
        assert sum(len(set(key[part])) for part in parts) == len(set(key))


def test_classes_are_split_in_proportion():
    classes = np.repeat([0, 1], [90, 10])
    for seed in range(20):
        split = splits.at_random(splits.shuffled(np.arange(100), classes, np.random.default_rng(seed)), 0.2)
        assert np.bincount(classes[split.test]).tolist() == [18, 2]


@given(st.lists(st.integers(0, 50), min_size=20, max_size=80), st.integers(1, 4))
def test_rolling_origins_never_look_ahead(times, replicates):
    times = np.array(times)
    assume(len(set(times)) >= 8)
    origins = [splits.rolling(times, np.arange(len(times)), k, replicates) for k in range(replicates)]
    for split in origins:
        train, validation = hold_out(Rows(times[split.train], split.train, blocks=split.blocks), 0.2, Seeds(0, 0))
        assert train.inputs.max() < validation.inputs.min()
        assert validation.inputs.max() < times[split.test].min()
    tested = np.concatenate([split.test for split in origins])
    assert sorted(tested) == np.flatnonzero(times >= times[tested].min()).tolist()


def test_a_class_named_na_is_kept_or_asked_about(tmp_path):
    def labels(names, **settings):
        table = shop().assign(price=np.resize(names, 120))
        return task_for(tmp_path, table, kind=None, **settings).metadata().labels

    assert labels(["NA", "EMEA", "APAC"]) == ["APAC", "EMEA", "NA"]
    assert labels(["YES", "NO"] * 10 + ["NA"]) == ["NO", "YES"]
    with pytest.raises(UserError, match="40 rows have 'NA' as their 'price', which could be a class"):
        labels(["NA", "Europe", "Asia"])
    assert labels(["NA", "Europe", "Asia"], na="class") == ["Asia", "Europe", "NA"]
    assert labels(["NA", "Europe", "Asia"], na="missing") == ["Asia", "Europe"]
    assert labels(["2WD", "4WD"]) == ["2WD", "4WD"]


def test_a_column_that_is_constant_in_the_training_rows_is_left_out():
    inputs = np.c_[np.arange(9.0), np.zeros(9)]
    fitted = Preprocessing.fit(Prepare(inputs="standard"), TaskMetadata(), Rows(inputs, inputs[:, 0]), Seeds(0, 0))
    assert fitted.inputs(np.array([[4.0, 5000.0]])).tolist() == [[0, 0]]


@pytest.mark.parametrize(("times", "copied"), [(1, False), (2, True), (5, True), (20, True)])
def test_copied_records_of_few_values_stay_together(tmp_path, times, copied):
    records = np.random.default_rng(0).integers(2, size=(100 if copied else 500, 9))
    table = pd.DataFrame(np.tile(records, (times, 1)), columns=[*"abcdefgh", "price"])
    assert task_for(tmp_path, table, kind=None).parsed.copies_together == copied


@pytest.mark.parametrize(
    "foot",
    [
        lambda table: [table[["size", "price"]].sum().round(2)],
        lambda table: [{"order_id": "Total", "price": 1}],
        lambda table: [
            {"colour": "Sum", "price": table["price"].sum()},
            {"colour": "Mean", "price": table["price"].mean()},
        ],
    ],
)
def test_rows_of_totals_are_left_out_and_named(tmp_path, foot):
    table = shop()
    parsed = task_for(tmp_path, pd.concat([table, pd.DataFrame(foot(table))])).parsed
    assert parsed.targets.tolist() == table["price"].tolist()
    assert "Line 122 sums up the rows above it, and is left out." in parsed.notes


def test_a_last_row_that_only_resembles_a_total_is_kept(tmp_path):
    table = shop()
    table.loc[119, ["review", "price"]] = ["total rubbish", 900]
    assert len(task_for(tmp_path, table).parsed.targets) == 120


def test_a_company_named_total_and_new_rows_that_add_up_by_chance_are_kept():
    def kept(training=None, **columns):
        return len(without_totals(pd.DataFrame(columns, dtype="string"), Locale(), training)[0])

    assert kept(company=["BP", "Eni", "BP", "Eni", "Total"], staff=[70, 31, 65, 33, 101]) == 5
    training = pd.DataFrame({"quality": ["Good", "Average"], "area": [1, 2]})
    assert kept(training, area=[50, 60, 45, 70, 75, 300]) == 6
    assert kept(training, quality=["Good", "Good", "Good", "Average"], area=[80, 100, 120, 100]) == 4
    assert kept(training, quality=["Good", "Good", "Good", "Total"], area=[80, 100, 120, 300]) == 3


@pytest.mark.parametrize("rows", [slice(None), slice(3, None), slice(None, None, -2)])
def test_a_saved_index_is_no_input_whatever_rows_have_gone(tmp_path, rows):
    table = shop().drop(index=7)[rows]
    table.to_csv(tmp_path / "t.csv")
    task = TableTask(file=str(tmp_path / "t.csv"), target="price")
    assert task.metadata().columns["column_1"].role == "identifier"
    saved_again = task_for(tmp_path, pd.read_csv(tmp_path / "t.csv"))
    assert saved_again.metadata().columns["Unnamed: 0"].role == "identifier"


def test_row_numbers_with_gaps_are_no_input_but_years_are(tmp_path):
    table = shop().assign(line=range(1, 121), year=range(1900, 2020)).drop(index=[5, 50])
    columns = task_for(tmp_path, table).metadata().columns
    assert (columns["line"].role, columns["year"].role) == ("identifier", "number")


def test_a_class_that_was_copied_up_to_size_stays_on_one_side(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 6, (1000, 4)), columns=[*"abcd"]).assign(price=rng.random(1000) < 0.05)
    assert not task_for(tmp_path, table, kind=None).parsed.copies_together
    table = pd.concat([table, table[table["price"]].sample(900, replace=True, random_state=0)])
    rows = sample_replicate(task_for(tmp_path, table, kind=None), 0, 0, 2)
    train, test = (table.iloc[rows[name].inputs].query("price") for name in ("train", "test"))
    assert len(test) and train.merge(test).empty


@pytest.mark.parametrize(
    "foot",
    [{"Total": "sum", "Écart-type": "std"}, {"Min": "min", "Max": "max", "Durchschnitt": "mean", "Summe": "sum"}],
)
def test_a_block_of_summaries_is_left_out_whole(tmp_path, foot):
    table = shop()[["colour", "noise", "price"]]
    summaries = table[["noise", "price"]].agg(list(foot.values())).round(3).assign(colour=list(foot))
    assert task_for(tmp_path, pd.concat([table, summaries])).parsed.targets.tolist() == table["price"].tolist()


def test_a_last_row_named_max_is_kept(tmp_path):
    table = shop().assign(year=1990 + np.arange(120) * 7 % 30)
    table.loc[119, ["code", "year"]] = ["Max", 2001]
    assert len(task_for(tmp_path, table).parsed.targets) == 120
