"""Simulate how often the verdicts mislead: `python -m benchmarks.calibration` writes calibration.json."""

import json
from pathlib import Path

import numpy as np

from nofluke.stats.intervals import Scale, compare, overlap_of

HIGHER = Scale(higher_is_better=True, ratio=False)
FAMILY = 4  # variants against one reference


def _two_humped(rng, shape):
    """A quarter of the seeds never learn."""
    return (rng.normal(0, 0.1, shape) - (rng.random(shape) < 0.25) + 0.25) / np.sqrt(0.01 + 0.1875)


# Each has mean 0 and standard deviation 1.
SHAPES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
    "two-humped": _two_humped,
}


def finds(scores, overlap=0.0):
    """Whether any variant is called better or worse than the first, in one family."""
    effects = [compare(own, scores[0], HIGHER, family=len(scores) - 1, overlap=overlap) for own in scores[1:]]
    return any(each.verdict in ("better", "worse") for each in effects)


def independent(shape, replicates, trials, rng):
    """Power is for one comparison, with an effect of one standard deviation of the paired differences."""
    studies = SHAPES[shape](rng, (trials, FAMILY + 1, replicates)) + rng.normal(size=(trials, 1, replicates))
    shifted = [compare(scores[1] + np.sqrt(2), scores[0], HIGHER) for scores in studies]
    return {
        "false_findings": np.mean([finds(scores) for scores in studies]),
        "coverage": np.mean([each.low <= np.sqrt(2) <= each.high for each in shifted]),
        "power": np.mean([each.verdict == "better" for each in shifted]),
    }


def overlapping(replicates, trials, rng, corrected=True, rows=200, tested=40):
    """Each variant is a line through one of several equally useful columns, on splits of one table."""
    found, covered, powered = [], [], []
    overlap = overlap_of(tested / rows) if corrected else 0.0
    for _ in range(trials):
        columns = rng.normal(size=(FAMILY + 1, rows))
        target = columns.sum(0) + rng.normal(size=rows)
        test, train = np.split(rng.random((replicates, rows)).argsort(), [tested], axis=1)
        slopes = (columns[:, train] * target[train]).sum(-1) / (columns[:, train] ** 2).sum(-1)
        scores = -((slopes[..., None] * columns[:, test] - target[test]) ** 2).mean(-1)
        effect = np.sqrt(36 / tested)  # the s.d. of one split's difference
        shifted = compare(scores[1] + effect, scores[0], HIGHER, overlap=overlap)
        found.append(finds(scores, overlap))
        covered.append(shifted.low <= effect <= shifted.high)
        powered.append(shifted.verdict == "better")
    return {"false_findings": np.mean(found), "coverage": np.mean(covered), "power": np.mean(powered)}


def rare_failures(replicates, trials, rng):
    """One arm fails badly on one seed in twenty, and is otherwise better by just enough to have the same mean."""
    noise = rng.normal(0, 0.01, (trials, 2, replicates))
    failing = noise[:, 1] + 0.025 - 0.5 * (rng.random((trials, replicates)) < 0.05)
    effects = [compare(own, other, HIGHER) for own, other in zip(failing, noise[:, 0], strict=True)]
    coverage = np.mean([each.low <= 0 <= each.high for each in effects])
    return {"false_findings": 1 - coverage, "coverage": coverage, "power": None}


def main(trials=10_000):
    rng, sizes = np.random.default_rng(0), (5, 10, 32)
    rows = [{"scores": shape, "replicates": n, **independent(shape, n, trials, rng)} for shape in SHAPES for n in sizes]
    rows += [{"scores": "overlapping splits", "replicates": n, **overlapping(n, trials, rng)} for n in sizes]
    rows += [{"scores": "the same, uncorrected", "replicates": 10, **overlapping(10, trials, rng, corrected=False)}]
    rows += [{"scores": "rare failures in one arm", "replicates": n, **rare_failures(n, trials, rng)} for n in sizes]
    Path(__file__).with_name("calibration.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
