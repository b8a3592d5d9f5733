"""How well a race chooses, and how often it misleads: `python -m benchmarks.racing` writes racing.json."""

import json
from pathlib import Path

import numpy as np
from torch import nn

import nofluke
from nofluke.stats.intervals import Scale, compare
from nofluke.stats.racing import Race, Rung, rungs

LOG_LOSS = Scale(higher_is_better=False, ratio=False)
TRIALS = REPLICATES = 64
STUDIES = 10_000


def task(rng, rows):
    x = rng.normal(size=(rows, 6))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=rows)


def network():
    return nn.Sequential(nn.Linear(6, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 1))


def trained_table():
    """The logarithm of a network's loss, for every one of 64 trials on every one of 64 replicates."""
    sweep = {"lr": np.geomspace(3e-4, 0.2, 8), "weight_decay": np.geomspace(1e-3, 3, 8)}
    result = nofluke.compare(
        {"net": {"model": network, "sweep": sweep}},
        {"task": task, "train_rows": 300, "test_rows": 75},
        training={"optimizer": "adamw", "steps": 600, "schedule": "cosine"},
    )
    return np.log(result.sweeps.mse.to_numpy().reshape(TRIALS, REPLICATES))


def raced(scores, ladder):
    """The winner, and the runs that it took to find."""
    race, runs = Race(range(len(scores)), ladder), 0
    while not race.is_over:
        runs += len(race.alive) * (race.replicates - race.done)
        race.advance(scores[race.alive, : race.replicates], LOG_LOSS)
    return race.alive[0], runs


def regret(table, ladder, rng):
    """How much worse than the best trial the choice is, over searches on replicates that are drawn from the table."""
    winners, runs = zip(*(raced(rng.choice(table, REPLICATES, axis=1), ladder) for _ in range(STUDIES)), strict=True)
    regrets = np.expm1(table.mean(1)[list(winners)] - table.mean(1).min())
    return {"runs": runs[0], "mean": round(regrets.mean(), 4), "95th_percentile": round(np.quantile(regrets, 0.95), 4)}


def false_findings(rng):
    """Two equal variants, of which one has 64 trials and the other none. A run's luck is the same on all its rows."""
    found = {"on_new_replicates": 0, "on_the_replicates_that_chose": 0}
    for _ in range(STUDIES):
        searched, reported = rng.normal(size=(2, TRIALS + 1, REPLICATES)) + rng.normal(size=(2, 1, REPLICATES))
        winner, _ = raced(searched[:-1], rungs(TRIALS, REPLICATES))
        for key, scores in zip(found, (reported, searched), strict=True):
            found[key] += compare(scores[winner], scores[-1], LOG_LOSS).verdict in ("better", "worse")
    return {key: count / STUDIES for key, count in found.items()}


def main():
    table, rng = trained_table(), np.random.default_rng(0)
    ladders = {"race": rungs(TRIALS, REPLICATES), "one_replicate": [Rung(TRIALS, 1)], "all": [Rung(TRIALS, REPLICATES)]}
    found = {name: regret(table, ladder, rng) for name, ladder in ladders.items()}
    text = json.dumps({"regret": found, "false_findings": false_findings(rng)}, indent=1)
    Path(__file__).with_name("racing.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
