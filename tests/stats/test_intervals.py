import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import calibration
from nofluke.config.params import Claim
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Scale, compare, estimate

HIGHER, LOSS = Scale(higher_is_better=True, ratio=False), Scale(higher_is_better=False, ratio=True, floor=1e-6)
WOBBLE = np.array([-1.0, 1, -1, 1, 0, 0])
samples = st.tuples(st.integers(0, 10**6), st.integers(2, 40)).map(
    lambda each: np.random.default_rng(each[0]).lognormal(size=(2, each[1]))
)


@given(samples, st.integers(1, 12))
def test_a_paired_ratio_is_scipys_test_on_logarithms(scores, family):
    effect, reference = compare(*scores, LOSS, family=family), stats.ttest_rel(*np.log(scores))
    assert (effect.low, effect.high) == pytest.approx(reference.confidence_interval(1 - 0.05 / family))
    assert effect.p_adjusted == pytest.approx(min(1, family * reference.pvalue))
    assert (effect.verdict in ("better", "worse")) == (effect.p_adjusted < 0.05)
    assert effect.won == pytest.approx(np.mean(scores[0] < scores[1]))


@given(samples)
def test_unpaired_scores_get_welchs_test(scores):
    ours, theirs = scores[0], 3 * np.r_[scores[1], 1.0]
    effect, reference = compare(ours, theirs, HIGHER, paired=False), stats.ttest_ind(ours, theirs, equal_var=False)
    assert (effect.low, effect.high, effect.p_adjusted) == pytest.approx(
        (*reference.confidence_interval(), reference.pvalue)
    )


@given(samples, st.floats(0, 3))
def test_swapping_sides_or_direction_mirrors_the_verdict(scores, margin):
    verdict = compare(*scores, HIGHER, margin).verdict
    mirrored = {"better": "worse", "worse": "better"}.get(verdict, verdict)
    assert compare(*scores[::-1], HIGHER, margin).verdict == mirrored
    assert compare(*scores, Scale(higher_is_better=False, ratio=False), margin).verdict == mirrored


@given(samples)
def test_overlap_widens_an_interval_by_nadeau_and_bengios_factor(scores):
    plain, corrected = estimate(scores[0]), estimate(scores[0], overlap=0.25)
    assert (plain.low, plain.high) == pytest.approx(stats.ttest_1samp(scores[0], 0).confidence_interval())
    assert corrected.high - corrected.mean == pytest.approx(
        (plain.high - plain.mean) * np.sqrt(1 + 0.25 * len(scores[0]))
    )


@pytest.mark.parametrize(
    ("difference", "verdict", "outcomes"),
    [
        (5 + WOBBLE, "better", ["holds", "refuted", "refuted"]),
        (-5 + WOBBLE, "worse", ["refuted", "refuted", "holds"]),
        (0.5 + WOBBLE / 100, "equivalent", ["refuted", "holds", "holds"]),  # though clear of zero
        (5 * WOBBLE, "inconclusive", ["inconclusive"] * 3),
        (np.zeros(6), "equivalent", ["refuted", "holds", "holds"]),
        (np.full(6, 2.0), "better", ["holds", "refuted", "refuted"]),
        (np.array([9.0]), "no_verdict", ["inconclusive"] * 3),
    ],
)
def test_one_interval_decides_verdicts_and_claims(difference, verdict, outcomes):
    families = Comparisons(
        {"a": {"m": difference}, "b": {"m": 0 * difference}}, {"m": HIGHER}, "m", margin=1, overlap=0
    )
    claims = {relation: Claim(variant="a", **{relation: "b"}) for relation in ("beats", "matches", "no_better_than")}
    assert [each.verdict for each in families.comparisons([], ["b"])] == [verdict]
    assert [each.outcome for each in families.claims(claims)] == outcomes


def test_each_family_is_corrected_for_its_own_size():
    names = ["a", "b", "c", "d", "random_guess", "constant"]
    rng = np.random.default_rng(0)
    scores = {name: {"m": rng.normal(-place, 1, 8), "other": rng.normal(size=8)} for place, name in enumerate(names)}
    for each in Comparisons(scores, {"m": HIGHER, "other": HIGHER}, "m", 0, 0).comparisons(names[4:], ["a", "b"]):
        size = {"reference": 5, "baselines": 8, "exploratory": 1}[each.family]
        plain = stats.ttest_rel(scores[each.variant][each.metric], scores[each.against][each.metric]).pvalue
        assert each.p_adjusted == pytest.approx(min(1, size * plain))


def test_exact_solvers_tie_at_the_floor():
    assert compare([0, 1e-9, 0], [1e-12, 0, 1e-8], LOSS).verdict == "equivalent"


def test_the_advised_run_has_its_power_unless_overlap_caps_it():
    difference = 0.3 + WOBBLE / WOBBLE.std(ddof=1)
    needed = compare(difference, 0 * difference, HIGHER).needed
    assert stats.nct.sf(stats.t.ppf(0.975, needed - 1), needed - 1, 0.3 * np.sqrt(needed)) == pytest.approx(
        0.8, abs=0.01
    )
    assert compare(difference, 0 * difference, HIGHER, overlap=0.25).needed is None


@pytest.mark.parametrize("shape", calibration.SHAPES)
def test_calibration(shape):
    found = calibration.independent(shape, 10, 1500, np.random.default_rng(0))
    assert found["false_findings"] <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1500)
    assert found["power"] >= 0.75
    assert found["coverage"] >= 0.9


def test_the_correction_tames_overlapping_splits():
    corrected, plain = (calibration.overlapping(10, 500, np.random.default_rng(0), each) for each in (True, False))
    assert corrected["false_findings"] < 0.08
    assert plain["false_findings"] > 0.25
