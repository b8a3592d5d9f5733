"""Compiled random numbers have the right distributions, and are independent."""

from itertools import permutations

import numpy as np
import pytest
import torch
from compiled import MACHINES, recorded, run
from scipy import stats
from torch import distributions
from torch.nn.functional import dropout

from nofluke.compiler.machine import Operands, State, Stretch
from nofluke.compiler.native.machine import NativeMachine
from nofluke.compiler.program import program_of

SIZE = 20_000
WEIGHTS = torch.tensor([1.0, 0, 2, 7])


def draws(function):
    """[replicates, steps, values], for keys that are neighbours."""
    recording = recorded(lambda x: [function(x)], [torch.ones(SIZE)])
    keys = torch.cartesian_prod(torch.arange(3), torch.arange(4)).int().view(3, 4, 2)
    replicates = [Operands(State([]), [own, torch.ones(4, SIZE)]) for own in keys]
    outcomes = NativeMachine([program_of(recording.trace)], lanes=4).run([Stretch(0, 4)], replicates)
    return np.stack([outcome.outputs[0] for outcome in outcomes])


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (torch.rand_like, stats.uniform()),
        (torch.randn_like, stats.norm()),
        (lambda x: torch.normal(x, 3), stats.norm(1, 3)),
        (lambda x: x.clone().uniform_(-2, 5), stats.uniform(-2, 7)),
        (lambda x: x.clone().exponential_(2), stats.expon(0, 0.5)),
        (lambda x: x.clone().cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda x: x.clone().log_normal_(0, 0.5), stats.lognorm(0.5)),
        (lambda x: distributions.Laplace(x, 2).sample(), stats.laplace(1, 2)),
        (lambda x: distributions.Gumbel(x, 2).sample(), stats.gumbel_r(1, 2)),
        (lambda x: distributions.Gamma(x / 2, 2).rsample(), stats.gamma(0.5, scale=0.5)),
        (lambda x: distributions.Beta(x, 3 * x).rsample(), stats.beta(1, 3)),
        (lambda x: distributions.Dirichlet(x[:, None] * (WEIGHTS + 1)).rsample()[:, 0], stats.beta(2, 12)),
        (lambda x: distributions.StudentT(3 * x).rsample(), stats.t(3)),
        (lambda x: distributions.Weibull(x, 2).rsample(), stats.weibull_min(2)),
        (lambda x: distributions.MultivariateNormal(x.view(-1, 2), x[:2].diag() + 3).rsample()[:, 1], stats.norm(1, 2)),
        (lambda x: torch.randint(2**40, x.shape) / 2**40, stats.uniform()),
        (lambda x: -torch.rrelu(-x, 0.1, 0.4, training=True), stats.uniform(0.1, 0.3)),
    ],
)
def test_continuous_distributions(function, distribution):
    assert stats.kstest(draws(function).ravel(), distribution.cdf).pvalue > 0.001


def test_whole_numbers_are_uniform_over_their_range():
    values, counts = np.unique(draws(lambda x: torch.randint(3, 9, x.shape)), return_counts=True)
    assert values.tolist() == [3, 4, 5, 6, 7, 8]
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    "sample",
    [
        lambda x: distributions.Categorical(logits=(x[:, None] * WEIGHTS).log()).sample(),
        lambda x: torch.multinomial(x[:4] * WEIGHTS, SIZE, replacement=True),
        lambda x: torch.multinomial(x[:, None] * WEIGHTS, 1),
    ],
)
def test_categories_are_drawn_by_their_weights(sample):
    values, counts = np.unique(draws(sample), return_counts=True)
    assert values.tolist() == [0, 2, 3]
    assert stats.chisquare(counts, counts.sum() * np.array([0.1, 0.2, 0.7])).pvalue > 0.001


def test_categories_without_replacement():
    pairs = draws(lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)).reshape(-1, 2)
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    shares = WEIGHTS.double().numpy() / 10
    assert found.tolist() == list(map(list, permutations([0, 2, 3], 2)))
    expected = [shares[first] * shares[second] / (1 - shares[first]) for first, second in found]
    assert stats.chisquare(counts, counts.sum() * np.array(expected)).pvalue > 0.001


@pytest.mark.parametrize("weights", [[0, 0, 0, 0], [1, -1, 1, 1], [1, np.nan, 1, 1], [1, np.inf, 1, 1]])
def test_weights_that_pytorch_refuses_mark_the_step(weights):
    recording = recorded(lambda x: [torch.multinomial(x, 1)], [WEIGHTS])
    assert run(recording, MACHINES["lanes"])[0] is not None
    assert run(recording, MACHINES["lanes"], [torch.tensor(weights, dtype=torch.float32)])[0] is None


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (lambda x: x.clone().geometric_(0.4) - 1, stats.geom(0.4, loc=-1)),
        (lambda x: distributions.Poisson(2 * x).sample(), stats.poisson(2)),
        (lambda x: distributions.Binomial(9, 0.3 * x).sample(), stats.binom(9, 0.3)),
        (lambda x: distributions.NegativeBinomial(3, 0.4 * x).sample(), stats.nbinom(3, 0.6)),
        (lambda x: x.clone().random_(8), stats.randint(0, 8)),
    ],
)
def test_counts(function, distribution):
    found = draws(function).ravel()
    counts = [*((found == n).sum() for n in range(5)), (found >= 5).sum()]
    shares = [*distribution.pmf(range(5)), distribution.sf(4)]
    assert stats.chisquare(counts, found.size * np.array(shares)).pvalue > 0.001


def test_dropout_keeps_its_share_and_its_masks_are_unrelated():
    masks = draws(lambda x: torch.stack([dropout(x, 0.25), dropout(x, 0.25)])).reshape(-1, SIZE)
    assert (masks == 0).mean() == pytest.approx(0.25, abs=0.002)
    assert masks.mean() == pytest.approx(1, abs=0.003)
    correlations = np.corrcoef([*masks, np.roll(masks[0], 1), np.roll(masks[0], 16)])
    assert np.abs(correlations - np.eye(len(correlations))).max() < 4.5 / SIZE**0.5


def test_every_order_of_three_is_as_likely():
    orders = draws(lambda x: torch.stack([torch.randperm(3) for _ in range(50)])).reshape(-1, 3)
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert found.tolist() == list(map(list, permutations(range(3))))
    assert stats.chisquare(counts).pvalue > 0.001


def test_long_orders_are_permutations_that_differ():
    orders = draws(lambda x: torch.randperm(2000)).reshape(-1, 2000)
    assert (np.sort(orders) == np.arange(2000)).all()
    assert np.abs(np.corrcoef([*orders, np.arange(2000)]) - np.eye(13)).max() < 4.5 / 2000**0.5
