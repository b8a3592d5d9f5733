"""Arrays, DataFrames and notebook habits that could give a wrong result."""

import io
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression, Ridge
from torch import nn

import nofluke
from nofluke.errors import UserError

X = np.random.default_rng(0).normal(size=(80, 3))
Y = X @ [1, 2, -1]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def compare(data, model="linear", **study):
    return nofluke.compare({"model": model}, data, replicates=2, workers=1, **study)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"inputs": X, "targets": np.sign(Y), "classes": 2}, "a negative class is not scored"),
        ({"inputs": X, "targets": pd.Series(["a", "b", None, "a"] * 20)}, "holds nan among its text"),
        (
            {"inputs": FRAME, "targets": Y, "test_inputs": FRAME[["c", "b", "a"]], "test_targets": Y},
            "but the test inputs",
        ),
    ],
)
def test_arrays_that_would_be_misread_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        compare({"task": "arrays"} | data)


@pytest.mark.parametrize("data", [(X + 1.7e9, Y), (X, Y + 1.7e9), (sparse.csr_matrix(X), Y)])
def test_large_offsets_and_sparse_inputs_keep_their_values(data):
    errors = compare(data, LinearRegression()).scores.groupby("variant")["mse"].mean()
    assert errors["model"] < 1e-9 < 1 < errors["constant"]


def test_an_index_is_no_input_and_a_duration_is_a_number():
    frame = pd.DataFrame({"wait": pd.to_timedelta(100 + Y, unit="s")}, pd.Index(Y.round(1), name="sample"))
    result = compare((frame, Y), LinearRegression())
    assert result.load("model").prepare(frame).shape == (80, 1)
    assert result.scores.query("variant == 'model'")["rmse"].max() < 1e-6


def test_it_runs_while_its_output_is_captured():
    with redirect_stderr(io.StringIO()):
        assert compare((X, Y)).best == "model"


def test_later_edits_never_give_another_model_than_was_scored():
    estimator = Ridge(alpha=1e-6)
    result = compare((X, Y), estimator)
    before = result.load("model").predict(X)
    estimator.set_params(alpha=1e4)
    assert_array_equal(result.load("model").predict(X), before)

    activation = nn.Tanh
    result = compare(
        (X, Y), lambda: nn.Sequential(nn.Linear(3, 4), activation(), nn.Linear(4, 1)), training={"epochs": 2}
    )
    assert isinstance(result.model("model")[1], nn.Tanh)
    activation = nn.ReLU
    with pytest.warns(UserWarning), pytest.raises(UserError, match="no longer predicts what it did"):
        result.model("model")


def test_an_interval_stays_within_the_scores_that_are_possible():
    result = nofluke.compare({"line": "linear"}, (X, Y > 0), replicates=3, workers=1)
    scores = result.scores.query("variant == 'line'")["accuracy"]
    assert stats.ttest_1samp(scores, 0).confidence_interval().high > 1
    assert result._results.study.variants["line"].estimates["accuracy"].high == 1
