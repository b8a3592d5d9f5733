"""A file as people save it gives the clean file's table, or a message that names the cause."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from nofluke.data.tables.columns.values import Locale, typed
from nofluke.data.tables.reading import delimited, limits
from nofluke.data.tables.reading.cells import find_column, read_cells
from nofluke.errors import UserError

CLEAN = """\
day,city,weight,price
2024-01-05,Zürich,1.5,1200
2024-02-17,São Paulo,,-3.25
2024-12-01,#1 town,0.125,15000.5
2023-07-09,Zürich,2,7
"""
TABLE = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).astype({"city": "string", "day": "datetime64[us]"})


def dated(spelling):
    return TABLE.to_csv(index=False, date_format=spelling)


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "aligned": TABLE.to_csv(index=False, sep=" ", na_rep="NA").replace(" 1", "    1").replace("\n2", "\n  2"),
    "padded commas": CLEAN.replace(",", " ,  "),
    "comments": '# from the "shop\n#\n' + CLEAN.replace("\n2023", "\n# a, b, c, d\n2023"),
    "a commented header": "# " + CLEAN,
    "a title": "Prices, by city\n\n" + CLEAN,
    "a padded title and a note": "Prices,,,\n,,,\n" + CLEAN + ",,,\nSource: the shop,,,\n",
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,,,\n"),
    "a mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "money": CLEAN.replace("1200", '"$1,200"').replace("15000.5", '"15,000.50 $"').replace("-3", "−3"),
    "another letter case, and decomposed accents": CLEAN.replace("Zürich,2", "ZU\u0308RICH,2"),
    "units": CLEAN.replace("1.5,", "1.5 kg,").replace("0.125,", "0.125kg,").replace(",2,", ",2 KG,"),
    "an error cell": CLEAN.replace(",,", ",#DIV/0!,"),
    "other words for empty": CLEAN.replace(",,", ",N/A,"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "dots": dated("%d.%m.%Y"),
    "month names": dated("%b %d, %Y"),
    "times": dated("%Y/%m/%d %H:%M"),
}


def read(folder, content, name="table.csv", **spelling):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return typed(read_cells(folder / name), Locale(**spelling)).reset_index(drop=True)


@pytest.mark.parametrize("way", SAVED)
def test_text(tmp_path, way):
    assert_frame_equal(read(tmp_path, SAVED[way]), TABLE, check_column_type=False)


def test_no_header(tmp_path):
    table = read(tmp_path, CLEAN.partition("\n")[2])
    assert_frame_equal(table, TABLE.set_axis([f"column_{n}" for n in (1, 2, 3, 4)], axis=1), check_column_type=False)
    assert [find_column(table, name) for name in ("-1", "0", "COLUMN_2")] == ["column_4", "column_1", "column_2"]


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_workbooks_and_parquet(tmp_path, name):
    saved = io.BytesIO()
    TABLE.to_excel(saved, index=False, startrow=2, startcol=1) if name.endswith("xlsx") else TABLE.to_parquet(saved)
    assert_frame_equal(read(tmp_path, saved.getvalue(), name), TABLE, check_column_type=False)


def test_labels_that_look_like_gaps_are_kept(tmp_path):
    table = read(tmp_path, "place,grade,sex,n\nEU,+,male,1\nNA,-,NA,2\nAS,+,female,3\n")
    assert table.iloc[1].isna().tolist() == [False, False, True, False]


def test_a_row_that_starts_with_a_hash_is_not_a_comment(tmp_path):
    assert read(tmp_path, "colour,n\n#ff0000,1\nred,2\n#00ff00,3\n")["n"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (b"\x00\x01\x02\xff" * 9, "is not text"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 cells"),
        ("a,b,c\n1,2,3\n3,4\n6,7,8\n", "line 3: 2 cells"),
        ("a,b\n" + "1,2\n" * 20 + "oops,3\n", "line 22, column 'a'"),
        ("a,b\n" + "".join(f"{n}.5 {'g' if n % 3 else 'kg'},1\n" for n in range(40)), "line 2.* another unit than g"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n1,inf\n2,3\n", "line 2, column 'b': 'inf' is infinite"),
        ("a,b\n" + "1,2.5\n" * 20 + "1,2.5kg\n", "line 22, column 'b': '2.5kg' is not a number"),
        ('a,b\n1,"1,234"\n2,"5,678"\n', "'1,234' could have a decimal mark or a thousands mark"),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "'01/02/2024' could have its day or its month first"),
        ("a,b\n13/02/2024,1\n02/13/2024,2\n", "line 3.* in another order"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_an_option_settles_what_is_ambiguous(tmp_path):
    content = 'a,b\n01/02/2024,"1,234"\n03/04/2024,"5,678"\n'
    assert read(tmp_path, content, decimal=",", dates="day_first").iloc[0].tolist() == [
        pd.Timestamp("2024-02-01"),
        1.234,
    ]
    assert read(tmp_path, content, decimal=".", dates="month_first").iloc[0].tolist() == [
        pd.Timestamp("2024-01-02"),
        1234,
    ]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(UserError, match="over the limit"):
        read_cells(tmp_path / "huge.csv")


@pytest.mark.parametrize("negative", ["-$13.21", "$-13.21", "($13.21)", "−13.21", "(13.21)", "13.21-"])
def test_a_negative_amount_is_a_number(negative, tmp_path):
    (tmp_path / "t.csv").write_text(f"profit,y\n$12.57,1\n{negative},2\n", encoding="utf-8")
    assert typed(read_cells(tmp_path / "t.csv"), Locale())["profit"].tolist() == [12.57, -13.21]


def test_json_lines_gzip_and_arff(tmp_path):
    lines = TABLE.assign(day=TABLE["day"].astype(str)).to_json(orient="records", lines=True)
    for name, content in [
        ("t.jsonl", lines),
        ("t.jsonl.gz", gzip.compress(lines.encode())),
        ("t.csv.gz", gzip.compress(CLEAN.encode("utf-16"))),
    ]:
        assert_frame_equal(read(tmp_path, content, name), TABLE, check_column_type=False)
    arff = "% note\n@relation t\n@attribute a numeric\n@attribute 'b c' {x,y}\n@data\n1.125,x\n?,y\n2,?\n"
    expected = pd.DataFrame({"a": [1.125, None, 2], "b c": pd.array(["x", "y", None], "string")})
    assert_frame_equal(read(tmp_path, arff, "t.arff"), expected, check_column_type=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.json", "is a .json file"),
        ("t.csv.zip", "is a .zip file"),
        ("t.jsonl", "as JSON Lines"),
        ("t.gz", "unpacked"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN, name)


def test_a_workbooks_numbers_are_past_any_guess_of_the_decimal_mark(tmp_path):
    saved = io.BytesIO()
    pd.DataFrame({"w": [1.125, 2.375, "#DIV/0!"], "typed": ["1,5", "2,25", "3,5"]}).to_excel(saved, index=False)
    table = read(tmp_path, saved.getvalue(), "t.xlsx")
    assert (table["w"].fillna(0).tolist(), table["typed"].tolist()) == ([1.125, 2.375, 0], [1.5, 2.25, 3.5])


def test_long_identifiers_stay_distinct(tmp_path):
    table = pd.DataFrame({"g": [1234567890123456789 + n for n in range(4)], "big": [1e20, 2e20, 3e20, 4e20]})
    table.to_parquet(tmp_path / "t.parquet")
    for found in (read(tmp_path, table.to_csv(index=False)), typed(read_cells(tmp_path / "t.parquet"), Locale())):
        assert (found["g"].nunique(), found["big"].tolist()) == (4, table["big"].tolist())


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        ("0,1,2,label", True),
        ("2019,2020,2021,label", True),
        ("400.5,401,401.5,label", True),
        ("0.1,0.2,0.3,cat", False),
        ("0.5,1,0.25,bird", False),
    ],
)
def test_a_header_of_numbers(tmp_path, first, is_header):
    rows = "".join(
        f"{n / 7:.2f},{n / 9 + 0.01:.2f},{1.01 - n / 11:.2f},{['cat', 'dog'][n % 2]}\n" for n in range(1, 31)
    )
    assert len(read(tmp_path, f"{first}\n{rows}")) == 31 - is_header


@pytest.mark.parametrize("odd", ["", "\n", ",,\n", "# a note\n", '"5,5",1,x\n', "a,b,c\n", " 1 , 2 ,é\r\n"])
def test_a_long_file_is_read_as_a_short_one_is(tmp_path, monkeypatch, odd):
    rows = "".join(f"{n},{n / 8},x{n % 3}\n" for n in range(700))
    (tmp_path / "t.csv").write_bytes(f"A title\n\na,b,c\n{rows}{odd}{rows}\nSource: the shop\n".encode())
    line_by_line = read_cells(tmp_path / "t.csv")
    monkeypatch.setattr(delimited, "_AT_EACH_END", 4000)
    assert_frame_equal(read_cells(tmp_path / "t.csv"), line_by_line)
    assert odd or delimited.delimited(tmp_path / "t.csv")[2] is not None


def column_of(cells, **locale):
    return typed(pd.DataFrame({"x": cells}, dtype="string"), Locale(**locale))["x"]


def test_years_of_two_digits():
    assert column_of(["Jan-18", "Dec-99"]).tolist() == [pd.Timestamp("2018-01"), pd.Timestamp("1999-12")]
    assert column_of(["Jan 18", "Dec 3", "Mar 21"]).dtype == "string"
    days = pd.date_range("2021-11-01", periods=90)
    with pytest.raises(UserError, match="day or its year first"):
        column_of(days.strftime("%y-%m-%d"))
    assert column_of(days.strftime("%y-%m-%d"), dates="year_first").tolist() == days.tolist()
    assert column_of(days.strftime("%d-%m-%y")).tolist() == days.tolist()


@pytest.mark.parametrize(
    ("usual", "other"), [("{}K", "{}"), ("{}%", "0.{}"), ("${}", "€{}"), ("{} mW", "{} MW"), ("{} kg", "{} g")]
)
def test_numbers_on_two_scales_are_refused(usual, other):
    with pytest.raises(UserError, match="Convert the column to one unit"):
        column_of([(usual if n % 4 else other).format(n) for n in range(1, 61)])


def test_codes_and_symbols_that_resemble_units_and_gaps_stay_text():
    for cells in (["2", "2A", "3A", "2A"], ["Na", "K", "Ca"]):
        assert column_of(cells).tolist() == cells


def test_long_identifiers_beside_a_null_stay_apart(tmp_path):
    lines = "".join(f'{{"id": {each}}}\n' for each in (2**60 + 1, "null", 2**60 + 2))
    assert read(tmp_path, lines, "t.jsonl")["id"].nunique() == 2


def test_the_headers_that_numpy_and_pandas_write_by_default(tmp_path):
    values = np.array([[1.5, 2.5, 3.5], [4.5, 5.5, 6.5], [7.5, 8.5, 9.5]])
    np.savetxt(tmp_path / "saved.txt", values, header="a b c")
    assert_frame_equal(
        typed(read_cells(tmp_path / "saved.txt"), Locale()).reset_index(drop=True),
        pd.DataFrame(values, columns=["a", "b", "c"]),
    )
    whole = pd.DataFrame([[2, 1, 0], [1, 2, 1], [0, 0, 2], [2, 2, 1]])
    assert read(tmp_path, whole.to_csv(index=False)).to_numpy().tolist() == whole.to_numpy().tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$(1,025.50)", "$ 2.5", "$-"], [-1025.5, 2.5, 0]),
        (["(1,5 €)", "2,25 €", "- €"], [-1.5, 2.25, 0]),
        (["₹1.5", "-₹2"], [1.5, -2]),
        (["R$ 1,5", "R$ 20"], [1.5, 20]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["1.5", r"\N", "n.a."], [1.5, np.nan, np.nan]),
    ],
)
def test_amounts_and_gaps_as_other_programs_write_them(cells, expected):
    assert column_of(cells).tolist() == pytest.approx(expected, nan_ok=True)


def test_one_word_that_is_common_among_many_numbers_does_not_make_them_categories():
    with pytest.raises(UserError, match="'refused' is not a number"):
        column_of([f"{n}.5" if n % 3 else "refused" for n in range(60)])
    assert column_of(["1", "2", "many", "many"]).dtype == "string"


def test_short_answers_have_one_spelling_and_genotypes_do_not():
    assert column_of(["No", "no", "No", "Yes", "YES", "Yes"]).tolist() == ["No"] * 3 + ["Yes"] * 3
    assert column_of(["Aa", "AA", "aa"]).nunique() == 3


@pytest.mark.parametrize("spelling", ["%m.%Y", "%m/%Y"])
def test_months_are_dates(spelling):
    months = pd.date_range("2019-01-01", periods=24, freq="MS")
    assert column_of(months.strftime(spelling)).tolist() == months.tolist()
    assert column_of(["10.2019", "11.1987"]).tolist() == [10.2019, 11.1987]


def test_a_line_that_could_be_a_comment_or_a_row_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 3: '#1002' could start a comment or a row"):
        read(tmp_path, "order,n\n1001,1\n#1002,2\n1003,3\n")


def test_the_table_that_r_writes_by_default(tmp_path):
    table = read(tmp_path, '"a" "b"\n' + "".join(f'"{n}" {n}.5 "x{n % 2}"\n' for n in range(1, 9)))
    assert (table["a"].tolist()[:2], table["b"].tolist()[:2]) == ([1.5, 2.5], ["x1", "x0"])


def test_arff_with_quotes_accents_strings_and_dates(tmp_path):
    arff = """@relation t
@attribute c {grün,'dark red'}
@attribute s string
@attribute 'sold on' date 'yyyy-MM-dd'
@data
grün,one,2024-01-05
'dark red','and two',2024-02-17
"""
    assert read(tmp_path, arff, "t.arff").iloc[1].tolist() == ["dark red", "and two", pd.Timestamp("2024-02-17")]


def test_a_column_of_bytes_is_text(tmp_path):
    saved = pd.DataFrame({"id": [b"\xff\x01", b"\xfe\x01", b"ok"]}).to_parquet()
    assert read(tmp_path, saved, "t.parquet")["id"].nunique() == 3
