"""The statistics of `max_replicates`."""

import numpy as np
import pytest
import scipy.stats

from benchmarks import calibration, doubling
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.divergence import with_stand_ins
from nofluke.stats.looks import Looks
from nofluke.stats.sampling import INDEPENDENT


def against_zeros(scores, looks, **options):
    table = {"base": {"m": np.zeros(len(scores))}, "new": {"m": scores}}
    study = Comparisons(table, {"m": calibration.HIGHER}, "m", 0, INDEPENDENT, [], ["base"], {}, looks=looks, **options)
    return study.standard()[0]


def symmetric(count, mean):
    return scipy.stats.zscore(np.arange(count), ddof=1) + mean


def test_the_last_look_is_the_limit():
    assert Looks(64, 1000).counts == [64, 128, 256, 512, 1000]
    assert Looks(64, 64).counts == Looks(64).counts == Looks(64, 1000, can_grow=False).counts == [64]


def test_each_look_has_the_t_interval_at_its_share_of_the_level():
    found = against_zeros(symmetric(64, 0.2), Looks(64, 1024))
    expected = scipy.stats.ttest_1samp(symmetric(64, 0.2), 0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(0.99))
    assert (found.p_adjusted, found.next_look) == (pytest.approx(5 * expected.pvalue), 128)


@pytest.mark.parametrize(
    ("ran", "mean", "next_look", "stopped"),
    [(64, 0, 128, None), (512, 0.07, 1024, None), (512, 0, None, "too_small"), (1024, 0.07, None, "limit")],
)
def test_it_goes_on_while_the_last_look_could_settle_it(ran, mean, next_look, stopped):
    found = against_zeros(symmetric(ran, mean), Looks(64, 1024))
    assert (found.verdict, found.next_look, found.stopped) == ("inconclusive", next_look, stopped)


def test_goals_that_neither_reaches_stop_at_once():
    found = against_zeros(np.zeros(16), Looks(16, 1024), censored={("new", "m")})
    assert (found.verdict, found.stopped) == ("inconclusive", "goal")


def test_a_replicate_that_diverges_counts_where_the_baseline_has_none():
    scores = {"guess": {"m": np.array([1.0, 1.0])}, "new": {"m": np.array([2.0, 3.0, np.inf])}}
    mended = with_stand_ins(scores, ["guess"], {"m": calibration.HIGHER})
    assert (list(mended["guess"]["m"]), list(mended["new"]["m"])) == ([1, 1], [2, 3, 1])


def test_calibration():
    draw, rng = calibration.of_shape("normal", 2), np.random.default_rng(0)
    found, peeked = (
        calibration.doubled(draw, 8, 128, 600, rng, run=run) for run in (doubling.until_settled, doubling.peeking)
    )
    assert found["false_findings"] <= 0.05 < 0.12 < peeked["false_findings"]


def test_the_advised_limit_has_the_power_that_it_promises():
    limit, rng = against_zeros(symmetric(16, 0.35), Looks(16)).advised, np.random.default_rng(0)
    studies = [doubling.until_settled([np.zeros(limit), rng.normal(0.35, 1, limit)], 16) for _ in range(200)]
    assert (limit, np.mean([study.has_finding for study in studies]) >= 0.8) == (128, True)
