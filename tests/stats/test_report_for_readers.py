"""The report states its method, and no variant's trouble spoils what it shows of the others."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import nofluke
from nofluke.report import figures, tables

LOSS = {"loss": {"higher_is_better": False}}


def loss(seed, level=1.0, spread=0.01, fails=False):
    value = level * np.random.default_rng([seed, int(1000 * level)]).lognormal(0, spread)
    return {"loss": np.inf if fails and seed % 2 else value}


def compare(workers=1, **options):
    variants = {name: {"run": loss, "options": own} for name, own in options.pop("variants").items()}
    return nofluke.compare(variants, replicates=8, metrics=LOSS, workers=workers, **options)


def rows(result):
    table = tables.summary(result._results.study)
    return {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}


SOUND = {"base": {}, "near": {"level": 1.05}}


def test_a_variant_that_diverges_changes_neither_the_notation_nor_the_axes_of_the_others():
    alone, beside = (compare(variants=SOUND | wild) for wild in ({}, {"wild": {"level": 1e15, "fails": True}}))
    assert rows(beside)["near"]["loss [95%]"] == rows(alone)["near"]["loss [95%]"]
    assert rows(beside)["near"]["Against base"].split()[0] == rows(alone)["near"]["Against base"].split()[0]
    low, high = figures.effects(beside._results.study, "base").axes[0].get_xlim()
    assert 0.9 < low < 1 < 1.05 < high < 1.2
    assert figures.replicates(beside._results).axes[0].get_xlim()[1] < 1.2


def test_baselines_do_not_squeeze_the_variants():
    result = compare(variants=SOUND | {"guess": {"level": 50.0}}, compare={"baselines": ["guess"]})
    axes = figures.replicates(result._results).axes[0]
    assert 0.9 < axes.get_xlim()[0] < axes.get_xlim()[1] < 1.2
    assert [text.get_text()[:4] for text in axes.texts if text.get_text().startswith("at ")] in (["at 5"], ["at 4"])


def test_geometric_means_are_shown_where_the_means_would_disagree_with_the_effect():
    assert "Geometric mean" not in rows(compare(variants=SOUND))["near"]
    result = compare(variants={"base": {}, "skewed": {"spread": 2.0}})
    means = {name: float(row["Geometric mean"]) for name, row in rows(result).items()}
    assert means["skewed"] / means["base"] == pytest.approx(np.exp(result.verdicts.effect[0]), rel=2e-3)


def test_no_interval_goes_below_the_least_value_of_its_metric():
    suite = {name: {"options": {"level": level}} for name, level in {"small": 0.001, "large": 10.0}.items()}
    result = compare(variants={"base": {}, "skewed": {"spread": 4.0}}, suite=suite)
    studies = [result._results.study, *result._results.study.tasks.values()]
    assert min(variant.estimates["loss"].low for study in studies for variant in study.variants.values()) == 0
    assert min(variant.estimates["mean_rank"].low for variant in studies[0].variants.values()) >= 1
    assert "with the task as the unit" in result.methods()


def test_the_method_names_the_rows_the_pairing_the_search_the_interval_and_the_corrections():
    x = np.random.default_rng(0).normal(size=(100, 3))
    variants = {"plain": Ridge(), "tuned": {"model": Ridge, "tune": {"alpha": [0.1, 1.0, 10.0]}}}
    result = nofluke.compare(variants, (x, np.sin(x).sum(1)), replicates=4, workers=1)
    for phrase in (
        "split the data set anew at random, with 80 training and 20 test rows",
        "Replicates were paired",
        "For tuned we searched over alpha in 3 trials of a grid",
        "t interval of the logarithms of the paired ratios",
        "Nadeau and Bengio",
        "against plain (1) and against the baselines (4)",
    ):
        assert phrase in result.methods()
    assert "Nadeau and Bengio" in result.html()
