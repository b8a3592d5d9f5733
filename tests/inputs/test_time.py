"""Rows in time: windows of one series, the `time` and `group` of arrays, and the `series` task."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from projects import Project
from sklearn.datasets import load_diabetes, load_digits
from sklearn.neighbors import KNeighborsRegressor

import nofluke
from benchmarks import calibration, one_table
from nofluke.config.training import Prepare
from nofluke.data.arrays_task import ArraysTask
from nofluke.data.preprocessing import Preprocessing
from nofluke.data.rows import hold_out
from nofluke.data.seeds import Seeds
from nofluke.data.series_task import SeriesTask
from nofluke.data.shifted_copies import refuse_random_split
from nofluke.data.task import sample_replicate, sample_with_rows
from nofluke.errors import UserError

RNG = np.random.default_rng(0)
WALK = RNG.normal(size=600).cumsum()
WINDOWS = sliding_window_view(WALK, 18)
X, Y = WINDOWS[:, :12], WINDOWS[:, 12:]
ORDER = RNG.permutation(len(X))
LONG = RNG.permutation(sliding_window_view(WALK, 40))
LAGS = pd.DataFrame({f"lag_{n}": pd.Series(WALK).shift(n) for n in (1, 2, 7)}).assign(noise=RNG.random(600), y=WALK)


def compare(data, variants=None, **study):
    return nofluke.compare(variants or {"line": "linear"}, data, **{"replicates": 5, "workers": 1} | study)


def saved(folder, **arrays):
    np.savez(folder / "rows.npz", **arrays)
    return str(folder / "rows.npz")


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X[ORDER], Y[ORDER]),
        (X[::4], Y[::4]),
        (np.stack([X, X**2], axis=1), Y),
        (np.stack([X, X**2], axis=2), Y),
        ((X - X.mean(0)) / X.std(0), Y),
        (X - X[:, -1:], Y - X[:, -1:]),
        (LAGS, "y"),
        ((LONG - LONG[:, -1:]) / LONG.std(1, keepdims=True), LONG[:, 0]),
        lambda: (X, Y),
    ],
    ids=[
        *("in order", "shuffled", "strided", "channels first", "channels last", "scaled by column"),
        *("relative to the last value", "lags", "scaled by row and shuffled", "finite task"),
    ],
)
def test_shifted_copies_are_never_split_at_random(data):
    with pytest.raises(UserError, match="shifted copies of each other"):
        compare(data)


def test_windows_that_were_split_at_random_beforehand_are_refused():
    def halves(order):
        train, test = order[:400], order[400:]
        return {"task": "arrays", "inputs": X[train], "targets": Y[train]} | {
            "test_inputs": X[test],
            "test_targets": Y[test],
        }

    with pytest.raises(UserError, match="before and after them"):
        compare(halves(ORDER))
    assert compare(halves(np.arange(len(X)))).best == "line"


@pytest.mark.parametrize(
    "inputs",
    [
        load_digits().images,
        load_digits().data,
        load_diabetes().data,
        RNG.integers(2, size=(1000, 16)),
        RNG.integers(10, size=(1000, 6)),
        RNG.normal(size=(500, 30)).cumsum(1),
        np.eye(7)[np.arange(500) % 7],
        np.indices((40, 40)).reshape(2, -1).T,
        np.indices((12, 12, 12)).reshape(3, -1).T,
        np.sin(np.linspace(0, 6, 30) + RNG.uniform(0, 6, (500, 1))),
        np.linspace(0, 1, 300)[:, None] ** np.arange(1, 5),
        WINDOWS[::18],
        np.sin(np.linspace(0, 6, 60) * RNG.uniform(1, 5, (500, 1)) + RNG.uniform(0, 6, (500, 1))),
        np.arange(300.0)[:, None] * [1, -1, 1, -1, 1],
    ],
)
def test_other_rows_are_not_taken_for_shifted_copies(inputs):
    assert refuse_random_split(inputs, None, "") is None


def test_in_time_nothing_beats_the_last_value_of_a_random_walk():
    def fit_predict(train, inputs, seed):
        return np.repeat(inputs[:, -1:], 24, axis=1)

    walk = sliding_window_view(np.random.default_rng(1).normal(size=600).cumsum(), 72)
    inputs, targets, time = walk[:, :48], walk[:, 48:], np.arange(len(walk))

    def verdict(data, **study):
        result = compare(data, {"last": fit_predict, "nearest": KNeighborsRegressor(1)}, **study)
        return result.verdicts.query("against == 'last'")["verdict"].item()

    assert verdict({"task": "arrays", "inputs": inputs, "targets": targets, "independent_rows": True}) == "better"
    assert verdict((inputs, targets), time=time) in ("worse", "inconclusive")


def test_calibration():
    rng = np.random.default_rng(0)
    assert calibration.among_equals(one_table.equal_forecasters, 10, 200, rng)["false_findings"] <= 0.05
    in_time, at_random = (calibration.beating_the_last_value(10, 50, rng, in_time) for in_time in (True, False))
    assert in_time["false_findings"] <= 0.05 < 0.9 < at_random["false_findings"]


def test_training_windows_end_before_the_test_and_validation_targets(tmp_path):
    steps = sliding_window_view(np.arange(600.0), 18)
    file = saved(tmp_path, x=steps[ORDER, :12], y=steps[ORDER, 12:], t=ORDER)
    for replicate in range(4):
        rows = sample_replicate(ArraysTask(file=file, time="t"), 0, replicate, 4)
        learnt, validation = hold_out(rows["train"], 0.2, Seeds(0, replicate))
        assert learnt.targets.max() < validation.targets.min()
        assert rows["train"].targets.max() < rows["test"].targets.min()


def test_a_group_of_windows_stays_on_one_side(tmp_path):
    series = np.arange(len(X)) // 50
    walks = sliding_window_view(RNG.normal(size=(12, 61)).cumsum(1), 12, axis=1).reshape(-1, 12)[: len(X)]
    rows = sample_replicate(ArraysTask(file=saved(tmp_path, x=walks, y=series + 0.5, g=series), group="g"), 0, 0, 2)
    assert not set(rows["train"].targets) & set(rows["test"].targets)


HOURS = pd.DataFrame({"hour": pd.date_range("2024-01-01", periods=300, freq="h"), "load": np.arange(300.0)})


def series(folder, table=HOURS, **settings):
    table.to_csv(folder / "load.csv", index=False)
    usual = {"target": "load", "time": "hour", "history": 8, "horizon": 3}
    return SeriesTask(file=str(folder / "load.csv"), **usual | settings)


def test_origins_roll_with_no_overlap_and_scales_come_from_the_past(tmp_path):
    task, tested = series(tmp_path), []
    for replicate in range(5):
        train, test = sample_with_rows(task, 0, replicate, 5).values()
        assert_array_equal(np.diff(np.concatenate([test.inputs[..., 0], test.targets], axis=1), axis=1), 1)
        assert train.targets.max() + 1 == test.targets.min()
        state = Preprocessing.fit(Prepare(), task.metadata(), train, Seeds(0, replicate)).state
        assert_allclose([*state["input_mean"], *state["target_mean"]], [train.inputs.mean(), *train.targets.mean(0)])
        tested += test.targets[:, 0].tolist()
    assert tested == list(range(153, 298))


def test_the_baselines_carry_on_the_last_value_and_the_last_season():
    table = HOURS.assign(load=np.arange(300) % 4 * 1.0, trend=np.arange(300.0)).set_index("hour")
    for target, last_value, seasonal in [("trend", 3.5, 16 / 3), ("load", None, 0)]:
        data = {"task": "series", "file": table, "target": target, "history": 2, "horizon": 6, "season": 4}
        errors = compare(data).scores.groupby("variant")["mae"].mean()
        assert errors["seasonal"] == pytest.approx(seasonal)
        assert errors["last_value"] == pytest.approx(last_value) if last_value else errors["last_value"] > 1


def test_trees_forecast_each_step():
    data = {"task": "series", "file": np.arange(300) % 4 * 1.0, "history": 2, "horizon": 3}
    result = compare(data, {"trees": "trees"}, replicates=2)
    assert_allclose(result.load("trees").predict(np.array([[[1.0], [2.0]]])), [[3, 0, 1]], atol=0.01)


def test_beating_guessing_includes_beating_the_last_value():
    result = compare({"task": "series", "file": WALK, "history": 12}, {"nearest": KNeighborsRegressor(1)})
    verdicts = result.verdicts.set_index("against")["verdict"]
    assert verdicts["last_value"] != "better"
    assert "nearest beats guessing" not in repr(result)


@pytest.mark.parametrize(
    ("table", "settings", "note"),
    [
        (HOURS[::-1], {}, "out of order, first at line 3"),
        (HOURS.sample(frac=1, random_state=0), {}, "out of order"),
        (pd.concat([HOURS, HOURS[:2]]).sort_index(), {}, "2 rows repeat an earlier time, first at line 3"),
        (pd.concat([HOURS.eval("load = load - 1"), HOURS.eval("load = load + 1")]), {"repeats": "mean"}, "averaged"),
    ],
)
def test_disorder_and_repeats_are_mended_and_named(table, settings, note, tmp_path):
    wanted = series(tmp_path).table()
    task = series(tmp_path, table, **settings)
    assert_array_equal(task.table(), wanted)
    assert note in " ".join(task.notes())


@pytest.mark.parametrize("table", [HOURS.drop([100, 101]), HOURS.assign(load=HOURS["load"].mask(HOURS.index == 100))])
def test_no_window_spans_a_gap(table, tmp_path):
    task = series(tmp_path, table)
    for rows in sample_with_rows(task, 0, 0, 2).values():
        assert_array_equal(np.diff(np.concatenate([rows.inputs[..., 0], rows.targets], axis=1), axis=1), 1)
    assert "There is 1 gap" in task.notes()[0]


def test_months_have_no_gaps_and_weekends_can_be_joined(tmp_path):
    assert series(tmp_path, HOURS.assign(hour=pd.date_range("1990", periods=300, freq="MS"))).notes() == []
    trading = HOURS.assign(hour=pd.bdate_range("2024", periods=300))
    with pytest.raises(UserError, match="`gaps: join`"):
        series(tmp_path, trading).table()
    assert len(series(tmp_path, trading, gaps="join").table()) == 290


def test_several_series_share_their_origins(tmp_path):
    table = pd.concat([HOURS.assign(shop="a"), HOURS.assign(shop="b", load=HOURS["load"] + 1000)]).sort_index()
    train, test = sample_with_rows(series(tmp_path, table, group="shop"), 0, 0, 2).values()
    assert_array_equal(np.diff(np.concatenate([train.inputs[..., 0], train.targets], axis=1), axis=1), 1)
    assert (train.targets % 1000).max() < (test.targets % 1000).min()
    with pytest.raises(UserError, match=r"repeats the time.*`group`"):
        series(tmp_path, table).table()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": None}, "say `time: hour`"),
        ({"history": 400}, "no series is long enough"),
        ({"inputs": ["load"]}, "named twice"),
    ],
)
def test_a_series_that_cannot_be_cut_is_refused(settings, message, tmp_path):
    with pytest.raises((UserError, ValueError), match=message):
        series(tmp_path, **settings).table()


def test_from_a_file_to_a_forecast(tmp_path):
    here, angle = Project(tmp_path), np.arange(304) * 2 * np.pi / 24
    waves = pd.DataFrame({"load": 100 + 10 * np.sin(angle), "price": np.cos(angle)})
    waves[:300].assign(hour=HOURS["hour"]).to_csv(here / "load.csv", index=False)
    flags = ["--target", "load,price", "--time", "hour", "--history", 6, "--horizon", 4, "--replicates", 2]
    assert "last_value" in here.nofluke("compare", "load.csv", *flags, "--out", "made")
    here.nofluke("predict", "linear", "load.csv", "--project", "made", "--out", "next.csv")
    assert_allclose(pd.read_csv(here / "next.csv")[["load", "price"]], waves[300:], atol=1e-3)
