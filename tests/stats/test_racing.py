"""The points of a search, the racing rule, and what is said of a search, each apart from any training."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import qmc

from nofluke.engine.plan.sampling import settings_to_try
from nofluke.stats import tuning
from nofluke.stats.intervals import Scale
from nofluke.stats.racing import Race, ranking, rungs
from nofluke.stats.sampling import INDEPENDENT

LOSS = Scale(higher_is_better=False, ratio=True)
SPACE = {
    "lr": {"log_uniform": [1e-4, 0.1]},
    "dropout": {"uniform": [0, 0.5]},
    "depth": {"int_uniform": [1, 4]},
    "width": [16, 64],
}


def test_the_points_are_scipys_scrambled_sobol_sequence():
    depth, dropout, lr, width = qmc.Sobol(4, rng=7).random(64).T
    found = {key: [setting[key] for setting in settings_to_try(SPACE, 64, 7)] for key in SPACE}
    assert found["lr"] == pytest.approx(10 ** (3 * lr - 4), rel=1e-3)
    assert found["dropout"] == pytest.approx(dropout / 2, abs=1e-4)
    assert found["depth"] == (1 + 4 * depth).astype(int).tolist()
    assert found["width"] == np.where(width < 0.5, 16, 64).tolist()
    assert {type(value) for value in found["depth"]} == {int}


def test_more_trials_keep_the_earlier_ones_and_the_order_of_the_keys_changes_nothing():
    assert settings_to_try(SPACE, 100, 0)[:21] == settings_to_try(dict(reversed(SPACE.items())), 21, 0)
    assert settings_to_try(SPACE, 8, 0) != settings_to_try(SPACE, 8, 1)


def test_no_trial_is_repeated_and_lists_are_tried_whole_if_the_budget_allows():
    assert sorted(each["k"] for each in settings_to_try({"k": {"int_log_uniform": [1, 9]}}, 64, 0)) == [*range(1, 10)]
    grid = {"a": [1, 2, 3], "b": ["x", None, [0, 1]]}
    assert settings_to_try(grid, 9, 0) == settings_to_try(grid, None, 0)
    assert len(set(map(repr, settings_to_try(grid, 8, 0)))) == 8


def test_a_narrow_range_keeps_its_digits():
    betas = [setting["b"] for setting in settings_to_try({"b": {"log_uniform": [0.9999, 0.99999]}}, 64, 0)]
    assert len(set(betas)) == 64
    assert 0.9999 <= min(betas) < max(betas) <= 0.99999


def raced(scores):
    race, runs = Race(range(len(scores)), rungs(len(scores), 64)), 0
    while not race.is_over:
        runs += len(race.alive) * (race.replicates - race.done)
        race.advance(scores[race.alive, : race.replicates], LOSS)
    return race.alive[0], runs


def test_a_race_takes_a_tenth_of_the_runs_and_chooses_within_a_hundredth_of_the_best():
    """Each trial's loss is a bowl in two settings, with a tenth of noise in each run and more that replicates share."""
    rng, raced_regrets, lone_regrets = np.random.default_rng(0), [], []
    for seed in range(200):
        means = 4 * ((qmc.Sobol(2, rng=seed).random(64) - rng.random(2)) ** 2).sum(1)
        scores = np.exp(means[:, None] + 0.3 * rng.normal(size=32) + 0.1 * rng.normal(size=(64, 32)))
        winner, runs = raced(scores)
        raced_regrets.append(np.expm1(means[winner] - means.min()))
        lone_regrets.append(np.expm1(means[scores[:, 0].argmin()] - means.min()))
    assert runs + 64 == 384
    assert np.mean(raced_regrets) < 0.01 < np.mean(lone_regrets)


@pytest.mark.parametrize("trials", [2, 3, 5, 17, 200, 1024])
@pytest.mark.parametrize("replicates", [1, 3, 8, 20, 64, 1000])
def test_every_race_starts_with_all_and_gives_none_more_replicates_than_are_reported(trials, replicates):
    alive, counts = zip(*rungs(trials, replicates), strict=True)
    assert alive[0] == trials
    assert list(alive) == sorted(set(alive), reverse=True)
    assert list(counts) == sorted(set(counts))
    assert counts[-1] <= replicates


def test_a_diverged_replicate_counts_as_the_worst_and_a_tie_goes_to_the_middle():
    scores = np.array([[2, 2, 2], [1, 1, 3], [0.1, np.inf, 9]])
    assert ranking(scores, LOSS).tolist() == [1, 0, 2]
    assert tuning.choose_for_each(scores, LOSS).tolist() == [2, 1, 0]
    assert ranking(np.array([[np.inf, np.inf], [5, np.inf]]), LOSS)[0] == 1
    assert ranking(np.ones((5, 2)), LOSS)[0] == 2


def test_the_expected_best_is_the_mean_over_all_subsets():
    values = np.random.default_rng(0).normal(size=7)
    expected = [np.mean([max(subset) for subset in combinations(values, size)]) for size in range(1, 8)]
    assert tuning.expected_best(values) == pytest.approx(expected)
    assert tuning.expected_best(np.arange(1024.0))[[0, -1]] == pytest.approx([511.5, 1023])


def described(settings, losses, ranges):
    scores = [np.array([loss]) for loss in losses]
    return tuning.describe(settings, scores, np.array([np.argmin(losses)]), ranges, LOSS, INDEPENDENT)


def test_the_luck_of_a_dropped_trials_few_replicates_is_taken_out():
    scores = [np.array([1.0, 1, 4, 4]), np.array([1.5, 1.5])]
    found = tuning.describe([{"a": 0}, {"a": 1}], scores, np.zeros(4, int), {}, LOSS, INDEPENDENT)
    assert [(trial.score.mean, trial.replicates) for trial in found.trials] == [(2.5, 4), (1.5, 2)]
    assert [trial.paired for trial in found.trials] == pytest.approx([2, 3])
    assert found.expected_best == pytest.approx([6**0.5, 2])


def test_an_edge_is_reported_for_a_list_and_for_a_range_whose_best_lies_beyond_it():
    grid = [{"lr": rate} for rate in (0.1, 0.2, 0.3)]
    assert [described(grid, np.roll([1, 2, 3], k), {}).at_edge for k in range(3)] == [["lr"], [], ["lr"]]
    ranges = {key: SPACE[key] for key in ("lr", "dropout")}
    settings = settings_to_try(ranges, 64, 0)
    for best, expected in ((1.0, ["lr"]), (0.003, []), (1e-6, ["lr"])):
        losses = [1 + np.log(setting["lr"] / best) ** 2 + setting["dropout"] for setting in settings]
        assert described(settings, losses, ranges).at_edge == expected  # and no dropout lies below 0
