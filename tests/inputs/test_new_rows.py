"""A row is read for a prediction as it was read for training."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nofluke
from nofluke.config.training import DataConfig
from nofluke.data.table_task import TableTask
from nofluke.data.tables.columns.encoding import encode, fit_encoding
from nofluke.data.tables.columns.values import Locale
from nofluke.data.tables.new_rows import read_frame, read_new_rows
from nofluke.data.tables.reading.cells import read_cells

# Some cells of each column could be read in another way by themselves.
COLUMNS = {
    "country": ["DE", "FR", "NA"],
    "plan": [" basic", " plus", " None", " ?"],
    "extra": ["None", "Gold", "GOLD"],
    "code": ["01", "02", "3B"],
    "flag": ["TRUE", "False", ""],
    "day": ["01/02/2024", "03/04/2024", "25/12/2023", ""],
    "weight": ["1,125 kg", "2,5 kg", "1.200 kg", "#DIV/0!"],
    "sum": ["(1,5)", "1.234,5", "7"],
}


@settings(max_examples=12)
@given(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, unique=True), st.integers(0, 11))
def test_a_row_is_the_same_alone_in_its_file_and_in_a_dataframe(tmp_path_factory, names, row):
    file = tmp_path_factory.mktemp("rows") / "t.csv"
    lines = [";".join([*names, "y"])]
    lines += [";".join([*(COLUMNS[name][n % len(COLUMNS[name])] for name in names), f"{n * n}"]) for n in range(24)]
    file.write_text("\n".join(lines))
    task = TableTask(file=str(file), target="y", kind="regression")
    known, columns = task.table(), task.metadata().columns
    config, encoding = (
        DataConfig(task="table", options=task.model_dump(), replicates=1, seed=0),
        fit_encoding(known, columns),
    )
    expected = encode(known, columns, encoding)

    for chosen, text in [(slice(None), lines), (slice(row, row + 1), [lines[0], lines[1 + row]])]:
        file.write_text("\n".join(text))
        frame = pd.read_csv(file, sep=";")
        for table, notes in (
            read_new_rows(read_cells(file), known, columns, config, Locale()),
            read_frame(frame, known, columns, config),
        ):
            assert_array_equal(encode(table, columns, encoding), expected[chosen])
            assert notes == []


def test_predictions_from_a_dataframe_and_what_is_said_of_new_values():
    table = pd.DataFrame({"country": np.resize(["DE", "FR", "NA"], 30), "gap": np.resize(["None", "", "a", "a"], 30)})
    table["price"] = table["country"].map({"DE": 10.0, "FR": 20.0, "NA": 90.0}) + np.arange(30) % 7 / 100
    trained = nofluke.compare({"line": "linear"}, table, target="price", replicates=2, workers=1).load("line")
    assert trained.predict(pd.read_csv(io.StringIO("country,gap\nNA,a\n DE,a"))) == pytest.approx([90, 10], abs=0.1)
    with pytest.warns(UserWarning, match="Training never saw 'IT' as country"):
        trained.predict(pd.DataFrame({"country": ["IT"], "gap": "a"}))
    with pytest.raises(nofluke.UserError, match="keep_default_na=False"):
        trained.predict(pd.read_csv(io.StringIO("country,gap\nDE,None")))


def test_new_rows_on_another_scale_are_refused():
    amounts = np.arange(30) * 7 % 31 + 2
    table = pd.DataFrame({"rate": [f"{n}%" for n in amounts], "cost": [f"${n % 5}" for n in amounts], "n": amounts % 7})
    trained = nofluke.compare({"line": "linear"}, table.assign(y=2.0 * amounts), target="y", replicates=2, workers=1)
    predict, row = trained.load("line").predict, {"rate": ["20%"], "cost": [3], "n": [1]}
    assert predict(pd.DataFrame(row)) == pytest.approx([40], abs=0.1)
    for change, message in [
        ({"rate": [0.2]}, "lacks the %"),
        ({"cost": ["€3"]}, "lacks the"),
        ({"n": ["1%"]}, "percent"),
    ]:
        with pytest.raises(nofluke.UserError, match=message):
            predict(pd.DataFrame(row | change))


def test_columns_are_found_under_the_names_that_pandas_gives_them(tmp_path):
    file = tmp_path / "t.csv"
    file.write_text("# of rooms,,y\n" + "".join(f"{n % 5},{n % 3 / 2},{n % 5 + n % 3}.5\n" for n in range(30)))
    result = nofluke.compare({"line": "linear"}, {"task": "table", "file": str(file), "target": "y"}, replicates=2)
    table = pd.read_csv(file)
    assert result.load("line").predict(table) == pytest.approx(table["y"], abs=0.01)
