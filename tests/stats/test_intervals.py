import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from benchmarks import calibration
from nofluke.config.params import Claim, Study
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.divergence import with_stand_ins
from nofluke.stats.intervals import Scale, compare, estimate
from nofluke.stats.sampling import INDEPENDENT, Dependence

HIGHER, LOSS = Scale(higher_is_better=True, ratio=False), Scale(higher_is_better=False, ratio=True, floor=1e-6)
WOBBLE = np.array([-1.0, 1, -1, 1, 0, 0])
samples = st.tuples(st.integers(0, 10**6), st.integers(2, 40)).map(
    lambda each: np.random.default_rng(each[0]).lognormal(size=(2, each[1]))
)


def halls_interval(values, alpha):
    """From the paper's own formula, solved numerically."""
    n, spread = len(values), values.std(ddof=1)
    skew = stats.moment(values, 3) / spread**3

    def statistic(mean, wanted):
        t = (values.mean() - mean) / spread
        return np.sqrt(n) * (t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / (6 * n)) - wanted

    return [optimize.brentq(statistic, -1e9, 1e9, each) for each in stats.t.ppf([1 - alpha / 2, alpha / 2], n - 1)]


def families(scores, references, baselines=(), claims=None, margin=0):
    scales = dict.fromkeys(scores[references[0]], HIGHER)
    return Comparisons(scores, scales, "m", margin, INDEPENDENT, baselines, references, claims or {})


@given(samples, st.integers(1, 12))
def test_a_paired_ratio_holds_the_t_interval_and_halls_on_logarithms(scores, family):
    effect, reference = compare(*scores, LOSS, family=family), stats.ttest_rel(*np.log(scores))
    ends = [
        *reference.confidence_interval(1 - 0.05 / family),
        *halls_interval(np.log(scores[0] / scores[1]), 0.05 / family),
    ]
    assert (effect.low, effect.high) == pytest.approx((min(ends), max(ends)))
    assert effect.p_adjusted >= min(1, family * reference.pvalue) - 1e-12
    assert (effect.verdict in ("better", "worse")) == (effect.p_adjusted < 0.05)
    assert effect.won == pytest.approx(np.mean(scores[0] < scores[1]))


@given(samples)
def test_unpaired_scores_with_no_skew_get_welchs_test(scores):
    ours, theirs = np.r_[scores[0], -scores[0]], 3 * np.r_[scores[1], 0, -scores[1]] + 1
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
    values = np.r_[scores[0], -scores[0]]
    plain, corrected = estimate(values), estimate(values, Dependence(overlap=0.25))
    assert (plain.low, plain.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert corrected.high == pytest.approx(plain.high * np.sqrt(1 + 0.25 * len(values)))


@pytest.mark.parametrize(
    ("difference", "verdict", "outcomes"),
    [
        (5 + WOBBLE, "better", ["holds", "refuted", "refuted"]),
        (-5 + WOBBLE, "worse", ["refuted", "refuted", "holds"]),
        (0.5 + WOBBLE / 100, "equivalent", ["refuted", "holds", "holds"]),  # though clear of zero
        (5 * WOBBLE, "inconclusive", ["inconclusive"] * 3),
        (np.zeros(6), "equivalent", ["refuted", "holds", "holds"]),
        (np.full(6, 2.0), "better", ["holds", "refuted", "refuted"]),
        (np.full(5, 2.0), "inconclusive", ["inconclusive"] * 3),
        (np.array([9.0]), "no_verdict", ["inconclusive"] * 3),
    ],
)
def test_one_interval_decides_verdicts_and_claims(difference, verdict, outcomes):
    claims = {relation: Claim(variant="a", **{relation: "b"}) for relation in ("beats", "matches", "no_better_than")}
    found = families({"a": {"m": difference}, "b": {"m": 0 * difference}}, ["b"], claims=claims, margin=1)
    assert [each.verdict for each in found.standard()] == [verdict]
    assert [each.outcome for each in found.claimed()] == outcomes


@pytest.mark.parametrize("count", [2, 3, 5, 6, 12])
def test_equal_differences_get_the_sign_test(count):
    right = np.arange(count) + 5
    found = compare(((right + 1) / 24).round(7), (right / 24).round(7), HIGHER)
    assert found.p_adjusted == pytest.approx(stats.binomtest(count, count).pvalue)
    assert (found.verdict, found.needed) == (("better", None) if count >= 6 else ("inconclusive", 6))


def test_each_pair_has_one_interval_corrected_for_the_size_of_its_family():
    names = ["a", "b", "c", "d", "random_guess", "constant"]
    rng = np.random.default_rng(0)
    scores = {name: {"m": rng.normal(-place, 1, 8), "other": rng.normal(size=8)} for place, name in enumerate(names)}
    claims = {
        "reversed": Claim(variant="a", beats="c"),
        "new": Claim(variant="c", beats="d"),
        "elsewhere": Claim(variant="a", beats="b", metric="other"),
    }
    found = families(scores, ["a", "b"], names[4:], claims)
    for each in [*found.standard(), *(claim.comparison for claim in found.claimed())]:
        pair = {each.variant, each.against}
        size = 8 if pair & {*names[4:]} else 2 if pair == {"c", "d"} else 5
        size = size if each.metric == "m" else 2 if pair == {"a", "b"} else 1
        wanted = compare(scores[each.variant][each.metric], scores[each.against][each.metric], HIGHER, family=size)
        assert (each.low, each.high) == (wanted.low, wanted.high)


def test_the_best_is_named_with_those_that_it_does_not_beat():
    scores = {"far": WOBBLE[::-1] - 9, "near": WOBBLE - 0.1, "top": 0 * WOBBLE, "constant": WOBBLE + 9}
    found = families({name: {"m": own} for name, own in scores.items()}, ["far"], ["constant"])
    assert (found.ranking, found.contenders()) == (["top", "near", "far"], ["top", "near"])
    assert calibration.best_set(10, 300, np.random.default_rng(0))["coverage"] >= 0.95


def test_exact_solvers_tie_at_the_floor():
    assert compare([0, 1e-9, 0] * 2, [1e-12, 0, 1e-8] * 2, LOSS).verdict == "equivalent"


@pytest.mark.parametrize(
    ("constant", "wanted"), [([2, 2, np.nan], [1, 3, np.nan]), ([np.inf] * 3, [1, 5, 5]), ([9, 9, 9], [1, 9, 9])]
)
def test_a_diverged_replicate_is_never_dropped_and_never_wins(constant, wanted):
    scores = {
        "flaky": [1, np.inf, np.inf],
        "steady": [3, 3, 3],
        "constant": constant,
        "guess": np.array(constant) * np.inf,
    }
    table = {name: {"m": np.array(own, dtype=float)} for name, own in scores.items()}
    np.testing.assert_array_equal(with_stand_ins(table, ["constant", "guess"], {"m": LOSS})["flaky"]["m"], wanted)


@pytest.mark.parametrize(("effect", "margin"), [(0.4, 0), (0, 0.4), (0.1, 0.5)])
def test_the_advised_run_has_its_power(effect, margin):
    assert 0.8 <= calibration.advised(effect, margin, 2000, np.random.default_rng(0))["power"] < 0.88


def test_overlap_can_put_that_power_out_of_reach():
    assert compare(0.3 + WOBBLE, 0 * WOBBLE, HIGHER, dependence=Dependence(0.25)).needed is None


@pytest.mark.parametrize("shape", calibration.SHAPES)
def test_calibration(shape):
    found = calibration.independent(shape, 64, 1000, np.random.default_rng(0))
    assert found["false_findings"] <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1000)
    assert found["power"] >= 0.75
    assert found["coverage"] >= 0.93


def test_rare_failures_do_not_mislead_at_the_default_number_of_replicates():
    assert (
        calibration.rare_failures(Study(data={}).replicates, 4000, np.random.default_rng(0))["false_findings"] < 0.055
    )


@pytest.mark.parametrize(("design", "uncorrected"), [(calibration.overlapping, 0.25), (calibration.rolling, 0.08)])
def test_the_corrections_tame_splits_of_one_table(design, uncorrected):
    corrected, plain = (design(64, 300, np.random.default_rng(0), each)["false_findings"] for each in (True, False))
    assert corrected < 0.07
    assert plain > uncorrected
